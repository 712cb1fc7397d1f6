"""Where the search may move: the sphere of directions, or θ under bounds and restrictions.

Steps are measured in natural units, in which a step of 1 changes U by about its own size. That
makes the search indifferent to the units of the data.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from gelcvx.arrays import Array
from gelcvx.compiled import MATRIX, OUT_MATRIX, VECTOR, compiled
from gelcvx.moments.base import Moments
from gelcvx.numerics.differences import derivatives
from gelcvx.numerics.rank import NEGLIGIBLE, column_sizes, null_space
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria.base import Point

#: The step, in natural units, by which slopes that are differences themselves are differenced.
_CURVATURE_STEP = 1e-4
#: Restrictions are met to so many natural units: the first, plus the second share of θ's own size
#: for its rounding, but at most the third.
_MET, _ROUNDING_OF_THETA, _LOOSEST = 1e-11, 1e-14, 1e-7
_MOST_PROJECTIONS = 60
#: A parameter is on a bound when it is within this many natural units of it.
ON_BOUND = 1e-9
#: A bound is left if the value falls at least this fast that way.
_WORTH_LEAVING = 1e-7
#: A parameter's part in a step is rounding error under this share of the step.
_NO_PART = 1e-13


class Chart(NamedTuple):
    """The directions open at a point: in x, in θ, and the curvature that restrictions add."""

    basis: Array
    steps: Array | None = None
    curvature: Array | None = None

    def derivatives(self, point: Point) -> tuple[Array, Array]:
        """The criterion's gradient and Hessian in these directions."""
        hessian = self.basis.T.dot(point.hessian).dot(self.basis)
        if self.curvature is not None:
            hessian += self.curvature
        return point.gradient.dot(self.basis), hessian


class Space(Protocol):
    longest_step: float
    bounded: bool

    def enter(self, x: Array) -> Array | None:
        """A point of the space near x."""

    def anchored(self, x: Array) -> Space:
        """The same space in the natural units at x."""

    def chart(self, point: Point) -> Chart: ...
    def loosen(self, point: Point) -> Chart | None:
        """A chart with one more direction, if leaving some bound would lower the value."""

    def move(self, x: Array, chart: Chart, step: Array) -> Array | None: ...
    def offsets(self, x: Array, others: Array) -> tuple[Array, Array]:
        """The steps in x to `others`, and their lengths. Leading axes broadcast."""


class Sphere:
    """Linear IV without bounds. θ = ∞ is an ordinary point here, so a descent can pass it."""

    longest_step, bounded = 1.0, False

    def __init__(self, moments: Moments, constraints: Constraints) -> None:
        assert moments.projective is not None
        self.span = null_space(constraints.linear @ moments.projective.to_b)

    def enter(self, x: Array) -> Array | None:
        x = self.span.dot(x.dot(self.span))
        return x / size if (size := math.sqrt(x.dot(x))) > 0 else None

    def chart(self, point: Point) -> Chart:
        basis = np.empty((len(self.span), self.span.shape[1] - 1))
        _tangent_plane(self.span, point.x, basis)
        return Chart(basis)

    def anchored(self, x: Array) -> Sphere:
        return self

    def loosen(self, point: Point) -> None:
        return None

    def move(self, x: Array, chart: Chart, step: Array) -> Array:
        x = x + chart.basis.dot(step)
        return x / math.sqrt(x.dot(x))

    def offsets(self, x: Array, others: Array) -> tuple[Array, Array]:
        steps = others / (np.vecdot(others, x) + 1e-100)[..., None] - x
        return steps, np.sqrt(np.vecdot(steps, steps))


@compiled(MATRIX, VECTOR, OUT_MATRIX)
def _tangent_plane(span: Array, x: Array, basis: Array) -> None:
    """The reflection that takes x to the span's first axis takes its other axes to a basis."""
    rows, columns = span.shape
    normal = np.zeros(columns)
    for i in range(rows):
        for j in range(columns):
            normal[j] += x[i] * span[i, j]
    normal[0] += 1.0 if normal[0] >= 0 else -1.0
    for i in range(rows):
        along = 0.0
        for j in range(columns):
            along += span[i, j] * normal[j]
        for j in range(1, columns):
            basis[i, j - 1] = span[i, j] - along * normal[j] / abs(normal[0])


class ThetaSpace:
    """θ itself, under any bounds and restrictions, in the natural units at `anchor`."""

    longest_step = 1e12

    def __init__(self, moments: Moments, constraints: Constraints, anchor: Array) -> None:
        self.moments, self.constraints, self.anchor = moments, constraints, anchor
        self.metric = moments.metric(anchor)
        self._axes, self.bounded = moments.axes, constraints.bounded
        if moments.projective is not None:  # the anchor may be far out; OLS has the least residual
            self.metric = self.metric / np.hypot.reduce(moments.point(anchor))
        self._units = np.abs(self.metric).max(axis=1)
        self._restricted = bool(len(constraints.linear) or constraints.functions)

    def enter(self, x: Array) -> Array | None:
        theta = self._project(self.moments.theta(x), [])
        return None if theta is None else self.moments.point(theta)

    def anchored(self, x: Array) -> ThetaSpace:
        return ThetaSpace(self.moments, self.constraints, self.moments.theta(x))

    def _project(self, theta: Array, held: list[int]) -> Array | None:
        """Gauss–Newton steps onto the restrictions, holding each bound that is met on the way."""
        c = self.constraints
        if not self._restricted and not (
            self.bounded and ((theta < c.lower) | (theta > c.upper)).any()
        ):
            return theta
        goal = np.clip(theta, c.lower, c.upper)
        for _ in range(_MOST_PROJECTIONS):
            miss = np.concatenate([c.residuals(theta), (theta - goal)[held]])
            C = np.vstack([c.jacobian(theta, self.metric), self.metric[held]])
            sizes = column_sizes(C.T)
            if not np.isfinite(miss.sum() + sizes.sum()):
                return None
            rounding = min(_MET + _ROUNDING_OF_THETA * np.abs(theta / self._units).max(), _LOOSEST)
            if np.abs(miss / sizes).max(initial=0) > rounding:
                step = np.linalg.lstsq(C / sizes[:, None], -miss / sizes, rcond=NEGLIGIBLE)[0]
                theta = theta + self.metric @ step
                continue
            excess = np.maximum(c.lower - theta, theta - c.upper) / self._units
            if excess.max() <= 10 * rounding:
                return np.clip(theta, c.lower, c.upper)
            held = [*held, worst := int(excess.argmax())]
            goal[worst] = np.clip(theta[worst], c.lower[worst], c.upper[worst])
        return None

    def sides(self, theta: Array) -> Array:
        """−1 for a parameter at its lower bound, +1 at its upper bound, else 0."""
        near = ON_BOUND * self._units + _ROUNDING_OF_THETA * np.abs(theta)
        c = self.constraints
        return (theta >= c.upper - near) * 1.0 - (theta <= c.lower + near)

    def chart(self, point: Point, released: int = -1) -> Chart:
        theta = self.moments.theta(point.x)
        bounds = np.flatnonzero(self.sides(theta)).tolist() if self.bounded else []
        held = [j for j in bounds if j != released]
        steps = self.tangent(theta, held)
        if self.moments.projective is not None:  # units grow with the residual
            steps = steps * np.linalg.norm(point.x)
        curvature = (
            self._curvature(point, theta, held, steps) if self.constraints.functions else None
        )
        return Chart(self._axes @ steps, steps, curvature)

    def tangent(self, theta: Array, held: list[int]) -> Array:
        """A basis of the steps in θ that keep the restrictions and the `held` parameters."""
        if not (held or self._restricted):
            return self.metric
        C = np.vstack([self.constraints.jacobian(theta, self.metric), self.metric[held]])
        return self.metric @ null_space(C)

    def _multipliers(self, point: Point, theta: Array, held: list[int]) -> Array:
        C = np.vstack([self.constraints.jacobian(theta, self.metric), self.metric[held]])
        sizes = column_sizes(C.T)
        gradient = point.gradient @ self._axes @ self.metric
        return np.linalg.lstsq((C / sizes[:, None]).T, gradient, rcond=NEGLIGIBLE)[0] / sizes

    def _curvature(self, point: Point, theta: Array, held: list[int], steps: Array) -> Array:
        """The restrictions' share of the Hessian of the Lagrangian."""
        jacobian = self.constraints.jacobian
        multipliers = self._multipliers(point, theta, held)
        multipliers = multipliers[: len(multipliers) - len(held)]
        curvature = -derivatives(
            lambda t: multipliers @ jacobian(t, steps), theta, steps.T, _CURVATURE_STEP
        )
        curvature = curvature.reshape(steps.shape[1], steps.shape[1])
        return np.nan_to_num(curvature + curvature.T) / 2

    def loosen(self, point: Point) -> Chart | None:
        theta = self.moments.theta(point.x)
        sides = self.sides(theta)
        if not (held := np.flatnonzero(sides).tolist()):
            return None
        gains = self._multipliers(point, theta, held)[-len(held) :] * (sides * self._units)[held]
        return (
            self.chart(point, held[int(gains.argmax())]) if gains.max() > _WORTH_LEAVING else None
        )

    def move(self, x: Array, chart: Chart, step: Array) -> Array | None:
        assert chart.steps is not None
        theta, change, c = self.moments.theta(x), chart.steps @ step, self.constraints
        held: list[int] = []
        if self.bounded:
            change[np.abs(change) < _NO_PART * np.abs(step).max() * self._units] = 0.0
            room = np.where(change > 0, c.upper - theta, theta - c.lower)
            moving = change != 0
            share = np.clip((room[moving] / np.abs(change[moving])).min(initial=1.0), 0.0, 1.0)
            theta = np.clip(theta + share * change, c.lower, c.upper)
            held = np.flatnonzero(self.sides(theta)).tolist()
        else:
            theta = theta + change
        moved = self._project(theta, held) if c.functions else theta
        return None if moved is None else self.moments.point(moved)

    def offsets(self, x: Array, others: Array) -> tuple[Array, Array]:
        steps = others - x
        natural = steps if self.moments.projective else steps @ self._to_units
        return steps, np.sqrt(np.vecdot(natural, natural))

    @cached_property
    def _to_units(self) -> Array:
        return np.linalg.inv(self.metric).T.astype(float)


def free_steps(moments: Moments, constraints: Constraints, theta: Array) -> Array:
    """A basis, in natural units, of the steps in θ that the restrictions leave free."""
    if not (len(constraints.linear) or constraints.functions):
        return moments.metric(theta)
    return ThetaSpace(moments, constraints, theta).tangent(theta, [])
