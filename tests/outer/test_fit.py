"""The outer loop for linear IV."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import gelcvx as gc
from gelcvx.inner.methods.ladder import as_method
from gelcvx.outer.criteria.profile import Profile
from gelcvx.outer.criteria.quadratic import Quadratic
from gelcvx.outer.criteria.tilted import Tilted
from tests.fits import euler, fit, model
from tests.samples import MEMBERS, dense_scan, iv_sample


def T_at(model, theta, divergence="EL"):
    return 2 * model.solve(theta, divergence).value


@pytest.mark.parametrize("method", ["newton", "primal", "dual"])
@pytest.mark.parametrize("name", [*MEMBERS, "ETEL"])
def test_exact_identification_gives_the_iv_estimate(name, method):
    y, D, W = iv_sample(0, endogenous=2, controls=2, excluded=2)
    found = gc.IVModel(y, D, W).fit(name, method=method)
    assert found.params.to_numpy() == pytest.approx(np.linalg.solve(W.T @ D, W.T @ y), abs=1e-9)
    assert found.solution.multipliers == pytest.approx(0, abs=1e-12 if method == "newton" else 1e-6)
    assert found.statistic == pytest.approx(0, abs=1e-12 if method == "newton" else 1e-8)
    assert (found.df, np.isnan(found.pvalue)) == (0, True)


@pytest.mark.parametrize("kind", ["profile", "tilted", "quadratic"])
@pytest.mark.parametrize(
    "case", ["mroz", "euler", "cigarettes_clustered", "campbell_mankiw_smoothed"]
)
def test_gradients_and_hessians_match_finite_differences(case, kind):
    moments, theta = model(case).adjusted().system.moments, fit(case, "EL").estimate.theta
    criterion = {
        "profile": Profile(moments, gc.HELLINGER),
        "tilted": Tilted(moments, gc.ET, outer=gc.EL),
        "quadratic": Quadratic(moments, np.eye(moments.m)),
    }[kind]
    steps = moments.axes @ moments.metric(theta)
    x = moments.point(theta) + 0.02 * steps.sum(axis=1)
    point = criterion.at(x)
    for step in steps.T:
        up, down = criterion.at(x + 1e-5 * step), criterion.at(x - 1e-5 * step)
        assert point.gradient @ step == pytest.approx((up.value - down.value) / 2e-5, rel=1e-4)
        change = (up.gradient - down.gradient) @ steps / 2e-5
        assert step @ point.hessian @ steps == pytest.approx(change, abs=2e-3 * abs(change).max())


@pytest.mark.parametrize("span", [8, 70])
def test_units_do_not_matter(span):
    y, D, W = iv_sample(1, controls=3)
    rng = np.random.default_rng(0)
    d, w = 10 ** rng.uniform(-span, span, 4), 10 ** rng.uniform(-span, span, 6)
    plain, scaled = gc.IVModel(y, D, W).fit(), gc.IVModel(y * 1e5, D * d, W * w).fit()
    assert scaled.statistic == pytest.approx(plain.statistic, rel=1e-10)
    assert (scaled.params * d / 1e5).tolist() == pytest.approx(plain.params.tolist(), rel=1e-8)
    assert (scaled.std_errors * d / 1e5).tolist() == pytest.approx(plain.std_errors.tolist())


@pytest.mark.parametrize("size", [1e150, 1e-150])
def test_extreme_magnitudes(size):
    y, D, W = iv_sample(1, controls=2)
    plain, scaled = gc.IVModel(y, D, W).fit(), gc.IVModel(y * size, D * size, W * size).fit()
    assert scaled.params.tolist() == pytest.approx(plain.params.tolist())
    assert scaled.solution.value == pytest.approx(plain.solution.value)
    assert scaled.first_stage.to_numpy() == pytest.approx(plain.first_stage.to_numpy())


def test_a_trend_and_its_square_are_as_good_as_centred_ones():
    y, D, W = iv_sample(2, controls=1)
    year = np.arange(200) // 10
    fits = [
        gc.IVModel(y, np.c_[D, t, t**2], np.c_[W, t, t**2]).fit()
        for t in (year - 10.0, year + 1990.0)
    ]
    assert fits[1].statistic == pytest.approx(fits[0].statistic, abs=1e-8)
    assert fits[1].std_errors["D3"] == pytest.approx(fits[0].std_errors["D3"], rel=1e-6)


@pytest.mark.parametrize("name", MEMBERS)
def test_weak_instruments_reach_the_least_value_of_a_scan(name):
    several = 0
    for seed in range(6):
        y, D, W = iv_sample(seed, n=100, excluded=10, strength=3)
        found = gc.IVModel(y, D, W).fit(name)
        assert found.statistic <= min(dense_scan(y, D, W, name, 150)) + 1e-9
        several += len(found.local_minima) > 1
    assert several


@pytest.mark.parametrize("name", ["EL", "ET", "Hellinger"])
@pytest.mark.parametrize("method", ["newton", "dual"])
def test_a_start_outside_the_hull_is_not_taken_for_a_minimum(name, method):
    start = [5, 0, 0, 0]
    assert model("mroz").solve(start, name).status == "outside_hull"
    data = gc.datasets.mroz().assign(one=1.0)
    y, D = data["lwage"].to_numpy(), data[["one", "exper", "expersq", "educ"]].to_numpy()
    W = data[["one", "exper", "expersq", "motheduc", "fatheduc", "huseduc"]].to_numpy()
    general = gc.MomentModel(lambda theta, _: W * (y - D @ theta)[:, None], None, start)
    found = general.fit(name, method=method, effort=0)
    assert found.statistic == pytest.approx(fit("mroz", name).statistic, abs=1e-6)


@pytest.mark.parametrize(
    "bounds",
    [
        {"educ": (0.1, None)},
        {"educ": (0, 0.05), "exper": (0.05, 1)},
        {"educ": (0, 1)},
        {"Intercept": (0, 1), "exper": (-1, 0.03), "expersq": (-1, 0), "educ": (0.07, 0.075)},
    ],
)
def test_bounds_agree_with_a_general_optimiser(bounds):
    mroz, free = model("mroz"), fit("mroz", "EL")
    found, scale = mroz.fit(bounds=bounds), free.std_errors.to_numpy()
    box = np.array([bounds.get(name, (None, None)) for name in mroz.names], dtype=float)
    box = np.where(np.isnan(box), [-np.inf, np.inf], box)
    assert np.all((box[:, 0] <= found.params) & (found.params <= box[:, 1]))
    start = np.clip(found.params / scale + 0.1, *(box.T / scale))
    other = minimize(lambda z: T_at(mroz, z * scale), start, bounds=box / scale[:, None], tol=1e-13)
    assert found.statistic == pytest.approx(other.fun, abs=1e-6)
    assert ("at a bound" in found.summary()) == (found.statistic > free.statistic + 1e-6)


def test_an_infimum_at_infinity_is_reported():
    rng = np.random.default_rng(0)
    W, y, d = rng.normal(size=(100, 2)), rng.normal(size=100), rng.normal(size=100)
    d -= W @ np.linalg.lstsq(W, d)[0]
    with pytest.raises(gc.EstimationError, match="at infinity"):
        gc.IVModel(y, d, W).fit()
    assert gc.IVModel(y, d, W).fit(bounds=[(-5, 5)]).params.abs().max() <= 5
    x = 1 + rng.random(50)
    fading = gc.MomentModel(lambda theta, x: x - x.mean() + np.exp(-theta), x, [0.0])
    with pytest.raises(gc.EstimationError, match="at infinity"):
        fading.fit("CUE")


@pytest.mark.parametrize("name", ["EL", "ET", "Hellinger"])
def test_no_feasible_theta_raises_with_a_certificate_and_remedies_work(name):
    rng = np.random.default_rng(0)
    group = np.arange(40) % 2
    clash = gc.IVModel(10 * group + rng.random(40), np.ones(40), np.c_[group, 1 - group])
    with pytest.raises(gc.InfeasibleError, match=r"adjusted.*penali") as caught:
        clash.fit(name)
    error = caught.value
    assert error.certificate.position != "interior"
    assert error.certificate.verify(clash.moments(error.theta))
    assert not clash.feasible_set().intervals
    assert clash.check_region().status == "infeasible"
    for remedy in (clash.adjusted().fit(name), clash.fit(gc.penalized(name, 0.01))):
        assert remedy.check_duality().holds
        assert remedy.pvalue < 1e-3


def test_redundant_instruments_are_named_and_lower_the_degrees_of_freedom():
    y, D, W = iv_sample(3, controls=2)
    padded = pd.DataFrame(W, columns=list("abcde")).assign(total=W[:, 2] + W[:, 3], zero=0.0)
    found, plain = gc.IVModel(y, D, padded).fit(), gc.IVModel(y, D, W).fit()
    assert (found.df, found.solution.dropped) == (2, ("total", "zero"))
    assert found.statistic == pytest.approx(plain.statistic)
    assert "total, zero" in found.summary()


def test_a_dummy_for_one_row_removes_that_row():
    y, D, W = iv_sample(4, controls=2)
    dummy = np.eye(200)[7]
    found = gc.IVModel(y, np.c_[D, dummy], np.c_[W, dummy]).fit()
    plain = gc.IVModel(*(np.delete(a, 7, axis=0) for a in (y, D, W))).fit()
    assert (found.statistic, found.df) == pytest.approx((plain.statistic, plain.df))
    assert found.params.iloc[:3].tolist() == pytest.approx(plain.params.tolist())
    assert found.std_errors.iloc[:3].tolist() == pytest.approx(plain.std_errors.tolist())
    assert found.params.iloc[3] == pytest.approx(y[7] - D[7] @ plain.params)
    assert found.check_duality().holds
    with pytest.raises(ValueError, match="W5 is non-zero only in row 7"):
        gc.IVModel(y, D, np.c_[W, dummy])


def broken():
    y, D, W = iv_sample(5, n=30, controls=2)
    hole = W.copy()
    hole[4, 2] = np.nan
    named = pd.DataFrame(D, columns=list("abc")).assign(d=D[:, 1] - D[:, 2])
    return [
        ((y, D, hole), "W has nan in row 4, column 2"),
        ((y[:-1], D, W), "same number of rows"),
        ((D, D, W), "y must be one column"),
        ((y[:0], D[:0], W[:0]), "empty"),
        ((y, D, W[:, :2]), "3 parameters need 3 independent moments"),
        ((y, named, W), "d is a combination of b, c"),
        ((y, np.c_[D, 0 * y], W), "D3 is zero in every row"),
        ((D @ [1, 2, 3], D, W), "perfect.*D2 = 3"),
        ((y[:5], D[:5], W[:5]), "5 rows for 5 instruments"),
        ((y[:1], D[:1, :1], W[:1, :1]), "1 rows"),
        ((["a"] * 30, D, W), "y must hold numbers"),
        ((pd.Series(y)[::-1], pd.DataFrame(D), W), "different indexes"),
    ]


@pytest.mark.parametrize(("arrays", "message"), broken())
def test_bad_data_name_the_cause(arrays, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gc.IVModel(*arrays).fit()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"divergence": "EEL"}, "unknown divergence 'EEL'"),
        ({"method": "simplex"}, "method must be"),
        ({"solver": "SCS"}, "solver applies"),
        ({"divergence": "GMM", "method": "dual"}, "method does not apply"),
        ({"divergence": "GMM", "covariance": "robust"}, "is for GEL"),
        ({"covariance": "hc3"}, "covariance must be"),
        ({"bounds": {"edu": (0, 1)}}, "did you mean 'educ'"),
        ({"bounds": {"educ": (1, 0)}}, r"must be \(low, high\)"),
        ({"start": [0, 0]}, "start must be 4 finite numbers"),
        ({"restrictions": "educ = 0, educ = 1"}, "contradict"),
        ({"restrictions": {"educ": 2}, "bounds": {"educ": (0, 1)}}, "no θ meets"),
        ({"restrictions": "educ * exper = 1"}, "not linear"),
        ({"restrictions": "edu = 1"}, "did you mean 'educ'"),
        ({"effort": -1}, "effort"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        model("mroz").fit(**options)


def test_inputs_of_any_type_work_and_are_neither_changed_nor_kept():
    y, D, W = iv_sample(6)
    y, D, W = y.astype(np.float32), np.round(3 * D).astype(int), W > 0
    wanted = gc.IVModel(y.astype(float), D.astype(float), W.astype(float)).fit()
    assert (
        gc.IVModel(y.tolist(), pd.Series(D[:, 0], name="D0"), W).fit().params.equals(wanted.params)
    )
    arrays = [np.asfortranarray(a, dtype=float) for a in (y, D, W)]
    built = gc.IVModel(*arrays)
    assert all(np.array_equal(a, b) for a, b in zip(arrays, (y, D, W), strict=True))
    for array in arrays:
        array[:] = 0
    assert built.fit().params.equals(wanted.params)
    assert built.fit().solution.value == wanted.solution.value


def test_fits_agree_across_threads_and_survive_pickling():
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(model("mroz").fit, MEMBERS * 4))
    assert [f.statistic for f in fits] == [fit("mroz", name).statistic for name in MEMBERS] * 4
    for original in (fits[0], fit("euler", "ET")):
        assert pickle.loads(pickle.dumps(original)).summary() == original.summary()


def test_profile_gives_the_value_and_the_status():
    found = fit("mroz", "ET")
    table = model("mroz").profile([found.params, [5, 0, 0, 0]], gc.ET, method="dual")
    assert table["Q"].tolist() == pytest.approx([found.statistic / 2, 428], rel=1e-6)
    assert table["status"].tolist() == ["optimal", "outside_hull"]
    shuffled = found.params.to_frame().T.iloc[:, ::-1]
    assert model("mroz").profile(shuffled, "et")["Q"][0] == pytest.approx(found.statistic / 2)
    assert euler().profile([[1, -1e6]])["status"][0] == "failed"


@pytest.mark.parametrize("case", ["mroz", "euler"])
def test_theorem_1_for_the_estimator(case):
    report = model(case).check_theorem("ET")
    assert report.holds
    assert report.distance < 1e-3 and 0 < report.largest_gap < 1e-6
    assert (report.proof is not None and report.proof.certified) == (case == "mroz")
    assert (report.primal.solution.method, report.dual.solution.method) == ("primal", "dual")
    assert "θ̂_MD" in str(report) and "essential smoothness" in str(report)
    assert ("global" in str(report)) == report.is_global == (case == "mroz")
    assert ("Theorem 1 for ET holds" in report.headline) == (case == "mroz")


def test_each_program_searches_alone(monkeypatch):
    methods, inner = [], Profile.inner

    def recorded(self, *arguments, **options):
        methods.append(self.method.name)
        return inner(self, *arguments, **options)

    monkeypatch.setattr(Profile, "inner", recorded)
    monkeypatch.setattr(gc.Fit, "of", lambda estimate, *_: estimate)
    for name in ("primal", "dual"):
        model("mroz")._fit_alone(gc.ET, as_method(name), None)
        assert set(methods) == {name}
        methods.clear()


def test_the_headline_names_a_failed_hypothesis_and_an_open_certificate():
    report = model("mroz").check_theorem(gc.cressie_read(2), budget=1e-9)
    assert report.holds and not report.is_global
    assert report.headline == (
        "The two estimators for Cressie–Read(2) agree at the least minimum that they found, "
        "though these hypotheses fail: strict convexity, inverse gradient"
    )


def test_a_budget_that_no_certificate_would_use_is_refused():
    with pytest.raises(ValueError, match="budget"):
        model("euler").check_theorem(budget=5)


@pytest.mark.parametrize(("seed", "strength"), [(9, 5), (55, 5), (59, 5), (8, 0), (65, 0)])
def test_a_general_model_gets_past_shallow_minima_and_runaway_descents(seed, strength):
    y, D, W = iv_sample(seed, n=100, excluded=10, strength=strength)
    general = gc.MomentModel(lambda theta, _: W * (y - D @ theta)[:, None], None, [1.0])
    proof = gc.IVModel(y, D, W).fit().certify_global()
    assert proof.lower <= general.fit().statistic <= proof.lower + 1e-4
