"""CVXPY's verdict on each working set of rows, which exact arithmetic confirms or overrules."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from gelcvx.arrays import Array, Index
from gelcvx.divergences.convex import Ends
from gelcvx.inner.feasibility.certificate import (
    HullCertificate,
    Position,
    certify,
    deciding,
)
from gelcvx.inner.feasibility.working_set import is_about_the_hull
from gelcvx.inner.matrices import MOST_CERTIFIED_COLUMNS
from gelcvx.inner.methods.preconditioning import rescaled
from gelcvx.inner.statement import Form, Statement
from gelcvx.numerics.solvers import run_solver

#: With bounds or a target, weights this far inside the domain of F are taken to be strictly inside.
_INSIDE = 1e-7

Verdict = tuple[str, Position | None, Array | None]


def check_feasibility(statement: Statement, domain: Ends, solver: str) -> HullCertificate:
    asked, statement = statement, deciding(statement, domain)
    if not statement.target.is_exact:
        statement.target.claim()  # refuses by name
    if not statement.matrix.can_be_certified:
        raise ValueError(
            f"the exact verdict takes a sparse matrix of at most {MOST_CERTIFIED_COLUMNS:,} "
            f"columns, not {statement.matrix.shape[1]:,}"
        )
    verdicts: list[Verdict] = []

    def first_verdict(rows: Index, others: Array, is_outside: bool) -> Array | None:
        form = statement.form.on_rows(rows, others)
        form = rescaled(form.scaled(float(form.rows.base.mean()))).form
        if form.has_only_equalities:
            is_hull = is_about_the_hull(statement, domain)
            verdicts.append(_for_equalities(form, domain, is_hull, is_outside, solver))
        else:
            verdicts.append(_by_margin(form, domain, solver))
        return None if (ray := verdicts[-1][2]) is None else -form.totals.T @ ray

    certificate = certify(asked, domain, first_verdict=first_verdict)
    status, position, _ = verdicts[-1]
    return replace(certificate, solver_status=status, solver_position=position)


def _for_equalities(
    form: Form, domain: Ends, is_hull: bool, is_outside: bool, solver: str
) -> Verdict:
    """Two programs' statuses, the position that they imply, and the second's separating ray.

    The first asks for strictly feasible weights, so it is spared if λ has ruled out any.
    """
    (low, high), n = map(float, domain), form.X.shape[0]
    X, goal = form.X.weighted(form.rows.base), form.totals.goal(form.totals.fixed)

    def feasibility(
        omega: cp.Variable, scale: cp.Variable | float, margin: int
    ) -> list[cp.Constraint]:
        moments = [X.T @ omega == scale * goal] if len(goal) else []
        above = [omega >= scale * low + margin] if np.isfinite(low) else []
        below = [omega <= scale * high - margin] if np.isfinite(high) else []
        return [*moments, *above, *below]

    # Strictly feasible weights, scaled up, clear the ends by 1. For the hull: U'w = 0, w ≥ 1.
    scale = 1.0 if is_hull else cp.Variable(bounds=[1, None])
    statuses = []
    if not is_outside:
        first = run_solver(
            cp.Problem(cp.Minimize(0), feasibility(cp.Variable(n), scale, 1)), solver
        )
        if not first.startswith(cp.INFEASIBLE):
            return first, Position.INTERIOR if first.startswith(cp.OPTIMAL) else None, None
        statuses.append(first)
    omega = cp.Variable(n)
    not_zero = [cp.sum(omega) == 1] if low == 0 and not goal.any() else []
    closed = cp.Problem(cp.Minimize(0), feasibility(omega, 1.0, 0) + not_zero)
    second = run_solver(closed, solver)
    status = ", then ".join([*statuses, second])
    if not second.startswith(cp.INFEASIBLE):
        return status, Position.BOUNDARY if second.startswith(cp.OPTIMAL) else None, None
    return status, Position.OUTSIDE, closed.constraints[0].dual_value


def _by_margin(form: Form, domain: Ends, solver: str) -> Verdict:
    """One program: how far inside the domain of F can all the weights be at once?"""
    low, high = map(float, domain)
    omega, margin = cp.Variable(form.X.shape[0]), cp.Variable(bounds=[0, 1])
    s, _, allowed = form.totals.in_primal()
    above = [omega >= low + margin] if np.isfinite(low) else []
    below = [omega <= high - margin] if np.isfinite(high) else []
    totals = form.X.weighted(form.rows.base).T @ omega == s
    constraints = [totals, *allowed, *form.rows.limits(omega), *above, *below]
    status = run_solver(cp.Problem(cp.Maximize(margin), constraints), solver)
    if status.startswith(cp.INFEASIBLE):
        return status, Position.OUTSIDE, totals.dual_value
    if not status.startswith(cp.OPTIMAL):
        return status, None, None
    return status, Position.INTERIOR if margin.value > _INSIDE else Position.BOUNDARY, None
