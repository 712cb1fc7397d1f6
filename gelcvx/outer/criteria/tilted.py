"""The criterion of ETEL and ETHD."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.methods.newton import (
    Ascent,
)
from gelcvx.moments.base import Local
from gelcvx.numerics.differences import derivatives
from gelcvx.numerics.rank import TINY
from gelcvx.outer.criteria.base import Point
from gelcvx.outer.criteria.profile import Profile

#: The step, in natural units, by which the scores are differenced.
_SCORE_STEP = 1e-5


@dataclass(frozen=True)
class Tilted(Profile):
    """Σ F(n·π_i) at the probabilities of another divergence: ETEL and ETHD take them from ET."""

    outer: Divergence | None = None

    def at(self, x: Array, near: Point | None = None, ceiling: float = np.inf) -> Point | None:
        found = self._first_order(x, near)
        if found is None or found[0].value > ceiling:
            return None
        point, excess, units = found
        # The inner divergence's Hessian is exact and nearly the same; difference only the excess.
        changes = []
        for j, step in enumerate(np.sqrt(self.noise) * 10 * units):
            beside = self._first_order(x + step * np.eye(len(x))[j], point)
            changes.append(0 * excess if beside is None else (beside[1] - excess) / step)
        change = np.array(changes)
        return point._replace(hessian=point.hessian + (change + change.T) / 2).if_finite()

    def inner(self, local: Local, start: Array = NONE, ceiling: float = np.inf) -> Ascent | None:
        # This gradient uses the inner Hessian, which is exact only on a first Newton step.
        found = super().inner(local, start, ceiling)
        return super().inner(local, found.lam) if found and self.method.name == "newton" else found

    def _terms(self, omega: Array) -> tuple[Array, Array, Array]:
        """F(w_i) at w = nπ, the direct effect of each row's count, and ∂/∂v_i per count."""
        assert self.outer is not None
        mass = self.moments.mass
        w = np.maximum(omega * (mass.sum() / (mass @ omega)), TINY)
        level, slope, _ = self.outer.primal_side.jet(w)
        mean = mass @ (slope * w) / mass.sum()
        return level, level + mean * (1 - w), w * (slope - mean)

    def _first_order(self, x: Array, near: Point | None) -> tuple[Point, Array, Array] | None:
        local, mass = self.moments.at(x), self.moments.mass
        inner = self.inner(local, NONE if near is None else near.predict(x))
        if inner is None or (point := self.differentiate(x, local, inner)) is None:
            return None
        level, _, effect = self._terms(inner.omega)
        gradient = local.row_gradients(inner.lam) @ (
            mass * effect
        ) + point.lam_jacobian @ local.total(mass * effect)
        tilted = point._replace(value=float(mass @ level), gradient=gradient)
        return tilted, gradient - point.gradient, local.units

    def scores(self, point: Point, basis: Array) -> Array:
        """By central differences, or by one-sided ones beside a bound or the edge of the hull."""
        contributions = partial(self._contributions, near=point)
        return derivatives(contributions, point.x, basis.T, _SCORE_STEP)

    def _contributions(self, x: Array, near: Point) -> Array:
        """The derivative of the value at x in each row's count; NaN where there is no value."""
        local, mass = self.moments.at(x), self.moments.mass
        if (inner := self.inner(local, near.predict(x))) is None:
            return np.full(len(mass), np.nan)
        _, omega, curvature = self.divergence.dual_side.jet(inner.lam @ local.UT)
        _, direct, effect = self._terms(omega)
        adjoint = np.linalg.solve(local.second_moment(mass * curvature), local.total(mass * effect))
        return direct - omega * (adjoint @ local.UT)
