"""The true value of a problem that is not strictly feasible, or whose weights can grow for ever."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gelcvx.arrays import Array, Index
from gelcvx.checker import exact
from gelcvx.divergences.convex import Convex
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, can_certify, certify
from gelcvx.inner.feasibility.runaway import free_direction
from gelcvx.inner.matrices import Dense
from gelcvx.inner.methods.candidate import Candidate, scale_of
from gelcvx.inner.methods.conic import ACCURACY
from gelcvx.inner.methods.ladder import DualProgram, Method
from gelcvx.inner.methods.preconditioning import rescaled
from gelcvx.inner.methods.start import inside_the_domain
from gelcvx.inner.solution import Status
from gelcvx.inner.statement import Form, Statement
from gelcvx.inner.totals import Totals


def if_unbounded(
    statement: Statement, divergence: Divergence, method: Method
) -> tuple[Status, Candidate, HullCertificate | None] | None:
    """With no minimum of F, weights are optimal only if some λ has each λ'X_i inside G's domain."""
    form, (G, F) = statement.form, method.sides(divergence)
    if not can_certify(statement) or inside_the_domain(rescaled(form).form, G, F):
        return None
    if (direction := free_direction(statement, G)) is None:
        return None
    certificate, nothing = certify(statement, F.domain), Candidate.nothing(form, "not needed")
    has_no_finite_cost = certificate.position is Position.BOUNDARY and np.isinf(F.end_values).all()
    (G_at_zero,) = G.level(0.0)
    if (is_outside := certificate.position is Position.OUTSIDE) or has_no_finite_cost:
        if G_at_zero < np.inf or not isinstance(method, DualProgram):
            return None
        # Neither program has a feasible point, so the primal is +∞ while the dual is −∞.
        status = Status.OUTSIDE_HULL if is_outside else Status.ON_BOUNDARY
        return status, replace(nothing, value=-np.inf, dual_attained=False), certificate
    if G_at_zero == np.inf:
        limit = replace(nothing, value=-np.inf, dual_attained=False)
    elif direction.position is Position.INTERIOR and form.has_only_equalities:
        # Every weight can grow, so λ = 0 is the only point of the dual.
        value = 0.0 - statement.total_weight * G_at_zero
        limit = replace(nothing, value=value, lam=np.zeros(form.X.shape[1]))
    else:
        limit = replace(nothing, dual_attained=None)
    return Status.UNBOUNDED, limit, certificate


def off_the_interior(
    statement: Statement, certificate: HullCertificate, divergence: Divergence, method: Method
) -> Candidate:
    """The true value: F at the weights that are pinned, plus the problem of the other rows."""
    G, F = method.sides(divergence)
    if certificate.position is Position.OUTSIDE:
        limit = with_no_weights(statement, F)
    else:
        limit = _on_the_boundary(statement, certificate, divergence, method)
    if not (limit.accurate and np.isfinite(limit.value)):
        return replace(limit, dual_attained=False)
    return _with_multipliers(statement, certificate, limit, G, F)


class Face(NamedTuple):
    """The problem of the rows on a face, on some of the columns, and the other rows' weights."""

    form: Form
    rows: Index
    columns: list[int]
    omega: Array
    cost: float


def face_of(statement: Statement, certificate: HullCertificate, F: Convex) -> Face:
    omega, costs = _pinned(certificate, F)
    rows = np.flatnonzero(~certificate.witness.off_the_face)
    form, columns = _without_implied_columns(statement.form.on_rows(rows, omega), certificate)
    return Face(form, rows, columns, omega, float(statement.rows.base @ costs))


def _without_implied_columns(form: Form, certificate: HullCertificate) -> tuple[Form, list[int]]:
    """On a face some columns are combinations of others, and the witness shows which."""
    X, witness, m = form.X, certificate.witness, form.X.shape[1]
    if not (form.has_only_equalities and isinstance(X, Dense)):
        return form, list(range(m))
    listed = [i for i in witness.listed if not witness.off_the_face[i]]
    sample = certificate.statement.with_lead.values[listed][:, certificate.statement.columns]
    if sample.shape[1] < m:  # the certificate had no need of Σ ω = n
        sample = np.hstack([np.ones((len(sample), 1)), sample])
    # A relation among the listed rows need not hold in all, so each is confirmed.
    relations = exact.null_space(sample).items()
    implied = [j for j, relation in relations if not exact.signs(X.values, relation).any()]
    kept = [j for j in range(m) if j not in implied]
    goal = form.totals.goal(form.totals.fixed)
    return Form(X.columns(kept), form.rows, Totals.of(goal[kept], None, len(kept))), kept


def _on_the_boundary(
    statement: Statement, certificate: HullCertificate, divergence: Divergence, method: Method
) -> Candidate:
    form, F = statement.form, method.sides(divergence)[1]
    omega, costs = _pinned(certificate, F)
    if not np.isfinite(cost := float(form.rows.base @ costs)):
        return _infinite(statement)
    if certificate.witness.off_the_face.all():
        totals = form.X.adjoint(form.rows.base * omega)
        return replace(_infinite(statement), value=cost, omega=omega, totals=totals)
    face, lam = face_of(statement, certificate, F), np.zeros(form.X.shape[1])
    found = method.best(face.form, divergence)
    omega[face.rows], lam[face.columns] = found.omega, found.lam
    totals = form.totals.fixed if form.totals.rest is None else found.totals
    return replace(found, value=cost + found.value, omega=omega, lam=lam, totals=totals)


@np.errstate(all="ignore")
def _with_multipliers(
    statement: Statement, certificate: HullCertificate, limit: Candidate, G: Convex, F: Convex
) -> Candidate:
    """Some λ attains the value if F's slope is finite where the weights are pinned.

    It is the face's λ, plus so much of the certificate's that every pinned row passes that slope.
    """
    form, pinned = statement.form, certificate.witness.off_the_face
    slopes = np.where(limit.omega[pinned] == float(F.domain[0]), *F.slope_range)
    if np.isinf(slopes).any():
        return replace(limit, dual_attained=False)
    no_mu = [0.0] * (statement.normalize - certificate.statement.normalize)
    ray = np.array([*no_mu, *map(float, certificate.multipliers)])[statement.columns]
    lam = np.nan_to_num(limit.lam)
    lam += ray * np.max((slopes - form.X.apply(lam)[pinned]) / form.X.apply(ray)[pinned], initial=0)
    reward = form.totals.reward_at(lam, limit.totals)
    value = reward - form.rows.base @ form.rows.jet(G, form.rows.knots(F), form.X.apply(lam))[0]
    if not abs(value - limit.value) <= 2 * ACCURACY * scale_of(limit.value, form):
        return replace(limit, dual_attained=None)
    return replace(limit, lam=lam, reward=reward, dual_attained=True)


def with_no_weights(statement: Statement, F: Convex) -> Candidate:
    """No weights meet the constraints, unless it be ω = 0, which costs F(0) in every row."""
    infinite, (n, m) = _infinite(statement), statement.form.X.shape
    if not (statement.admits_zero(F.domain) and F.end_values[0] < np.inf):
        return infinite
    value = statement.total_weight * F.end_values[0]
    return replace(infinite, value=value, omega=np.zeros(n), totals=np.zeros(m))


def _infinite(statement: Statement) -> Candidate:
    nothing = Candidate.nothing(statement.form, "")
    return replace(nothing, value=np.inf, accurate=True, dual_attained=False)


def _pinned(certificate: HullCertificate, F: Convex) -> tuple[Array, Array]:
    """The weights off the face and their costs, with 0 for the rows on it."""
    witness = certificate.witness
    places = np.where(witness.off_the_face, witness.signs + 1, 1)
    omega, costs = (
        np.array([float(low), 0.0, float(high)])[places] for low, high in (F.domain, F.end_values)
    )
    return omega, costs
