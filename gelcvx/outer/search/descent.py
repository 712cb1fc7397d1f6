"""One local search: Newton's method with a trust region."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gelcvx.arrays import Array
from gelcvx.outer.criteria.base import Criterion, Point
from gelcvx.outer.search.spaces import Space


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
    radius, previous, chart = 0.5, np.inf, space.chart(point)
    exact = 1e-15 if criterion.noise < 1e-9 else 1e-9  # twice the squared error in standard errors
    for _ in range(steps):
        gradient = point.gradient @ chart.basis
        hessian = chart.basis.T @ point.hessian @ chart.basis + chart.bend
        step, decrement, length = _step(gradient, hessian, radius)
        noise = criterion.noise * (1 + abs(point.value))
        at_floor = previous / 4 < decrement < max(1e-9, 100 * noise)
        running_away = decrement < min(1e-5, flat * length**2)
        if decrement < exact or at_floor or running_away or radius < 1e-11:
            if radius < 1e-11 or (looser := space.loosen(point)) is None:
                strict = not len(step) or lapack.dsyev(hessian, 0)[0][0] > flat
                return Descent(point, bool(strict and length < 1e-3 and decrement < 1e-5))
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
    if not failed and (length := math.sqrt(newton @ newton)) <= radius:
        return -newton, float(gradient @ newton), length
    curvatures, directions = np.linalg.eigh(hessian)
    slopes = gradient @ directions
    sizes = np.maximum(np.abs(curvatures), 1e-12 + 1e-14 * abs(curvatures[-1]))
    if curvatures[0] < -1e-9 - 1e-12 * abs(curvatures[-1]):  # leave a saddle even if it is level
        slopes[0] = np.copysign(max(abs(slopes[0]), sizes[0] * radius * 1.01), slopes[0])
    damping = max(0.0, (np.abs(slopes) / radius - sizes).max())
    full = slopes / sizes
    return -directions @ (slopes / (sizes + damping)), slopes @ full, float(np.sqrt(full @ full))
