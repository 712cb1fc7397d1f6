"""Targets written as functions, on totals in dollars, against targets and roots found otherwise."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize

import gelcvx as gc
from gelcvx.inner.balancing import Balance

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


ATOMS = [
    lambda s: -cp.log1p(s[0]),
    lambda s: -2 * cp.sum(cp.log(s + 1)),
    lambda s: cp.sum(cp.inv_pos(s)) / 3 + cp.sum(cp.power(s, 3)),
    lambda s: np.array([1.0, 5.0]) @ cp.abs(s - 1) - cp.sum(cp.power(s, 0.3)),
    lambda s: 7 * cp.quad_over_lin(s, 3) + cp.norm(s, 3) + cp.norm_inf(s) / 9,
    lambda s: cp.quad_over_lin(s[0], s[1]) - cp.sum(cp.entr(s)) + cp.square(cp.norm1(4 * s)),
]


@pytest.mark.parametrize("function", ATOMS)
def test_balancing_leaves_a_function_as_it_is(function):
    variable, s = cp.Variable(2), np.array([0.7, 2.5])
    balance = Balance(variable, cp.Constant(s), np.array([30.0, 0.2]), np.array([5.0, 0.1]))
    balanced = balance.expression(function(variable), 0.01)
    assert balanced.value == pytest.approx(function(cp.Constant(s)).value, rel=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_an_infinite_limit_is_no_limit(method):
    X, d, t = survey(0)
    low, high = np.array([t[0], -np.inf, -np.inf]), np.array([np.inf, np.inf, t[2]])
    wanted = gc.solve(X, target=gc.Between(low, high), base_weights=d).value
    found = gc.solve(X, target=lambda s: [s >= low, s <= high], base_weights=d, method=method)
    assert found.status == "optimal" and found.value == pytest.approx(wanted, rel=1e-6)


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
