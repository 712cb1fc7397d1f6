"""Default standard errors and tests that hold their level."""

from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import gelcvx as gc
from tests.samples import iv_sample


def clustered(seed, G, m, spread=0.75, invalid=0.0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(G), np.ceil(10 * np.exp(spread * rng.normal(size=G))).astype(int))
    draws = rng.normal(size=(G, m + 1))[labels] + rng.normal(size=(len(labels), m + 1))
    u, Z, one = draws[:, 0], draws[:, 2:], np.ones(len(labels))
    d = Z.sum(axis=1) + 0.5 * u + draws[:, 1]
    return 1 + d + u + invalid * Z[:, 0], np.c_[one, d], np.c_[one, Z], labels


def fit(seed, G, m, name="EL", **design):
    *arrays, labels = clustered(seed, G, m, **design)
    return gc.IVModel(*arrays, clusters=labels).fit(name)


@pytest.mark.parametrize("name", ["EL", "ET", "CUE", "ETEL"])
def test_the_default_for_gel_is_the_sandwich(name):
    found = gc.IVModel(*iv_sample(0, controls=1, excluded=10, strength=30)).fit(name)
    assert found.covariance_kind == "robust"
    assert found.std_errors.equals(found.with_covariance("robust").std_errors)
    assert found.std_errors["D1"] > 1.05 * found.with_covariance("classical").std_errors["D1"]


def test_the_sandwich_gives_way_on_a_bound_and_on_a_kink():
    bounded = gc.IVModel(*iv_sample(0, controls=1)).fit(bounds={"D1": (0, 0.8)})
    assert (bounded.covariance_kind, bounded.df) == ("classical", 2)
    assert bounded.with_covariance("robust").df == 2
    kinds = set()
    for seed in range(60):
        y = np.random.default_rng(seed).normal(size=200)
        found = gc.MomentModel(
            lambda t, y: np.c_[y - t, abs(y - t) - 0.8, (y - t) ** 3], y, [0.0]
        ).fit()
        kinds.add(found.covariance_kind)
        # One row's kink, taken for curvature, would shrink the sandwich many times over.
        assert found.std_errors.item() > found.with_covariance("classical").std_errors.item() / 1.5
    assert kinds == {"robust", "classical"}


@pytest.mark.parametrize("name", ["EL", "2SLS", "GMM"])
def test_with_as_many_moments_as_parameters_it_is_the_exact_jackknife(name):
    y, D, W, labels = clustered(0, 30, 2, spread=0.3)
    found = gc.IVModel(y, D, W, clusters=labels).fit(name)
    rest = [labels != g for g in range(30)]
    changes = [np.linalg.solve(W[i].T @ D[i], W[i].T @ y[i]) - found.params for i in rest]
    wanted = 29 / 30 * np.transpose(changes) @ changes
    assert found.covariance.to_numpy() == pytest.approx(wanted)
    t = (found.params["D1"] - 1) / wanted[1, 1] ** 0.5
    assert found.wald_test({"D1": 1}).pvalue == pytest.approx(2 * stats.t.sf(abs(t), 29))
    assert "t(29)" in found.summary() and "jackknife" in found.summary()


def test_means_of_equal_clusters_give_hotelling_s_test():
    x = np.random.default_rng(0).normal(size=(12, 3))
    found = gc.MomentModel.mean(x, clusters=np.arange(12)).fit()
    T2 = 12 * x.mean(axis=0) @ np.linalg.solve(np.cov(x.T), x.mean(axis=0))
    test = found.wald_test("mean0 = mean1 = mean2 = 0")
    assert (test.statistic, test.pvalue) == pytest.approx((T2, stats.f.sf(T2 * 9 / 33, 3, 9)))


@pytest.mark.parametrize("name", ["EL", "ET", "CUE"])
@pytest.mark.parametrize("adjusted", [False, True])
def test_the_p_value_of_t_is_that_of_all_the_sign_flips(name, adjusted):
    x = np.random.default_rng(3).normal(0.4, 1, size=(9, 2))

    def model(x):
        built = gc.MomentModel.mean(x, known={"mean1": 0}, clusters=np.arange(9))
        return built.adjusted() if adjusted else built

    def T(column):
        extra = [-np.log(9) / 2 * column.mean()] * adjusted
        solution = gc.solve(np.r_[column, extra], name)
        return 2 * solution.value if solution.status == "optimal" else np.nan

    draws = np.array([T(x[:, 1] * signs) for signs in product((1, -1), repeat=9)])
    wanted = np.mean(draws[np.isfinite(draws)] >= T(x[:, 1]) - 1e-9)
    test = model(x).fit(name).overidentification_test()
    assert test.pvalue == pytest.approx(wanted, abs=3 * (wanted / 2000) ** 0.5)
    assert test.calibration == "sign flips of 9 clusters"


@pytest.mark.parametrize(("name", "G", "m"), [("EL", 12, 2), ("EL", 30, 4), ("GMM", 10, 5)])
def test_true_nulls_are_rejected_at_about_the_nominal_rate(name, G, m):
    """At 10%, with 120 samples. χ² rejects about a quarter of them."""
    default, plain = [], []
    for seed in range(120):
        found = fit(seed, G, m, name)
        classical = found.with_covariance("classical")
        tests = [(found.lr_test({"D1": 1}), found.lr_test({"D1": 1}, calibration="asymptotic"))]
        tests.append((found.wald_test({"D1": 1}), classical.wald_test({"D1": 1})))
        default.append([test.pvalue < 0.1 for test, _ in tests])
        plain.append([test.pvalue < 0.1 for _, test in tests])
    assert np.all(np.mean(default, axis=0) < 0.16) and np.mean(default) > 0.03
    assert np.mean(plain) > 0.2


@pytest.mark.parametrize("name", ["EL", "CUE", "GMM"])
def test_sets_invert_the_tests(name):
    found = fit(0, 25, 3, name)
    for kind, test in (("lr", found.lr_test), ("wald", found.wald_test)):
        confidence = found.confidence_set("D1", 0.9, kind=kind)
        (piece,) = [ends for ends in confidence.intervals if ends[0] < found.params["D1"] < ends[1]]
        assert [test({"D1": end}).pvalue for end in piece] == pytest.approx([0.1] * 2, abs=1e-3)
        assert confidence.calibration == test({"D1": 1}).calibration != "χ²"


def test_the_order_of_the_rows_and_the_form_of_the_model_do_not_matter():
    y, D, W, labels = clustered(0, 20, 3)
    order = np.random.default_rng(0).permutation(len(y))
    models = [
        gc.IVModel(y, D, W, clusters=labels),
        gc.IVModel(y[order], D[order], W[order, ::-1], clusters=labels[order]),
        gc.MomentModel(
            lambda t, _: W * (y - D @ t)[:, None], None, {"D0": 0, "D1": 0}, clusters=labels
        ),
    ]
    found = [
        [f.pvalue, f.lr_test({"D1": 1}).pvalue, f.wald_test({"D1": 1}).pvalue]
        for f in (model.fit() for model in models)
    ]
    assert found[1] == pytest.approx(found[0], abs=1e-3) == found[2]


def test_many_even_clusters_get_the_large_sample_answers():
    arrays = iv_sample(0, n=2000, controls=1)
    found, plain = gc.IVModel(*arrays, clusters=np.arange(2000)).fit(), gc.IVModel(*arrays).fit()
    assert found.pvalue == pytest.approx(plain.pvalue)
    assert found.std_errors.tolist() == pytest.approx(plain.std_errors.tolist(), rel=0.01)


def test_two_treated_clusters_have_one_degree_of_freedom():
    rng, labels, rejected = np.random.default_rng(0), np.arange(200) % 40, []
    X = np.c_[np.ones(200), labels < 2]
    for _ in range(300):
        found = gc.IVModel(rng.normal(size=40)[labels], X, X, clusters=labels).fit()
        rejected.append(found.wald_test({"D1": 0}).pvalue < 0.05)
    assert np.mean(rejected) < 0.08
    assert "use the Wald test" in str(found.lr_test({"D1": 0}))
    assert np.isfinite(found.lr_test({"D0": 0}).pvalue)


def test_a_grossly_invalid_instrument_is_found_with_ten_clusters():
    rng = np.random.default_rng(0)
    z, one = rng.normal(size=(2000, 6)), np.ones(2000)
    d = z.sum(axis=1) + rng.normal(size=2000)
    y = d + 10 * z[:, 0] + rng.normal(size=2000)
    found = gc.IVModel(y, np.c_[one, d], np.c_[one, z], clusters=np.arange(2000) // 200).fit("GMM")
    assert found.statistic < 10 < stats.chi2.isf(0.05, 5) and found.pvalue < 0.05


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (lambda: gc.IVModel(*iv_sample(0, n=10, excluded=6)).fit("CUE"), "cannot exceed 10"),
        (lambda: gc.IVModel(*iv_sample(0, n=30, excluded=20)).adjusted().fit(), "cannot exceed"),
        (lambda: fit(0, 5, 3, "CUE"), "5 clusters are too few"),
    ],
)
def test_a_test_that_cannot_reject_gives_no_p_value_and_the_reason(found, reason):
    found = found()
    assert np.isnan(found.pvalue) and reason in str(found.overidentification_test())
    assert reason in found.summary()
    assert np.isfinite(found.overidentification_test(calibration="asymptotic").pvalue)


def test_a_persistent_series_has_few_blocks():
    rng, default, plain = np.random.default_rng(0), [], []
    for _ in range(200):
        x = lfilter([1], [1, -0.9], rng.normal(size=300))[100:]
        found = gc.MomentModel.mean(x, smoothing="truncated").fit()
        default.append(
            [test({"mean0": 0}).pvalue < 0.05 for test in (found.lr_test, found.wald_test)]
        )
        plain.append(found.lr_test({"mean0": 0}, calibration="asymptotic").pvalue < 0.05)
    assert np.all(np.mean(default, axis=0) < 0.12) and np.mean(plain) > 0.14
    assert found.covariance_kind == "blocks"


def test_a_true_null_outside_the_hull_of_a_few_blocks_is_not_rejected():
    rng, outside = np.random.default_rng(1), []
    for _ in range(40):
        x = lfilter([1], [1, -0.9], rng.normal(size=(300, 3)), axis=0)[100:]
        found = gc.MomentModel.mean(x, smoothing="truncated").fit()
        test = found.lr_test(dict.fromkeys(["mean0", "mean1", "mean2"], 0))
        if test.statistic == np.inf:
            outside.append(test.pvalue)
    assert len(outside) > 2 and np.isnan(outside).all()


@pytest.mark.parametrize("name", ["EL", "CUE", "GMM"])
@pytest.mark.parametrize("clusters", [None, np.arange(200) % 100], ids=["rows", "clusters"])
def test_a_resample_that_loses_a_small_dummy_is_still_a_resample(name, clusters):
    y, D, W = iv_sample(0, controls=1, excluded=2)
    dummy = np.arange(200) < 3
    found = gc.IVModel(y, np.c_[D, dummy], np.c_[W, dummy], clusters=clusters).fit(name)
    settings, theta = gc.Bootstrap(replications=100), found.estimate.theta
    constraints = found.estimate.problem.constraints
    for null in (None, constraints.fixing({1: theta[1]})):
        draws = settings.draws(found.estimate, theta, null)
        assert np.isfinite(draws).all() and draws.mean() == pytest.approx(1, abs=0.5)
    about_it = settings.draws(found.estimate, theta, constraints.fixing({2: theta[2]}))
    assert "lost the rows that the null is about" in settings.reference(about_it, 1).notes[0]


@pytest.mark.parametrize(
    ("rows", "sampling"),
    [(2, {}), (3, {}), (6, {}), (20, {"smoothing": "bartlett", "bandwidth": 4})],
)
def test_a_dummy_for_a_short_event_has_its_own_degrees_of_freedom(rows, sampling):
    """χ² rejects 15 to 60% of these true nulls."""
    rng, pvalues = np.random.default_rng(0), []
    X = np.c_[np.ones(200), rng.normal(size=200), (np.arange(200) - 100) % 200 < rows]
    for _ in range(150):
        found = gc.IVModel(rng.normal(size=200), X, X, **sampling).fit()
        pvalues.append([found.wald_test({"D2": 0}).pvalue, found.lr_test({"D2": 0}).pvalue])
    assert np.isfinite(pvalues).all(axis=0).tolist() == [True, rows == 6]
    assert np.all(np.mean(np.array(pvalues) < 0.05, axis=0) < 0.11)
    assert (found.wald_test({"D1": 0}).calibration == "χ²") == (not sampling)


@pytest.mark.parametrize("unit", [1e-14, 1e14])
def test_the_units_of_an_instrument_do_not_matter(unit):
    y, D, W, labels = clustered(0, 20, 4)
    plain, scaled = (gc.IVModel(y, D, W * [1, s, 1, 1], clusters=labels).fit() for s in (1, unit))
    assert scaled.pvalue == plain.pvalue
    assert scaled.std_errors.tolist() == pytest.approx(plain.std_errors.tolist())
    assert scaled.lr_test({"D1": 1}).pvalue == plain.lr_test({"D1": 1}).pvalue
