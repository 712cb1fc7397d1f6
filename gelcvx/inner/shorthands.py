"""Theorem 1's problem in one call: min Σ F(ω_i) subject to Σ ω_i U_i = 0.

Each function is a method of `Problem`, whose keywords it takes. `frequency_weights` are base
weights that must be whole numbers.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import (
    NONE,
    Array,
    as_counts,
    as_matrix,
    column_labels,
    column_names,
    require_aligned,
    row_labels,
)
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.inner.duality import DualityReport
from gelcvx.inner.enclosure.result import Enclosure
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.inner.methods.ladder import NEWTON
from gelcvx.inner.problem import Problem
from gelcvx.inner.reading import is_plain_matrix
from gelcvx.inner.solution import Observations, Solution
from gelcvx.inner.solve import solve_directly, solve_statement
from gelcvx.inner.targets import per_column


def as_problem(
    U: Any, divergence: Divergence | str, frequency_weights: Any = None, **options: Any
) -> Problem:
    if frequency_weights is None:
        return Problem(U, divergence, **options)
    if options.get("base_weights") is not None:
        raise ValueError("give frequency_weights or base_weights, not both; their product is d")
    require_aligned({"U": U, "frequency_weights": frequency_weights})
    n = U.shape[0] if hasattr(U, "shape") else len(as_matrix(U, "U"))
    options["base_weights"] = as_counts(frequency_weights, n)
    return Problem(U, divergence, **options)


def solve(
    U: ArrayLike,
    divergence: Divergence | str = "EL",
    *,
    method: str = "newton",
    normalize: bool = False,
    frequency_weights: ArrayLike | None = None,
    start: ArrayLike | None = None,
    solver: str | None = None,
    **options: Any,
) -> Solution:
    """Solve min Σ F(ω_i) subject to Σ ω_i U_i = 0, or its dual max −Σ G(λ'U_i).

    Parameters
    ----------
    U : The moments, of shape (n, m), or (n,) when m = 1.
    method : "newton" for the fast path, or "primal" or "dual" for a CVXPY program.
    normalize : Solve the constrained pair, whose primal adds Σ ω_i = n.
    frequency_weights : How many times each row occurs.
    start : A warm start for λ, for Newton's method on the unconstrained pair.
    solver : The CVXPY solver for the two programs; Clarabel by default.
    **options : The other keywords of `Problem`.

    Infeasibility is a status of the result, not an exception.
    """
    is_direct = method == "newton" and solver is None and not options and is_plain_matrix(U)
    if start is not None and (normalize or not is_direct):
        raise ValueError("start applies only to method='newton', on a dense U with no other option")
    if not (is_direct and isinstance(normalize, bool)):
        problem = as_problem(U, divergence, frequency_weights, normalize=normalize, **options)
        return problem.solve(method=method, solver=solver)
    # Describing a small problem takes longer than solving it, so that waits until it is needed.
    matrix, member = as_matrix(U, "U"), as_divergence(divergence)
    counts = as_counts(frequency_weights, len(matrix), U)
    lam = NONE if start is None else _as_start(start, U, matrix.shape[1])
    labels = None if matrix is U else column_labels(U)
    found = solve_directly(matrix, member, counts, lam, labels, normalize)
    if not isinstance(found, Solution):
        statement = as_problem(U, member, frequency_weights, normalize=normalize).statement
        found = solve_statement(statement, member, NEWTON, hint=found)
    if matrix is not U:
        found.observations = Observations(row_labels(U))
    return found


def _as_start(start: Any, U: ArrayLike, m: int) -> Array:
    if np.size(start) != m or not np.isfinite(np.asarray(start, dtype=float)).all():
        raise ValueError(f"start must be {m} finite numbers, one for each moment")
    return per_column(start, column_names(U, m, "U"), "start")


def primal_problem(U: ArrayLike, divergence: Divergence | str = "EL", **options: Any) -> cp.Problem:
    """The unsolved program min Σ F(ω_i) subject to Σ ω_i U_i = 0; see `Problem.primal`."""
    return as_problem(U, divergence, **options).primal()


def dual_problem(U: ArrayLike, divergence: Divergence | str = "EL", **options: Any) -> cp.Problem:
    """The unsolved program max −Σ G(λ'U_i); see `Problem.dual`."""
    return as_problem(U, divergence, **options).dual()


def check_duality(
    U: ArrayLike,
    divergence: Divergence | str = "EL",
    *,
    solver: str = "CLARABEL",
    enclose: bool = False,
    **options: Any,
) -> DualityReport:
    """Solve both programs independently, and compare them; see `Problem.check_duality`."""
    return as_problem(U, divergence, **options).check_duality(solver=solver, enclose=enclose)


def check_hull(
    U: ArrayLike, divergence: Divergence | str = "EL", *, solver: str = "CLARABEL", **options: Any
) -> HullCertificate:
    """Is the origin inside the hull of the rows of U? See `Problem.check_hull`."""
    return as_problem(U, divergence, **options).check_hull(solver=solver)


def enclose(
    U: ArrayLike,
    divergence: Divergence | str = "EL",
    *,
    tolerance: float = 1e-20,
    budget: float = 60.0,
    **options: Any,
) -> Enclosure:
    """Bound Q from both sides, with no rounding error; see `Problem.enclose`."""
    return as_problem(U, divergence, **options).enclose(tolerance=tolerance, budget=budget)
