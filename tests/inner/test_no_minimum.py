"""Entropies with no minimum: they need a start, and a constraint that stops the weights growing."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gelcvx as gc
from tests.divergences.textbook import ENTROPIES, define
from tests.samples import noise

U = noise(0, 60, 3)
METHODS = ("newton", "primal", "dual")
BY_HAND = {
    "Burg": lambda w: -cp.log(w),
    "root": lambda w: -4 * cp.sqrt(w),
    "inverse": lambda w: cp.inv_pos(w) / 2,
    "cross entropy": lambda w: cp.rel_entr(w - 1, w) - cp.log(w),
}


@pytest.mark.parametrize(("name", "gamma"), [("Burg", -1), ("root", -0.5), ("inverse", -2)])
def test_with_a_fixed_sum_they_give_the_weights_of_cressie_read(name, gamma):
    wanted = gc.solve(U, gc.cressie_read(gamma), normalize=True).raw_weights
    assert_allclose(gc.solve(U, define(name), normalize=True).raw_weights, wanted, rtol=1e-9)
    normalised = define(name).normalized()
    assert gc.solve(U, normalised).value == pytest.approx(gc.solve(U, gc.cressie_read(gamma)).value)


@pytest.mark.parametrize("kind", ["no constant", "sparse", "capped", "between"])
@pytest.mark.parametrize("name", ENTROPIES)
def test_they_agree_with_a_program_written_by_hand(name, kind):
    rng, w = np.random.default_rng(1), cp.Variable(60)
    X = np.exp(U) if kind != "capped" else U
    totals = X.T @ rng.uniform(2, 6, 60)
    options, constraints = {"target": totals}, [X.T @ w == totals]
    if kind == "capped":
        options["bounds"], constraints = (None, 7), [*constraints, w <= 7]
    if kind == "between":
        options["target"], constraints = gc.Between(None, totals), [X.T @ w <= totals]
    wanted = cp.Problem(cp.Minimize(cp.sum(BY_HAND[name](w))), constraints).solve(cp.CLARABEL)
    problem = gc.Problem(sparse.csr_array(X) if kind == "sparse" else X, define(name), **options)
    for method in METHODS:
        solution = problem.solve(method=method)
        assert (solution.status, solution.value) == ("optimal", pytest.approx(wanted, rel=1e-6))


@pytest.mark.parametrize("name", ENTROPIES)
def test_generalized_entropy_calibration_keeps_design_weights_that_fit(name):
    """Kwon, Kim and Qiu add the column f(d), so that w = d is optimal for its own totals."""
    member, d = define(name), np.random.default_rng(2).uniform(20, 2000, 60)
    X = np.c_[np.ones(60), U, member.f(d)]
    assert_allclose(gc.Problem(X, member, target=X.T @ d).solve().raw_weights, d, rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ENTROPIES)
def test_weights_that_can_grow_for_ever_are_no_optimum(name, method):
    solution = gc.solve(U, define(name), method=method)
    assert (solution.status, solution.value) == ("unbounded", 0 if name == "inverse" else -np.inf)
    assert np.isnan(solution.raw_weights).all()
    assert "normalize=True" in str(solution)


def test_one_free_row_or_one_open_side_is_enough():
    X, burg = np.r_[np.exp(U), np.zeros((1, 3))], define("Burg")
    assert gc.Problem(X, burg, target=100).solve().status == "unbounded"
    assert gc.Problem(X[:-1], burg, target=100).solve().status == "optimal"
    assert gc.Problem(X[:-1], burg, target=gc.Between(100, None)).solve().status == "unbounded"
    assert gc.Problem(X, burg, target=-1).solve().status == "outside_hull"
    with pytest.raises(ValueError, match="the status is unbounded"):
        gc.enclose(U, burg)


def test_a_fit_still_needs_the_normalisation():
    model = gc.IVModel.from_formula("lwage ~ 1 + [educ ~ motheduc + fatheduc]", gc.datasets.mroz())
    with pytest.raises(ValueError, match=r"F has no minimum.*normalized\(\)"):
        model.fit(define("Burg"))
    assert model.fit(define("Burg").normalized()).statistic == pytest.approx(model.fit().statistic)
    with pytest.raises(ValueError, match="in a Problem but not in a fit"):
        model.fit(define("cross entropy"))


@pytest.mark.parametrize("rows", [[[1, 0], [-1, 0], [0, 1]], [0, 2]])
def test_with_neither_program_feasible_the_gap_is_infinite(rows):
    report = gc.check_duality(rows, define("Burg"))
    assert (report.primal.value, report.dual.value) == (np.inf, -np.inf)
    assert "does NOT hold" in report.headline


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("method", METHODS)
def test_an_F_that_is_constant_on_a_tail_has_a_minimum(method, power):
    shortfall = gc.Divergence(
        "shortfall", F=lambda w: np.maximum(1 - w, 0) ** power, domain=(0, None)
    )
    for rows, status, Q in (([1, -1, 2], "optimal", 0), ([0, 1], "on_boundary", 1)):
        solution = gc.solve(rows, shortfall, method=method)
        assert (solution.status, solution.value) == (status, pytest.approx(Q, abs=1e-7))


@pytest.mark.parametrize("name", ENTROPIES)
def test_large_weights_within_bounds(name):
    X, weights = np.c_[np.ones(60), U], 3000 * np.random.default_rng(0).uniform(0.7, 1.5, 60)
    problem = gc.Problem(X, define(name), target=X.T @ weights, bounds=(2100, 4500))
    solution = problem.solve()
    assert solution.status == "optimal"
    assert problem.enclose().lower == pytest.approx(solution.value, rel=1e-9)
    assert problem.check_duality().conclusions["weight link"].met is not False
