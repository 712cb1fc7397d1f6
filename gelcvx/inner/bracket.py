"""Bound the error of a candidate answer by weak duality, in floats."""

from typing import NamedTuple

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.linear_algebra import cholesky, cholesky_solve, products, transposed
from gelcvx.inner.newton import correct


class UpperBound(NamedTuple):
    """Weights that meet the constraint, their Σ c_i F(ω_i), and whether they do so strictly."""

    value: float
    omega: Array
    interior: bool


@np.errstate(all="ignore")
def upper_bound(
    X: Array, F: Convex, counts: Array, target: Array, omega: Array, curvature: Array
) -> UpperBound:
    """Move `omega` onto the constraint. The value is inf if that fails.

    Each weight moves in proportion to `curvature`, which is g'(v_i): that costs the least.
    """
    low, high = map(float, F.domain)
    XT, moved = transposed(X), omega.copy()
    room = np.minimum(omega - low, high - omega)
    mobility = np.where(curvature > 0, curvature, 1e-9)  # 0 at a kink, where ω is free to move
    mobility = np.minimum(mobility, np.where(room < 1, 100 * room, 1e100))
    H = products(XT, XT, counts * mobility)
    interior = cholesky(H)
    for _ in range(3):
        step = XT @ (counts * moved) - target
        cholesky_solve(H, step)
        interior &= correct(XT, NONE, step, mobility, low, high, moved)
        sizes = np.abs(XT) @ (counts * (np.abs(omega) + np.abs(moved)))
        if np.all(np.abs(XT @ (counts * moved) - target) <= 1e-12 * sizes):
            return UpperBound(float(counts @ F.level(moved)[0]), moved, interior)
    return UpperBound(np.inf, moved, False)
