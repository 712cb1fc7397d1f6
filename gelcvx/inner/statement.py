"""The one description of a problem, which every method and every proof reads:

    min Σ d_i F(ω_i) + h(s),  with  s = Σ d_i ω_i X_i  and  l_i ≤ ω_i ≤ u_i.

The divergence F is kept apart, since feasibility depends only on its domain. Theorem 1 is the case
d = 1, s = 0 and no bounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from flint import fmpq

from gelcvx.arrays import Array, Index
from gelcvx.checker.reading import packed
from gelcvx.checker.targets import read_target
from gelcvx.divergences.convex import Ends
from gelcvx.inner.matrices import Dense, Matrix
from gelcvx.inner.rows import Rows
from gelcvx.inner.targets import Between, Target
from gelcvx.inner.totals import Totals
from gelcvx.numerics.whitening import Redundant

#: The domain of F whose feasibility is that of the origin in the convex hull of the rows.
HULL: Ends = (0, math.inf)


@dataclass(frozen=True, eq=False)
class Form:
    """A problem as the methods see it, with `normalize` as one more column and one more total."""

    X: Matrix
    rows: Rows
    totals: Totals

    @property
    def has_only_equalities(self) -> bool:
        """Whether it is Σ d_i ω_i X_i = t and nothing more."""
        return self.totals.rest is None and not self.rows.bounded

    def scaled(self, factor: float) -> Form:
        """The problem with the base weights, and so s and Q, divided by `factor`."""
        return (
            self
            if factor == 1
            else Form(self.X, self.rows.scaled(factor), self.totals.scaled(factor))
        )

    def on_rows(self, kept: Sequence[int] | Index, others: Array) -> Form:
        """The problem of some rows, when the others have the given weights."""
        settled = self.X.adjoint(self.rows.base * others) if others.any() else 0.0
        totals = replace(self.totals, settled=self.totals.settled + settled)
        return Form(self.X.rows(kept), self.rows.subset(kept), totals)


@dataclass(frozen=True, eq=False)
class Statement:
    """The problem as the user stated it. `normalize` adds Σ d_i ω_i = Σ d_i."""

    matrix: Matrix
    names: tuple[str, ...]
    rows: Rows
    target: Target
    normalize: bool = False

    @classmethod
    def plain(cls, U: Array, names: Sequence[str], counts: Array) -> Statement:
        """Σ c_i ω_i U_i = 0, from arrays that need no checking."""
        zero = np.zeros(U.shape[1])
        return cls(Dense(U), tuple(names), Rows(counts), Between(zero, zero))

    @property
    def U(self) -> Array:
        return self.matrix.dense()

    @cached_property
    def _split(self) -> tuple[Array, Target | None]:
        return self.target.beside(self.matrix, self.rows.base).split(len(self.names))

    @cached_property
    def is_homogeneous(self) -> bool:
        """Whether every total must be 0 and no row has a bound, as in Theorem 1."""
        return not (self._split[0].any() or self.rows.bounded)

    @property
    def has_only_equalities(self) -> bool:
        return self._split[1] is None and not self.rows.bounded

    @property
    def is_fixed(self) -> Any:
        """For each total, whether the target allows it one value only."""
        return ~np.isnan(self._split[0])

    def admits_zero(self, domain: Ends) -> bool:
        """Whether ω = 0 is in the domain, and meets the bounds and the target."""
        if self.normalize or domain[0] != 0 or np.any(self.rows.lower > 0):
            return False
        if self.is_homogeneous or not self.target.has_claim:
            return self.is_homogeneous
        m = len(self.names)
        return read_target(self.target.claim(), m).allows([fmpq(0)] * m)

    @cached_property
    def total_weight(self) -> float:
        """Σ d_i, correctly rounded."""
        base = self.rows.base
        return float(len(base)) if np.all(base == 1) else math.fsum(base.data)

    @cached_property
    def _redundancy(self) -> tuple[list[int], Redundant]:
        """The fixed totals that others imply to rounding error, and the evidence for the checker.

        A column is redundant only if its target is the same combination of theirs, so the targets
        are judged as one more row.
        """
        values = self._split[0]
        fixed = np.flatnonzero(~np.isnan(values)).tolist()
        matrix, lead = self.matrix.columns(fixed), 0
        if values[fixed].any():
            lead = int(self.normalize)
            means = np.r_[[1.0] * lead, values[fixed] / self.total_weight]
            _, redundant = (matrix.with_constant() if lead else matrix).redundancy_with(means)
        else:
            _, redundant = matrix.redundancy()
        return [fixed[j - lead] for j in redundant], redundant

    @cached_property
    def dropped(self) -> tuple[str, ...]:
        return tuple(self.names[j] for j in self._redundancy[0])

    @cached_property
    def columns(self) -> list[int]:
        """Where the columns of `form` stand in U, or in (1, U) if `normalize`."""
        free, dropped = np.isnan(self._split[0]), self._redundancy[0]
        fixed = [j for j in np.flatnonzero(~free).tolist() if j not in dropped]
        lead = int(self.normalize)
        return [0] * lead + [lead + j for j in fixed + np.flatnonzero(free).tolist()]

    @cached_property
    def form(self) -> Form:
        """Without the redundant columns, and with the fixed totals first."""
        values = np.concatenate([self._lead, self._split[0]])[self.columns]
        totals = Totals.of(values[~np.isnan(values)], self._split[1], len(values))
        return Form(self.with_lead.columns(self.columns), self.rows, totals)

    def as_given(self) -> Form:
        """With every column, in the user's order."""
        values, rest = self._split
        lead = self._lead
        fixed, target = (
            (np.r_[lead, values], None) if rest is None else (np.array(lead), self.target)
        )
        X = self.with_lead
        return Form(X, self.rows, Totals.of(fixed, target, X.shape[1]))

    @property
    def _lead(self) -> list[float]:
        return [self.total_weight] if self.normalize else []

    @cached_property
    def with_lead(self) -> Matrix:
        """The user's columns, after a column of ones if `normalize`."""
        return self.matrix.with_constant() if self.normalize else self.matrix

    def on_all_columns(self, lam: Iterable[Fraction]) -> tuple[Fraction, ...]:
        """An exact λ on the columns of `form`, in the user's order and with 0 for those dropped."""
        given = dict(zip(self.columns, lam, strict=True))
        return tuple(given.get(j, Fraction(0)) for j in range(self.normalize + len(self.names)))

    def on_columns(self, kept: list[int]) -> Statement:
        """The problem of some totals alone. The target must be a box."""
        assert isinstance(self.target, Between)
        target = Between(self.target.low[kept], self.target.high[kept])
        names = tuple(self.names[j] for j in kept)
        return replace(self, matrix=self.matrix.columns(kept), names=names, target=target)

    def claim(self) -> dict[str, Any]:
        """The part of a certificate that says which problem it is about."""
        base = self.rows.base
        claim = {
            "shape": list(self.matrix.shape),
            "normalize": self.normalize,
            "frequency_weights": None,
            "redundant": {str(j): a for j, a in self._redundancy[1].items()},
        }
        if self.is_homogeneous and self.rows.are_counts:
            return claim | {"frequency_weights": [int(c) for c in base] if base.max() > 1 else None}
        bounds = [packed(self.rows.lower), packed(self.rows.upper)] if self.rows.bounded else None
        problem = {"base_weights": packed(base), "bounds": bounds, "target": self.target.claim()}
        return claim | {"problem": problem}
