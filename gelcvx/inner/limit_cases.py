"""The true value of a problem that is not strictly feasible, or whose weights can grow for ever."""

from dataclasses import replace

import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, can_certify, certify
from gelcvx.inner.feasibility.runaway import free_direction
from gelcvx.inner.methods.candidate import Candidate, scale_of
from gelcvx.inner.methods.conic import ACCURACY
from gelcvx.inner.methods.ladder import Method
from gelcvx.inner.methods.preconditioning import rescaled
from gelcvx.inner.methods.start import inside_the_domain
from gelcvx.inner.solution import Status
from gelcvx.inner.statement import Statement


def if_unbounded(
    statement: Statement, G: Convex, F: Convex
) -> tuple[Status, Candidate, HullCertificate | None] | None:
    """With no minimum of F, weights are optimal only if some λ has each λ'X_i inside G's domain."""
    form = statement.form
    if not can_certify(statement) or inside_the_domain(rescaled(form).form, G, F):
        return None
    if (direction := free_direction(statement, G)) is None:
        return None
    certificate, nothing = certify(statement, F.domain), Candidate.nothing(form, "not needed")
    has_no_finite_cost = certificate.position is Position.BOUNDARY and np.isinf(F.end_values).all()
    if certificate.position is Position.OUTSIDE or has_no_finite_cost:
        return None
    (G_at_zero,) = G.level(0.0)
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
    form, (G, F) = statement.form, method.sides(divergence)
    if certificate.position is Position.OUTSIDE:
        limit = with_no_weights(statement, F)
    else:
        omega, costs = _pinned(certificate, F, form.X.shape[0])
        limit = _infinite(statement)
        if not np.isfinite(value := float(form.rows.base @ costs)):
            return limit
        if face := list(certificate.face):
            on_face = method.best(form.on_rows(face, omega), divergence)
            omega[face] = on_face.omega
            limit = replace(on_face, value=value + on_face.value, omega=omega)
        else:
            totals = form.X.adjoint(form.rows.base * omega)
            limit = replace(limit, value=value, omega=omega, totals=totals)
    if not (limit.accurate and np.isfinite(limit.value)):
        return replace(limit, dual_attained=False)
    return _with_multipliers(statement, certificate, limit, G, F)


@np.errstate(all="ignore")
def _with_multipliers(
    statement: Statement, certificate: HullCertificate, limit: Candidate, G: Convex, F: Convex
) -> Candidate:
    """Some λ attains the value if F's slope is finite where the weights are pinned.

    It is the face's λ, plus so much of the certificate's that every pinned row passes that slope.
    """
    form, pinned = statement.form, np.ones(len(limit.omega), dtype=bool)
    pinned[list(certificate.face)] = False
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


def _pinned(certificate: HullCertificate, F: Convex, n: int) -> tuple[Array, Array]:
    """The weights off the face and their costs, with 0 for the rows on it."""
    high = np.zeros(n, dtype=bool)
    if certificate.raw_weights and certificate.weight_domain[1] < np.inf:
        high = np.array([w == F.domain[1] for w in certificate.raw_weights])
    omega = np.where(high, float(F.domain[1]), float(F.domain[0]))
    costs = np.where(high, F.end_values[1], F.end_values[0])
    omega[list(certificate.face)] = costs[list(certificate.face)] = 0.0
    return omega, costs
