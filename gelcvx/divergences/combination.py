"""A weighted sum of convex functions, each with its argument stretched and shifted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial

import cvxpy as cp
import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex, Ends, Total
from gelcvx.divergences.shape import Flat, Kink, Shape, place
from gelcvx.divergences.written import centre_of
from gelcvx.expressions import graph
from gelcvx.expressions.from_cvxpy import Stated
from gelcvx.expressions.graph import Number, X

#: The slopes on the two sides of a kink are read this share away from it.
BESIDE_A_KINK = 1e-11


@dataclass(frozen=True)
class Term:
    """weight·φ(stretch·x + shift), with weight and stretch positive."""

    function: Convex
    weight: Number = Fraction(1)
    stretch: Number = Fraction(1)
    shift: Number = Fraction(0)

    def inner(self, x: Number) -> Number:
        return self.stretch * x + self.shift

    def outer(self, y: Number) -> Number:
        return (y - self.shift) / self.stretch

    def at_an_end(self, order: int, end: int, x: Number) -> Number:
        """The value or the slope at an end of the sum's domain, which may be inside its own."""
        function, y = self.function, self.inner(x)
        if y == function.domain[end]:
            own = (function.slopes if order else function.end_values)[end]
        else:
            own = function.exactly_at(order, y)
        return self.weight * self.stretch**order * graph.exact(own)


class Combination(Convex):
    """The sum of the terms and slope·x + constant."""

    def __init__(
        self, side: str, terms: Sequence[Term], slope: Number = 0, constant: Number = 0
    ) -> None:
        self.side, self.terms, self.line = side, terms, (slope, constant)
        formulas = [X * slope + constant, graph.lift(slope), graph.lift(0), graph.lift(0)]
        for term in terms:
            for order, formula in enumerate(term.function.formulas):
                inner = graph.substitute(formula, X * term.stretch + term.shift)
                formulas[order] += inner * (term.weight * term.stretch**order)
        self.formulas = formulas[0], formulas[1], formulas[2], formulas[3]
        lows, highs = zip(*(map(term.outer, term.function.domain) for term in terms), strict=True)
        self.domain = max(lows), min(highs)
        if not self.domain[0] < self.domain[1]:
            raise ValueError(f"the domains of the {side}s have no interval in common")
        self.centre = centre_of(side, self.domain)

    def _at_an_end(self, order: int, end: int) -> Number:
        return sum(term.at_an_end(order, end, self.domain[end]) for term in self.terms)

    @cached_property
    def slopes(self) -> Ends:
        return self.line[0] + self._at_an_end(1, 0), self.line[0] + self._at_an_end(1, 1)

    @cached_property
    def end_values(self) -> tuple[float, float]:
        slope, constant = self.line
        low, high = (
            math.inf if math.isinf(x) else float(slope * x + constant + self._at_an_end(0, j))
            for j, x in enumerate(self.domain)
        )
        return low, high

    def intercept(self, end: int) -> float:
        parts = (
            t.weight * (t.function.intercept(end) - t.shift * t.function.slopes[end])
            for t in self.terms
        )
        return float(sum(parts) - self.line[1])

    @cached_property
    def shape(self) -> Shape:
        """A kink in any term is a kink. The sum is linear only where every term is."""
        low, high = map(float, self.domain)
        stretches, points = [(low, high)], set()
        for term in self.terms:
            own = [(term.outer(f.low), term.outer(f.high)) for f in term.function.shape.flats]
            overlaps = ((max(a, c), min(b, d)) for a, b in stretches for c, d in own)
            stretches = [(float(a), float(b)) for a, b in overlaps if a < b]
            points |= {float(term.outer(kink.x)) for kink in term.function.shape.kinks}
        shapes = [(term, term.function.shape) for term in self.terms]
        return Shape(
            kinks=tuple(self._kink(x) for x in sorted(points) if low < x < high),
            flats=tuple(self._flat(*stretch) for stretch in stretches),
            seams=tuple(Fraction(term.outer(x)) for term, shape in shapes for x in shape.seams),
            convexity_check=next((s.convexity_check for _, s in shapes if s.convexity_check), None),
            check=next((s.check for _, s in shapes if s.check), None),
        )

    def _kink(self, x: float) -> Kink:
        left, right = self.slope(x + BESIDE_A_KINK * (1 + abs(x)) * np.array([-1, 1]))[0].tolist()
        cause = f"{self.side} has a kink at {place(self.side, x)}"
        return Kink(x, left, max(right, math.nextafter(left, math.inf)), cause)

    def _flat(self, low: float, high: float) -> Flat:
        slope = self.exactly_at(1, centre_of(self.side, (graph.exact(low), graph.exact(high))))
        cause = f"{self.side} is linear from {place(self.side, low)} to {high:.10g}"
        return Flat(low, high, slope, cause)

    def beside(self, x: float) -> Array:
        found = np.zeros((2, 2))
        for term in self.terms:
            factors = float(term.weight) * float(term.stretch) ** np.array([[2], [3]])
            with np.errstate(all="ignore"):
                found += factors * term.function.beside(float(term.inner(x)))
        return found

    @cached_property
    def total(self) -> Total | None:
        if any(term.function.total is None for term in self.terms):
            return None
        return partial(_combined_total, self.terms, float(self.line[0]), float(self.line[1]))

    @property
    def spelling(self) -> str:
        return " and ".join(dict.fromkeys(term.function.spelling for term in self.terms))


def _combined_total(
    terms: Sequence[Term], slope: float, constant: float, x: cp.Expression, counts: Array
) -> Stated:
    total = slope * (counts @ x) + constant * counts.sum()
    constraints: list[cp.Constraint] = []
    for term in terms:
        assert term.function.total is not None
        part, more = term.function.total(float(term.stretch) * x + float(term.shift), counts)
        total, constraints = total + float(term.weight) * part, constraints + more
    return total, constraints
