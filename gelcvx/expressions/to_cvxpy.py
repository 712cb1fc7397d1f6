"""Rewrite a convex formula so that CVXPY's rules can see that it is convex.

a rational function      splits into a polynomial and powers of affine terms
x·log x − x·log(x + c)   is rel_entr
log(1 + eˣ)              is logistic
√(1 + x²)                is a norm
several pieces           each get a part of x; by convexity, the cheapest parts fill up in order
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce

import cvxpy as cp
import numpy as np
from flint import fmpq_poly

from gelcvx.expressions import balls, graph
from gelcvx.expressions.constants import as_float
from gelcvx.expressions.from_cvxpy import Elementwise, Stated
from gelcvx.expressions.graph import Node, X
from gelcvx.expressions.normal_form import (
    ONE,
    Monomial,
    NormalForm,
    Sum,
    TooLarge,
    added,
    is_a_sum,
    monomial_node,
    power_of,
    scaled,
)
from gelcvx.expressions.pieces import Piece
from gelcvx.numerics.rationals import to_fraction, to_rational

Part = Callable[[cp.Expression], cp.Expression]
#: A constant beyond e to this power is too large or too small for a solver.
_LARGEST_LOGARITHM = 700


class _NoForm(ArithmeticError):
    """None of the rules applies."""


def convex_form(pieces: Sequence[Piece]) -> Elementwise | None:
    """The convex function that has these pieces, in DCP form; None if no rule gives one."""
    try:
        with balls.precision(balls.BITS):
            parts = [_Rewriter(piece).whole() for piece in pieces]
    except (_NoForm, TooLarge):
        return None
    # Where the slope is infinite at an end, an atom's own domain ends there.
    ends = [
        [as_float(end) if piece.limit(1, side).value.is_finite() else side * math.inf
         for side, end in zip((-1, 1), piece.interval, strict=True)]
        for piece in pieces
    ]  # fmt: skip
    joins = sum(as_float(piece.low) for piece in pieces[1:])
    levels = sum(float(piece.limit(0, -1).value) for piece in pieces[1:])
    return partial(_by_parts, parts, ends, joins, levels)


def _by_parts(
    parts: list[Part], ends: list[list[float]], joins: float, levels: float, x: cp.Expression
) -> Stated:
    shares, constraints = shares_of(x, ends, joins)
    total = sum(part(share) for part, share in zip(parts, shares, strict=True))
    return total - levels, constraints


def shares_of(
    x: cp.Expression, ends: Sequence[Sequence[float]], joins: float
) -> tuple[list[cp.Expression], list[cp.Constraint]]:
    """One point within each pair of ends, such that x is their sum less that of the joins."""
    shares = [cp.Variable(x.shape) for _ in ends[1:]]
    shares.insert(0, x + joins - sum(shares) if shares else x)
    constraints = []
    for share, (low, high) in zip(shares, ends, strict=True):
        if low > -math.inf:
            constraints.append(share >= low)
        if high < math.inf:
            constraints.append(share <= high)
    return shares, constraints


def _is_affine(node: Node) -> bool:
    return graph.split(node)[0] is X


def _affine(node: Node, x: cp.Expression) -> cp.Expression:
    _, slope, intercept = graph.split(node)
    return x if node is X else float(slope) * x + float(intercept)


class _Rewriter:
    """Writes sums in normal form, on one piece."""

    def __init__(self, piece: Piece) -> None:
        self.piece, self.form = piece, NormalForm(piece.point)

    def whole(self) -> Part:
        return self.convex(self.form.of(self.piece.derivatives[0]))

    def concave(self, total: Sum) -> Part:
        opposite = self.convex(scaled(total, -1))
        return lambda x: -opposite(x)

    def convex(self, total: Sum) -> Part:
        terms = _Terms(self)
        for monomial, coefficient in total.items():
            terms.add(monomial, coefficient)
        parts = terms.parts()
        return lambda x: sum(part(x) for part in parts)

    def value(self, node: Node) -> Fraction:
        """At the piece's own point."""
        value = balls.at(node, self.piece.point)
        if not abs(abs(value).log()) < _LARGEST_LOGARITHM:
            raise _NoForm
        return balls.rational(value)

    def polynomial(self, total: Sum) -> fmpq_poly | None:
        result = fmpq_poly([0])
        for monomial, coefficient in total.items():
            coefficient, rest = self.with_constants(monomial, coefficient)
            degree = rest.pop(X, Fraction(0))
            if rest or degree < 0 or degree.denominator > 1:
                return None
            result += fmpq_poly([0] * int(degree) + [to_rational(coefficient)])
        return result

    def with_constants(
        self, monomial: Monomial, coefficient: Fraction
    ) -> tuple[Fraction, dict[Node, Fraction]]:
        """The coefficient times the constant generators, and the other generators."""
        if constants := frozenset(factor for factor in monomial if factor[0].is_constant):
            coefficient *= self.value(monomial_node(constants))
        return coefficient, dict(monomial - constants)


class _Terms:
    """The terms of one sum, sorted by the rule that will write them. Each z is ±x + c."""

    def __init__(self, rewriter: _Rewriter) -> None:
        self.rewriter, self.form = rewriter, rewriter.form
        self.numerator, self.denominator = fmpq_poly([0]), fmpq_poly([1])
        self.powers: dict[tuple[Node, Fraction], Fraction] = defaultdict(Fraction)  # of z^p
        self.logs: dict[Node, Fraction] = defaultdict(Fraction)  # of log z
        self.entropies: dict[Node, Fraction] = defaultdict(Fraction)  # of z·log z
        self.written: list[Part] = []

    def add(self, monomial: Monomial, coefficient: Fraction) -> None:
        exponentials = frozenset(factor for factor in monomial if factor[0].op == "exp")
        if any(not generator.is_constant for generator, _ in exponentials):
            coefficient, rest = self.rewriter.with_constants(monomial - exponentials, coefficient)
            if rest or coefficient < 0:
                raise _NoForm
            self._add_exponential(exponentials, coefficient)
            return
        coefficient, factors = self.rewriter.with_constants(monomial, coefficient)
        if any(generator.op == "log" for generator in factors):
            self._add_logarithm(factors, coefficient)
        elif not (self._add_power(factors, coefficient) or self._add_ratio(factors, coefficient)):
            self._add_composition(factors, coefficient)

    def _add_exponential(self, monomial: Monomial, coefficient: Fraction) -> None:
        exponent = added(*(scaled(self.form.of(g.args[0]), e) for g, e in monomial))
        inner = self.rewriter.convex(added(exponent, {ONE: Fraction(math.log(coefficient))}))
        self.written.append(lambda x: cp.exp(inner(x)))

    def _add_logarithm(self, factors: dict[Node, Fraction], coefficient: Fraction) -> None:
        degree = factors.pop(X, 0)
        if list(factors.values()) != [1]:
            raise _NoForm
        (logarithm,) = factors
        z = logarithm.args[0] + logarithm.data[0]
        if _is_affine(z) and degree == 0:
            self.logs[z] += coefficient
        elif _is_affine(z) and degree == 1:
            _, slope, intercept = graph.split(z)
            self.entropies[z] += coefficient / Fraction(slope)
            self.logs[z] -= coefficient * Fraction(intercept / slope)
        elif degree:
            raise _NoForm
        elif coefficient > 0:
            self._add_logistic(self.form.of(z), coefficient)
        else:
            inner = self.rewriter.concave(self.form.of(z))
            self.written.append(lambda x: float(coefficient) * cp.log(inner(x)))

    def _add_logistic(self, argument: Sum, coefficient: Fraction) -> None:
        """log(a + b) is log a + logistic(log b − log a)."""
        if len(argument) != 2 or min(argument.values()) < 0:
            raise _NoForm
        if any(g.op != "exp" and not g.is_constant for m in argument for g, _ in m):
            raise _NoForm
        a, b = (self.form.of(graph.log(monomial_node(m) * c)) for m, c in argument.items())
        for monomial, factor in a.items():
            self.add(monomial, coefficient * factor)
        inner = self.rewriter.convex(added(b, scaled(a, -1)))
        self.written.append(lambda x: float(coefficient) * cp.logistic(inner(x)))

    def _add_power(self, factors: dict[Node, Fraction], coefficient: Fraction) -> bool:
        """xᵏ·z^p, for a p that a ratio of polynomials should not hold, as a sum of powers of z."""
        odd = [g for g, e in factors.items() if e.denominator > 1 or (e > 0 and g is not X)]
        if len(odd) != 1 or not _is_affine(z := odd[0]):
            return False
        others = frozenset(factors.items()) - power_of(z, factors[z])
        rest = self.rewriter.polynomial({others: coefficient})
        if rest is None:
            return False
        slope, intercept = (to_rational(c) for c in graph.split(z)[1:])
        for k, c in enumerate(rest(fmpq_poly([-intercept / slope, 1 / slope])).coeffs()):
            self.powers[z, factors[z] + k] += to_fraction(c)
        return True

    def _add_ratio(self, factors: dict[Node, Fraction], coefficient: Fraction) -> bool:
        above, below = fmpq_poly([to_rational(coefficient)]), fmpq_poly([1])
        for generator, exponent in factors.items():
            base = self.rewriter.polynomial(self.form.of(generator))
            if base is None or exponent.denominator > 1 or base.degree() > 1:
                return False
            above *= base ** max(int(exponent), 0)
            below *= base ** max(-int(exponent), 0)
        self.numerator = self.numerator * below + above * self.denominator
        self.denominator *= below
        return True

    def _add_composition(self, factors: dict[Node, Fraction], coefficient: Fraction) -> None:
        """A power of a product of sums."""
        if len(set(factors.values())) != 1 or not all(is_a_sum(g) or g is X for g in factors):
            raise _NoForm
        c, p = float(coefficient), float(next(iter(factors.values())))
        base = reduce(self.form.times, map(self.form.of, factors))
        quadratic = self.rewriter.polynomial(base)
        if quadratic is not None and quadratic.degree() == 2 and c > 0 and p >= 1 / 2:
            level, slope, curvature = quadratic.coeffs()
            centre, least = -slope / (2 * curvature), level - slope**2 / (4 * curvature)
            if curvature > 0 and least > 0:
                shape = float(centre), math.sqrt(float(curvature)), math.sqrt(float(least))
                self.written.append(lambda x: c * _power(_hypotenuse(x, *shape), 2 * p))
                return
        if c * p * (p - 1) < 0:
            raise _NoForm
        if p > 1:
            inner = self.rewriter.convex(base)
            self.written.append(lambda x: c * _power(cp.pos(inner(x)), p))
        else:
            inner = self.rewriter.concave(base)
            self.written.append(lambda x: c * _power(inner(x), p))

    def parts(self) -> list[Part]:
        polynomial = self._polynomial(self._split_ratio())
        self._pair_entropies()
        parts = [polynomial, *self.written]
        for z, c in self.entropies.items():
            if c:
                parts.append(partial(_atom, cp.entr, -float(c), z))
        for z, c in self.logs.items():
            if c > 0:
                raise _NoForm
            if c:
                parts.append(partial(_atom, cp.log, float(c), z))
        for (z, p), c in self.powers.items():
            if c * p * (p - 1) < 0:
                raise _NoForm
            if c:  # a base of about 1 keeps a high power within the solver's range
                unit = self.rewriter.value(z) if abs(p) > 2 else Fraction(1)
                factor = float(c * self.rewriter.value(graph.lift(unit) ** p))
                parts.append(partial(_atom, partial(_power, p=float(p)), factor, z / unit))
        return parts

    def _split_ratio(self) -> fmpq_poly:
        """Move the partial fractions to `powers`, and return what is left."""
        above, below = self.numerator, self.denominator
        for factor, multiplicity in below.factor()[1]:
            pole = -factor[0] / factor[1]
            line, side = fmpq_poly([-pole, 1]), 1 if self.form.point > to_fraction(pole) else -1
            for order in range(multiplicity, 0, -1):
                others = below // line**order
                residue = above(pole) / others(pole)
                z = (X - to_fraction(pole)) * side
                self.powers[z, Fraction(-order)] += to_fraction(residue) * side**order
                above, below = (above - residue * others) // line, below // line
        return above // below

    def _pair_entropies(self) -> None:
        """With z = u + d, the terms u·log u − z·log z are rel_entr(u, z) − d·log z."""
        for z, u in ((z, u) for z in list(self.entropies) for u in list(self.entropies)):
            share = min(-self.entropies[z], self.entropies[u])
            if share > 0 and (gap := z - u).op == "const":
                self.entropies[z] += share
                self.entropies[u] -= share
                self.logs[z] -= share * gap.data[0]
                self.written.append(partial(_relative_entropy, float(share), u, z))
        if any(c < 0 for c in self.entropies.values()):
            raise _NoForm

    def _polynomial(self, polynomial: fmpq_poly) -> Part:
        """In powers of ±(x − c), for some c that makes each of them convex on the piece."""
        degree, piece = polynomial.degree(), self.rewriter.piece
        if degree < 2:
            return partial(_in_powers, [float(polynomial[0]), float(polynomial[1])], X)
        centre = to_fraction(-polynomial[degree - 1] / (degree * polynomial[degree]))
        ends = [end for end in piece.interval if isinstance(end, Fraction)]
        for origin in (centre, Fraction(0), Fraction(1), Fraction(-1), *ends):
            side = -1 if piece.high <= origin else 1
            keeps_its_sign = not piece.low < origin < piece.high
            shifted = polynomial(fmpq_poly([to_rational(origin), side])).coeffs()
            curved = list(enumerate(shifted))[2:]
            if all(c == 0 or (c > 0 and (k % 2 == 0 or keeps_its_sign)) for k, c in curved):
                return partial(_in_powers, [float(c) for c in shifted], (X - origin) * side)
        raise _NoForm


def _power(base: cp.Expression, p: float) -> cp.Expression:
    return base if p == 1 else cp.power(base, p, approx=False)


def _atom(atom: Part, factor: float, z: Node, x: cp.Expression) -> cp.Expression:
    return factor * atom(_affine(z, x))


def _relative_entropy(factor: float, u: Node, z: Node, x: cp.Expression) -> cp.Expression:
    return factor * cp.rel_entr(_affine(u, x), _affine(z, x))


def _hypotenuse(x: cp.Expression, centre: float, slope: float, height: float) -> cp.Expression:
    return cp.norm(cp.vstack([slope * (x - centre), np.full(x.shape, height)]), axis=0)


def _in_powers(coefficients: list[float], z: Node, x: cp.Expression) -> cp.Expression:
    base = _affine(z, x)
    total = coefficients[1] * base + coefficients[0]
    for k, c in enumerate(coefficients):
        if c and k == 2:
            total += c * cp.square(base)
        elif c and k > 2:
            total += c * _power(cp.abs(base), k)
    return total
