"""Every zero of an analytic formula on an interval, which may be infinite, with proof.

The normal form is factored. A factor that is a polynomial in one generator is solved exactly. Any
other is bisected in interval arithmetic, out to where one term outweighs the others for good.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from flint import arb, fmpq_poly

from gelcvx.expressions import balls, graph
from gelcvx.expressions.constants import SAME_BITS, inner_point
from gelcvx.expressions.graph import Interval, Node, Number, X
from gelcvx.expressions.intervals import sign_on
from gelcvx.expressions.limits import limit
from gelcvx.expressions.normal_form import (
    Monomial,
    NormalForm,
    Sum,
    TooLarge,
    as_node,
    generators,
    monomial_node,
    product,
    raised,
    scaled,
    step_of,
)
from gelcvx.numerics.rationals import to_rational

#: An irrational zero is located to so many bits.
_LOCATED = SAME_BITS + 40
#: One bisection tests at most so many cells. One proof may rest on others to this depth.
_MOST_CELLS, _DEPTH = 300, 3
#: A tail is sought at distances of 2 to these powers, or as near as that to a finite end.
_TAILS = (0, 2, 4, 7, 10, 14, 20, 30, 45, 64, 128)
#: With no proof for a tail, the bisection goes out as far as 2 to this power.
_FARTHEST = 40
#: Where nothing could be proved, the sign is sampled at so many points.
_SAMPLES = 200
#: A polynomial is solved exactly up to this degree, with coefficients of up to so many bits.
_HIGHEST_DEGREE, _LARGEST_COEFFICIENT = 64, 4000


@dataclass(frozen=True)
class Zeros:
    """The zeros that were found. In the `unproved` intervals there may be others."""

    points: tuple[Fraction, ...] = ()
    unproved: tuple[Interval, ...] = ()

    def __add__(self, other: Zeros) -> Zeros:
        return Zeros(self.points + other.points, self.unproved + other.unproved)

    @property
    def are_none(self) -> bool:
        return not (self.points or self.unproved)


def zeros(formula: Node, low: Number, high: Number, depth: int = _DEPTH) -> Zeros:
    """Those strictly inside the interval, ascending. A formula that is 0 throughout has none."""
    with balls.precision(balls.BITS):
        found = _Finder(formula, low, high, depth).all()
    points: list[Fraction] = []
    for point in sorted(found.points):
        if low < point < high and not any(
            same(point, other) for other in (low, high, *points[-1:])
        ):
            points.append(point)
    return Zeros(tuple(points), found.unproved)


def same(a: Number, b: Number) -> bool:
    if isinstance(a, float) or isinstance(b, float):
        return a == b
    return abs(a - b) * 2**SAME_BITS <= max(abs(a), abs(b))


def sign_at(formula: Node, x: Fraction) -> int:
    """0 if the value cannot be told from 0."""
    for bits in (balls.BITS, 8 * balls.BITS):
        with balls.precision(bits):
            (value,) = balls.evaluate(formula, [balls.ball(x)])
        if value > 0 or value < 0:
            return 1 if value > 0 else -1
    return 0


def spread_over(low: Number, high: Number, count: int) -> list[Fraction]:
    """Points inside an interval: evenly spaced in its middle, and ever nearer to each end."""
    middle, points = inner_point(low, high), set()
    for end in (low, high):
        for j in range(count // 4):
            share = Fraction(j + 0.5) / (count // 4)
            points.add(_toward(middle, end, Fraction(2 ** float(_FARTHEST * share))))
            points.add(_toward(middle, end, 1 / (1 - share)))
    return sorted(points)


def _toward(start: Fraction, end: Number, factor: Fraction) -> Fraction:
    """A point that is `factor` times as far out as `start`, or that much nearer to the end."""
    if isinstance(end, float):
        return start + (factor - 1) * (1 if end > 0 else -1)
    return end + (start - end) / factor


class _Finder:
    def __init__(self, formula: Node, low: Number, high: Number, depth: int) -> None:
        self.formula, self.low, self.high, self.depth = formula, low, high, depth
        self.form = NormalForm(inner_point(low, high))

    def all(self) -> Zeros:
        if self.formula.is_constant:
            return Zeros()
        try:
            total = self.form.of(self.formula)
            if self._has_one_sign(total):
                return Zeros()
            _, common, factors = self.form.irreducible(total)
            found = sum((self._where(g, Fraction(0)) for g, e in common if e > 0), Zeros())
            found = sum((self._of_factor(factor) for factor, _ in factors), found)
        except TooLarge:
            found = self._numerically(self.formula, {})
        if found.unproved and self.depth:
            return self._between_turns(self.formula) or found
        return found

    def _has_one_sign(self, total: Sum) -> bool:
        """Whether every term is positive throughout, or every term negative."""
        signs = {sign_at(monomial_node(m) * c, self.form.point) for m, c in total.items()}
        return len(signs) <= 1 and _keep_their_signs(total, self.low, self.high, self.depth)

    def _where(self, generator: Node, value: Fraction) -> Zeros:
        """Where a generator has a value."""
        if generator is X:
            return Zeros((value,))
        if generator.is_constant or (value <= 0 and generator.op != "log"):
            return Zeros()
        if generator.op == "log":
            equation = generator.args[0] + generator.data[0] - graph.exp(graph.lift(value))
        elif generator.op == "exp":
            equation = generator.args[0] - graph.log(graph.lift(value))
        else:
            equation = generator - value
        return zeros(equation, self.low, self.high, self.depth)

    def _of_factor(self, factor: Sum) -> Zeros:
        varying = [g for g in generators(factor) if not g.is_constant]
        if not varying or self._has_one_sign(factor):
            return Zeros()
        if len(varying) == 1 and (values := _roots_in(factor, varying[0])) is not None:
            return sum((self._where(varying[0], value) for value in values), Zeros())
        return self._numerically(as_node(factor), factor)

    def _numerically(self, node: Node, total: Sum) -> Zeros:
        ends, found = [], Zeros()
        for end in (self.low, self.high):
            if (quiet := self._quiet_beyond(node, total, end)) is None:
                quiet = _toward(self.form.point, end, Fraction(2) ** _FARTHEST)
                found += Zeros((), ((min(quiet, end), max(quiet, end)),))
            ends.append(quiet)
        return found + self._bisected(node, total, *ends)

    def _quiet_beyond(self, node: Node, total: Sum, end: Number) -> Fraction | None:
        """A point beyond which there is no zero, all the way to the end."""
        for exponent in _TAILS:
            point = _toward(self.form.point, end, Fraction(2) ** exponent)
            tail = min(point, end), max(point, end)
            if isinstance(end, Fraction) and sign_on(node, *tail):
                return point
            if total and self.depth and self._one_term_wins(total, point, tail):
                return point
        return None

    def _one_term_wins(self, total: Sum, point: Fraction, tail: Interval) -> bool:
        """Whether one term outweighs all of the other sign at `point`, and gains on each beyond."""
        values = _term_values(total, point)
        if not all(value.is_finite() for value in values.values()):
            return False
        top = max(values, key=lambda m: values[m].abs_upper())
        rivals = [m for m in values if not values[m] * values[top] > 0]
        if not abs(values[top]) > sum((abs(values[m]) for m in rivals), arb(0)):
            return False
        if not _keep_their_signs(total, *tail, self.depth - 1):
            return False
        outward = 1 if point == tail[0] else -1
        for rival in rivals:
            ratio = product(rival, raised(top, -1))
            rate = sum((graph.derivative(g) / g * e for g, e in ratio), graph.lift(0))
            if sign_at(rate, inner_point(*tail)) != -outward:
                return False
            if not zeros(rate, *tail, self.depth - 1).are_none:
                return False
        return True

    def _bisected(self, node: Node, total: Sum, low: Fraction, high: Fraction) -> Zeros:
        slope, points = graph.derivative(node), []
        cells = deque([(low, high)] if low < high else [])
        for _ in range(_MOST_CELLS):
            if not cells:
                break
            a, b = cells.popleft()
            middle = _middle(a, b)
            if any(sign_on(test, a, b) for test in self._multiples(node, total, middle)):
                continue
            if sign_on(slope, a, b):
                points += _crossings(node, [a, b])
            elif not _is_clear_by_its_slope(node, slope, a, b):
                cells += [(a, middle), (middle, b)]
        left_over = _joined(sorted(cells))
        for a, b in left_over:
            points += _crossings(node, [a, *spread_over(a, b, _SAMPLES), b], touching=False)
        return Zeros(tuple(points), tuple(left_over))

    def _multiples(self, node: Node, total: Sum, point: Fraction) -> Iterator[Node]:
        """Formulas that are 0 wherever `node` is. Intervals are tighter for some than others."""
        yield from (self.formula, node)
        if values := _term_values(total, point):
            top = max(values, key=lambda m: values[m].abs_upper())
            yield as_node(scaled(total, 1, raised(top, -1)))

    def _between_turns(self, node: Node) -> Zeros | None:
        """By Rolle's theorem, there is at most one zero between two zeros of the derivative."""
        turns = zeros(graph.derivative(node), self.low, self.high, self.depth - 1)
        if turns.unproved:
            return None
        points = list(turns.points) or [self.form.point]
        for side, end in ((-1, self.low), (1, self.high)):
            final, proved = limit(node, (self.low, self.high), side)
            if not proved:
                return None
            if wanted := (final > 0) - (final < 0):
                start = min(points) if side < 0 else max(points)
                further = (_toward(start, end, Fraction(2) ** e) for e in _TAILS)
                if (last := next((x for x in further if sign_at(node, x) == wanted), None)) is None:
                    return None
                points.append(last)
        return Zeros(tuple(_crossings(node, sorted(set(points)))))


def _keep_their_signs(total: Sum, low: Number, high: Number, depth: int) -> bool:
    """Whether no generator is 0 inside the interval. Only x and a logarithm can be."""
    for generator in generators(total):
        if generator is X and low < 0 < high:
            return False
        if generator.op == "log":
            distance_from_one = generator.args[0] + (generator.data[0] - 1)
            if not zeros(distance_from_one, low, high, depth).are_none:
                return False
    return True


def _term_values(total: Sum, point: Fraction) -> dict[Monomial, arb]:
    terms = [monomial_node(m) * c for m, c in total.items()]
    values = balls.evaluate_all(terms, [balls.ball(point)])
    return {monomial: value for monomial, (value,) in zip(total, values, strict=True)}


def _roots_in(factor: Sum, generator: Node) -> list[Fraction] | None:
    """The values of its one varying generator at which a sum is 0; None if it is no polynomial."""
    exponents = [dict(m).get(generator, Fraction(0)) for m in factor]
    step = step_of(generator, exponents)
    if max(exponents) > _HIGHEST_DEGREE * step:
        return None
    coefficients = [Fraction(0)] * (int(max(exponents) / step) + 1)
    for (monomial, coefficient), exponent in zip(factor.items(), exponents, strict=True):
        number = balls.at(monomial_node(frozenset(f for f in monomial if f[0].is_constant)), 0)
        if not abs(abs(number).log()) < _LARGEST_COEFFICIENT:
            return None
        coefficients[int(exponent / step)] += coefficient * balls.rational(number)
    if len(coefficients) == 2 and step == 1 and coefficients[1]:
        return [-coefficients[0] / coefficients[1]]
    polynomial = fmpq_poly(list(map(to_rational, coefficients)))
    roots = [root.real for root, _ in polynomial.complex_roots() if root.imag.is_zero()]
    if step != 1:
        roots = [root ** balls.ball(1 / step) for root in roots if root > 0]
    if not all(root.is_zero() or abs(abs(root).log()) < _LARGEST_COEFFICIENT for root in roots):
        return None
    return [_plainest(balls.rational(root)) for root in roots]


def _plainest(point: Fraction) -> Fraction:
    plain = point.limit_denominator(2**64)
    return plain if same(plain, point) else point


def _middle(a: Fraction, b: Fraction) -> Fraction:
    """Halfway, or halfway in orders of magnitude if the ends are far apart."""
    if a < 0 < b:
        return Fraction(0)
    near, far = (a, b) if b > 0 else (-b, -a)
    near = max(near, Fraction(1))
    if far > 8 * near:
        return Fraction(math.isqrt(int(near * far)) * (1 if b > 0 else -1))
    return inner_point(a, b)


def _is_clear_by_its_slope(node: Node, slope: Node, a: Fraction, b: Fraction) -> bool:
    """The mean value theorem gives a range whose excess is of second order in the width."""
    cell, centre = balls.ball(a).union(balls.ball(b)), balls.ball((a + b) / 2)
    value = balls.evaluate(node, [centre])[0] + balls.evaluate(slope, [cell])[0] * (cell - centre)
    return bool(value > 0 or value < 0)


def _joined(cells: list[tuple[Fraction, Fraction]]) -> list[tuple[Fraction, Fraction]]:
    joined: list[tuple[Fraction, Fraction]] = []
    for a, b in cells:
        joined.append((joined.pop()[0] if joined and joined[-1][1] == a else a, b))
    return joined


def _crossings(node: Node, points: list[Fraction], *, touching: bool = True) -> list[Fraction]:
    """A zero between each two neighbours of opposite sign, and perhaps any point that is one."""
    signs = [sign_at(node, point) for point in points]
    found = [point for point, sign in zip(points, signs, strict=True) if touching and not sign]
    signed = [(point, sign) for point, sign in zip(points, signs, strict=True) if sign or touching]
    for (a, left), (b, right) in pairwise(signed):
        if left * right < 0:
            found.append(_located(node, a, b, left))
    return found


def _located(node: Node, a: Fraction, b: Fraction, sign_of_a: int) -> Fraction:
    if a < 0 < b and not sign_at(node, Fraction(0)):
        return Fraction(0)
    low, high = balls.ball(a).mid(), balls.ball(b).mid()
    for _ in range(4 * _LOCATED):
        middle = ((low + high) / 2).mid()
        (value,) = balls.evaluate(node, [middle])
        if not (value > 0 or value < 0) or (high - low) * 2**_LOCATED < abs(middle):
            break
        low, high = (middle, high) if (value > 0) == (sign_of_a > 0) else (low, middle)
    return _plainest(balls.rational(middle))
