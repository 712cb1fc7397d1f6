"""Bounds on the final weight over the base weight."""

from numbers import Real
from typing import Any

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.weighting.data import Data


def read_bounds(data: Data, bounds: Any) -> tuple[Array, Array]:
    """The lower and the upper bound of each row, or NONE twice."""
    if bounds is None:
        return NONE, NONE
    if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise ValueError("bounds must be a pair (lower, upper) of numbers, columns or None")
    ends = []
    for source, no_bound in zip(bounds, (-np.inf, np.inf), strict=True):
        if source is None or (isinstance(source, Real) and source == no_bound):
            ends.append(np.full(len(data), no_bound))
        else:
            ends.append(np.array(data.per_row(source, "a bound")))
    return ends[0], ends[1]


@np.errstate(invalid="ignore")
def within(weights: Array, base: Array, lower: Array, upper: Array) -> Array:
    """Undo any rounding in the product base·ω that takes weight/base past its bound."""
    for side, bound in ((-1, lower), (1, upper)):
        while len(bound) and (beyond := side * (weights / base) > side * bound).any():
            at_the_bound = np.where(beyond, bound * base, weights)
            is_there = beyond & (side * weights <= side * at_the_bound)
            weights = np.where(is_there, np.nextafter(weights, -side * np.inf), at_the_bound)
    return weights
