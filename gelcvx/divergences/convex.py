"""One side of a conjugate pair, as numbers and as CVXPY, and the side that is derived from it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial

import cvxpy as cp
import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.shape import Flat, Kink, Shape, place
from gelcvx.expressions import balls, graph
from gelcvx.expressions.compiler import Tape
from gelcvx.expressions.constants import as_float
from gelcvx.expressions.from_cvxpy import Stated
from gelcvx.expressions.graph import Interval, Node, Number, X
from gelcvx.expressions.pieces import Piece, pieces_of

#: (x, counts) -> Σ counts_i·φ(x_i), for a vector expression x.
Total = Callable[[cp.Expression, Array], Stated]
Ends = Interval
#: A slope that is exactly 0 here has reached 0, since an exponential has not yet underflowed.
_FAR_BELOW = -100.0
#: A slope has been reached if its square error is under this share of 1 + its square.
_REACHED = Fraction(1, 10**14)
#: A function is derived at a root, which floats give to about this share.
SAME_POINT = 1e-12


class Convex(ABC):
    """A closed convex function φ of one variable.

    Attributes
    ----------
    side : "G" or "F".
    formulas : φ and its first three derivatives, valid inside the domain.
    domain : The ends of the interval where φ is finite.
    centre : A point inside the domain; if possible, 0 for G and 1 for F.
    source : The function whose conjugate this is, if it was derived that way.
    """

    side: str
    formulas: tuple[Node, Node, Node, Node]
    domain: Ends
    centre: Number
    source: Convex | None = None

    @property
    @abstractmethod
    def slopes(self) -> Ends:
        """The limits of φ' at the ends of the domain."""

    @property
    @abstractmethod
    def end_values(self) -> tuple[float, float]:
        """φ at the ends of its domain; inf at an open or infinite end."""

    @abstractmethod
    def intercept(self, end: int) -> float:
        """φ* at the slope that φ tends to at an infinite end, 0 or 1: the limit of x·φ' − φ."""

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def beside(self, x: float) -> Array:
        """φ'' in the first row and φ''' in the second, from the left of x and from its right."""

    @property
    @abstractmethod
    def total(self) -> Total | None:
        """Writes Σ c_i φ(x_i) by CVXPY's rules; None if φ has no such form."""

    @property
    @abstractmethod
    def spelling(self) -> str:
        """In words, where `total` comes from."""

    @cached_property
    def has_closed_form(self) -> bool:
        return all(node.op != "root" for node in graph.walk(self.formulas[0]))

    @cached_property
    def pieces(self) -> list[Piece]:
        """The analytic pieces of a closed form."""
        return pieces_of(self.formulas[0], *self.domain)

    @cached_property
    def blunt_ends(self) -> list[int]:
        """The ends, 0 or 1, at which both the domain and the slope are finite."""
        return [
            j for j in (0, 1) if math.isfinite(self.domain[j]) and math.isfinite(self.slopes[j])
        ]

    @property
    def has_an_end(self) -> bool:
        """Whether the domain includes one of its ends, as ET's includes a weight of 0."""
        return any(map(math.isfinite, self.end_values))

    @cached_property
    def is_smooth(self) -> bool:
        """Whether it is essentially smooth: with no kink, and infinitely steep at a finite end."""
        return not (self.shape.kinks or self.blunt_ends)

    @cached_property
    def suits_newton(self) -> bool:
        """Whether it is smooth, and has a curvature at its centre by which to take a first step."""
        with np.errstate(all="ignore"):
            return self.is_smooth and bool(0 < self.jet(float(self.centre))[2] < np.inf)

    @cached_property
    def has_zero_inside(self) -> bool:
        """For G, whether λ = 0 is a place to start."""
        return self.domain[0] < 0 < self.domain[1]

    @cached_property
    def has_a_slope_at_zero(self) -> bool:
        """For G, whether F has a minimum. With 0 at an end, F is constant on a tail."""
        return self.has_zero_inside or any(self.domain[j] == 0 for j in self.blunt_ends)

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
    def value(self) -> Node:
        """φ on the whole line: +inf beyond the domain."""
        formula = self.formulas[0]
        for side, end, at_end in zip((-1, 1), self.domain, self.end_values, strict=True):
            if math.isfinite(at_end):
                formula = graph.select((X - end) * side, math.inf, formula)
            elif math.isfinite(end):
                formula = graph.select((end - X) * side, formula, math.inf)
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

    def exactly_at(self, order: int, x: Number) -> float:
        """That derivative at one point, free of rounding; NaN where its formula is undefined."""
        with balls.precision(balls.BITS):
            value = balls.at(self.formulas[order], x)
            return float(value) if value.is_finite() else math.nan

    @cached_property
    def conjugate(self) -> Convex:
        return self.source or Conjugate(self)


class Conjugate(Convex):
    """sup_x [y·x − φ(x)], by inverting φ'. Its kinks are φ's linear stretches, and vice versa."""

    source: Convex

    def __init__(self, source: Convex, total: Total | None = None) -> None:
        self.source, self.side, self._total = source, "G" if source.side == "F" else "F", total
        low, high = (
            slope if math.isinf(end) else side * math.inf
            for side, end, slope in zip((-1, 1), source.domain, source.slopes, strict=True)
        )
        self.domain = low, high
        usual = Fraction(0 if self.side == "G" else 1)
        self.centre = usual if low < usual < high else Fraction(source.exactly_at(1, source.centre))

    @cached_property
    def formulas(self) -> tuple[Node, Node, Node, Node]:  # type: ignore[override]
        source = self.source
        inverse = graph.Inverse(
            *source.formulas[1:3], *source.domain, source.centre, *source.slopes
        )
        x = graph.root(X, inverse)
        level, slope, curvature, third = (graph.substitute(f, x) for f in source.formulas)
        # Where φ' jumps past y, at a kink or an end, the maximiser stands still.
        stuck = (slope - X) ** 2 - (X**2 + 1) * _REACHED
        value = x * X - level
        for side, end, at_end in zip((-1, 1), source.slopes, self.end_values, strict=True):
            if math.isfinite(end):
                stuck = graph.select((end - X) * side, stuck, 1)
            if math.isfinite(self.domain[side > 0]):
                value = graph.select((end - X) * side, value, at_end)
        second = graph.select(stuck, 0, 1 / curvature)
        return value, x, second, graph.select(stuck, 0, -third / curvature**3)

    @cached_property
    def slopes(self) -> Ends:
        """The source's domain, less any infinite tail on which it is linear."""
        (low, high), flats = self.source.domain, self.source.shape.flats
        start = next((flat.high for flat in flats if flat.low == -math.inf), low)
        stop = next((flat.low for flat in flats if flat.high == math.inf), high)
        return graph.exact(start), graph.exact(stop)

    @cached_property
    def end_values(self) -> tuple[float, float]:
        low, high = (
            math.inf if math.isinf(end) else self.source.intercept(j)
            for j, end in enumerate(self.domain)
        )
        return low, high

    def intercept(self, end: int) -> float:
        return self.source.end_values[end]

    @cached_property
    def shape(self) -> Shape:
        source, name = self.source, self.side
        flats = [
            Flat(k.left, k.right, k.x, f"{k.cause}, so {name} is linear on an interval")
            for k in source.shape.kinks
        ]
        for j in source.blunt_ends:
            slope, end = as_float(source.slopes[j]), as_float(source.domain[j])
            cause = f"{blunt_cause(source, j)}, so {name} is linear beyond {place(name, slope)}"
            flats.append(Flat(*((slope, math.inf) if j else (-math.inf, slope)), end, cause))
        kinks = [
            Kink(
                f.slope, f.low, f.high, f"{f.cause}, so {name} has a kink at {place(name, f.slope)}"
            )
            for f in source.shape.flats
            if math.isfinite(f.low) and math.isfinite(f.high)
        ]
        return replace(source.shape, kinks=tuple(kinks), flats=tuple(flats))

    def beside(self, x: float) -> Array:
        second, third = self.source.beside(self.exactly_at(1, Fraction(x)))
        with np.errstate(all="ignore"):
            found = np.array([1 / second, -third / second**3])
        for flat in self.shape.flats:
            found[:, [flat.low < x <= flat.high, flat.low <= x < flat.high]] = 0.0
        return found

    @cached_property
    def total(self) -> Total | None:
        if self._total is not None or self.source.total is None:
            return self._total
        return partial(_support_total, self.source.total)

    @property
    def spelling(self) -> str:
        return f"derived from {self.source.side}"


def blunt_cause(function: Convex, end: int) -> str:
    where = f"{place(function.side, function.domain[end])}, the end of its domain"
    return f"{function.side} has the finite slope {float(function.slopes[end]):.6g} at {where}"


def _support_total(total: Total, y: cp.Expression, counts: Array) -> Stated:
    """Σ c_i φ*(y_i) is the support function of {(x, t): Σ c_i φ(x_i) ≤ t} at (c∘y, −1)."""
    point = cp.Variable(y.size + 1)
    value, constraints = total(point[:-1], counts)
    support = cp.suppfunc(point, [value <= point[-1], *constraints])
    return support(cp.hstack([cp.multiply(counts, y), np.array([-1.0])])), []
