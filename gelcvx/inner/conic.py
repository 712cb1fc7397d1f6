"""Solve one of the two programs with a conic solver, and check its answer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner import programs
from gelcvx.inner.attempt import Attempt
from gelcvx.inner.linear_algebra import cholesky, cholesky_solve, products, transposed
from gelcvx.inner.newton import correct
from gelcvx.inner.solvers import require_memory, run_solver

#: The most that an "optimal" value may be off, relative to max(|Q|, _SMALL_VALUE).
ACCURACY = 4e-7
_SMALL_VALUE = 1e-2


def solve_program(
    program: str, X: Array, side: Convex, counts: Array, target: Array, solver: str
) -> Iterator[Attempt]:
    """Attempts at the "primal" with `side` = F or the "dual" with `side` = G, each more careful.

    X is whitened. The answers are the solver's own: nothing here polishes them.
    """
    require_memory(*X.shape)
    shares = counts / counts.mean()
    for settings in _settings(solver, len(X)):
        problem = getattr(programs, program)(X, side, shares, target / counts.mean())
        status = run_solver(problem, solver, **settings)
        with np.errstate(all="ignore"):
            attempt = _read(program, problem, X, side, counts, target)
        yield replace(attempt, solver_status=status)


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


def _read(
    program: str, problem: cp.Problem, X: Array, side: Convex, counts: Array, target: Array
) -> Attempt:
    """Recompute the value, and bracket Q using only the side that the program itself used."""
    G, F = (side.conjugate, side) if program == "primal" else (side, side.conjugate)
    point = problem.var_dict["omega" if program == "primal" else "lam"].value
    if point is None or not np.isfinite(point).all():
        return Attempt(np.nan, target * np.nan, counts * np.nan, "", False, False)
    lam = -problem.constraints[0].dual_value if program == "primal" else point
    level, omega, curvature = G.jet(X @ lam)
    value = lower = float(target @ lam - counts @ level)
    if program == "primal":
        low, high = G.slope_range
        omega = np.clip(point, low, high)
        value = float(counts @ F.level(omega)[0])
    feasible, interior = _feasible_weights(X, G, counts, target, omega, curvature)
    upper = float(counts @ F.level(feasible)[0])
    error = max(abs(value - lower), abs(value - upper)) if np.isfinite(lower + upper) else np.inf
    accurate = np.isfinite(value) and error <= ACCURACY * max(abs(value), _SMALL_VALUE)
    return Attempt(value, lam, omega, "", bool(accurate), interior)


def _feasible_weights(
    X: Array, G: Convex, counts: Array, target: Array, omega: Array, curvature: Array
) -> tuple[Array, bool]:
    """Nearby weights that meet the constraint, and whether they show strict feasibility."""
    low, high = G.slope_range
    XT, moved = transposed(X), omega.copy()
    mobility = np.fmin(curvature, 100 * np.minimum(omega - low, high - omega))
    H, step = products(XT, XT, counts * mobility), XT @ (counts * omega) - target
    sound = cholesky(H)
    cholesky_solve(H, step)
    inside = correct(XT, NONE, step, mobility, low, high, moved)
    missed = np.abs(XT @ (counts * moved) - target).max() > 1e-12 * (counts @ np.abs(omega))
    return moved * np.nan if missed else moved, sound and inside and not missed
