"""Bound Q from above in floats, by moving a candidate's weights onto the constraints."""

from typing import NamedTuple

import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.methods.newton import MOST_OF_THE_ROOM
from gelcvx.inner.statement import Form
from gelcvx.numerics.kernels import cholesky, cholesky_solve

#: Fixed totals are met when they miss by this share of their terms: a few thousand roundings.
_MET = 1e-12
#: Where totals depend on each other, a solver's s can be inconsistent by its own tolerance.
_MET_WITH_A_TARGET = 1e-8
#: At a kink of G the weight is free to move, though g' is 0 there.
_AT_A_KINK = 1e-9
#: Within 1 of an end, a weight's mobility is at most this many times its distance from it.
_NEAR_AN_END = 100
#: A weight this far from its bounds can make up for any rounding error in the totals.
_OFF_A_BOUND = 1e-7
#: Each round removes the rounding error of the one before, or the effect of a bound that it met.
_ROUNDS = 6


class UpperBound(NamedTuple):
    """Weights that meet the constraints, the primal's value, and whether they do so strictly."""

    value: float
    omega: Array
    interior: bool


@np.errstate(all="ignore")
def upper_bound(
    form: Form, spanning: list[int], F: Convex, s: Array, mu: Array, omega: Array, curvature: Array
) -> UpperBound:
    """Move `omega` until its totals are s. The value is inf if that fails.

    Each weight moves in proportion to `curvature`, which is g'(v_i): that costs the least. The
    `spanning` columns of X give the others, and `mu` are the multipliers.
    """
    X, base, goal = form.X.columns(spanning), form.rows.base, form.totals.goal(s)
    (low, high), (floor, cap) = map(float, F.domain), form.rows.ends(F.domain)
    moved, interior = omega, True
    for done in range(_ROUNDS):
        if not done or form.rows.bounded:
            mobility = _mobility(curvature, np.minimum(moved - floor, cap - moved))
            H = X.gram(base * mobility)
            interior &= cholesky(H)
        step = X.adjoint(base * moved) - goal[spanning]
        cholesky_solve(H, step)
        change = mobility * X.apply(step)
        room = np.minimum(moved - low, high - moved)
        interior &= bool(np.all(np.abs(change) <= MOST_OF_THE_ROOM * room))
        moved = moved - change
        if form.rows.bounded:
            moved = np.clip(moved, form.rows.lower, form.rows.upper)
        miss = form.X.adjoint(base * moved) - goal
        sizes = form.X.magnitudes(base * (np.abs(omega) + np.abs(moved)))
        if np.all(np.abs(miss[spanning]) <= _MET * sizes[spanning]):
            break
    if form.rows.bounded:  # rows that are off their bounds must be able to mend what miss is left
        free = np.minimum(moved - form.rows.lower, form.rows.upper - moved) > _OFF_A_BOUND
        interior &= cholesky(X.gram(base * free))
    if (value := _value(form, F, s, mu, moved, sizes)) < np.inf:
        return UpperBound(value, moved, interior)
    # Where a few rows have all the weight there is no room to move, but there may be no need.
    sizes = form.X.magnitudes(base * np.abs(omega))
    return UpperBound(_value(form, F, s, mu, omega, sizes), omega, False)


def _mobility(curvature: Array, room: Array) -> Array:
    mobility = np.where(curvature > 0, curvature, _AT_A_KINK)
    return np.minimum(mobility, np.where(room < 1, _NEAR_AN_END * room, 1e100))


def _value(form: Form, F: Convex, s: Array, mu: Array, omega: Array, sizes: Array) -> float:
    miss = form.X.adjoint(form.rows.base * omega) - form.totals.goal(s)
    return float(form.rows.base @ F.level(omega)[0] + _cost(form, s, mu, miss, sizes))


def _cost(form: Form, s: Array, mu: Array, miss: Array, sizes: Array) -> float:
    """h at the totals that the weights reach, with a charge for any miss; inf if that is large."""
    totals = form.totals
    if totals.rest is None:
        return 0.0 if np.all(np.abs(miss) <= _MET * sizes) else np.inf
    if not np.isfinite(miss).all():
        return np.inf
    reached = s + np.linalg.solve(totals.T.T, miss)
    allowed, cost = totals.nearest(reached, s)
    gap = totals.T.T @ (reached - allowed)
    if not np.all(np.abs(gap) <= _MET_WITH_A_TARGET * np.maximum(sizes, sizes.mean())):
        return np.inf
    return cost + float(np.abs(mu) @ np.abs(gap))
