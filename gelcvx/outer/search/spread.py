"""Trial points that cover a region evenly."""

from functools import lru_cache

import numpy as np

from gelcvx.arrays import Array
from gelcvx.outer.constraints import Constraints


@lru_cache(maxsize=256)
def spread(count: int, dimension: int) -> Array:
    """Evenly spread points of the unit cube, the same on every call (a Kronecker sequence)."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dimension + 1))
    steps = ratio ** -np.arange(1.0, dimension + 1)
    if dimension > 6:  # the sequence needs more points than are affordable to fill such a cube
        return np.random.default_rng(0).random((count, dimension))
    return (0.5 + np.outer(np.arange(1, count + 1), steps).astype(float)) % 1


def within_bounds(constraints: Constraints, middle: Array, effort: float) -> Array:
    """Values of θ all over the bounds and on them. An infinite bound is replaced by `middle`."""
    k, (lower, upper) = len(middle), (constraints.lower, constraints.upper)
    low = np.where(np.isfinite(lower), lower, np.minimum(middle, upper))
    high = np.where(np.isfinite(upper), upper, np.maximum(middle, lower))
    shares = np.clip(1.2 * spread(int(8 * effort * min(k, 4)), k) - 0.1, 0, 1)
    return low + shares * (high - low)
