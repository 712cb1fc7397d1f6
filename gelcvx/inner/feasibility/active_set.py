"""The nearest totals that weights in a box can reach, by exact active-set steps."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np
from flint import fmpq, fmpq_mat

from gelcvx.arrays import Array
from gelcvx.numerics.rank import column_sizes, leading_columns
from gelcvx.numerics.rationals import End, independent_columns, to_column, to_matrix, to_rational
from gelcvx.numerics.solvers import run_solver

#: An interior-point solver leaves a weight this far from an end that it should be at.
_AT_AN_END = 1e-7
#: A row adds nothing to the span of others if it adds less than this share of the first, or than
#: the second number outright.
_DEPENDENT, _NOTHING = 1e-7, 1e-9


@dataclass(frozen=True, eq=False)
class Ranges:
    """A closed interval for each weight. None is an infinite end."""

    lows: list[End]
    highs: list[End]

    @cached_property
    def floats(self) -> tuple[Array, Array]:
        lows = [-np.inf if end is None else float(end) for end in self.lows]
        highs = [np.inf if end is None else float(end) for end in self.highs]
        return np.array(lows), np.array(highs)

    def toward(self, i: int, direction: fmpq) -> End:
        return self.highs[i] if direction > 0 else self.lows[i]

    def is_at_an_end(self, i: int, w: fmpq) -> bool:
        return w in (self.lows[i], self.highs[i])

    def exact(self, weights: Array) -> list[fmpq]:
        """Float weights as rationals. One that is at the float of an end becomes that end."""
        (lows, highs), exact = self.floats, to_matrix(weights).entries()
        for i in np.flatnonzero(weights <= lows):
            exact[i] = self.lows[i]
        for i in np.flatnonzero(weights >= highs):
            exact[i] = self.highs[i]
        return exact

    def longest_step(self, rows: list[int], w: list[fmpq], d: list[fmpq]) -> fmpq:
        """The largest share, up to 1, of the steps d of these rows that stays in the ranges."""
        moves = (
            (self.toward(i, step), w[i], step) for i, step in zip(rows, d, strict=True) if step
        )
        return min([fmpq(1), *((end - x) / step for end, x, step in moves if end is not None)])


def guess(Y: Array, target: Array, ranges: Ranges) -> Array:
    """Float weights whose totals Y'w are about as near the target as any."""
    lows, highs = ranges.floats
    omega, miss = cp.Variable(len(Y), bounds=[lows, highs]), cp.Variable(len(target))
    problem = cp.Problem(cp.Minimize(cp.norm(miss)), [Y.T @ omega + miss == target])
    run_solver(problem, cp.CLARABEL)
    found = omega.value is not None and np.isfinite(omega.value).all()
    w = np.clip(omega.value if found else np.ones(len(Y)), lows, highs)
    return np.where(w < lows + _AT_AN_END, lows, np.where(w > highs - _AT_AN_END, highs, w))


def nearest(
    A: fmpq_mat, target: fmpq_mat, ranges: Ranges, start: Array, Y: Array, T: Array, *,
    to_the_end: bool = False,
) -> tuple[list[fmpq], fmpq_mat | None]:  # fmt: skip
    """Minimise |T'(target − A'w)| over w in the ranges, by Lawson and Hanson's steps; Y ≈ AT.

    Returns w, and unless the minimum is 0 a λ with λ'A'w < λ'target for every w in the ranges.
    The steps stop at the first such λ, unless they are to go on `to_the_end`.
    """
    n, m = A.nrows(), A.ncols()
    w, free = ranges.exact(start), spanning_rows(Y, start, ranges)
    if free:  # rounding in Y can make dependent rows look independent
        vectors = fmpq_mat([[A[i, j] for i in free] for j in range(m)])
        free = [free[p] for p in independent_columns(vectors)]
    metric = to_matrix(T) * to_matrix(T.T)
    residual = target - (fmpq_mat(1, n, w) * A).transpose()
    sizes = column_sizes(Y.T).tolist()
    while True:
        while free:
            B = fmpq_mat([[A[i, j] for j in range(m)] for i in free])
            if (exactly := combination_of_rows(B, residual)) is not None:
                d = to_column(exactly)
            else:
                d = (B * metric * B.transpose()).solve(B * metric * residual)
            length = ranges.longest_step(free, w, d.entries())
            for i, step in zip(free, d.entries(), strict=True):
                w[i] += length * step
            residual -= B.transpose() * d * length
            free = [i for i in free if not ranges.is_at_an_end(i, w[i])]
            if length == 1:
                break
        if not any(residual.entries()):
            return w, None
        lam = fmpq_mat((metric * residual).numer_denom()[0])
        v = (A * lam).entries()
        movable = {i: ranges.toward(i, v[i]) for i in range(n) if v[i]}
        movable = {i: end for i, end in movable.items() if w[i] != end}
        if not movable:
            return w, lam
        if not (to_the_end or any(end is None for end in movable.values())):
            gain = sum((end - w[i]) * v[i] for i, end in movable.items())
            if gain < (lam.transpose() * residual)[0, 0]:
                return w, lam
        free.append(max(movable, key=lambda i: abs(v[i]) / to_rational(sizes[i])))


def combination_of_rows(B: fmpq_mat, target: fmpq_mat) -> list[fmpq] | None:
    """Some d with B'd = target, if there is one."""
    count, m = B.nrows(), B.ncols()
    if count == m:
        with suppress(ZeroDivisionError):  # raised for a singular matrix
            return list(B.transpose().solve(target).entries())
    echelon, rank = fmpq_mat(count + 1, m, B.entries() + target.entries()).transpose().rref()
    d, column = [fmpq(0)] * count, 0
    for i in range(rank):
        while not echelon[i, column]:
            column += 1
        if column == count:
            return None
        d[column] = echelon[i, count]
    return d


def spanning_rows(Y: Array, w: Array, ranges: Ranges | None = None) -> list[int]:
    """Independent rows whose weights have the most room to move."""
    room = np.ones(len(w))
    if ranges is not None:
        room = np.min([room, *(np.abs(w - ends) for ends in ranges.floats)], axis=0)
    rows = np.flatnonzero(room > 0)
    return rows[leading_columns((Y[rows] * room[rows, None]).T, _NOTHING, _DEPENDENT)].tolist()
