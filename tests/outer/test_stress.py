"""Awkward data and awkward use: each case gives the right number, or says why it cannot."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.special import expit

import gelcvx as gc
from gelcvx.moments.function import FunctionMoments
from gelcvx.outer.criteria.profile import Profile
from gelcvx.proofs.branching import Tree
from tests.samples import iv_sample

N = 200
Y, D, W = iv_sample(0, N, controls=1)
ESTIMATORS = ["EL", "CUE", "GMM"]


def two_stage(y, D, W):
    """2SLS and its heteroskedasticity-robust standard errors, from the textbook formulas."""
    A = np.linalg.pinv(W @ np.linalg.lstsq(W, D)[0])
    return A @ y, np.linalg.norm(A * (y - D @ A @ y), axis=1)


@pytest.mark.parametrize("unit", [1e-150, 1e-9, 1e150])
def test_bounded_searches_and_robust_errors_ignore_the_units_of_y(unit):
    y, D, W = iv_sample(0, n=100, excluded=10, strength=2)
    plain, scaled = (
        gc.IVModel(y * s, D, W).fit(bounds=[(-50 * s, 50 * s)], covariance="robust")
        for s in (1, unit)
    )
    assert len(plain.local_minima) > 1
    assert list(scaled.local_minima.index) == pytest.approx(list(plain.local_minima.index))
    assert list(scaled.std_errors / unit) == pytest.approx(list(plain.std_errors), rel=1e-5)
    assert scaled.certify_global().certified is True


@pytest.mark.parametrize("name", [*ESTIMATORS, "2SLS"])
def test_a_category_in_which_the_response_never_varies(name):
    category = np.arange(N) % 4
    X, y = np.column_stack([np.ones(N), np.eye(4)[category, 1:]]), (Y > 1) | (category == 2)
    found, (theta, errors) = gc.IVModel(y, X, X).fit(name), two_stage(1.0 * y, X, X)
    assert found.statistic < 1e-20 and found.df == 0
    assert list(found.params) == pytest.approx(theta)
    assert list(found.std_errors) == pytest.approx(errors)


@pytest.mark.parametrize("name", ["EL", "CUE"])
@pytest.mark.parametrize("copies", [1, 2, 5])
def test_a_repeated_row_with_its_own_dummy_drops_out(name, copies):
    rows = np.r_[np.zeros(copies, dtype=int), 1:N]
    y, D1, W1 = Y[rows], np.column_stack([D[rows], rows == 0]), np.c_[W[rows], rows == 0]
    found, wanted = gc.IVModel(y, D1, W1).fit(name), gc.IVModel(Y[1:], D[1:], W[1:]).fit(name)
    assert (found.statistic, found.df) == pytest.approx((wanted.statistic, wanted.df))
    assert list(found.params[:2]) == pytest.approx(list(wanted.params))
    assert list(found.first_stage.index) == ["D1"]
    assert found.first_stage.values == pytest.approx(wanted.first_stage.values)


def test_a_null_under_which_a_category_is_fitted_exactly_is_refused():
    category = np.arange(N) % 4
    X, y = np.column_stack([np.eye(4)[category], W[:, 1]]), (Y > 1) & (category != 2)
    model = gc.IVModel(y, X, X)
    with pytest.raises(ValueError, match=r"50 rows \(the first is row 2\)"):
        model.fit().lr_test({"D4": 0})
    with pytest.raises(ValueError, match="fitted exactly"):
        model.fit(restrictions={"D4": 0})


def test_many_dummies_for_single_rows():
    category = np.r_[0:60, 60 + np.arange(N - 60) % 5]
    X = np.column_stack([np.eye(65)[category], D[:, 1]])
    found, (theta, errors) = gc.IVModel(Y, X, X).fit(), two_stage(Y, X, X)
    assert list(found.params) == pytest.approx(theta)
    assert list(found.std_errors) == pytest.approx(errors)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t, _: W * (Y - t[0] - t[1])[:, None], "not (be )?identified"),
        (lambda t, _: W * (Y - t[0])[:, None], "do not change with theta1"),
        (lambda t, _: W * ((D @ t >= Y) - 0.5)[:, None], "differentiable"),
        (lambda t, _: np.c_[Y - t[0], D[:, 1] - t[1], (t[0] >= Y) - 0.5], "jump"),
    ],
)
def test_functions_that_give_no_estimate(name, function, message):
    with pytest.raises(gc.EstimationError, match=message):
        gc.MomentModel(function, None, [1.0, 1.0]).fit(name)


def test_a_kink_is_not_a_jump():
    model = gc.MomentModel(lambda t, y: np.c_[y - t[0], abs(y - t[0]) - t[1]], Y, [0.0, 1.0])
    assert list(model.fit().params) == pytest.approx([Y.mean(), abs(Y - Y.mean()).mean()])


@pytest.mark.parametrize("other", [np.full(N, 0.1), 2 * Y + 1])
@pytest.mark.parametrize("name", ["EL", "CUE"])
def test_a_mean_with_no_variance_of_its_own_is_named(other, name):
    with pytest.raises(gc.EstimationError, match="mean1 is a constant"):
        gc.MomentModel.mean(np.column_stack([Y, other])).fit(name)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_badly_scaled_logit_from_a_start_that_saturates_it(name):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, N)
    X, units = np.column_stack([np.ones(N), x, x**2]), np.array([1, 1e4, 1e8])
    y = rng.random(N) < expit(x - 2)
    wanted = least_squares(lambda t: X.T @ (y - expit(X @ t)), np.zeros(3), method="lm").x
    model = gc.MomentModel(lambda t, X: X * (y - expit(X @ t))[:, None], X * units, np.ones(3))
    assert list(model.fit(name).params * units) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("start", [(0, 0, 0), (1, 0.1, 0), (-5, 0, 0)])
def test_two_step_gmm_with_moments_of_unequal_size(start):
    rng = np.random.default_rng(1)
    age = rng.uniform(15, 50, N)
    X = np.column_stack([np.ones(N), age, age**2])
    Z, truth = np.column_stack([X, rng.normal(size=N)]), np.array([-5, 0.35, -0.005])
    y = rng.poisson(np.exp(X @ truth))

    def U(t, _=None):
        return Z * (y - np.exp(X @ t))[:, None]

    def minimum(root):
        return least_squares(
            lambda t: root @ U(t).sum(axis=0),
            truth,
            lambda t: -root @ (Z.T * np.exp(X @ t)) @ X,
            method="lm",
            **dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15),
        )

    first = U(minimum(np.eye(4)).x)
    wanted = minimum(np.linalg.inv(np.linalg.cholesky(first.T @ first)))
    found = gc.MomentModel(U, None, start).fit("GMM")
    assert found.statistic == pytest.approx(2 * wanted.cost, rel=1e-5)
    assert list(found.params) == pytest.approx(wanted.x, rel=1e-5)


def test_the_profile_where_the_basis_of_the_start_is_singular():
    model = gc.MomentModel(lambda t, _: W * (Y - D @ t)[:, None], None, [1.0, 1.0])
    sound = model.system.moments
    skewed = FunctionMoments(sound.function, np.ones(2), sound.counts)
    skewed.lift = (np.ones((4, 4)) + 1e-6 * np.eye(4)) @ sound.lift
    wanted, found = (Profile(m, gc.EL).at(np.array([0.9, 1.1])) for m in (sound, skewed))
    assert found.value == pytest.approx(wanted.value, rel=1e-7)
    assert found.hessian == pytest.approx(wanted.hessian, rel=1e-2)


def test_a_vertex_that_cannot_be_evaluated_proves_nothing(monkeypatch):
    estimate = gc.IVModel(Y, D, W).fit().estimate
    tree = Tree(estimate, 1, estimate.statistic / 2)
    monkeypatch.setattr("gelcvx.proofs.weak_duality._least_on_shell", lambda *_: np.nan)
    assert tree._bound(tree.open[0])[0] == 0


def test_the_adjustment_does_not_make_up_for_too_few_clusters():
    with pytest.raises(ValueError, match="only 4 clusters"):
        gc.IVModel(Y, D, W, clusters=np.arange(N) % 4).adjusted().fit()


def test_the_scale_of_sampling_weights_cannot_overflow():
    found = gc.IVModel(Y, D, W, sampling_weights=np.full(N, 1e307)).fit()
    assert found.statistic == pytest.approx(gc.IVModel(Y, D, W).fit().statistic)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.fit(bounds=3), "bounds must give"),
        (lambda model: model.fit(bounds={"D1": ("a", 1)}), "bounds of 'D1'"),
        (lambda model: model.fit(restrictions=3), "restrictions 3"),
        (lambda model: model.fit(restrictions={"D1": [1, 2]}), "one number for 'D1'"),
        (lambda model: model.fit(effort="high"), "effort"),
        (lambda model: gc.compare(model, []), "divergences is empty"),
        (lambda model: gc.FitTable(model.fit()), "fits must be"),
        (lambda model: gc.FitTable([model.fit()], digits=-1), "digits"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(gc.IVModel(Y, D, W))


def test_one_divergence_can_be_compared_by_its_name():
    assert list(gc.compare(gc.IVModel(Y, D, W), "EL").index) == ["EL"]


def test_threads_can_share_a_model():
    model = gc.IVModel(Y, D, W)

    def work(divergence):
        found = model.fit(divergence)
        ends = np.ravel(found.confidence_set("D1").intervals)
        return [found.statistic, found.certify_global().lower, *ends]

    members = [gc.cressie_read(gamma) for gamma in (-0.7, -0.3, 0.4, 1.5)] * 2
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, members))
    for found, member in zip(together, members, strict=True):
        assert found == pytest.approx(work(member), rel=1e-9)
