"""Numerical derivatives: along given steps, or of the moments along a parameter in any units.

A parameter's unit is the distance that moves U by its own size, or moves U's slope by its own size
if that comes sooner. The step is a fixed share of the unit, so the two are found together.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gelcvx.arrays import Array
from gelcvx.compiled import FLOAT, OUT_VECTOR, VECTOR, compiled

#: The step, in units. A first derivative's truncation and rounding errors are then both near 1e-10.
STEP = 5e-5
#: At that step a second derivative keeps six digits, and at this one both derivatives keep eight.
WIDE_STEP = 2.5e-4
#: The least step as a share of the parameter's value, which leaves it five digits.
_LEAST_STEP = 1e-11
#: The rounding error in a second difference, as a share of the values that enter it.
_ROUNDING = 1e-13
#: A unit is accepted when it is within this factor of the one that its own differences ask for.
_NEAR_ENOUGH = 8
#: One round changes the unit by at most this factor, and there are at most so many rounds.
_LONGEST_JUMP, _ROUNDS = 1e4, 8

#: How U changes over a given distance along the parameter. It is NaN outside the function's domain.
Change = Callable[[float], Array]


class Slopes(NamedTuple):
    """U's derivatives along one parameter. `side` is −1 if U is defined only below θ, else 1."""

    unit: float
    first: Array
    second: Array
    side: float


def slopes_along(change: Change, U: Array, value: float, guess: float, share: float) -> Slopes:
    """The derivatives where the parameter has this `value`, from a `guess` at its unit.

    The step is a `share` of the unit.
    """
    unit, size = guess, _norm(U)
    for _ in range(_ROUNDS):
        step = _step(share * unit, value)
        first, second, side = _differences(change, step)
        if not size:
            return Slopes(unit, first, second, side)
        slope = _norm(first)
        curvature = _norm(second) - _ROUNDING * (size + slope * abs(value)) / step**2
        wanted = size / slope if slope else np.inf
        if slope and curvature > 0:
            wanted = min(wanted, slope / curvature)
        wanted = min(wanted, unit * _LONGEST_JUMP) if wanted > 0 else unit / _LONGEST_JUMP
        if unit / _NEAR_ENOUGH <= wanted <= unit * _NEAR_ENOUGH:
            return Slopes(wanted, first, second, side)
        unit = wanted if slope else wanted / np.sqrt(_LONGEST_JUMP)
    if unit < guess and (reach := secant_unit(change, U, side * guess)) is not None:
        # Each shorter step found a steeper slope, as for √θ at 0. A chord must stand in for it.
        return Slopes(reach, *_differences(change, _step(share * reach, value)))
    return Slopes(guess, first, second, side)


def _step(wanted: float, value: float) -> float:
    step = max(wanted, _LEAST_STEP * abs(value))
    return (value + step) - value  # so that the parameter moves by exactly this much


def _differences(change: Change, step: float) -> tuple[Array, Array, float]:
    """Central differences, or one-sided ones at the edge of the function's domain."""
    up, down = change(step), change(-step)
    first, second = np.empty(up.shape), np.empty(up.shape)
    if _central(up.ravel(), down.ravel(), step, first.ravel(), second.ravel()):
        return first, second, 1.0
    side, near = (1.0, up) if np.isfinite(up).all() else (-1.0, down)
    far = change(2 * side * step)
    return (4 * near - far) / (2 * side * step), (far - 2 * near) / step**2, side


@compiled(VECTOR, VECTOR, FLOAT, OUT_VECTOR, OUT_VECTOR, reorder=True)
def _central(up: Array, down: Array, step: float, first: Array, second: Array) -> bool:
    """Fill in the first and the second differences. Returns whether the first are finite."""
    squares, for_first, for_second = 0.0, 1 / (2 * step), 1 / step**2
    for i in range(len(up)):
        first[i] = (up[i] - down[i]) * for_first
        second[i] = (up[i] + down[i]) * for_second
        squares += first[i] ** 2
    return squares < np.inf


def derivatives(
    function: Callable[[Array], Array], x: Array, directions: Array, step: float
) -> Array:
    """The derivative of a function along each row of `directions`, as the rows of the result."""

    def along(direction: Array) -> Array:
        up, down = function(x + step * direction), function(x - step * direction)
        if np.isfinite(up).all() == np.isfinite(down).all():
            return (up - down) / (2 * step)
        # At the edge of the function's domain, only one side has values.
        return (up - function(x) if np.isfinite(up).all() else function(x) - down) / step

    return np.array([along(direction) for direction in directions])


def secant_unit(change: Change, U: Array, distance: float) -> float | None:
    """The distance over which U changes by about its own size, if there is one."""
    for _ in range(3 * _ROUNDS):
        share = _norm(change(distance)) / _norm(U)
        if 1 / 2 <= share <= 2:
            return abs(distance)
        factor = 1 / share if np.isfinite(share) else 0.0
        distance *= np.clip(factor, 1 / _LONGEST_JUMP, _LONGEST_JUMP)
    return None


def _norm(matrix: Array) -> float:
    """A NumPy float, so that dividing by a norm of 0 is no error."""
    flat = matrix.ravel()
    return np.float64(math.sqrt(flat.dot(flat)))
