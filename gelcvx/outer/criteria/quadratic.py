"""The criterion of 2SLS and GMM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from gelcvx.arrays import Array
from gelcvx.moments.base import Moments
from gelcvx.outer.criteria.base import Criterion, Point


@dataclass(frozen=True)
class Quadratic(Criterion):
    """GMM's n·Ū'WŪ/2 for a fixed weighting matrix W, which is `efficient` if it estimates Ω⁻¹."""

    weighting: Array
    efficient: bool = False

    @property
    def noise(self) -> float:
        return 1e-13

    def on(self, moments: Moments) -> Self:
        """GMM goes back to its first step."""
        return type(self)(moments, moments.first_step)

    def at(self, x: Array, near: Point | None = None, ceiling: float = np.inf) -> Point | None:
        local, mass = self.moments.at(x), self.moments.mass
        total = local.total(mass)
        lam = self.weighting @ total / mass.sum()
        if not (value := float(lam @ total) / 2) <= ceiling:
            return None
        A = local.jacobian(mass)
        hessian = A @ self.weighting @ A.T / mass.sum() + local.second_derivatives(mass, lam)
        return Point(x, value, A @ lam, hessian).if_finite()

    def height(self, x: Array) -> float:
        total = self.moments.at(x).total(self.moments.mass)
        value = float(total @ self.weighting @ total) / self.moments.observations / 2
        return value if value < np.inf else np.inf
