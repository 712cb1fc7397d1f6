"""The functions of θ that estimators minimise, with their gradients and Hessians."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gelcvx.arrays import NONE, Array
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.linear_algebra import cholesky
from gelcvx.inner.newton import (
    ABOVE_CEILING,
    CONVERGED,
    SEPARATED,
    SINGULAR,
    STATIONARY,
    Ascent,
    ascend,
)
from gelcvx.inner.scaling import find_basis
from gelcvx.inner.solve import Method
from gelcvx.moments.base import Local, Moments, times

#: The step, in natural units, by which the scores of ETEL and ETHD are differenced.
_SCORE_STEP = 1e-5


class Point(NamedTuple):
    """A criterion at x. `drift` is ∂λ'/∂x, which predicts λ at the next point."""

    x: Array
    value: float
    gradient: Array
    hessian: Array
    lam: Array = NONE
    drift: Array = NONE


class Criterion(Protocol):
    @property
    def moments(self) -> Moments: ...
    @property
    def noise(self) -> float:
        """The relative error of a value."""

    @property
    def scout(self) -> Criterion:
        """The same function by the quickest method, for ranking starting points."""

    def at(self, x: Array, near: Point | None = None, ceiling: float = np.inf) -> Point | None:
        """None where the function is undefined, and perhaps where it is above `ceiling`."""

    def height(self, local: Local, ceiling: float = np.inf) -> float:
        """The value alone, or one near it, for a scan. It is inf in place of None."""


@dataclass(frozen=True)
class Profile:
    """Q(θ), defined only where the inner problem is strictly feasible.

    Outside the hull ET's value is the constant n·F(0), which would look like convergence.
    """

    moments: Moments
    divergence: Divergence
    method: Method = Method()  # noqa: RUF009

    @property
    def noise(self) -> float:
        return 1e-14 + 1e-16 * self.moments.n if self.method.name == "newton" else 1e-8

    @property
    def scout(self) -> Self:
        return replace(self, method=Method())

    def at(self, x: Array, near: Point | None = None, ceiling: float = np.inf) -> Point | None:
        local = self.moments.at(x)
        inner = self.inner(local, NONE if near is None else _predict(near, x), ceiling)
        return None if inner is None else self.differentiate(x, local, inner)

    def height(self, local: Local, ceiling: float = np.inf) -> float:
        inner = self.inner(local, NONE, ceiling)
        return np.inf if inner is None else inner.value

    def inner(self, local: Local, start: Array = NONE, ceiling: float = np.inf) -> Ascent | None:
        if self.method.name != "newton":
            return self._by_method(local)
        G, counts = self.divergence.dual_side, self.moments.counts
        found = ascend(local.XT, G, start, scale=local.scale, counts=counts, ceiling=ceiling)
        if found.outcome == CONVERGED:
            return found
        if len(start) and found.outcome not in (SEPARATED, ABOVE_CEILING):
            return Profile.inner(self, local, NONE, ceiling)
        if found.outcome == SINGULAR:
            return self._rewhitened(local, ceiling)
        return self._by_method(local) if found.outcome == STATIONARY else None

    def _rewhitened(self, local: Local, ceiling: float) -> Ascent | None:
        """Newton's method where the working basis no longer suits the moments."""
        UT = local.UT
        if not 1e-140 < np.abs(UT).max() < 1e140:
            return None
        # These moments are rounded already, so beyond this condition some of them are noise.
        if (basis := find_basis(UT.T)).redundant or basis.condition > 1e12:
            return None
        G, counts = self.divergence.dual_side, self.moments.counts
        found = ascend(basis.whitener.T @ UT, G, counts=counts, ceiling=ceiling)
        if found.outcome != CONVERGED:
            return self._by_method(local) if found.outcome == STATIONARY else None
        # An upper triangular whitener carries a Cholesky factor back without squaring it.
        factor = solve_triangular(basis.whitener, np.tril(found.factor), trans="T")
        return found._replace(lam=basis.whitener @ found.lam, factor=np.ascontiguousarray(factor))

    def _by_method(self, local: Local) -> Ascent | None:
        """Solve in a basis whitened at this very θ."""
        U, mass = local.UT.T, self.moments.mass
        if not np.abs(U).max() < 1e140:
            return None
        for attempt in self.method.attempts(U, self.divergence, mass, np.zeros(U.shape[1])):
            if attempt.accurate or not attempt.interior or self.method.name == "newton":
                break
        # A moment lost to rounding at an extreme θ would lower Q for no real reason.
        if not (attempt.accurate and attempt.interior) or find_basis(U).redundant:
            return None
        curvature = self.method.sides(self.divergence)[0].jet(U @ attempt.lam)[2]
        factor = local.second_moment(mass * curvature)
        cholesky(factor)
        return Ascent(CONVERGED, attempt.value, attempt.lam, attempt.omega, curvature, factor)

    def differentiate(self, x: Array, local: Local, inner: Ascent) -> Point | None:
        """The envelope gradient, and the Hessian by implicit differentiation of λ."""
        counts = self.moments.counts
        g, h = times(inner.omega, counts), times(inner.curvature, counts)
        slope, direct, mixed = local.second_order(inner.lam, g, h)
        drift = -lapack.dpotrs(inner.factor.T, mixed.T)[0].T
        return _finite(Point(x, inner.value, -slope, -direct - drift @ mixed.T, inner.lam, drift))

    def scores(self, point: Point, basis: Array) -> Array:
        """How each row's count moves the gradient along `basis`, with one column for each row.

        The value's derivative in the count of row i is −G(λ'U_i), and λ moves with x.
        """
        local = self.moments.at(point.x)
        omega = self.divergence.dual_side.jet(times(point.lam @ local.XT, local.scale))[1]
        scores = (basis.T @ point.drift) @ local.XT
        if len(local.scale):
            scores *= local.scale
        scores += basis.T @ local.pull(point.lam)
        scores *= -omega
        return scores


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
        return _finite(point._replace(hessian=point.hessian + (change + change.T) / 2))

    def inner(self, local: Local, start: Array = NONE, ceiling: float = np.inf) -> Ascent | None:
        # This gradient uses the inner Hessian, which is exact only on a first Newton step.
        found = super().inner(local, start, ceiling)
        return super().inner(local, found.lam) if found and self.method.name == "newton" else found

    def _terms(self, omega: Array) -> tuple[Array, Array, Array]:
        """F(w_i) at w = nπ, the direct effect of each row's count, and ∂/∂v_i per count."""
        assert self.outer is not None
        mass = self.moments.mass
        w = np.maximum(omega * (mass.sum() / (mass @ omega)), 1e-300)
        level, slope, _ = self.outer.primal_side.jet(w)
        mean = mass @ (slope * w) / mass.sum()
        return level, level + mean * (1 - w), w * (slope - mean)

    def _first_order(self, x: Array, near: Point | None) -> tuple[Point, Array, Array] | None:
        local, mass = self.moments.at(x), self.moments.mass
        inner = self.inner(local, NONE if near is None else _predict(near, x))
        if inner is None or (point := self.differentiate(x, local, inner)) is None:
            return None
        level, _, effect = self._terms(inner.omega)
        gradient = local.pull(inner.lam) @ (mass * effect) + point.drift @ local.total(
            mass * effect
        )
        tilted = point._replace(value=float(mass @ level), gradient=gradient)
        return tilted, gradient - point.gradient, local.units

    def scores(self, point: Point, basis: Array) -> Array:
        """By central differences, or by one-sided ones beside a bound or the edge of the hull."""
        scores = np.empty((basis.shape[1], self.moments.n))
        for row, step in zip(scores, _SCORE_STEP * basis.T, strict=True):
            up, down = (self._contributions(point.x + s, point) for s in (step, -step))
            row[:] = (up - down) / 2
            if np.isnan(row).any():
                here = self._contributions(point.x, point)
                row[:] = here - down if np.isnan(up).any() else up - here
        return scores / _SCORE_STEP

    def _contributions(self, x: Array, near: Point) -> Array:
        """The derivative of the value at x in each row's count; NaN where there is no value."""
        local, mass = self.moments.at(x), self.moments.mass
        if (inner := self.inner(local, _predict(near, x))) is None:
            return np.full(len(mass), np.nan)
        _, omega, curvature = self.divergence.dual_side.jet(inner.lam @ local.UT)
        _, direct, effect = self._terms(omega)
        adjoint = np.linalg.solve(local.second_moment(mass * curvature), local.total(mass * effect))
        return direct - omega * (adjoint @ local.UT)


@dataclass(frozen=True)
class Quadratic:
    """GMM's n·Ū'WŪ/2 for a fixed weighting matrix W, which is `efficient` if it estimates Ω⁻¹."""

    moments: Moments
    weighting: Array
    efficient: bool = False
    noise: float = 1e-13

    @property
    def scout(self) -> Self:
        return self

    def at(self, x: Array, near: Point | None = None, ceiling: float = np.inf) -> Point | None:
        local, mass = self.moments.at(x), self.moments.mass
        total = local.total(mass)
        lam = self.weighting @ total / mass.sum()
        if not (value := float(lam @ total) / 2) <= ceiling:
            return None
        A = local.jacobian(mass)
        hessian = A @ self.weighting @ A.T / mass.sum() + local.bend(mass, lam)
        return _finite(Point(x, value, A @ lam, hessian))

    def height(self, local: Local, ceiling: float = np.inf) -> float:
        total = local.total(self.moments.mass)
        value = float(total @ self.weighting @ total) / self.moments.mass.sum() / 2
        return value if value <= ceiling else np.inf


def _predict(near: Point, x: Array) -> Array:
    return near.lam + (x - near.x) @ near.drift


def _finite(point: Point) -> Point | None:
    return point if math.isfinite(point.value + point.hessian.sum()) else None
