"""The matrix X of a problem, dense or sparse, behind the few operations that the methods need."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from gelcvx.arrays import Array, Index
from gelcvx.checker.matrices import largest
from gelcvx.numerics.kernels import products, transposed
from gelcvx.numerics.whitening import Redundant, find_basis, invertible_whitener, sparse_redundancy

#: An enclosure works on dense rows. It takes a sparse matrix of at most so many cells.
MOST_EXACT_CELLS = 5_000_000
#: The exact verdict on feasibility solves m × m systems in rationals, so its time grows with m³.
MOST_CERTIFIED_COLUMNS = 1_500


@dataclass(frozen=True, eq=False)
class Matrix(ABC):
    """`values` is an n × m array that NumPy's operators and CVXPY both accept."""

    values: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def apply(self, lam: Array) -> Array:
        """λ'X_i for every row."""
        return self.values @ lam

    def adjoint(self, w: Array) -> Array:
        """Σ w_i X_i."""
        return self.values.T @ w

    def magnitudes(self, w: Array) -> Array:
        """Σ w_i |X_i|, against which the rounding error of a total is measured."""
        return abs(self.values).T @ w

    def largest(self) -> Array:
        """Each column's largest magnitude, or 1 for a column of zeros."""
        sizes = largest(self.values, axis=0)
        return np.where(sizes > 0, sizes, 1.0)

    def scales(self, w: Array) -> Array:
        """Each column's mean magnitude under the weights w, or 1 for a column of zeros."""
        means = self.magnitudes(w / w.sum())
        return np.where(means > 0, means, 1.0)

    def columns(self, kept: Sequence[int]) -> Self:
        everything = list(kept) == list(range(self.shape[1]))
        return self if everything else type(self)(self.values[:, list(kept)])

    def rows(self, kept: Sequence[int] | Index) -> Self:
        return type(self)(self.values[kept])

    def negated(self) -> Self:
        return type(self)(-self.values)

    @property
    def can_be_certified(self) -> bool:
        """Whether the exact verdict on feasibility is quick enough to be the default."""
        return True

    @abstractmethod
    def gram(self, w: Array) -> Array:
        """Σ w_i X_i X_i'."""

    @abstractmethod
    def weighted(self, w: Array) -> Any:
        """The values, with row i multiplied by w_i."""

    def with_constant(self) -> Self:
        """A column of ones, and then X."""
        return self.with_column(np.ones(self.shape[0]))

    @abstractmethod
    def with_column(self, column: Array) -> Self:
        """That column, and then X."""

    @abstractmethod
    def with_row(self, row: Array) -> Matrix: ...

    @abstractmethod
    def dense(self) -> Array:
        """The entries, for exact arithmetic."""

    @abstractmethod
    def redundancy(self) -> tuple[list[int], Redundant]:
        """The columns to keep, and the coefficients of those that they give to rounding error."""

    def redundancy_with(self, row: Array) -> tuple[list[int], Redundant]:
        """The same, with one more row."""
        return self.with_row(row).redundancy()

    @abstractmethod
    def preconditioned(self, w: Array) -> tuple[Self, Array, list[int]]:
        """X·T, an invertible T that suits the weights w, and columns of X·T that span the rest."""


class Dense(Matrix):
    def gram(self, w: Array) -> Array:
        XT = transposed(self.values)
        return products(XT, XT, w)

    def weighted(self, w: Array) -> Array:
        return self.values * w[:, None]

    def with_column(self, column: Array) -> Dense:
        return Dense(np.vstack([column, transposed(self.values)]).T)

    def with_row(self, row: Array) -> Dense:
        return Dense(np.vstack([self.values, row]))

    def dense(self) -> Array:
        return self.values

    def redundancy(self) -> tuple[list[int], Redundant]:
        basis = find_basis(self.values)
        return basis.kept, basis.redundant

    def preconditioned(self, w: Array) -> tuple[Dense, Array, list[int]]:
        T, rank = invertible_whitener(self.weighted(np.sqrt(w / w.mean())))
        return Dense((T.T @ self.values.T).T), T, list(range(rank))


class Sparse(Matrix):
    """Compressed rows. Whitening would fill them in, so the columns are only scaled."""

    def gram(self, w: Array) -> Array:
        return (self.values.T @ self.weighted(w)).toarray(order="C")

    def weighted(self, w: Array) -> Any:
        return sparse.diags_array(w) @ self.values

    def with_column(self, column: Array) -> Sparse:
        return Sparse(sparse.hstack([sparse.csr_array(column[:, None]), self.values], format="csr"))

    def with_row(self, row: Array) -> Sparse:
        return Sparse(sparse.vstack([self.values, sparse.csr_array(row[None])], format="csr"))

    @property
    def can_be_certified(self) -> bool:
        return self.shape[1] <= MOST_CERTIFIED_COLUMNS

    def dense(self) -> Array:
        if self.shape[0] * self.shape[1] > MOST_EXACT_CELLS:
            raise ValueError(
                "an enclosure takes a sparse matrix of at most {:,} cells, but this one is "
                "{:,} × {:,}".format(MOST_EXACT_CELLS, *self.shape)
            )
        return self.values.toarray()

    def redundancy(self) -> tuple[list[int], Redundant]:
        return sparse_redundancy(self.values) if self.shape[1] else ([], {})

    def preconditioned(self, w: Array) -> tuple[Sparse, Array, list[int]]:
        first = 1 / self.scales(w)  # so that the squares cannot overflow
        squares = (self.values @ sparse.diags_array(first)).power(2).T @ (w / w.sum())
        factors = first / np.sqrt(np.where(squares > 0, squares, 1.0))
        scaled = Sparse(self.values @ sparse.diags_array(factors))
        return scaled, np.diag(factors), scaled.redundancy()[0]
