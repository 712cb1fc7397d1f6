"""Fits whose inner problem is normalized, or has a target, bounds or base weights."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import gelcvx as gc
from tests.samples import iv_sample

Y, D, W = iv_sample(0, controls=1, excluded=4)
Y = Y + 0.1 * W[:, -1]
LINEAR = gc.IVModel(Y, D, W)
RELAXED = {
    "between": {"target": gc.Between(-2, 2)},
    "inequalities": {"target": gc.Between([0, 0, 0, None, None], [0, 0, 0, 1, 1])},
    "ball": {"target": gc.Ball(0, 3)},
    "ridge": {"target": gc.Ridge(0, 0.01), "normalize": True},
    "cap": {"weight_bounds": (0.5, 1.5)},
    "base weights": {"base_weights": np.linspace(1e4, 1e6, len(Y))},
}


def moments(theta, data):
    y, D, W = data
    return W * (y - D @ theta)[:, None]


def as_function(start=(0, 0)):
    return gc.MomentModel(moments, (Y, D, W), start)


def by_simplex(Q, start):
    options = {"xatol": 1e-7, "fatol": np.inf}
    return optimize.minimize(Q, start, method="Nelder-Mead", options=options)


@pytest.mark.parametrize("options", RELAXED.values(), ids=RELAXED)
def test_the_estimate_minimises_the_profile(options):
    def Q(theta):
        return LINEAR.solve(theta, "ET", **options).value

    grid = LINEAR.fit().params.to_numpy() + np.random.default_rng(0).normal(0, 0.03, (20, 2))
    best = by_simplex(lambda theta: min(Q(theta), 1e30), min(grid, key=Q))
    for model in (LINEAR, as_function(start=(5, -3))):
        found = model.fit("ET", **options)
        assert_allclose(found.params, best.x, atol=1e-5)
        assert found.value == pytest.approx(best.fun, rel=1e-9)
    assert found.check_duality().holds
    assert LINEAR.profile([best.x], "ET", **options)["Q"][0] == pytest.approx(best.fun)


def test_a_penalty_written_in_cvxpy_gives_the_fit_of_the_built_in_one():
    own = LINEAR.fit(target=lambda s: 0.005 * cp.sum_squares(s), effort=0)
    assert_allclose(own.params, LINEAR.fit(target=gc.Ridge(0, 0.01)).params, atol=1e-5)


def test_whole_number_base_weights_give_the_fit_with_frequency_weights():
    counts = np.arange(len(Y)) % 3 + 1
    wanted = gc.IVModel(Y, D, W, frequency_weights=counts).fit()
    assert_allclose(LINEAR.fit(base_weights=counts).params, wanted.params, atol=1e-7)


@pytest.mark.parametrize("member", ["EL", "ET", "Hellinger", "CUE"])
@pytest.mark.parametrize("model", [LINEAR, as_function()], ids=["linear", "function"])
def test_for_cressie_read_the_constrained_estimator_is_gel(member, model):
    constrained, gel = model.fit(member, normalize=True), model.fit(member)
    assert_allclose(constrained.params, gel.params, atol=1e-7)
    for kind in ("robust", "implied"):
        errors = [fit.with_covariance(kind).std_errors for fit in (constrained, gel)]
        assert_allclose(*errors, rtol=1e-5)
    assert constrained.solution.raw_weights.sum() == pytest.approx(len(Y))


@pytest.mark.parametrize("method", ["newton", "primal"])
def test_outside_cressie_read_it_is_another_estimator(method):
    w, U = cp.Variable(len(Y)), cp.Parameter(W.shape)
    jeffreys = cp.sum(-cp.entr(w) - cp.log(w)) / 2
    program = cp.Problem(cp.Minimize(jeffreys), [w @ U == 0, cp.sum(w) == len(Y)])

    def Q(theta):
        U.value = moments(theta, (Y, D, W))
        return program.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)

    found, gel = LINEAR.fit(gc.jeffreys(), normalize=True, method=method), LINEAR.fit(gc.jeffreys())
    assert found.statistic == pytest.approx(2 * Q(found.params.to_numpy()), abs=1e-5)
    assert Q(found.params.to_numpy()) < Q(gel.params.to_numpy())
    assert np.abs(found.params - gel.params).max() > 1e-5


@pytest.mark.parametrize("target", [gc.Between(-50, 50), gc.Ball(0, 80)])
def test_a_set_of_minima_is_no_estimate(target):
    with pytest.raises(gc.EstimationError, match="whole set of θ"):
        LINEAR.fit(target=target, start=[3, 3], effort=0)


def test_a_cap_that_few_theta_can_meet_is_found():
    def least_cap(theta):
        """The least c for which weights within 1 ± c meet the moments, by a linear program."""
        U = moments(theta, (Y, D, W))
        equations = np.column_stack([U.T, U.sum(axis=0)])  # in (ω − 1)/c and 1/c
        costs, ranges = np.append(0 * Y, -1), [(-1, 1)] * len(Y) + [(0, None)]
        return -1 / optimize.linprog(costs, A_eq=equations, b_eq=np.zeros(5), bounds=ranges).fun

    options = {"xatol": 1e-3, "fatol": 1e-4}
    least = optimize.minimize(least_cap, [1.0, 1.0], method="Nelder-Mead", options=options).fun
    found = LINEAR.fit(weight_bounds=(1 - 1.01 * least, 1 + 1.01 * least))
    assert found.solution.status == "optimal" and least_cap(found.params.to_numpy()) < 1.011 * least


def test_bounds_that_no_theta_can_meet_come_with_a_certificate():
    with pytest.raises(gc.InfeasibleError) as error:
        LINEAR.fit(weight_bounds=(0.999, 1.001), effort=0)
    assert error.value.certificate.verify(LINEAR.moments(error.value.theta))


def test_a_study_records_a_point_estimate_with_no_standard_error():
    design, options = gc.designs.linear_iv(3), {"target": gc.Ridge(0, 1e6)}
    relaxed = gc.monte_carlo(design, ["EL"], sizes=100, replications=2, fit_options=options).results
    plain = gc.monte_carlo(design, ["EL"], sizes=100, replications=2).results
    assert_allclose(relaxed["estimate"], plain["estimate"], atol=1e-6)
    assert relaxed["std_error"].isna().all()


@pytest.mark.parametrize("start", [None, np.zeros(5)])
def test_a_model_has_its_own_frequency_weights_only(start):
    with pytest.raises(TypeError, match="frequency_weights"):
        LINEAR.solve([1, 1], start=start, frequency_weights=np.full(len(Y), 2))


@pytest.mark.parametrize("kind", ["between", "function"])
def test_later_edits_of_the_options_do_not_reach_a_fit(kind):
    limit, d = np.full(5, 2.0), np.linspace(1, 2, len(Y))
    target = gc.Between(-limit, limit) if kind == "between" else lambda s: [cp.abs(s) <= limit]
    first, second = (LINEAR.fit(target=target, base_weights=d, effort=0) for _ in range(2))
    before = first.value
    limit *= 2
    d *= 3
    assert second.value == before


def test_inference_that_does_not_apply_is_refused_by_name():
    relaxed = LINEAR.fit(target=gc.Ball(0, 3))
    clustered = gc.IVModel(Y, D, W, clusters=np.arange(len(Y)) % 50).fit(normalize=True)
    for found, reason in ((relaxed, "target"), (clustered, "independent rows")):
        for name in ("std_errors", "statistic", "lr_test", "confidence_set", "certify_global"):
            with pytest.raises(ValueError, match=f"{name} is not available.*{reason}"):
                getattr(found, name)
    with pytest.raises(ValueError, match="covariance does not apply"):
        LINEAR.fit(target=1, covariance="robust")
    with pytest.raises(ValueError, match="normalize applies to a divergence, not to GMM"):
        LINEAR.fit("GMM", normalize=True)
    with pytest.raises(ValueError, match="not for Constrained EL"):
        LINEAR.fit(normalize=True).certify_global()
