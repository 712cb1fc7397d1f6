"""Moments from any function of θ, with its Jacobian or with numerical derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from gelcvx.arrays import Array
from gelcvx.moments.base import Local, Moments
from gelcvx.moments.data import Mask
from gelcvx.moments.user import UserFunction
from gelcvx.numerics.differences import STEP, WIDE_STEP, Change, Slopes, secant_unit, slopes_along
from gelcvx.numerics.whitening import find_basis

#: A step of this many units is far above the rounding of float64, and far below that of float32.
_FINE_STEP = 1e-9
#: A change of this share of a value is hundreds of roundings in float64.
_VISIBLE = 1e-13
#: Two values are the same if they agree to this share, which allows for sums in another order.
_SAME = 1e-11
#: A fit remembers the derivatives at its recent points until they hold this many numbers.
_REMEMBERED = 30_000


class FunctionMoments(Moments):
    """U = function(θ), in a basis that whitens it at the start.

    `witness` is a θ with a fingerprint of U there, taken when a fit began.
    """

    witness: tuple[Array, Array] | None = None
    #: The step of the numerical derivatives, in natural units.
    step = STEP
    #: The points of one fit, which returns to several of them for their derivatives.
    _recent: dict[bytes, _Evaluated] | None = None

    def __init__(self, function: UserFunction, start: Array, counts: Array) -> None:
        self.function, self.counts = function, counts
        self.k, self.units = len(start), np.where(start != 0, np.abs(start), 1.0)
        U = first_value = function(start)
        self.basis = find_basis(U)
        # A moment can vanish at a round starting value, so redundancy is confirmed nearby.
        if self.basis.redundant and np.isfinite(U := function(self._beside(start))).all():
            self.basis = max(self.basis, find_basis(U), key=lambda basis: len(basis.kept))
        self.n, self.m, self.lift = len(U), len(self.basis.kept), self.basis.lift.T
        unwhiten = np.linalg.inv(self.basis.whitener)
        unwhiten /= np.abs(unwhiten).max(initial=1e-300)
        self.first_step = unwhiten @ unwhiten.T  # the identity on the user's own moments
        self.units = self.at(start).units
        if not function.linear:
            self._require_repeatable(start, first_value)
            self._require_double_precision(start, first_value)

    def _require_repeatable(self, start: Array, first_value: Array) -> None:
        change = np.abs(self.function(start) - first_value)
        if not np.all(change <= _SAME * np.abs(first_value).max(axis=0)):
            raise ValueError(
                "function gave two different values at the start. It must not change its data, "
                "and any random numbers must be drawn once, outside it."
            )

    def _require_double_precision(self, start: Array, U: Array) -> None:
        """Refuse moments that a fine step leaves as they are, though a coarse one moves them."""
        for axis, value, unit in zip(np.eye(self.k), start, self.units, strict=True):
            with np.errstate(all="ignore"):
                lost = _lost_steps(partial(self._change, start, U, axis), U, value, unit)
            if lost.any():
                raise ValueError(
                    f"the moment {self.function.columns[lost.argmax()]} is computed to too few "
                    "digits for its derivatives. If the function uses float32 values from outside "
                    "its data, convert them to float64 or pass them as data. If it subtracts "
                    "numbers that are huge and nearly equal, centre them first."
                )

    def _change(self, start: Array, U: Array, axis: Array, distance: float) -> Array:
        return self.function.borrowed(start + distance * axis) - U

    def within(self, lower: Array, upper: Array, start: Array) -> FunctionMoments:
        """The same moments for one fit. Beyond its bounds they are NaN, with no call."""
        bounded = copy(self)
        if np.isfinite(lower).any() or np.isfinite(upper).any():
            bounded.function = replace(self.function, box=(lower, upper))
        if self.k * self.m * self.n < _REMEMBERED:
            bounded._recent = {}
        if not self.function.linear:
            bounded.witness = start, bounded._fingerprint(start)
        return bounded

    def for_second_derivatives(self) -> FunctionMoments:
        """The same moments, with the step that suits a Hessian rather than a gradient."""
        wide = copy(self)
        wide.step, wide._recent = WIDE_STEP, None
        return wide

    def _fingerprint(self, theta: Array) -> Array:
        """Column totals of U and of |U|, with a different weight on each row."""
        with np.errstate(all="ignore"):
            U, weights = self.function.borrowed(theta), np.arange(self.n, 2.0 * self.n)
            return np.array([weights @ U, weights @ np.abs(U)])

    def require_unchanged(self) -> None:
        if self.witness is None:
            return
        theta, before = self.witness
        if np.any(np.abs(self._fingerprint(theta) - before) > _SAME * before[1]):
            raise ValueError(
                "the function's value has changed since this fit was made, so something that it "
                "reads from outside its data was edited. Fit again, or pass that as data, of "
                "which the model keeps a copy."
            )

    def _beside(self, theta: Array) -> Array:
        return theta + 0.01 * self.units * np.cos(np.arange(1, self.k + 1))

    def at(self, x: Array) -> _Evaluated:
        key = x.tobytes()
        if self._recent is not None and (known := self._recent.get(key)) is not None:
            return known
        with np.errstate(all="ignore"):
            local = _Evaluated(self, x.copy())
        if self._recent is not None:
            if len(self._recent) * self.k * self.m * self.n > _REMEMBERED:
                self._recent.clear()
            self._recent[key] = local
        return local

    def check_jacobian(self, theta: Array, names: Sequence[str]) -> None:
        """Compare the user's Jacobian with finite differences, at θ and beside it."""
        if self.function.given_jacobian is None or self.function.linear:
            return
        for point in (theta, self._beside(theta)):
            local, given = self.at(point), self.function.jacobian(point)
            for j, name in enumerate(names):
                step = STEP * local.units[j] * np.eye(self.k)[j]
                with np.errstate(all="ignore"):
                    slope = (self.function(point + step) - self.function(point - step)) / 2
                    error = np.abs(given[:, :, j] * step[j] - slope)
                    allowed = 1e-4 * np.abs(slope).max(axis=0)
                    allowed += 1e-11 * np.abs(self.function(point)).max(axis=0)
                if (wrong := ~(error <= allowed) & np.isfinite(slope)).any():
                    row, column = np.argwhere(wrong)[0]
                    raise ValueError(
                        f"jacobian does not match the function at θ = {point}: in row {row}, "
                        f"∂{self.function.columns[column]}/∂{name} is given as "
                        f"{given[row, column, j]:.6g} but is {slope[row, column] / step[j]:.6g}"
                    )


def _lost_steps(change: Change, U: Array, value: float, unit: float) -> Mask:
    """The moments in most rows of which a fine step along one parameter leaves no trace."""

    def fine(unit: float) -> float:
        return max(_FINE_STEP * unit, _VISIBLE * abs(value))

    nothing = np.zeros(U.shape[1], dtype=bool)
    if not ((change(fine(unit)) == 0).mean(axis=0) > 0.5).any():
        return nothing
    # Rounding would have misled the search for the unit too, but it cannot mislead a chord.
    if (reach := secant_unit(change, U, max(unit, abs(value)))) is None:
        return nothing
    expected = np.abs(change(STEP * reach)) * fine(reach) / (STEP * reach)
    lost = (change(fine(reach)) == 0) & (expected > _VISIBLE * np.abs(U))
    return np.asarray(lost.mean(axis=0) > 0.5)


class _Evaluated(Local):
    def __init__(self, moments: FunctionMoments, theta: Array) -> None:
        self.moments, self.theta = moments, theta
        self._own = moments.function.borrowed(theta).T.copy(order="K")
        self.XT = moments.lift.dot(self._own)

    def _change(self, *steps: tuple[int, float]) -> Array:
        """The user's own values are subtracted, before a change of basis rounds them."""
        theta = self.theta.copy()
        for j, step in steps:
            theta[j] += step
        return self.moments.lift.dot(self.moments.function.borrowed(theta).T - self._own)

    def _along(self, j: int) -> Slopes:
        value, unit, share = self.theta[j], float(self.moments.units[j]), self.moments.step
        return slopes_along(lambda step: self._change((j, step)), self.XT, value, unit, share)

    @cached_property
    def _numerical(self) -> tuple[Array, Array, Array, Array]:
        """The fields of `Slopes`, each with one entry for each parameter."""
        with np.errstate(all="ignore"):
            units, first, second, sides = zip(*map(self._along, range(self.moments.k)), strict=True)
        return np.array(units), np.array(first), np.array(second), np.array(sides)

    @cached_property
    def _first(self) -> Array:
        """∂U/∂θ, of shape (k, m, n)."""
        if self.moments.function.given_jacobian is None:
            return self._numerical[1]
        return self.moments.lift @ self.moments.function.jacobian(self.theta).T

    @property
    def units(self) -> Array:
        return self._numerical[0]

    def row_gradients(self, lam: Array) -> Array:
        return lam @ self._first

    def jacobian(self, w: Array) -> Array:
        return self._first @ w

    def change(self, step: Array) -> Array:
        return np.tensordot(step, self._first, 1)

    def second_derivatives(self, w: Array, lam: Array) -> Array | float:
        if self.moments.function.linear:
            return 0.0
        units, first, second, sides = self._numerical
        steps = self.moments.step * units * sides
        steps = (self.theta + steps) - self.theta  # exactly as far as θ will move
        slopes, total = lam @ first @ w, np.diag(lam @ second @ w)
        for i, j in combinations(range(len(units)), 2):
            with np.errstate(all="ignore"):
                change = lam @ self._change((i, steps[i]), (j, steps[j])) @ w
            change -= sum(steps[p] * (slopes[p] + steps[p] * total[p, p] / 2) for p in (i, j))
            total[i, j] = total[j, i] = change / (steps[i] * steps[j]) if np.isfinite(change) else 0
        return total
