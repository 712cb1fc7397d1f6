"""The exact set of strictly feasible θ in linear IV with one parameter."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby

import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.expressions.graph import Number
from gelcvx.inner.feasibility.witnesses import hull_witness
from gelcvx.inner.feasibility.wording import decimal
from gelcvx.numerics.rationals import to_matrix
from gelcvx.proofs.signs import LinearIV

_FEW_CELLS = 16


@dataclass(frozen=True, repr=False)
class Interval(Report):
    """An interval, or a point if `low == high`. An end is a Fraction, or infinite."""

    low: Number
    high: Number
    low_closed: bool
    high_closed: bool

    def __contains__(self, theta: Number) -> bool:
        above = self.low <= theta if self.low_closed else self.low < theta
        return bool(above and (self.high >= theta if self.high_closed else self.high > theta))

    def __str__(self) -> str:
        ends = (self.low, self.high)
        low, high = (f"{decimal(x, 10):g}" if isinstance(x, Fraction) else str(x) for x in ends)
        if self.low == self.high:
            return f"{{{low}}}"
        return f"{'(['[self.low_closed]}{low}, {high}{')]'[self.high_closed]}"


@dataclass(frozen=True, repr=False)
class FeasibleSet(Report):
    """The θ at which positive weights meet the moment constraint. `theta in result` tests one.

    Attributes
    ----------
    intervals : Disjoint intervals and points in increasing order. Each finite end is a y_i/D_i.
    dropped : The instruments left out because others give them to rounding error.
    """

    name: str
    intervals: tuple[Interval, ...]
    dropped: tuple[str, ...] = ()

    def __contains__(self, theta: Number) -> bool:
        return any(theta in interval for interval in self.intervals)

    def __str__(self) -> str:
        union = " ∪ ".join(map(str, self.intervals))
        rows: list[tuple[str, object]] = [(self.name, union or "empty")]
        if self.dropped:
            rows.append(("redundant instruments", ", ".join(self.dropped)))
        return block("Strictly feasible set", rows)


class _Cells:
    """The line, cut at each y_i/D_i. Cell 2j + 1 is cut j, and even cells lie between cuts."""

    def __init__(self, data: LinearIV) -> None:
        self.data, D = data, data.D[:, 0]
        pairs = zip(data.y.tolist(), D.tolist(), strict=True)
        roots = [Fraction(y) / Fraction(d) if d else None for y, d in pairs]
        self.cuts = sorted({root for root in roots if root is not None})
        cell = {cut: 2 * j + 1 for j, cut in enumerate(self.cuts)}
        self.count = 2 * len(self.cuts) + 1
        # A residual that never changes sign is as if it had its root beyond the last cell.
        self.zero_at = np.array([self.count if root is None else cell[root] for root in roots])
        self.first_sign = np.where(D != 0, np.sign(D), np.sign(data.y))
        self.first_sign[~data.kept.any(axis=1)] = 0
        self.hint: Array | None = None

    def verdict(self, first: int, last: int) -> bool | None:
        """Whether cells first to last are all feasible or all infeasible; None if not shown."""
        if 0 < last - first < _FEW_CELLS:
            return None
        signs, W = self.first_sign * np.sign(self.zero_at - first), self.data.kept
        free = (first <= self.zero_at) & (self.zero_at <= last)
        fixed = (signs[:, None] * W)[~free & (signs != 0)]
        if first == last:
            found = hull_witness(fixed, self.hint)  # a λ often serves the next cell too
            self.hint = np.array([float(x) for x in found.lam])
            return len(found.face) == len(fixed)
        # If some rows surround the origin in every direction, the other rows cannot matter.
        sample = fixed[:: max(1, len(fixed) // (20 * max(W.shape[1], 1)))]
        if _surround(sample) or (len(sample) < len(fixed) and _surround(fixed)):
            return True
        return False if self.data.common_separator(signs, free) else None

    def interval(self, first: int, last: int) -> Interval:
        low = self.cuts[(first - 1) // 2] if first else -math.inf
        high = self.cuts[last // 2] if last < self.count - 1 else math.inf
        return Interval(low, high, first % 2 == 1, last % 2 == 1)


def _surround(rows: Array) -> bool:
    n, m = rows.shape
    return n > m and len(hull_witness(rows).face) == n and to_matrix(rows).rank() == m


def feasible_set(y: ArrayLike, D: ArrayLike, W: ArrayLike) -> FeasibleSet:
    """Every real θ at which 0 is in the relative interior of the hull of W_i (y_i − D_i θ).

    Parameters
    ----------
    y, D : The response and the one regressor, each of shape (n,).
    W : The instruments, of shape (n, m).
    """
    data = LinearIV.of(y, D, W)
    if data.D.shape[1] != 1:
        raise ValueError(
            f"feasible_set needs one parameter, but D has {data.D.shape[1]} columns. "
            "check_region decides a box in any dimension."
        )
    cells = _Cells(data)
    feasible, pending = np.zeros(cells.count, dtype=bool), [(0, cells.count - 1)]
    while pending:
        first, last = pending.pop()
        if (verdict := cells.verdict(first, last)) is None:
            middle = (first + last) // 2
            pending += [(first, middle), (middle + 1, last)]
        else:
            feasible[first : last + 1] = verdict
    runs = [list(run) for good, run in groupby(range(cells.count), feasible.__getitem__) if good]
    intervals = tuple(cells.interval(run[0], run[-1]) for run in runs)
    return FeasibleSet(data.parameters[0], intervals, data.dropped)
