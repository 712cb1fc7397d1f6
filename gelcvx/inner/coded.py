"""A matrix of category indicators and numbers, which is stored as one code for each category.

It is B·S. The columns of B are the indicators of cells and then the numbers, and the sparse
S picks, scales or adds them. So a subset of the columns, or their scaling, copies no rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from gelcvx.arrays import NONE, Array, Index
from gelcvx.checker.redundancy import REDUNDANCY
from gelcvx.compiled import OUT_MATRIX, OUT_VECTOR, VECTOR, compiled
from gelcvx.inner.matrices import Sparse
from gelcvx.numerics.whitening import Redundant

_CODES = types.Array(types.uint16, 2, "C", readonly=True)
#: A pivot of the scaled Gram matrix under this may be 0.
_GRAM_PIVOT = 1e-11
#: Factors are crossed into tables of at most so many cells, with so many rows for each.
_MOST_CELLS, _ROWS_FOR_A_CELL = 128, 200
#: Sums of squares are formed before any scaling, so numbers must be within this factor of 1.
_EXTREME = 1e100
#: A relation holds in the row of targets if it misses by this share of its terms, which is well
#: within what the checker allows.
_HOLDS = REDUNDANCY / 4
#: The last column counts this much beside the first, so that the earlier of two twins is kept.
_LAST_PRIORITY = 0.9


@compiled(_CODES, VECTOR, OUT_VECTOR)
def _add_levels(codes: Array, lam: Array, v: Array) -> None:
    for cells in codes:
        for i in range(len(v)):
            v[i] += lam[cells[i]]


@compiled(_CODES, VECTOR, OUT_VECTOR)
def _sum_by_level(codes: Array, w: Array, totals: Array) -> None:
    for cells in codes:
        for i in range(len(w)):
            totals[cells[i]] += w[i]


@compiled(_CODES, VECTOR, OUT_MATRIX)
def _cross_tabulate(codes: Array, w: Array, H: Array) -> None:
    """Σ w_i B_i B_i' above the diagonal, for the indicators. One pair of tables fits the cache."""
    for a in range(len(codes)):
        for b in range(a + 1, len(codes)):
            first, second = codes[a], codes[b]
            for i in range(len(w)):
                H[first[i], second[i]] += w[i]


@dataclass(frozen=True, eq=False)
class _Base:
    """B. For each table, `codes` has every row's indicator, and `sizes` the number of cells."""

    codes: NDArray[np.uint16]
    sizes: tuple[int, ...]
    numbers: Array

    @property
    def n(self) -> int:
        return self.codes.shape[1]

    @property
    def levels(self) -> int:
        return sum(self.sizes)

    def apply(self, lam: Array) -> Array:
        v = self.numbers @ lam[self.levels :] if self.numbers.size else np.zeros(self.n)
        _add_levels(self.codes, lam, v)
        return v

    def adjoint(self, w: Array, numbers: Array) -> Array:
        """Σ w_i B_i, with these in the place of its numbers."""
        return np.concatenate([self._by_cell(w), w @ numbers])

    def _by_cell(self, w: Array) -> Array:
        totals = np.zeros(self.levels)
        _sum_by_level(self.codes, np.ascontiguousarray(w, dtype=float), totals)
        return totals

    def gram(self, w: Array) -> Array:
        levels = self.levels
        H = np.zeros((levels + self.numbers.shape[1],) * 2)
        _cross_tabulate(self.codes, np.ascontiguousarray(w, dtype=float), H)
        for j, column in enumerate(self.numbers.T):
            H[:levels, levels + j] = self._by_cell(w * column)
        H = H + H.T
        np.fill_diagonal(H[:levels, :levels], self._by_cell(w))
        H[levels:, levels:] = (self.numbers.T * w) @ self.numbers
        return H

    @cached_property
    def counts(self) -> Array:
        """B'B, which is exact among the indicators."""
        return self.gram(np.ones(self.n))

    @cached_property
    def compressed(self) -> Any:
        k, n = self.codes.shape
        entries = np.ones(n * k), self.codes.T.ravel().astype(np.int32), np.arange(n + 1) * k
        indicators = sparse.csr_array(entries, shape=(n, self.levels))
        return sparse.hstack([indicators, sparse.csr_array(self.numbers)], format="csr")


def _crossed(
    factors: Sequence[tuple[NDArray[Any], int]],
) -> tuple[NDArray[np.uint16], tuple[int, ...], list[Index]]:
    """Small factors are stored crossed, since a Hessian costs the square of their number.

    Returns the codes of the cells, the size of each table, and for each factor its levels' cells.
    """
    n = len(factors[0][0])
    tables: list[list[int]] = [[]]
    for a in sorted(range(len(factors)), key=lambda a: factors[a][1]):
        cells = math.prod(factors[b][1] for b in (*tables[-1], a))
        if tables[-1] and cells > min(_MOST_CELLS, n / _ROWS_FOR_A_CELL):
            tables.append([])
        tables[-1].append(a)
    codes, cells_of_levels = np.empty((len(tables), n), np.uint16), {}
    sizes: tuple[int, ...] = ()
    for k, table in enumerate(tables):
        shape, cell = [factors[a][1] for a in table], np.zeros(n, np.uint16)
        places = sum(sizes) + np.arange(math.prod(shape)).reshape(shape)
        for axis, a in enumerate(table):
            cell = cell * np.uint16(shape[axis]) + factors[a][0].astype(np.uint16)
            cells_of_levels[a] = np.moveaxis(places, axis, 0).reshape(shape[axis], -1)
        codes[k] = cell + np.uint16(sum(sizes))
        sizes += (places.size,)
    return codes, sizes, [cells_of_levels[a] for a in range(len(factors))]


class Coded(Sparse):
    """The methods need only the codes. `values` are built when exact arithmetic asks for them.

    S is stored by columns, and each of them has an entry.
    """

    base: _Base
    S: Any

    def __init__(self, base: _Base, S: Any) -> None:
        self.__dict__.update(base=base, S=S)

    @cached_property
    def _ST(self) -> Any:
        return self.S.T

    @classmethod
    def of(cls, columns: Sequence[tuple[NDArray[Any], int] | Array]) -> Coded:
        """Each column is numbers, or a pair of codes from 0 and how many levels they have."""
        factors = [column for column in columns if isinstance(column, tuple)]
        others = [column for column in columns if not isinstance(column, tuple)]
        codes, sizes, cells_of_levels = _crossed(factors)
        numbers = np.empty((codes.shape[1], len(others)), order="F")
        for j, values in enumerate(others):
            numbers[:, j] = values
            if (size := np.abs(values).max()) and not 1 / _EXTREME < size < _EXTREME:
                raise ValueError(
                    f"a column beside the categories has a size of {size:.1g}; rescale it"
                )
        # Each column of S lists the columns of B that it adds.
        of_factors, of_numbers = iter(cells_of_levels), count(sum(sizes))
        listed = [
            next(of_factors) if isinstance(column, tuple) else np.array([[next(of_numbers)]])
            for column in columns
        ]
        lengths = np.concatenate([[0], *(np.full(len(part), part.shape[1]) for part in listed)])
        entries = np.ones(lengths.sum()), np.concatenate(listed, axis=None), lengths.cumsum()
        shape = sum(sizes) + len(others), len(lengths) - 1
        return cls(_Base(codes, sizes, numbers), sparse.csc_array(entries, shape=shape))

    @cached_property
    def values(self) -> Any:  # type: ignore[override]
        return sparse.csr_array(self.base.compressed @ self.S).sorted_indices()

    @property
    def shape(self) -> tuple[int, int]:
        return self.base.n, self.S.shape[1]

    def apply(self, lam: Array) -> Array:
        return self.base.apply(np.asarray(self.S @ lam, dtype=float))

    def adjoint(self, w: Array) -> Array:
        return self._ST @ self.base.adjoint(w, self.base.numbers)

    def magnitudes(self, w: Array) -> Array:
        return abs(self._ST) @ self.base.adjoint(w, np.abs(self.base.numbers))

    def gram(self, w: Array) -> Array:
        return self._of_columns(self.base.gram(w))

    def _of_columns(self, H: Array) -> Array:
        return np.ascontiguousarray(self._ST @ (self._ST @ H).T)

    def largest(self) -> Array:
        base = self.base
        present = base.counts.diagonal()[: base.levels] > 0
        sizes = np.r_[present, np.abs(base.numbers).max(axis=0, initial=0)]
        S = self.S
        sizes = np.maximum.reduceat(np.abs(S.data) * sizes[S.indices], S.indptr[:-1])
        return np.where(sizes > 0, sizes, 1.0)

    def columns(self, kept: Sequence[int]) -> Coded:
        everything = list(kept) == list(range(self.shape[1]))
        return self if everything else Coded(self.base, self.S[:, list(kept)])

    def rows(self, kept: Sequence[int] | Index) -> Coded:
        base = self.base
        return Coded(_Base(base.codes.take(kept, axis=1), base.sizes, base.numbers[kept]), self.S)

    def negated(self) -> Coded:
        return Coded(self.base, -self.S)

    def with_constant(self) -> Coded:
        """The cells of the first table add up to 1."""
        S, size = self.S, self.base.sizes[0]
        entries = (
            np.r_[np.ones(size), S.data],
            np.r_[:size, S.indices],
            np.r_[0, size + S.indptr],
        )
        return Coded(self.base, sparse.csc_array(entries, shape=(S.shape[0], S.shape[1] + 1)))

    def preconditioned(self, w: Array) -> tuple[Coded, Array, list[int]]:
        S, first = self.S, 1 / self.scales(w)
        with np.errstate(all="ignore"):
            squares = self.base.adjoint(w / w.sum(), self.base.numbers**2)
            squares = np.add.reduceat(S.data**2 * squares[S.indices], S.indptr[:-1]) * first**2
        factors = first / np.sqrt(np.where((squares > 0) & (squares < np.inf), squares, 1.0))
        entries = S.data * np.repeat(factors, np.diff(S.indptr)), S.indices, S.indptr
        scaled = Coded(self.base, sparse.csc_array(entries, shape=S.shape))
        return scaled, np.diag(factors), self.redundancy()[0]

    def redundancy(self) -> tuple[list[int], Redundant]:
        return self._by_counts(NONE) or super().redundancy()

    def redundancy_with(self, row: Array) -> tuple[list[int], Redundant]:
        return self._by_counts(row) or super().redundancy_with(row)

    @np.errstate(all="ignore")
    def _by_counts(self, row: Array) -> tuple[list[int], Redundant] | None:
        """None unless each relation is a whole-number one among indicators, which B'B proves."""
        counts, m = self._of_columns(self.base.counts), self.shape[1]
        if not (m and np.isfinite(counts).all()):
            return None
        norms = np.sqrt(counts.diagonal())
        scales = np.where(norms > 0, norms, 1.0) / np.linspace(1.0, _LAST_PRIORITY, m)
        R, order, rank, _ = lapack.dpstrf(counts / scales / scales[:, None], tol=_GRAM_PIVOT)
        kept, left = order[:rank] - 1, order[rank:] - 1
        relations = np.zeros((m, m - rank))
        relations[kept] = solve_triangular(R[:rank, :rank], R[:rank, rank:], check_finite=False)
        relations = np.round(relations / scales[:, None] * scales[left])
        relations[left, np.arange(m - rank)] = -1.0
        in_base = self.S @ relations
        is_whole = not in_base[self.base.levels :].any() and np.all(in_base % 1 == 0)
        has_a_miss = (self.base.counts @ in_base)[: self.base.levels].any()
        if not is_whole or has_a_miss:
            return None
        sizes = self.largest()
        if len(row):
            if np.any(np.abs(row @ relations) > _HOLDS * np.abs(row * relations.T).sum(axis=1)):
                return None
            sizes = np.maximum(sizes, np.abs(row))
        kept = np.sort(kept)
        scaled = relations[kept] * sizes[kept, None] / sizes[left]
        return kept.tolist(), {int(left[k]): scaled[:, k].tolist() for k in np.argsort(left)}
