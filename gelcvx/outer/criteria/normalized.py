"""The criterion of the minimum-discrepancy estimator with Σ ω_i = n, from section S13.3.

The constraint is one more moment, the constant 1, whose total is n and whose multiplier is μ.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from gelcvx.arrays import NONE, Array
from gelcvx.inner.methods.ladder import NEWTON
from gelcvx.inner.methods.newton import ABOVE_CEILING, CONVERGED, SEPARATED, Ascent, ascend
from gelcvx.moments.base import Local
from gelcvx.numerics.kernels import products
from gelcvx.outer.criteria.base import Point
from gelcvx.outer.criteria.profile import Profile


@dataclass(frozen=True)
class Normalized(Profile):
    """The inner solution has (μ, λ), and a `Point` keeps λ alone."""

    def inner(self, local: Local, start: Array = NONE, ceiling: float = np.inf) -> Ascent | None:
        if self.method == NEWTON:
            XT, mass = _with_constant(local), self.moments.mass
            target = np.append(mass.sum(), np.zeros(self.moments.m))
            start = np.append(0.0, start) if len(start) else NONE
            G = self.divergence.dual_side
            found = ascend(XT, G, start, counts=mass, target=target, ceiling=ceiling)
            if found.outcome == CONVERGED:
                return found
            if found.outcome in (SEPARATED, ABOVE_CEILING):
                return None
        return self._by_method(local, normalize=True)

    def differentiate(self, x: Array, local: Local, inner: Ascent) -> Point | None:
        slope, hessian, lam_jacobian = self._derivatives(local, inner)
        return Point(x, inner.value, slope, hessian, inner.lam[1:], lam_jacobian[:, 1:]).if_finite()

    def _derivatives(self, local: Local, inner: Ascent) -> tuple[Array, Array, Array]:
        """The gradient and Hessian of the value, and the derivative of (μ, λ)."""
        lam, mass, XT = inner.lam[1:], self.moments.mass, _with_constant(local)
        # The inner solve's own curvatures are those of its last step but one.
        _, g, h = (mass * x for x in self.divergence.dual_side.jet(inner.lam @ XT))
        slope, direct, mixed = local.second_order(lam, g, h)
        mixed = np.column_stack([local.row_gradients(lam) @ h, mixed])
        lam_jacobian = -lapack.dposv(products(XT, XT, h), mixed.T)[1].T
        return -slope, -direct - lam_jacobian @ mixed.T, lam_jacobian

    def _solved(self, point: Point) -> tuple[Local, Ascent]:
        local = self.moments.at(point.x)
        inner = self.inner(local, point.lam)
        assert inner is not None
        return local, inner

    def raw_weights(self, point: Point) -> Array:
        return self._solved(point)[1].omega

    def scores(self, point: Point, basis: Array) -> Array:
        """The value's derivative in the count of row i is μ − G(μ + λ'U_i)."""
        local, inner = self._solved(point)
        lam_jacobian = basis.T @ self._derivatives(local, inner)[2]
        steps, lam_steps = np.ascontiguousarray(basis.T), lam_jacobian[:, 1:].copy()
        moved = lam_jacobian[:, :1] + local.index_slopes(inner.lam[1:], steps, lam_steps)
        return lam_jacobian[:, :1] - inner.omega * moved


def _with_constant(local: Local) -> Array:
    return np.vstack([np.ones(local.XT.shape[1]), local.UT])
