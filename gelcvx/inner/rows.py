"""What each row brings to a problem: its base weight d_i, and the bounds l_i ≤ ω_i ≤ u_i.

A bound changes the row's side of the dual from G to

    G_i(v) = the largest v·w − F(w) over l_i ≤ w ≤ u_i,

which is G while g(v) is within the bounds, and goes on along G's tangent beyond them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from gelcvx.arrays import NONE, Array, Index, as_floats
from gelcvx.divergences.convex import Convex, Ends
from gelcvx.divergences.parabolas import ExactForm
from gelcvx.expressions.from_cvxpy import Stated


@dataclass(frozen=True, eq=False)
class Rows:
    """`lower` and `upper` are both NONE, or have an entry for each row: infinite if it has none."""

    base: Array
    lower: Array = field(default_factory=NONE.view)
    upper: Array = field(default_factory=NONE.view)

    @classmethod
    def of(cls, n: int, base_weights: Any, bounds: Any, domain: tuple[float, float]) -> Rows:
        """Check a user's options against the `domain` of F."""
        base = np.ones(n) if base_weights is None else _per_row(base_weights, n, "base_weights")
        if (bad := ~((base > 0) & (base < np.inf))).any():
            row = bad.argmax()
            raise ValueError(
                f"base_weights must be positive and finite, but row {row} has {base[row]}"
            )
        if bounds is None:
            return cls(base)
        if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
            raise ValueError("bounds must be a pair (lower, upper) of numbers, vectors or None")
        lower = _per_row(-np.inf if bounds[0] is None else bounds[0], n, "the lower bounds")
        upper = _per_row(np.inf if bounds[1] is None else bounds[1], n, "the upper bounds")
        _require_within(lower, upper, domain)
        # A bound at an end of the domain says nothing new.
        lower[lower == domain[0]], upper[upper == domain[1]] = -np.inf, np.inf
        if np.isinf(lower).all() and np.isinf(upper).all():
            return cls(base)
        return cls(base, lower, upper)

    @property
    def bounded(self) -> bool:
        return bool(len(self.lower))

    @cached_property
    def are_counts(self) -> bool:
        """Whether the base weights are whole numbers, as of repeated rows."""
        return bool(np.all(self.base == np.floor(self.base)))

    @property
    def unit(self) -> float:
        """Tolerances suit base weights of about 1. Dividing by this power of two rounds nothing."""
        return 2.0 ** round(np.log2(self.base.mean()))

    def subset(self, rows: Sequence[int] | Index) -> Rows:
        if not self.bounded:
            return Rows(self.base[rows])
        return Rows(self.base[rows], self.lower[rows], self.upper[rows])

    def scaled(self, factor: float) -> Rows:
        return replace(self, base=self.base / factor)

    def ends(self, domain: Ends) -> tuple[Any, Any]:
        """The least and the greatest weight of each row: its bound, or the end of F's domain."""
        low, high = map(float, domain)
        if not self.bounded:
            return low, high
        return np.maximum(self.lower, low), np.minimum(self.upper, high)

    def knots(self, F: Convex) -> tuple[Array, Array]:
        """The v at which each row's weight reaches its bounds: f(l_i) and f(u_i)."""

        def slopes(bounds: Array) -> Array:
            distinct, where = np.unique(bounds, return_inverse=True)
            finite = np.isfinite(distinct)
            distinct[finite] = F.jet(distinct[finite])[1]
            return distinct[where]

        return (slopes(self.lower), slopes(self.upper)) if self.bounded else (NONE, NONE)

    def jet(self, G: Convex, knots: tuple[Array, Array], v: Array) -> tuple[Array, Array, Array]:
        """G_i(v_i); the weights clip(g(v_i), l_i, u_i), which is Equation 6; and their slopes."""
        if not self.bounded:
            level, omega, curvature = G.jet(v)
            return level, omega, curvature
        touching = np.clip(v, *knots)
        level, omega, curvature = G.jet(touching)
        omega = np.where(v <= knots[0], self.lower, np.where(v >= knots[1], self.upper, omega))
        return level + omega * (v - touching), omega, np.where(v == touching, curvature, 0.0)

    def limits(self, omega: cp.Expression) -> list[cp.Constraint]:
        """l_i ≤ ω_i ≤ u_i, for the primal."""
        floored, capped = self._with_bounds()
        above = [omega[floored] >= self.lower[floored]] if len(floored) else []
        return above + ([omega[capped] <= self.upper[capped]] if len(capped) else [])

    def dual_total(self, G: ExactForm, v: cp.Expression) -> Stated:
        """Σ d_i G_i(v_i), for the dual. Any part of v_i can leave G, at a bound's price."""
        price = 0.0
        for sign, rows, bounds in zip(
            (-1, 1), self._with_bounds(), (self.lower, self.upper), strict=True
        ):
            if len(rows):
                moved = sign * cp.Variable(len(rows), nonneg=True)
                v = v - sparse.eye_array(len(self.base), format="csc")[:, rows] @ moved
                price = price + (self.base * bounds)[rows] @ moved
        total, domain = G.total(v, self.base)
        return (total + price if self.bounded else total), domain

    def _with_bounds(self) -> tuple[Any, Any]:
        return np.flatnonzero(np.isfinite(self.lower)), np.flatnonzero(np.isfinite(self.upper))


def _per_row(values: Any, n: int, argument: str) -> Array:
    vector = as_floats(values, argument)
    if vector.shape not in ((), (n,)):
        raise ValueError(f"{argument} must be one number or {n}, not of shape {vector.shape}")
    if np.isnan(vector).any():
        raise ValueError(f"{argument} have nan in row {np.isnan(vector).argmax()}")
    return np.array(np.broadcast_to(vector, n))


def _require_within(lower: Array, upper: Array, domain: tuple[float, float]) -> None:
    low, high = domain
    if (crossed := lower > upper).any():
        row = crossed.argmax()
        raise ValueError(f"the bounds cross in row {row}: {lower[row]:g} is above {upper[row]:g}")
    outside = (np.isfinite(lower) & (lower < low)) | (np.isfinite(upper) & (upper > high))
    if (outside := outside | (lower >= high) | (upper <= low)).any():
        row = outside.argmax()
        raise ValueError(
            f"the bounds of row {row}, ({lower[row]:g}, {upper[row]:g}), reach outside the domain "
            f"of F, which is ({low:g}, {high:g}). Use None for no bound."
        )
