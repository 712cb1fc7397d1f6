"""Targets written as functions, on totals in dollars, against targets and roots found otherwise."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize

import gelcvx as gc

METHODS = ("newton", "primal", "dual")


def survey(seed):
    rng, n = np.random.default_rng(seed), 60
    X = np.c_[rng.lognormal(10.5, 0.7, n), rng.random(n) < 0.4, rng.normal(40, 10, n)]
    d = rng.uniform(500, 3000, n)
    return X, d, d @ X * [1.05, 1.1, 0.99]


def by_first_order_conditions(X, d, h, slope):
    """ET's Q for a smooth h, from λ = −h'(s)."""
    units = X.mean(axis=0)

    def weights(z):
        return np.exp(X @ (z / units))

    z = optimize.root(lambda z: z + units * slope(d * weights(z) @ X), np.zeros(3), tol=1e-13).x
    w = weights(z)
    return d @ (w * np.log(w) - w + 1) + h(d * w @ X)


def pairs(X, d, t):
    """Each function, with its Q."""

    def Q(target):
        return gc.solve(X, "ET", target=target, base_weights=d).value

    logs = by_first_order_conditions(X, d, lambda s: -1e4 * np.log(s).sum(), lambda s: -1e4 / s)
    roots = by_first_order_conditions(X, d, lambda s: -np.sqrt(s).sum(), lambda s: -0.5 / s**0.5)
    return {
        "box": (lambda s: [s >= 0.99 * t, s <= 1.01 * t], Q(gc.Between(0.99 * t, 1.01 * t))),
        "squares": (lambda s: 5e-5 * cp.sum_squares(s - t), Q(gc.Ridge(t, 1e-4))),
        "ball": (lambda s: [cp.norm(s - t) <= 2e3], Q(gc.Ball(t, 2e3))),
        "exact penalty": (lambda s: cp.norm1(s - t), Q(t)),
        "logs": (lambda s: -1e4 * cp.sum(cp.log(s)), logs),
        "roots": (lambda s: -cp.sum(cp.sqrt(s)), roots),
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["box", "squares", "ball", "exact penalty", "logs", "roots"])
def test_totals_in_dollars(seed, name):
    X, d, t = survey(seed)
    function, Q = pairs(X, d, t)[name]
    for method in METHODS:
        found = gc.solve(X, "ET", target=function, base_weights=d, method=method)
        assert (method, found.status) == (method, "optimal")
        assert found.value == pytest.approx(Q, rel=1e-6)


@pytest.mark.parametrize("name", ["box", "squares", "logs", "roots"])
def test_a_solver_that_is_misled_by_the_scale_is_not_believed(name, monkeypatch):
    X, d, t = survey(0)
    function, Q = pairs(X, d, t)[name]
    monkeypatch.setattr("gelcvx.inner.balancing._or_one", np.ones_like)
    monkeypatch.setattr("gelcvx.inner.balancing._degree", lambda node: None)
    for method in METHODS:
        found = gc.solve(X, "ET", target=function, base_weights=d, method=method)
        assert found.status != "optimal" or found.value == pytest.approx(Q, rel=1e-6)


def test_a_later_edit_of_the_user_s_array_changes_nothing():
    X, d, t = survey(0)
    problem = gc.Problem(X, "ET", target=lambda s: [s >= t], base_weights=d)
    before = problem.solve().value
    t *= 1.05
    assert problem.solve().value == before


def test_margins_with_different_sums_are_out_of_reach():
    cells = np.array([[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1.0]])
    for method in METHODS:
        found = gc.solve(cells, "ET", target=lambda s: [s == np.array([3, 2, 3, 3])], method=method)
        assert (found.status, found.value) == ("outside_hull", np.inf)
