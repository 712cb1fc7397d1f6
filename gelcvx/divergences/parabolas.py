"""How a side of a divergence enters a CVXPY program: exactly, or by tangents that are refined.

With no form under CVXPY's rules, φ(x_i) is replaced by the parabola that touches it at a point
near_i. The program is solved, the points move toward its solution, and so on until they stay. At
that fixed point the program has the true function's value and slope in every row, and so its
optimum. Tangent lines would do too, but they take several times as many programs for fewer digits.
"""

from __future__ import annotations

import math
from itertools import pairwise

import cvxpy as cp
import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.combination import BESIDE_A_KINK
from gelcvx.divergences.convex import Convex
from gelcvx.expressions.from_cvxpy import Stated
from gelcvx.expressions.to_cvxpy import shares_of

#: A parabola's curvature is kept within these, so that the program is bounded and well scaled.
_FLATTEST, _STEEPEST = 1e-7, 1e9
#: A point goes at most this share of the way to an end of the domain where φ is infinitely steep.
_TOWARD_AN_END = 0.99
#: A move is halved until φ rises above its tangent by at most this share of the decrement.
_MOST_RISE, _SHORTEST = 0.75, 1e-10
#: The points have settled when the decrement for each row is under this.
_SETTLED = 1e-10
_MOST_PROGRAMS = 60


def in_a_program(function: Convex) -> ExactForm:
    return Parabolas(function) if function.total is None else ExactForm(function)


class ExactForm:
    """A function that CVXPY's rules can write."""

    def __init__(self, function: Convex) -> None:
        self.function = function

    def total(self, x: cp.Expression, counts: Array) -> Stated:
        """Σ c_i φ(x_i)."""
        assert self.function.total is not None
        return self.function.total(x, counts)

    def refine(self) -> bool:
        """Learn from the solution of the last program. Returns whether to solve another."""
        return False

    def __str__(self) -> str:
        return f"{self.function.side} {self.function.spelling}"


class Parabolas(ExactForm):
    """There is one parabola in each row for each stretch between two kinks."""

    def __init__(self, function: Convex, near: Array | None = None) -> None:
        super().__init__(function)
        self.edges = [float(function.domain[0]), *sorted(k.x for k in function.shape.kinks)]
        self.edges.append(float(function.domain[1]))
        self.near = np.array(float(function.centre))
        if near is not None:  # a weight may have rounded to an end, where φ has no tangent
            self.near = near + BESIDE_A_KINK * (self.near - near)
        self.programs = 0

    def _touching(self, x: Array) -> Array:
        """The nearest point to each x within each stretch, off its kinks and blunt ends."""
        room = [BESIDE_A_KINK * (1 + abs(e)) if math.isfinite(e) else 0.0 for e in self.edges]
        for end in (0, 1):
            if end not in self.function.blunt_ends:
                room[-end] = 0.0
        spans = zip(pairwise(self.edges), pairwise(room), strict=True)
        return np.array([np.clip(x, a + left, b - right) for (a, b), (left, right) in spans])

    def total(self, x: cp.Expression, counts: Array) -> Stated:
        self._argument, self._counts = x, counts
        self.near = np.broadcast_to(self.near, x.shape)
        self._points = self._touching(self.near)
        self._levels, self._slopes, curvatures = self.function.jet(self._points)
        self._curvatures = np.clip(np.nan_to_num(curvatures), _FLATTEST, _STEEPEST)
        kinks = np.array(self.edges[1:-1])
        shares, constraints = shares_of(x, list(pairwise(self.edges)), kinks.sum())
        total = counts @ self._levels.sum(axis=0) - counts.sum() * self.function.level(kinks).sum()
        for share, point, slope, curvature in zip(
            shares, self._points, self._slopes, self._curvatures, strict=True
        ):
            step = share - point
            total += (counts * slope) @ step
            total += cp.sum_squares(cp.multiply(np.sqrt(counts * curvature / 2), step))
        return total, constraints

    @np.errstate(all="ignore")
    def refine(self) -> bool:
        """A damped Newton step: it lowers the true objective, once the constraints are met."""
        self.programs += 1
        if (solved := self._argument.value) is None or not np.isfinite(solved).all():
            return False
        move = np.clip(solved, self.edges[0], self.edges[-1]) - self.near
        steps = self._touching(self.near + move) - self._points
        decrement = np.sum(self._curvatures * steps**2 @ self._counts)
        length = self._longest(move)
        while length > _SHORTEST:
            moved = self._touching(self.near + length * move)
            tangent = self._levels + self._slopes * (moved - self._points)
            rise = np.sum((self.function.level(moved)[0] - tangent) @ self._counts)
            if rise <= _MOST_RISE * length * decrement + _SETTLED * self._counts.sum():
                self.near = self.near + length * move
                break
            length /= 2
        unsettled = decrement > _SETTLED * self._counts.sum() or length < 1 / 2
        return bool(unsettled and length > _SHORTEST and self.programs < _MOST_PROGRAMS)

    def _longest(self, move: Array) -> float:
        length = 1.0
        for end, edge in enumerate((self.edges[0], self.edges[-1])):
            if math.isfinite(edge) and end not in self.function.blunt_ends:
                furthest = np.max(move / (edge - self.near), initial=0.0)
                length = min(length, _TOWARD_AN_END / max(furthest, _TOWARD_AN_END))
        return length

    def __str__(self) -> str:
        derived = f" {self.function.spelling}," if self.function.source else ""
        return f"{self.function.side}{derived} by tangent parabolas, refined at each solution"
