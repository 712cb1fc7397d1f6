"""Least squares with each unknown between two limits."""

import numpy as np
from scipy.linalg import lstsq
from scipy.optimize import lsq_linear

from gelcvx.arrays import Array

#: An active-set method can be run to rounding error.
_TOLERANCE = 1e-15
#: Exchanging many unknowns at once can cycle, so it has so many rounds.
_ROUNDS = 12
#: With fewer unknowns than this, one exchange at a time is quick enough.
_MANY = 30


def least_squares_in_a_box(A: Array, b: Array, low: Array, high: Array) -> Array:
    """The x in [low, high] with the least ‖Ax − b‖. It is quickest if that is near x = 0."""
    if len(low) >= _MANY and (x := _by_block_exchanges(A, b, low, high)) is not None:
        return x
    return lsq_linear(A, b, (low, high), "bvls", _TOLERANCE, max_iter=10 * len(low) + 20).x


def _by_block_exchanges(A: Array, b: Array, low: Array, high: Array) -> Array | None:
    """Guess which unknowns are at each limit, solve for the rest, and mend every wrong guess."""
    gradient = -A.T @ b
    at_low, at_high = (gradient > 0) & np.isfinite(low), (gradient < 0) & np.isfinite(high)
    for _ in range(_ROUNDS):
        x, free = np.where(at_low, low, np.where(at_high, high, 0.0)), ~(at_low | at_high)
        x[free] = lstsq(A[:, free], b - A @ x, lapack_driver="gelsy", check_finite=False)[0]
        gradient = A.T @ (A @ x - b)
        new_low = np.where(free, x < low, at_low & (gradient >= 0))
        new_high = np.where(free, x > high, at_high & (gradient <= 0))
        if np.array_equal(new_low, at_low) and np.array_equal(new_high, at_high):
            return x
        at_low, at_high = new_low, new_high
    return None
