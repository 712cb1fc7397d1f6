"""A matrix of category indicators and numbers, which is stored as one code for each category.

It is B·S. The columns of B are the indicators of every level and then the numbers, and the sparse
S picks, scales or adds them. So a subset of the columns, or their scaling, copies no rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from gelcvx.arrays import NONE, Array, Index
from gelcvx.compiled import MATRIX, OUT_MATRIX, OUT_VECTOR, VECTOR, compiled
from gelcvx.inner.matrices import Sparse
from gelcvx.numerics.whitening import Redundant

_CODES = types.Array(types.uint16, 2, "C", readonly=True)
#: A pivot of the scaled Gram matrix under this may be 0.
_GRAM_PIVOT = 1e-11
#: Sums of squares are formed before any scaling, so numbers must be within this factor of 1.
_EXTREME = 1e100
#: A relation holds in the row of targets if it misses by this share of its terms. The checker
#: allows twice as much.
_HOLDS = 2.0**-41


@compiled(_CODES, VECTOR, OUT_VECTOR)
def _add_levels(codes: Array, lam: Array, v: Array) -> None:
    for i in range(len(codes)):
        total = 0.0
        for a in range(codes.shape[1]):
            total += lam[codes[i, a]]
        v[i] += total


@compiled(_CODES, VECTOR, OUT_VECTOR)
def _sum_by_level(codes: Array, w: Array, totals: Array) -> None:
    for i in range(len(codes)):
        for a in range(codes.shape[1]):
            totals[codes[i, a]] += w[i]


@compiled(_CODES, MATRIX, VECTOR, OUT_MATRIX)
def _cross_tabulate(codes: Array, numbers: Array, w: Array, H: Array) -> None:
    """The upper triangle of Σ w_i B_i B_i', in the rows of the indicators."""
    levels = len(H) - numbers.shape[1]
    for i in range(len(codes)):
        weight = w[i]
        for a in range(codes.shape[1]):
            row = codes[i, a]
            for b in range(a, codes.shape[1]):
                H[row, codes[i, b]] += weight
            for j in range(numbers.shape[1]):
                H[row, levels + j] += weight * numbers[i, j]


@dataclass(frozen=True, eq=False)
class _Base:
    """B. Each row of `codes` lists its indicators in ascending order. `sizes` counts the levels."""

    codes: NDArray[np.uint16]
    sizes: tuple[int, ...]
    numbers: Array

    @property
    def levels(self) -> int:
        return sum(self.sizes)

    def apply(self, lam: Array) -> Array:
        v = self.numbers @ lam[self.levels :] if self.numbers.size else np.zeros(len(self.codes))
        _add_levels(self.codes, lam, v)
        return v

    def adjoint(self, w: Array, numbers: Array) -> Array:
        """Σ w_i B_i, with these in the place of its numbers."""
        totals = np.zeros(self.levels)
        _sum_by_level(self.codes, np.ascontiguousarray(w, dtype=float), totals)
        return np.concatenate([totals, w @ numbers])

    def gram(self, w: Array) -> Array:
        H = np.zeros((self.levels + self.numbers.shape[1],) * 2)
        _cross_tabulate(self.codes, self.numbers, np.ascontiguousarray(w, dtype=float), H)
        H += np.triu(H, 1).T
        H[self.levels :, self.levels :] = (self.numbers.T * w) @ self.numbers
        return H

    @cached_property
    def counts(self) -> Array:
        """B'B, which is exact among the indicators."""
        return self.gram(np.ones(len(self.codes)))

    @cached_property
    def compressed(self) -> Any:
        n, k = self.codes.shape
        entries = np.ones(n * k), self.codes.ravel().astype(np.int32), np.arange(n + 1) * k
        indicators = sparse.csr_array(entries, shape=(n, self.levels))
        return sparse.hstack([indicators, sparse.csr_array(self.numbers)], format="csr")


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
        n, sizes = len(factors[0][0]), tuple(size for _, size in factors)
        codes, numbers = np.empty((n, len(factors)), np.uint16), np.empty((n, len(others)))
        level, number = 0, sum(sizes)
        places: list[int] = []
        for a, (values, size) in enumerate(factors):
            codes[:, a] = values.astype(np.uint16) + np.uint16(level)
            level += size
        for j, values in enumerate(others):
            numbers[:, j] = values
            if (size := np.abs(values).max()) and not 1 / _EXTREME < size < _EXTREME:
                raise ValueError(
                    f"a column beside the categories has a size of {size:.1g}; rescale it"
                )
        level = 0
        for column in columns:
            if isinstance(column, tuple):
                places += range(level, level := level + column[1])
            else:
                places.append(number)
                number += 1
        S = sparse.csc_array((np.ones(number), places, np.arange(number + 1)))
        return cls(_Base(codes, sizes, numbers), S)

    @cached_property
    def values(self) -> Any:  # type: ignore[override]
        return sparse.csr_array(self.base.compressed @ self.S).sorted_indices()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.base.codes), self.S.shape[1]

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
        return Coded(_Base(base.codes[kept], base.sizes, base.numbers[kept]), self.S)

    def negated(self) -> Coded:
        return Coded(self.base, -self.S)

    def with_constant(self) -> Coded:
        """The levels of the first category add up to 1."""
        S, count = self.S, self.base.sizes[0]
        entries = (
            np.r_[np.ones(count), S.data],
            np.r_[:count, S.indices],
            np.r_[0, count + S.indptr],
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
        scales = np.where(norms > 0, norms, 1.0) / np.linspace(1.0, 0.9, m)  # earlier ones first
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
            if np.any(np.abs(row @ relations) > _HOLDS * np.abs(row * relations.T).sum(axis=1) / 2):
                return None
            sizes = np.maximum(sizes, np.abs(row))
        kept = np.sort(kept)
        scaled = relations[kept] * sizes[kept, None] / sizes[left]
        return kept.tolist(), {int(left[k]): scaled[:, k].tolist() for k in np.argsort(left)}
