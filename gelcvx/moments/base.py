"""What the search needs from a moment function, in the coordinates that it works in.

The search moves a point x, which is θ itself except in linear IV, and sees moments that have
been cleared of redundant columns and roughly whitened. Matrices are transposed: rows of the data
run along the last axis.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.numerics.kernels import products
from gelcvx.numerics.whitening import orthonormalizer

#: A direction whose squared effect is under this share of the largest has none but rounding.
_NO_EFFECT = 1e-14


def times(a: Array, factors: Array) -> Array:
    """a·factors, where NONE stands for ones."""
    return a * factors if len(factors) else a


class Local(ABC):
    """The moments at one x, U_i = scale_i·XT[:, i], with their derivatives on demand."""

    XT: Array
    scale: Array = NONE

    @property
    def UT(self) -> Array:
        return times(self.XT, self.scale)

    def index(self, lam: Array) -> Array:
        """v_i = λ'U_i."""
        v = lam @ self.XT
        if len(self.scale):
            v *= self.scale
        return v

    def total(self, w: Array) -> Array:
        """Σ w_i U_i."""
        return self.XT @ times(w, self.scale)

    def second_moment(self, w: Array) -> Array:
        """Σ w_i U_i U_i'."""
        return products(self.XT, self.XT, times(times(w, self.scale), self.scale))

    @property
    @abstractmethod
    def units(self) -> Array:
        """For each coordinate of x, a length over which U changes by about its own size."""

    @abstractmethod
    def row_gradients(self, lam: Array) -> Array:
        """∂(λ'U_i)/∂x, of shape (len(x), n)."""

    @abstractmethod
    def jacobian(self, w: Array) -> Array:
        """Σ w_i ∂U_i'/∂x, of shape (len(x), m)."""

    @abstractmethod
    def change(self, step: Array) -> Array:
        """The derivative of U' along a step in x, of shape (m, n)."""

    def second_derivatives(self, w: Array, lam: Array) -> Array | float:
        """Σ w_i ∂²(λ'U_i)/∂x∂x'."""
        return 0.0

    def second_order(self, lam: Array, g: Array, h: Array) -> tuple[Array, Array, Array]:
        """Derivatives of Σ G(λ'U_i) in x, in (x, x) and in (x, λ), given G' = g and G'' = h."""
        a = self.row_gradients(lam)
        direct, mixed = products(a, a, h), products(a, self.XT, times(h, self.scale))
        direct += self.second_derivatives(g, lam)
        mixed += self.jacobian(g)
        return a @ g, direct, mixed

    @cached_property
    def metric(self) -> Array:
        """A basis of steps in x, each of which changes U by about its own size."""
        with np.errstate(all="ignore"):
            slopes = (self.row_gradients(u) * self.units[:, None] for u in np.eye(len(self.XT)))
            K = sum(a @ a.T for a in slopes) / np.square(self.UT).sum()
        if not (np.isfinite(K).all() and K.any()):
            return np.diag(self.units)
        sizes, directions = np.linalg.eigh(K)
        # A parameter may have no effect at this θ, as γ has none in β·xᵞ at β = 0.
        sizes[sizes < _NO_EFFECT * sizes[-1]] = sizes[-1]
        return self.units[:, None] * directions / np.sqrt(sizes / min(sizes[-1], 1.0))

    def index_slopes(self, lam: Array, steps: Array, lam_steps: Array) -> Array:
        """The derivative of each v_i = λ'U_i, when x and λ move along a row of each matrix."""
        return times(lam_steps @ self.XT, self.scale) + steps @ self.row_gradients(lam)


@dataclass(frozen=True)
class Projective:
    """Linear IV's coordinates: x is a direction, with (−θ, 1) proportional to ``to_b @ x``.

    The residual's root mean square is proportional to |x|, which is from 1 to 2 at least squares.
    The axes are the canonical directions of (D, y) on W, in ascending order of `correlations`. GEL
    does not depend on the length of x. `condition` is how much the change of coordinates magnifies
    rounding error.
    """

    to_b: Array
    from_b: Array
    correlations: Array
    condition: float

    def nearness(self, x: Array) -> float:
        """The share of the residual that y alone explains; 0 where θ is infinite."""
        y = self.to_b[-1]
        return float(abs(y @ x) / math.hypot(*y) / math.hypot(*x))


class Moments(ABC):
    """A moment function in working coordinates.

    Attributes
    ----------
    n, m, k : The numbers of rows, of independent moments and of parameters.
    counts : How often each row occurs, or NONE.
    factor : T is 2·factor·Q. It is below 1 when smoothing has made the rows overlap.
    first_step : The weighting matrix of GMM's first step.
    """

    n: int
    m: int
    k: int
    first_step: Array
    counts: Array = NONE
    factor: float = 1.0
    projective: Projective | None = None

    @abstractmethod
    def at(self, x: Array) -> Local:
        """The moments at x. They hold NaN or inf where the function fails."""

    @property
    def mass(self) -> Array:
        """The counts, spelled out."""
        return self.counts if len(self.counts) else np.ones(self.n)

    @property
    def observations(self) -> float:
        return float(self.counts.sum()) if len(self.counts) else float(self.n)

    @cached_property
    def axes(self) -> Array:
        """∂x/∂θ for the x that `point` returns."""
        return np.eye(self.k) if self.projective is None else -self.projective.from_b[:, :-1]

    @cached_property
    def _unit_steps(self) -> Array:
        return orthonormalizer(self.axes)

    def point(self, theta: Array) -> Array:
        if self.projective is None:
            return theta
        return self.projective.from_b[:, -1] - self.projective.from_b[:, :-1] @ theta

    def theta(self, x: Array) -> Array:
        if self.projective is None:
            return x
        b = self.projective.to_b @ x
        return -b[:-1] / (b[-1] or 1e-100)

    def metric(self, theta: Array) -> Array:
        """A k × k basis of steps in θ, each of which changes U by about its own size."""
        x = self.point(theta)
        if self.projective is not None:
            return math.sqrt(x @ x) * self._unit_steps
        return self.at(x).metric
