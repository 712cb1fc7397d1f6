"""Weights for many rows, described by a few numbers.

A row's *range* is its bounds, or the ends of the domain where it has none. Given λ and a `rule`
(c, μ), the row *rests* at the end of its range that λ'X_i points to. If λ'X_i is 0, it rests at
c + μ'X_i, or at an end if that is beyond the end or very near it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq

from gelcvx.arrays import Array
from gelcvx.checker import exact
from gelcvx.checker.exact import Signs
from gelcvx.checker.matrices import Matrix, in_order
from gelcvx.checker.reading import End, rational

#: "Very near" is this share of the range, or of 1 if that is less.
NEAR_AN_END = 2.0**-24


class Weights(NamedTuple):
    """`sides` is −1 or +1 where the weight is exactly that end of its range, and 0 elsewhere."""

    values: Array
    sides: Signs

    def without(self, rows: Any) -> "Weights":
        """With 0 in those rows."""
        values, sides = self.values.copy(), self.sides.copy()
        values[rows] = sides[rows] = 0
        return Weights(values, sides)


@dataclass(frozen=True, eq=False)
class RangedRows:
    """`bounds` are a lower and an upper one for each row: infinite, or inside the `domain`."""

    X: Matrix
    base: Array
    bounds: tuple[Array, Array]
    domain: tuple[End, End]

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """The ends of each range, in floats."""
        low, high = (
            bounds if end is None else np.where(np.isinf(bounds), float(end), bounds)
            for bounds, end in zip(self.bounds, self.domain, strict=True)
        )
        return low, high

    def range_of(self, i: int) -> tuple[End, End]:
        low, high = (
            end if np.isinf(bounds[i]) else rational(bounds[i])
            for bounds, end in zip(self.bounds, self.domain, strict=True)
        )
        return low, high

    def has_ends(self, signs: Signs) -> bool:
        """Whether each row's range has an end on the side that it points to."""
        low, high = self.ends
        return not (np.any((signs < 0) & np.isinf(low)) or np.any((signs > 0) & np.isinf(high)))

    @np.errstate(all="ignore")
    def resting(self, signs: Signs, rule: Sequence[float]) -> Weights:
        (low, high), values = self.ends, in_order(self.X, rule[0], np.array(rule[1:]))
        near = NEAR_AN_END * np.minimum(high - low, 1.0)
        is_low = values <= low + np.maximum(near, np.abs(np.spacing(low)))
        is_high = values >= high - np.maximum(near, np.abs(np.spacing(high)))
        sides = np.where(signs, signs, np.where(is_low, -1, is_high)).astype(np.int8)
        return Weights(np.where(sides < 0, low, np.where(sides > 0, high, values)), sides)

    def reaching(self, signs: Signs) -> Weights:
        """The weights with the greatest Σ d_i ω_i λ'X_i."""
        low, high = self.ends
        return Weights(np.where(signs < 0, low, np.where(signs > 0, high, 0.0)), signs)

    def at_the_domain(self, sides: Signs) -> Any:
        """The rows whose end on that side is the domain's, and not a bound of their own."""
        return ((sides < 0) & np.isinf(self.bounds[0])) | ((sides > 0) & np.isinf(self.bounds[1]))

    def totals(self, weights: Weights) -> list[fmpq]:
        """Σ d_i ω_i X_i, exactly. An end of the domain such as 1/3 is not its own float."""
        sums = exact.totals(self.X, self.base, weights.values)
        for side, end in zip((-1, 1), self.domain, strict=True):
            if end is not None and (error := end - rational(float(end))):
                there = self.at_the_domain(weights.sides) & (weights.sides == side)
                parts = exact.totals(self.X, self.base, there.astype(float))
                sums = [total + error * part for total, part in zip(sums, parts, strict=True)]
        return sums

    def outside_the_span(self, spanning: Array, candidates: Any, columns: Sequence[int]) -> Any:
        """Those candidates that are no combination of the `spanning` rows, in these columns."""
        outside = np.zeros(len(candidates), dtype=bool)
        for null in exact.null_space(spanning[:, columns]).values():
            entries = dict(zip(columns, null, strict=True))
            lam = [entries.get(j, fmpq(0)) for j in range(self.X.shape[1])]
            outside |= exact.signs(self.X, lam) != 0
        return outside & candidates
