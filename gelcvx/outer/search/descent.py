"""One local search: Newton's method with a trust region."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gelcvx.arrays import Array
from gelcvx.outer.criteria.base import Criterion, Point
from gelcvx.outer.search.spaces import Space

#: A decrement is the squared distance to the minimum, in standard errors. A descent ends under the
#: first if values are exact to rounding error, and under the second if they come from a solver.
_EXACT, _ROUGH = 1e-15, 1e-9
#: A decrement that stops shrinking under so many times the noise can fall no further.
_FLOOR = 100
#: At a minimum, the decrement and the next step in natural units are under these.
_SMALL_DECREMENT, _SHORT_STEP = 1e-5, 1e-3
#: The trust region's first radius and its least, in natural units.
_FIRST_RADIUS, _LEAST_RADIUS = 0.5, 1e-11
#: A curvature counts as at least the first plus the second share of the largest.
_LEAST_CURVATURE, _LEAST_SHARE = 1e-12, 1e-14
#: A curvature is clearly negative beyond the first plus the second share of the largest.
_SADDLE, _SADDLE_SHARE = 1e-9, 1e-12


class Descent(NamedTuple):
    """Where a descent ended.

    `settled` means a strict local minimum. Otherwise the criterion is flat there, or still falls
    toward infinity or toward the edge of the region where it is defined.
    """

    point: Point
    settled: bool
    interrupted: bool = False


def descend(
    criterion: Criterion,
    space: Space,
    point: Point,
    flat: float,
    interrupt: Callable[[Point], bool] = lambda point: False,
    steps: int = 150,
) -> Descent:
    """Descend from `point` until the minimum, or until `interrupt` says to stop.

    A curvature under `flat`, in natural units, counts as none.
    """
    radius, previous, chart = _FIRST_RADIUS, np.inf, space.chart(point)
    relative_noise = criterion.noise
    exact = _EXACT if relative_noise < _ROUGH else _ROUGH
    for _ in range(steps):
        gradient, hessian = chart.derivatives(point)
        step, decrement, length = _step(gradient, hessian, radius)
        noise = relative_noise * (1 + abs(point.value))
        at_floor = previous / 4 < decrement < max(_ROUGH, _FLOOR * noise)
        running_away = decrement < min(_SMALL_DECREMENT, flat * length**2)
        if decrement < exact or at_floor or running_away or radius < _LEAST_RADIUS:
            if radius < _LEAST_RADIUS or (looser := space.loosen(point)) is None:
                strict = not len(step) or lapack.dsyev(hessian, 0)[0][0] > flat
                arrived = length < _SHORT_STEP and decrement < _SMALL_DECREMENT
                return Descent(point, bool(strict and arrived))
            chart, previous = looser, np.inf
            continue
        x = space.move(point.x, chart, step)
        new = None if x is None else criterion.at(x, point, point.value + noise)
        if new is None or new.value > point.value + noise:
            radius, previous = min(radius, length) / 4, decrement
            continue
        if length > radius:
            radius = min(3 * radius, space.longest_step)
        point, previous = new, decrement if length <= radius else np.inf
        if interrupt(point):
            return Descent(point, False, True)
        chart = space.chart(point)
    return Descent(point, False)


def _step(gradient: Array, hessian: Array, radius: float) -> tuple[Array, float, float]:
    """A step within about `radius`, and the decrement and length of the unrestricted step."""
    if not len(gradient):
        return gradient, 0.0, 0.0
    _, newton, failed = lapack.dposv(hessian, gradient)
    if not failed and (length := math.sqrt(newton.dot(newton))) <= radius:
        return -newton, float(gradient.dot(newton)), length
    curvatures, directions = np.linalg.eigh(hessian)
    slopes = gradient @ directions
    sizes = np.maximum(np.abs(curvatures), _LEAST_CURVATURE + _LEAST_SHARE * abs(curvatures[-1]))
    if curvatures[0] < -_SADDLE - _SADDLE_SHARE * abs(curvatures[-1]):
        # Leave a saddle even if it is level, by a step just beyond the radius.
        slopes[0] = np.copysign(max(abs(slopes[0]), sizes[0] * radius * 1.01), slopes[0])
    damping = max(0.0, (np.abs(slopes) / radius - sizes).max())
    full = slopes / sizes
    return -directions @ (slopes / (sizes + damping)), slopes @ full, float(np.sqrt(full @ full))
