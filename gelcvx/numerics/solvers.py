"""Hand a CVXPY problem to a solver, and report what the solver said."""

from functools import cache
from typing import Any

import cvxpy as cp
import psutil

# Peak use of CVXPY and Clarabel together: a bound on both programs for ET, Hellinger and
# Jeffreys at 20,000 × 3 and 20,000 × 30. ET needs about a third of it.
_BYTES_PER_ENTRY, _BYTES_PER_ROW = 520, 11_500
_SMALL = 2**28


def _bytes_needed(n: int, m: int) -> int:
    return n * (m * _BYTES_PER_ENTRY + _BYTES_PER_ROW)


def fits_in_memory(n: int, m: int) -> bool:
    return (needed := _bytes_needed(n, m)) <= _SMALL or needed <= psutil.virtual_memory().available


def require_memory(n: int, m: int) -> None:
    """Refuse at once a conic program that memory could not hold."""
    if not fits_in_memory(n, m):
        needed, available = _bytes_needed(n, m), psutil.virtual_memory().available
        raise ValueError(
            f"a CVXPY program for U of {n:,} × {m} may need {needed / 2**30:.1f} GiB, and "
            f"{available / 2**30:.1f} GiB is free: the limit here is {n * available // needed:,} "
            "rows. solve(method='newton') gives Q and the hull position at any size, and "
            "enclose() proves strong duality."
        )


@cache
def _installed() -> list[str]:
    return cp.installed_solvers()


def solver_name(solver: str) -> str:
    """CVXPY's name for an installed solver, given in any letter case."""
    name = str(solver).upper()
    if name != cp.CLARABEL and name not in _installed():
        raise ValueError(f"solver must be one of {', '.join(_installed())}, not {solver!r}")
    return name


def run_solver(problem: cp.Problem, solver: str, **settings: Any) -> str:
    """Solve, fill in the variables' values if there are any, and return the status."""
    name = solver_name(solver)
    try:
        data, chain, inverse = problem.get_problem_data(name, solver_opts=settings)
    except cp.SolverError as error:
        raise ValueError(f"the solver {name} cannot take this program: {error}") from None
    # Problem.solve would warn and raise. The caller checks the point itself, whatever the status.
    try:
        solution = chain.invert(chain.solve_via_data(problem, data, solver_opts=settings), inverse)
    except cp.SolverError:
        return cp.SOLVER_ERROR
    # Problem.unpack would also evaluate the objective: for a derived side, a second solve.
    for variable in problem.variables():
        variable.save_value((solution.primal_vars or {}).get(variable.id))
    for constraint in problem.constraints:
        if (multiplier := (solution.dual_vars or {}).get(constraint.id)) is not None:
            constraint.save_dual_value(multiplier)
    return str(solution.status)
