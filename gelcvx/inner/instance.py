"""The inner problem at one θ, after its input has been checked."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import Array, as_counts, named_matrix
from gelcvx.divergences.convex import Ends
from gelcvx.inner.scaling import Basis, find_basis

HULL: Ends = (0, math.inf)


@dataclass(frozen=True, eq=False)
class Instance:
    """The constraints Σ c_i ω_i U_i = 0 and, if `normalize`, Σ c_i ω_i = Σ c_i.

    Together they read X'(c∘ω) = target, where X leaves out the redundant columns of U.
    """

    U: Array
    names: tuple[str, ...]
    counts: Array
    normalize: bool

    @classmethod
    def of(cls, U: ArrayLike, normalize: bool, frequency_weights: ArrayLike | None) -> Instance:
        matrix, names = named_matrix(U)
        counts = as_counts(frequency_weights, len(matrix), U)
        counts = counts if len(counts) else np.ones(len(matrix))
        # Results keep U and explain themselves from it later, so it must be their own.
        return cls(matrix.copy(order="K"), names, counts, bool(normalize))

    @cached_property
    def basis(self) -> Basis:
        return find_basis(self.U)

    @property
    def dropped(self) -> tuple[str, ...]:
        return tuple(self.names[j] for j in self.basis.redundant)

    def unreduced(self) -> tuple[Array, Array, Array]:
        """X, the counts and the target, with every column of U."""
        X = np.hstack([np.ones((len(self.U), 1)), self.U]) if self.normalize else self.U
        target = [self.counts.sum()] * self.normalize + [0.0] * self.U.shape[1]
        return X, self.counts, np.array(target)

    @cached_property
    def X(self) -> Array:
        X = self.unreduced()[0]
        return X[:, self.columns] if self.basis.redundant else X

    @property
    def target(self) -> Array:
        return np.array([self.counts.sum()] * self.normalize + [0.0] * len(self.basis.kept))

    @property
    def columns(self) -> list[int]:
        """Where the columns of X stand in U, or in (1, U) if `normalize`."""
        return [0] * self.normalize + [j + self.normalize for j in self.basis.kept]

    def on_all_columns(self, lam: Iterable[Fraction]) -> tuple[Fraction, ...]:
        """An exact λ on the columns of X, with 0 put in for each redundant moment."""
        given = dict(zip(self.columns, lam, strict=True))
        return tuple(given.get(j, Fraction(0)) for j in range(self.normalize + len(self.names)))
