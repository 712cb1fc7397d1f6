"""Equal weights within a household, by Lemaître and Dufour's (1987) method.

A household is one row of the problem. It has its members' mean of each column, and the sum of
their base weights, so its totals and its divergence are those of its members.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gelcvx.arrays import Array
from gelcvx.inner.matrices import Dense, Matrix, Sparse
from gelcvx.weighting.data import Groups


class Individuals:
    """Each row of the data is a row of the problem."""

    groups: Groups | None = None

    def matrix(self, X: Matrix) -> Matrix:
        return X

    def sums(self, values: Array) -> Array:
        return values

    def means(self, values: Array) -> Array:
        return values

    def of_members(self, values: Array) -> Array:
        """Each row's value is that of its household."""
        return values

    def shared(self, values: NDArray[Any], what: str) -> NDArray[Any]:
        """Each household's value, which must be that of all its members."""
        return values

    def tightest(self, bound: Array, side: int) -> Array:
        """The greatest lower bound of the members if `side` is −1, and the least upper one if 1."""
        return bound


@dataclass(frozen=True, eq=False)
class Households(Individuals):
    groups: Groups

    @cached_property
    def _sizes(self) -> Array:
        return np.bincount(self.groups.codes).astype(float)

    def matrix(self, X: Matrix) -> Matrix:
        n = len(self.groups.codes)
        sums = sparse.csr_array((np.ones(n), (self.groups.codes, np.arange(n)))) @ X.values
        if isinstance(X, Dense):
            return Dense(sums / self._sizes[:, None])
        sums = sparse.csr_array(sums).sorted_indices()
        sums.data /= np.repeat(self._sizes, np.diff(sums.indptr))
        return Sparse(sums)

    def sums(self, values: Array) -> Array:
        return np.bincount(self.groups.codes, values).astype(float)

    def means(self, values: Array) -> Array:
        return self.sums(values) / self._sizes

    def of_members(self, values: Array) -> Array:
        return values[self.groups.codes]

    def shared(self, values: NDArray[Any], what: str) -> NDArray[Any]:
        return self.groups.shared(values, f"the members of household {{}} have different {what}")

    def tightest(self, bound: Array, side: int) -> Array:
        least = np.full(len(self._sizes), np.inf)
        np.minimum.at(least, self.groups.codes, side * bound)
        return side * least
