"""Moments whose rows are fixed linear combinations of another function's rows.

Clusters, sampling weights, smoothing, adjustment and resampling are all of this kind, so each
enters the criterion, its derivatives and the covariance alike.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import ndimage, sparse

from gelcvx.arrays import NONE, Array, Index
from gelcvx.moments.base import Local, Moments
from gelcvx.moments.linear import LinearMoments


class Mixer(Protocol):
    """A linear map from n rows to `rows` rows, along the last axis."""

    @property
    def rows(self) -> int: ...
    def apply(self, AT: Array) -> Array: ...
    def adjoint(self, w: Array) -> Array: ...


class Sums:
    """Row g is Σ factor_i U_i over the rows i whose label is g."""

    def __init__(self, labels: Index, factors: Array) -> None:
        self._matrix = sparse.csr_array((factors, (labels, np.arange(len(labels)))))
        self._labels, self._factors, self.rows = labels, factors, self._matrix.shape[0]

    def apply(self, AT: Array) -> Array:
        return np.array([self._matrix @ row for row in AT])

    def adjoint(self, w: Array) -> Array:
        return w[self._labels] * self._factors


@dataclass(frozen=True)
class Window:
    """A moving average over a symmetric window; the rows at the ends are dropped."""

    window: Array
    n: int

    @property
    def rows(self) -> int:
        return self.n - len(self.window) + 1

    def apply(self, AT: Array) -> Array:
        half = len(self.window) // 2
        return np.ascontiguousarray(ndimage.correlate1d(AT, self.window)[:, half : self.n - half])

    def adjoint(self, w: Array) -> Array:
        return np.convolve(w, self.window)


@dataclass(frozen=True)
class Adjustment:
    """Append the row −strength·Ū, which puts the origin inside the hull."""

    shares: Array
    strength: float

    @property
    def rows(self) -> int:
        return len(self.shares) + 1

    def apply(self, AT: Array) -> Array:
        return np.ascontiguousarray(np.column_stack([AT, -self.strength * (AT @ self.shares)]))

    def adjoint(self, w: Array) -> Array:
        return w[:-1] - self.strength * w[-1] * self.shares


@dataclass(frozen=True)
class Selection:
    """Keep some rows."""

    kept: Index
    n: int

    @property
    def rows(self) -> int:
        return len(self.kept)

    def apply(self, AT: Array) -> Array:
        return AT.take(self.kept, axis=1)

    def adjoint(self, w: Array) -> Array:
        return np.bincount(self.kept, w, self.n)  # type: ignore[return-value]


class _MixedLocal(Local):
    def __init__(self, base: Local, mixer: Mixer) -> None:
        self.base, self.mixer = base, mixer
        with np.errstate(all="ignore"):
            self.XT = mixer.apply(base.UT)

    @property
    def units(self) -> Array:
        return self.base.units

    def row_gradients(self, lam: Array) -> Array:
        return self.mixer.apply(self.base.row_gradients(lam))

    def jacobian(self, w: Array) -> Array:
        return self.base.jacobian(self.mixer.adjoint(w))

    def change(self, step: Array) -> Array:
        return self.mixer.apply(self.base.change(step))

    def second_derivatives(self, w: Array, lam: Array) -> Array | float:
        return self.base.second_derivatives(self.mixer.adjoint(w), lam)


class Mixed(Moments):
    def __init__(
        self, base: Moments, mixer: Mixer, *, counts: Array = NONE, factor: float = 1.0
    ) -> None:
        self.base, self.mixer, self.counts, self.factor = base, mixer, counts, factor
        self.n, self.m, self.k = mixer.rows, base.m, base.k
        self.projective, self.first_step = base.projective, base.first_step

    def at(self, x: Array) -> Local:
        return _MixedLocal(self.base.at(x), self.mixer)


class Adjusted(Mixed):
    """Adjusted GEL (Chen, Variyath and Abraham 2008)."""

    def __init__(self, base: Moments, strength: float) -> None:
        counts = np.append(base.counts, 1.0) if len(base.counts) else NONE
        mixer = Adjustment(base.mass / base.observations, strength)
        super().__init__(base, mixer, counts=counts, factor=base.factor)


def resampled(moments: Moments, rows: Index, counts: Array) -> Moments:
    """The same function on those rows, each repeated so many times."""
    if isinstance(moments, LinearMoments):
        return moments.on_rows(rows, counts)
    return Mixed(moments, Selection(rows, moments.n), counts=counts)


class _CombinedLocal(Local):
    def __init__(self, base: Local, columns: Array) -> None:
        self.base, self.columns = base, columns
        with np.errstate(all="ignore"):
            self.XT, self.scale = columns.T @ base.XT, base.scale

    @property
    def units(self) -> Array:
        return self.base.units

    def row_gradients(self, lam: Array) -> Array:
        return self.base.row_gradients(self.columns @ lam)

    def jacobian(self, w: Array) -> Array:
        return self.base.jacobian(w) @ self.columns

    def change(self, step: Array) -> Array:
        return self.columns.T @ self.base.change(step)

    def second_derivatives(self, w: Array, lam: Array) -> Array | float:
        return self.base.second_derivatives(w, self.columns @ lam)


class Combinations(Moments):
    """The moments ``U @ whitener @ kept``. The rows of ``U @ whitener`` lie in `kept`'s span."""

    def __init__(self, base: Moments, whitener: Array, kept: Array) -> None:
        self.base, self.columns = base, whitener @ kept
        self.n, self.m, self.k = base.n, kept.shape[1], base.k
        self.counts, self.factor, self.projective = base.counts, base.factor, base.projective
        back = np.linalg.solve(whitener.T, kept)  # from the combinations to the base's moments
        self.first_step = back.T @ base.first_step @ back

    def at(self, x: Array) -> Local:
        return _CombinedLocal(self.base.at(x), self.columns)
