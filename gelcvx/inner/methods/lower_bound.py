"""Bound Q from below in floats, by the dual's objective at a candidate's multipliers."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.statement import Form

#: A method can overstep an end of G's domain by its tolerance, so λ is shrunk by these in turn.
_SHRINKAGES = (0.0, 1e-11, 1e-9, 1e-7)
#: If that end is 0, shrinking cannot help, and a λ'X_i under this is taken for 0.
_AT_ZERO = 1e-9
#: A method leaves a multiplier near 0 that should be 0. Any λ gives a lower bound, so those below
#: each of these are tried as 0.
_IDLE_LEVELS = (1e-4, 1e-6, 1e-8, 1e-10)
#: The share of Σ d_i that is added to the diagonal of a Hessian, which may be singular.
_DAMPING = 1e-8


class LowerBound(NamedTuple):
    """The dual's objective at μ, the target's part of it, the weights, their slopes and totals."""

    value: float
    reward: float
    mu: Array
    omega: Array
    curvature: Array
    s: Array


@np.errstate(all="ignore")
def lower_bound(form: Form, G: Convex, F: Convex, mu: Array, s: Array) -> LowerBound:
    """`s` is where a method found λ's + h(s) least."""
    totals, knots = form.totals, form.rows.knots(F)

    def at(point: Array) -> LowerBound:
        for shrinkage in _SHRINKAGES:
            shrunk = point * (1 - shrinkage)
            v = form.X.apply(shrunk)
            if G.has_a_slope_at_zero and not G.has_zero_inside:
                v[np.abs(v) < _AT_ZERO] = 0.0
            level, omega, curvature = form.rows.jet(G, knots, v)
            reward = totals.reward_at(shrunk, s)
            if np.isfinite(value := reward - float(form.rows.base @ level)):
                return LowerBound(value, reward, shrunk, omega, curvature, s)
        return LowerBound(-np.inf, reward, shrunk, omega, curvature, s)

    if totals.rest is None:
        return at(mu)
    if totals.rest.has_claim:
        choices = (at(totals.tidied(mu, idle)) for idle in _IDLE_LEVELS)
        return max(choices, key=lambda bound: bound.value)
    return _with_better_totals(form, at(totals.tidied(mu)))


def _with_better_totals(form: Form, found: LowerBound) -> LowerBound:
    """A target with no formula for its conjugate has the dual's value only if s is right."""
    base = form.rows.base
    H = form.X.gram(base * found.curvature)
    if not np.isfinite(H).all():
        return found._replace(value=-np.inf)
    H += _DAMPING * np.diag(np.maximum(H.diagonal(), base.sum()))
    A = solve_triangular(np.linalg.cholesky(H), form.totals.T.T, lower=True)
    s, gain = form.totals.improved(A, found.mu, found.s)
    return found._replace(value=found.value - gain, reward=found.reward - gain, s=s)
