"""What the search needs from the function that it minimises."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.moments.base import Moments

#: The penalties of the softened criteria, in the order in which they are tried.
SOFTNESS = (1.0, 1e-2, 1e-5)
#: A value under this is 0.
_ZERO = 1e-14
#: Moments beyond this size would overflow when squared.
LARGEST = 1e140
#: The relative error of a value that comes from a conic solver.
CONIC_NOISE = 1e-8


class Point(NamedTuple):
    """A criterion at x. `lam_jacobian` is ∂λ'/∂x, which predicts λ at the next point."""

    x: Array
    value: float
    gradient: Array
    hessian: Array
    lam: Array = NONE
    lam_jacobian: Array = NONE

    def predict(self, x: Array) -> Array:
        """λ at a nearby x, to first order."""
        return self.lam + (x - self.x).dot(self.lam_jacobian)

    def if_finite(self) -> Point | None:
        return self if math.isfinite(self.value + self.hessian.sum()) else None


@dataclass(frozen=True)
class Criterion(ABC):
    """A function of θ to minimise."""

    moments: Moments
    #: Whether multiplying U by a constant leaves the value as it is.
    is_scale_free: ClassVar[bool] = False

    @property
    @abstractmethod
    def noise(self) -> float:
        """The relative error of a value."""

    @property
    def scout(self) -> Self:
        """The same function by the quickest method, for ranking starting points."""
        return self

    @abstractmethod
    def at(self, x: Array, near: Point | None = None, ceiling: float = np.inf) -> Point | None:
        """None where the function is undefined, and perhaps where it is above `ceiling`."""

    @abstractmethod
    def height(self, x: Array) -> float:
        """The value alone, or one near it, for a scan. It is inf in place of None."""

    def ends_a_search(self, point: Point, settled: bool) -> bool:
        """Whether a descent that ended here leaves nothing better to look for."""
        return settled and point.value < max(_ZERO, self.noise)

    @property
    def needs_hull(self) -> bool:
        """Whether it is undefined where the origin is outside the hull."""
        return False

    def is_feasible(self, x: Array, ceiling: float = np.inf) -> bool:
        """Whether it has a value at x. It may say no if that is above `ceiling`."""
        return self.height(x) < np.inf

    def softened(self, x: Array) -> Iterator[Criterion]:
        """Ever closer stand-ins that are finite everywhere, and lead from x toward feasibility."""
        return iter(())

    def on(self, moments: Moments) -> Self:
        """The same criterion on other rows."""
        return replace(self, moments=moments)
