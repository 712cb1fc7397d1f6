"""Groups of a few rows that alone determine some direction of θ, as an event dummy's rows do.

However large the sample, inference on that direction has only those rows to go by.
"""

from typing import NamedTuple

import numpy as np

from gelcvx.arrays import Array
from gelcvx.moments.exact_rows import own_directions
from gelcvx.moments.linear import LinearMoments

#: A group is small only if it is at most this share of the sample. Otherwise the sample is.
_SMALL_SHARE = 0.25
#: An effect under this share of the largest is rounding error.
_NO_EFFECT = 1e-9


class SmallGroup(NamedTuple):
    """A step in θ that moves the residuals of so many observations, and of no others."""

    direction: Array
    observations: float


def small_groups(moments: LinearMoments, D: Array, weights: Array, most: float) -> list[SmallGroup]:
    """The groups of fewer than `most` observations. `weights` are the sampling weights, or NONE."""
    mass = moments.mass
    # In a group of c observations, each has a leverage of at least 1/c.
    leverages = np.einsum("ji,ji->i", moments.ZT, moments.ZT) * weights.max(initial=1) / mass.sum()
    if leverages.max() * most < 1:
        return []
    suspects = np.argsort(-leverages)[: min(np.sum(leverages * most >= 1), len(D) // 2)]
    groups = []
    for direction in own_directions(D, suspects).T:
        effects = np.abs(D[suspects] @ direction)
        count = float(mass[suspects] @ (effects > _NO_EFFECT * effects.max()))
        if count == 1 or (count < most and count <= _SMALL_SHARE * mass.sum()):
            groups.append(SmallGroup(direction, count))
    return groups
