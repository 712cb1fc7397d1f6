"""Solve one of the two programs with a conic solver, and check its answer."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner import programs
from gelcvx.inner.attempt import SMALL_VALUE, Attempt
from gelcvx.inner.bracket import upper_bound
from gelcvx.inner.solvers import require_memory, run_solver

#: The most that an "optimal" value may be off, relative to max(|Q|, SMALL_VALUE).
ACCURACY = 4e-7
#: Below this, no setting of the solver gives Q to that relative accuracy.
_NEGLIGIBLE = 1e-6


def solve_program(
    program: str, X: Array, side: Convex, counts: Array, target: Array, solver: str
) -> Iterator[Attempt]:
    """Attempts at the "primal" with `side` = F or the "dual" with `side` = G, each more careful.

    X is whitened. The answers are the solver's own: nothing here polishes them.
    """
    require_memory(*X.shape)
    runs = _runs(program, X, side, counts, target, solver)
    for run in runs:
        attempt, error = run
        if attempt.accurate and error > ACCURACY * max(abs(attempt.value), _NEGLIGIBLE):
            attempt, _ = min(run, next(runs, run), key=lambda pair: pair[1])
        yield attempt


def _runs(
    program: str, X: Array, side: Convex, counts: Array, target: Array, solver: str
) -> Iterator[tuple[Attempt, float]]:
    """Each solve's answer, with a bound on the error of its value."""
    shares, goal = counts / counts.mean(), target / counts.mean()
    G, F = (side.conjugate, side) if program == "primal" else (side, side.conjugate)
    schedule = _settings(solver, len(X))
    for settings in schedule:
        problem = getattr(programs, program)(X, side, shares, goal)
        status = run_solver(problem, solver, **settings)
        if program == "primal":
            omega, lam = problem.var_dict["omega"].value, problem.constraints[0].dual_value
            lam = None if lam is None else -lam
        else:
            omega, lam = None, problem.var_dict["lam"].value
        yield _check(program, status, X, G, F, counts, target, lam, omega)
    if program == "dual":
        # Where g jumps or is very steep, λ does not give the weights. The multipliers of v = Xλ do.
        lam, v = cp.Variable(X.shape[1]), cp.Variable(len(X))
        (total, domain), link = G.total(v, shares), X @ lam == v
        problem = cp.Problem(cp.Minimize(total - goal @ lam), [link, *domain])
        status = run_solver(problem, solver, **schedule[:2][-1])
        omega = None if link.dual_value is None else link.dual_value / shares
        yield _check(program, status, X, G, F, counts, target, lam.value, omega)


def _settings(solver: str, n: int) -> list[dict[str, Any]]:
    if solver.upper() == cp.SCS:
        return [{"eps": 1e-9, "max_iters": 20000}]
    if solver.upper() != cp.CLARABEL:
        return [{}]

    # The value is recomputed from the point, and errs by the square of the point's error. So the
    # solver's own gap, a sum over n cones, need only be small per row.
    def tolerances(per_row: float) -> dict[str, Any]:
        return {
            "tol_gap_abs": per_row * n,
            "tol_gap_rel": 1e-12,
            "tol_feas": max(per_row, 1e-10),
            "accept_unknown": True,
            "equilibrate_enable": False,
        }

    return [
        {**tolerances(1e-9), "max_step_fraction": 0.9, "iterative_refinement_enable": False},
        {**tolerances(1e-11), "max_step_fraction": 0.8},
        {**tolerances(1e-12), "max_step_fraction": 0.7, "equilibrate_enable": True},
        {**tolerances(1e-13), "max_step_fraction": 0.5},
    ]


@np.errstate(all="ignore")
def _check(
    program: str, status: str, X: Array, G: Convex, F: Convex, counts: Array, target: Array,
    point: Array | None, omega: Array | None,
) -> tuple[Attempt, float]:  # fmt: skip
    """Recompute the value, and bracket Q using only the side that the program itself used."""
    if point is None or not all(np.isfinite(x).all() for x in (point, omega) if x is not None):
        return Attempt(np.nan, target * np.nan, counts * np.nan, status, False, False), np.inf
    for shrink in (0.0, 1e-11, 1e-9, 1e-7):  # the solver can overstep an end of G's domain
        lam = point * (1 - shrink)
        level, slope, curvature = G.jet(X @ lam)
        if np.isfinite(lower := float(target @ lam - counts @ level)):
            break
    omega = slope if omega is None else np.clip(omega, float(F.domain[0]), float(F.domain[1]))
    value = float(counts @ F.level(omega)[0]) if program == "primal" else lower
    upper, feasible, interior = upper_bound(X, F, counts, target, omega, curvature)
    error = max(abs(value - lower), abs(value - upper))
    # A right value is not enough: the weights that go with it must nearly meet the constraint.
    near = np.all(np.abs(feasible - omega) <= 1e-2 * (1 + np.abs(omega)))
    if not (near and np.isfinite(lower + upper + value)):
        error = np.inf
    accurate = error < ACCURACY * max(abs(value), SMALL_VALUE * counts.mean())
    return Attempt(value, lam, omega, status, bool(accurate), interior), error
