"""The target ‖s − centre‖ ≤ radius."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from flint import fmpq
from scipy.optimize import brentq

from gelcvx.arrays import Array, require_positive
from gelcvx.expressions.from_cvxpy import Stated
from gelcvx.inner.targets import Between, Box, Projection, Ridge, Target, per_column, texts
from gelcvx.numerics.rank import TINY
from gelcvx.numerics.rationals import to_matrix, to_rational, to_text

#: An exact point of the sphere is seldom rational, so one is taken this many bits inside it.
_BITS = 128
#: Totals of very different sizes can make the search for a ridge's strength fall back on bisection.
_MOST_STEPS = 500


@dataclass(frozen=True, eq=False)
class Ball(Target):
    """The target ‖s − centre‖ ≤ radius, in the Euclidean norm.

    `centre` is a number, a vector, or a mapping from column names to numbers.
    """

    centre: Any
    radius: float

    def resolved(self, names: Sequence[str]) -> Target:
        centre = per_column(self.centre, names, "the centre of Ball")
        if np.ndim(self.radius) == 0 and self.radius == 0:
            return Between(centre, centre)
        require_positive(self.radius, "the radius of Ball")
        return Ball(centre, float(self.radius))

    def scaled(self, factor: float) -> Ball:
        return Ball(self.centre / factor, self.radius / factor)

    def widened(self, by: Array) -> Ball:
        return Ball(self.centre, self.radius + float(by[0]))

    def within(self, s: cp.Expression, units: Array, by: cp.Expression) -> list[cp.Constraint]:
        size = units.max()
        return [
            cp.norm(cp.multiply(units / size, s) - self.centre / size)
            <= (self.radius + by[0]) / size
        ]

    def cost(self, s: cp.Expression) -> Stated:
        return cp.Constant(0.0), [cp.norm((s - self.centre) / self.radius) <= 1]

    def reward(self, lam: cp.Expression) -> Stated:
        return self.centre @ lam - cp.norm(self.radius * lam), []

    def step(self, A: Array, b: Array, totals: Array) -> tuple[Array, float]:
        """The step of the weakest ridge that brings the totals into the ball."""
        offset = totals - self.centre

        def change(strength: float) -> Array:
            return Ridge(self.centre, strength).step(A, b, totals)[0]

        def room(strength: float) -> float:
            """This is nearly linear in the strength, as the distance itself is not."""
            return self.radius / max(_length(offset + change(strength)), TINY) - 1

        if room(0.0) >= 0:
            return change(0.0), 0.0
        ample = 2 * _length(A.T @ (b + A @ offset)) / self.radius
        if not room(ample) > 0:  # the ball is within the rounding error of the totals
            return -offset, 0.0
        return change(brentq(room, 0.0, ample, xtol=TINY, maxiter=_MOST_STEPS, disp=False)), 0.0

    def nearest(self, s: Array, allowed: Array) -> tuple[Array, float]:
        if (distance := _length(s - self.centre)) <= self.radius:
            return s, 0.0
        return self.centre + (s - self.centre) * (self.radius / distance), 0.0

    def reward_at(self, lam: Array, s: Array) -> float:
        return float(lam @ self.centre - self.radius * _length(lam))

    def exact_box(self, project: Projection) -> Box:
        """A small box about the reachable totals that are nearest to the centre."""
        centre, radius = to_matrix(self.centre).entries(), to_rational(self.radius)
        nearest = project(centre)
        slack = radius**2 - sum((x - c) ** 2 for x, c in zip(nearest, centre, strict=True))
        if slack < 0:
            return [(c, c) for c in centre]
        # Their distance from the sphere is at least slack/(2·radius).
        half_width = slack / (2 * radius * len(centre))
        return [(x - half_width, x + half_width) for x in nearest]

    def exact_optimum(self, lam: Array, s: Array) -> dict[int, fmpq]:
        """The point centre − radius·λ/‖λ‖."""
        if not lam.any():
            return {}
        largest = to_rational(np.abs(lam).max())
        direction = [x / largest for x in to_matrix(lam).entries()]
        length = fmpq((sum(x**2 for x in direction) * 4**_BITS).ceil().isqrt() + 1, 2**_BITS)
        factor, centre = to_rational(self.radius) / length, to_matrix(self.centre).entries()
        return {j: centre[j] - factor * x for j, x in enumerate(direction)}

    def claim(self) -> dict[str, Any]:
        return {"kind": "ball", "centre": texts(self.centre), "radius": to_text(self.radius)}

    def describe(self) -> str:
        return f"a ball of radius {self.radius:.6g}"


def _length(vector: Array) -> float:
    return float(np.hypot.reduce(vector, initial=0.0))
