"""Solve a problem by any method, and give it the status that the evidence supports."""

from dataclasses import replace
from typing import Any

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, can_certify, certify
from gelcvx.inner.limit_cases import if_unbounded, off_the_interior, with_no_weights
from gelcvx.inner.methods.candidate import Candidate
from gelcvx.inner.methods.direct import Found, as_hint, passes_for, solve_dense
from gelcvx.inner.methods.ladder import NEWTON, Method, first_accurate
from gelcvx.inner.methods.newton import ascend
from gelcvx.inner.solution import Columns, Solution, Status
from gelcvx.inner.statement import Statement
from gelcvx.numerics.kernels import transposed


def solve_directly(
    U: Array,
    divergence: Divergence,
    counts: Array,
    start: Array,
    labels: Any,
    normalize: bool,
) -> Solution | Array:
    """Theorem 1's problem, or the constrained pair, by the compiled loop alone.

    Convergence shows U to be finite and of full rank, so nothing else need read it. If the loop
    fails, the result is a hint for `solve_statement`.
    """
    XT, target = transposed(U), NONE
    if normalize:
        XT, target = np.vstack([np.ones(len(U)), XT]), np.zeros(len(XT) + 1)
        target[0] = counts.sum() if len(counts) else len(U)
    passes = passes_for(XT)
    found = ascend(XT, divergence.dual_side, start, counts=counts, target=target, passes=passes)
    if not found.converged:
        return as_hint(found)
    return Solution(
        status=Status.OPTIMAL,
        value=found.value,
        multipliers=found.lam[1:] if normalize else found.lam,
        raw_weights=found.omega,
        solver_status="converged",
        divergence=divergence,
        method="newton",
        base_weights=counts,
        columns=labels,
        mu=float(found.lam[0]) if normalize else None,
    )


def solve_by_any_route(statement: Statement, divergence: Divergence, method: Method) -> Solution:
    """Try the compiled loop first, where it applies."""
    found = solve_dense(statement, divergence.dual_side) if method == NEWTON else NONE
    if not isinstance(found, Found):
        return solve_statement(statement, divergence, method, hint=found)
    lead = int(statement.normalize)
    binds = statement.is_fixed | (found.lam[lead:] != 0)
    return Solution(
        status=Status.OPTIMAL,
        value=found.value,
        multipliers=found.lam[lead:],
        raw_weights=found.omega,
        solver_status="converged",
        divergence=divergence,
        method=method.name,
        base_weights=statement.rows.base,
        columns=Columns(statement.names, found.totals[lead:], binds, (), statement.is_homogeneous),
        mu=float(found.lam[0]) if lead else None,
    )


def solve_statement(
    statement: Statement, divergence: Divergence, method: Method, hint: Array = NONE
) -> Solution:
    """Solve with every safeguard. `hint` is a λ at which Newton's method found no optimum."""
    return as_solution(statement, divergence, method, *judged(statement, divergence, method, hint))


def judged(
    statement: Statement, divergence: Divergence, method: Method, hint: Array = NONE
) -> tuple[Status, Candidate, HullCertificate | None]:
    """The status, the candidate with the true value, and the exact verdict if one was needed."""
    form, certificate, (G, F) = statement.form, None, method.sides(divergence)
    if not G.has_a_slope_at_zero and (runaway := if_unbounded(statement, divergence, method)):
        return runaway
    candidates = method.candidates(form, divergence)
    if len(hint) and len(hint) == form.X.shape[1]:
        candidate = replace(Candidate.nothing(form, "no optimum found"), lam=hint)
    else:
        candidate = next(candidates)
    if not candidate.interior:
        if not can_certify(statement):
            if not candidate.separates:
                candidate = first_accurate(candidate, candidates)
            return _judged_in_floats(statement, divergence, method, candidate)
        certificate = certify(statement, F.domain, candidate.lam)
    if certificate is None or certificate.position is Position.INTERIOR:
        candidate, status = first_accurate(candidate, candidates), Status.OPTIMAL
    else:
        limit = off_the_interior(statement, certificate, divergence, method)
        candidate = replace(limit, solver_status=candidate.solver_status)
        on_boundary = certificate.position is Position.BOUNDARY
        status = Status.ON_BOUNDARY if on_boundary else Status.OUTSIDE_HULL
    return (status if candidate.accurate else _unconfirmed(candidate)), candidate, certificate


def _unconfirmed(candidate: Candidate) -> Status:
    return Status.FAILED if np.isnan(candidate.omega).any() else Status.INACCURATE


def _judged_in_floats(
    statement: Statement, divergence: Divergence, method: Method, candidate: Candidate
) -> tuple[Status, Candidate, HullCertificate | None]:
    """With no exact verdict to be had, a λ that separates by a clear margin is the evidence."""
    if candidate.is_optimal:
        return Status.OPTIMAL, candidate, None
    newton = candidate if method == NEWTON else NEWTON.best(statement.form, divergence)
    if newton.separates:
        outside = with_no_weights(statement, divergence.primal_side)
        return Status.OUTSIDE_HULL, replace(outside, solver_status=candidate.solver_status), None
    if candidate.accurate and newton.interior:
        return Status.OPTIMAL, candidate, None
    return _unconfirmed(candidate), candidate, None


def as_solution(
    statement: Statement,
    divergence: Divergence,
    method: Method,
    status: Status,
    candidate: Candidate,
    certificate: HullCertificate | None,
) -> Solution:
    """The result in the user's own columns."""
    lead = int(statement.normalize)
    lam = np.full(lead + len(statement.names), np.nan)
    if candidate.dual_attained and not np.isnan(candidate.lam).any():
        lam[:], lam[statement.columns] = 0.0, candidate.lam
    return Solution(
        status=status,
        value=float(candidate.value),
        multipliers=lam[lead:],
        raw_weights=candidate.omega,
        solver_status=candidate.solver_status,
        divergence=divergence,
        method=method.name,
        base_weights=NONE if np.all(statement.rows.base == 1) else statement.rows.base,
        columns=Columns.of(statement, candidate.omega, lam[lead:]),
        mu=float(lam[0]) if lead else None,
        certificate=certificate,
    )
