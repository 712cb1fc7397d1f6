"""One side of a conjugate pair, as numbers and as CVXPY, and the sides derived from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial

import cvxpy as cp
import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences import limits
from gelcvx.divergences import symbolic as sym
from gelcvx.divergences.symbolic import Node, Number, X
from gelcvx.divergences.tape import Tape

#: A CVXPY expression with the constraints that must hold beside it.
Stated = tuple[cp.Expression, list[cp.Constraint]]
#: (x, counts) -> Σ counts_i·φ(x_i), for a vector expression x.
Total = Callable[[cp.Expression, Array], Stated]
Elementwise = Callable[[cp.Expression], Stated]
Ends = tuple[Number, Number]
#: A slope that is exactly 0 here has reached 0, since an exponential has not yet underflowed.
_FAR_BELOW = -100.0


@dataclass(frozen=True, eq=False)
class Convex:
    """A closed convex function φ of one variable.

    Attributes
    ----------
    formulas : φ and its first three derivatives, valid inside the domain.
    domain : The ends of the interval where φ is finite.
    centre : A point inside the domain: 0 for G, 1 for F.
    total : Writes Σ φ(x_i) for CVXPY.
    known_slopes : The limits of φ' at the ends, if they need not be derived.
    source : The function whose conjugate this is, if it was derived that way.
    """

    formulas: tuple[Node, Node, Node, Node]
    domain: Ends
    centre: Number
    total: Total
    known_slopes: Ends | None = None
    source: Convex | None = None

    @cached_property
    def slopes(self) -> Ends:
        """The limits of φ' at the ends of the domain."""
        if self.known_slopes is not None:
            return self.known_slopes
        if self.source is not None:
            return self.source.curved_part
        low, high = (
            limits.limit(self.formulas[1], end, side, trend=side)
            for side, end in zip((-1, 1), self.domain, strict=True)
        )
        return low, high

    @cached_property
    def curved_part(self) -> Ends:
        """The domain, less any infinite tail on which φ is linear."""
        low, high = (
            limits.tail_start(*self.formulas[1:3], side) if math.isinf(end) else end
            for side, end in zip((-1, 1), self.domain, strict=True)
        )
        return low, high

    @cached_property
    def slope_range(self) -> tuple[float, float]:
        return float(self.slopes[0]), float(self.slopes[1])

    @cached_property
    def rounding_ends(self) -> tuple[float, ...]:
        """The limits of φ' that it can be within rounding of: finite ones, and 0 if φ is flat."""
        with np.errstate(all="ignore"):
            is_flat = self.jet(np.array([_FAR_BELOW]))[1][0] == 0
        return tuple(end for end in self.slope_range if math.isfinite(end) and (end or is_flat))

    @cached_property
    def end_values(self) -> tuple[float, float]:
        """φ at the ends of its domain; inf at an open or infinite end."""
        low, high = (
            math.inf if math.isinf(end) else limits.value_at(self.formulas[0], end)
            for end in self.domain
        )
        return math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high

    @cached_property
    def value(self) -> Node:
        """φ on the whole line: +inf beyond the domain."""
        formula = self.formulas[0]
        for side, end, at_end in zip((-1, 1), self.domain, self.end_values, strict=True):
            if math.isfinite(at_end):
                formula = sym.select((X - end) * side, math.inf, formula)
            elif math.isfinite(end):
                formula = sym.select((end - X) * side, formula, math.inf)
        return formula

    @cached_property
    def jet(self) -> Tape:
        """Evaluates φ, φ' and φ''."""
        return Tape(self.value, *self.formulas[1:3])

    @cached_property
    def level(self) -> Tape:
        """Evaluates φ alone."""
        return Tape(self.value)

    @cached_property
    def slope(self) -> Tape:
        """Evaluates φ' alone."""
        return Tape(self.formulas[1])

    def derivative(self, order: int, x: Array) -> Array:
        """The derivative of that order; NaN beyond the domain."""
        (values,) = Tape(self.formulas[order])(x)
        return np.where((x >= float(self.domain[0])) & (x <= float(self.domain[1])), values, np.nan)

    @cached_property
    def conjugate(self) -> Convex:
        """sup_x [y·x − φ(x)], by inverting φ'."""
        if self.source is not None:
            return self.source
        inverse = sym.Inverse(*self.formulas[1:3], *self.domain, self.centre, *self.slopes)
        x = sym.root(X, inverse)
        level, slope, curvature, third = (sym.substitute(f, x) for f in self.formulas)
        # Where φ' jumps past y, at a kink or an end, the maximiser stands still.
        stuck = (slope - X) ** 2 - (X**2 + 1) * Fraction(1, 10**14)
        for side, end in zip((-1, 1), self.slopes, strict=True):
            if math.isfinite(end):
                stuck = sym.select((end - X) * side, stuck, 1)
        value, domain = x * X - level, []
        for side, end, end_slope in zip((-1, 1), self.domain, self.slopes, strict=True):
            domain.append(end_slope if math.isinf(end) else side * math.inf)
            if math.isfinite(domain[-1]):
                at_end = limits.limit(X * end_slope - self.formulas[0], end, side, trend=1)
                value = sym.select((end_slope - X) * side, value, at_end)
        return Convex(
            (
                value,
                x,
                sym.select(stuck, 0, 1 / curvature),
                sym.select(stuck, 0, -third / curvature**3),
            ),
            (domain[0], domain[1]),
            sym.exact(limits.value_at(self.formulas[1], self.centre)),
            partial(_support_total, self),
            source=self,
        )


def stated(
    formula: Node, domain: Ends, centre: Number, terms: Elementwise, slopes: Ends | None = None
) -> Convex:
    """A function from its formula and from the CVXPY `terms` that spell the same thing."""
    first = sym.derivative(formula)
    second = sym.derivative(first)
    formulas = (formula, first, second, sym.derivative(second))
    return Convex(formulas, domain, centre, partial(_elementwise_total, terms), slopes)


def _elementwise_total(terms: Elementwise, x: cp.Expression, counts: Array) -> Stated:
    expression, constraints = terms(x)
    return counts @ expression, constraints


def _support_total(function: Convex, y: cp.Expression, counts: Array) -> Stated:
    """Σ c_i φ*(y_i) is the support function of {(x, t): Σ c_i φ(x_i) ≤ t} at (c∘y, −1)."""
    point = cp.Variable(y.size + 1)
    total, constraints = function.total(point[:-1], counts)
    support = cp.suppfunc(point, [total <= point[-1], *constraints])
    return support(cp.hstack([cp.multiply(counts, y), np.array([-1.0])])), []


@dataclass(frozen=True)
class Term:
    """weight·φ(stretch·x + shift), with weight and stretch positive."""

    function: Convex
    weight: Number = Fraction(1)
    stretch: Number = Fraction(1)
    shift: Number = Fraction(0)


def combine(
    terms: Sequence[Term], centre: Number, slope: Number = 0, constant: Number = 0
) -> Convex:
    """The sum of the terms and slope·x + constant."""
    formulas = [X * slope + constant, sym.lift(slope), sym.lift(0), sym.lift(0)]
    for term in terms:
        for order, formula in enumerate(term.function.formulas):
            inner = sym.substitute(formula, X * term.stretch + term.shift)
            formulas[order] += inner * (term.weight * term.stretch**order)
    ends = [[(end - t.shift) / t.stretch for end in t.function.domain] for t in terms]
    domain = max(low for low, _ in ends), min(high for _, high in ends)

    def end_slope(j: int) -> Number:
        parts = (
            t.weight * t.stretch * _slope_at(t.function, j, domain[j] * t.stretch + t.shift)
            for t in terms
        )
        return sum(parts, start=slope)

    return Convex(
        (formulas[0], formulas[1], formulas[2], formulas[3]),
        domain,
        centre,
        partial(_combined_total, terms, float(slope), float(constant)),
        known_slopes=(end_slope(0), end_slope(1)),
    )


def _slope_at(function: Convex, j: int, x: Number) -> Number:
    if x == function.domain[j]:
        return function.slopes[j]
    return sym.exact(limits.value_at(function.formulas[1], x))


def _combined_total(
    terms: Sequence[Term], slope: float, constant: float, x: cp.Expression, counts: Array
) -> Stated:
    total = slope * (counts @ x) + constant * counts.sum()
    constraints: list[cp.Constraint] = []
    for term in terms:
        part, more = term.function.total(float(term.stretch) * x + float(term.shift), counts)
        total, constraints = total + float(term.weight) * part, constraints + more
    return total, constraints
