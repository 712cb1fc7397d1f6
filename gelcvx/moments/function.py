"""Moments from any function of θ, with its Jacobian or with numerical derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from gelcvx.arrays import Array, Index
from gelcvx.inner.scaling import find_basis
from gelcvx.moments.base import Local, Moments
from gelcvx.moments.mixed import Mixed, Selection
from gelcvx.moments.user import UserFunction

_STEP = 5e-5  # of a unit: truncation and rounding errors are then both near 1e-10


class FunctionMoments(Moments):
    """U = function(θ), in a basis that whitens it at the start."""

    def __init__(self, function: UserFunction, start: Array, counts: Array) -> None:
        self.function, self.counts = function, counts
        self.k, self.units = len(start), np.where(start != 0, np.abs(start), 1.0)
        U = function(start)
        self.basis = find_basis(U)
        # A moment can vanish at a round starting value, so redundancy is confirmed nearby.
        if self.basis.redundant and np.isfinite(U := function(self._beside(start))).all():
            self.basis = max(self.basis, find_basis(U), key=lambda basis: len(basis.kept))
        self.n, self.m, self.lift = len(U), len(self.basis.kept), self.basis.lift.T
        unwhiten = np.linalg.inv(self.basis.whitener)
        unwhiten /= np.abs(unwhiten).max(initial=1e-300)
        self.first_step = unwhiten @ unwhiten.T  # the identity on the user's own moments
        self.units = self.at(start).units

    def _beside(self, theta: Array) -> Array:
        return theta + 0.01 * self.units * np.cos(np.arange(1, self.k + 1))

    def evaluate(self, theta: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.lift @ self.function(theta).T

    def at(self, x: Array) -> _Evaluated:
        return _Evaluated(self, x)

    def resampled(self, rows: Index, counts: Array) -> Moments:
        return Mixed(self, Selection(rows, self.n), counts=counts)

    def check_jacobian(self, theta: Array, names: Sequence[str]) -> None:
        """Compare the user's Jacobian with finite differences, at θ and beside it."""
        if self.function.given_jacobian is None or self.function.linear:
            return
        for point in (theta, self._beside(theta)):
            local, given = self.at(point), self.function.jacobian(point)
            for j, name in enumerate(names):
                step = _STEP * local.units[j] * np.eye(self.k)[j]
                with np.errstate(all="ignore"):
                    slope = (self.function(point + step) - self.function(point - step)) / 2
                    error = np.abs(given[:, :, j] * step[j] - slope)
                    allowed = 1e-4 * np.abs(slope).max(axis=0)
                    allowed += 1e-11 * np.abs(self.function(point)).max(axis=0)
                for row, column in np.argwhere(~(error <= allowed) & np.isfinite(slope))[:1]:
                    raise ValueError(
                        f"jacobian does not match the function at θ = {point}: in row {row}, "
                        f"∂{self.function.columns[column]}/∂{name} is given as "
                        f"{given[row, column, j]:.6g} but is {slope[row, column] / step[j]:.6g}"
                    )


class _Evaluated(Local):
    def __init__(self, moments: FunctionMoments, theta: Array) -> None:
        self.moments, self.theta, self.XT = moments, theta, moments.evaluate(theta)

    def _shifted(self, *steps: tuple[int, float]) -> Array:
        theta = self.theta.copy()
        for j, step in steps:
            theta[j] += step
        return self.moments.evaluate(theta)

    def _differences(self, j: int) -> tuple[float, Array, Array]:
        """The unit of θ_j, and the first and second derivatives along it."""
        unit, size = float(self.moments.units[j]), _norm(self.XT)
        for _ in range(8):
            step = max(_STEP * unit, 1e-11 * abs(self.theta[j]))
            step = (self.theta[j] + step) - self.theta[j]
            up, down = self._shifted((j, step)), self._shifted((j, -step))
            first, second = (up - down) / (2 * step), (up + down - 2 * self.XT) / step**2
            if not np.isfinite(slope := _norm(first)):  # θ is at the edge of the function's domain
                step, near = (step, up) if np.isfinite(up).all() else (-step, down)
                far = self._shifted((j, 2 * step))
                first = (4 * near - far - 3 * self.XT) / (2 * step)
                second, slope = (far - 2 * near + self.XT) / step**2, _norm(first)
            # A unit moves U by its own size, or its slope by its own size if that comes sooner.
            bent = _norm(second) - 1e-13 * (size + slope * abs(self.theta[j])) / step**2
            wanted = (
                min(size / slope, slope / bent if bent > 0 else np.inf) if slope else unit * 1e4
            )
            wanted = min(wanted, unit * 1e4) if wanted > 0 else unit / 1e4
            if unit / 8 <= wanted <= 8 * unit or not size:
                return wanted if size else unit, first, second
            unit = wanted if slope else wanted / 100
        return float(self.moments.units[j]), first, second

    @cached_property
    def _numerical(self) -> tuple[Array, Array, Array]:
        with np.errstate(all="ignore"):
            units, first, second = zip(*map(self._differences, range(len(self.theta))), strict=True)
        return np.array(units), np.array(first), np.array(second)

    @cached_property
    def _first(self) -> Array:
        """∂U/∂θ, of shape (k, m, n)."""
        if self.moments.function.given_jacobian is None:
            return self._numerical[1]
        return self.moments.lift @ self.moments.function.jacobian(self.theta).T

    @property
    def units(self) -> Array:
        return self._numerical[0]

    def pull(self, lam: Array) -> Array:
        return lam @ self._first

    def jacobian(self, w: Array) -> Array:
        return self._first @ w

    def bend(self, w: Array, lam: Array) -> Array | float:
        if self.moments.function.linear:
            return 0.0
        units, first, second = self._numerical
        steps, slopes, bend = _STEP * units, lam @ first @ w, np.diag(lam @ second @ w)
        for i, j in combinations(range(len(units)), 2):
            change = lam @ (self._shifted((i, steps[i]), (j, steps[j])) - self.XT) @ w
            change -= sum(steps[p] * (slopes[p] + steps[p] * bend[p, p] / 2) for p in (i, j))
            bend[i, j] = bend[j, i] = change / (steps[i] * steps[j]) if np.isfinite(change) else 0
        return bend


def _norm(matrix: Array) -> float:
    flat = matrix.ravel()
    return np.float64(np.sqrt(flat @ flat))
