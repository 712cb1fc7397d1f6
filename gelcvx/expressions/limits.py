"""What a formula with no branches tends to at an end of an interval.

A change of variable puts the end at t = +∞. Each term of the normal form then behaves like a number
times powers of t, of its logarithms and of exponentials, and the term that grows fastest decides.
"""

import math
from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

from flint import arb

from gelcvx.expressions import balls, graph
from gelcvx.expressions.constants import SAME_BITS, inner_point, is_irrational
from gelcvx.expressions.graph import Interval, Node, Number, X
from gelcvx.expressions.normal_form import (
    ONE,
    Monomial,
    NormalForm,
    Sum,
    TooLarge,
    added,
    power_of,
    product,
    raised,
    scaled,
)

#: Where algebra cannot tell, the formula is sampled at these binary orders of magnitude of t, with
#: enough bits for the terms to cancel.
_PROBES, _PROBING_BITS = (160, 320, 480), 1500
#: An irrational end is known to too few bits for those.
_SHORT_PROBES = (50, 100, 150)
#: Samples have settled if they differ by less than 2 to this power, and diverge if their
#: differences shrink by less than this factor.
_SETTLED, _SHRINKING = -100, 0.999
#: A limit within this share of a fraction with at most this denominator is that fraction.
_SAME, _PLAIN_DENOMINATOR = 1e-15, 10**6


class Limit(NamedTuple):
    """`value` may be ±inf, or NaN if nothing could be told. Unless `proved`, it is extrapolated."""

    value: arb
    proved: bool

    def as_number(self) -> Number:
        """The limit to the precision of floats, as a plain fraction if it is near one."""
        if not math.isfinite(near := float(self.value)):
            return near
        value = Fraction(near)
        plain = value.limit_denominator(_PLAIN_DENOMINATOR)
        return plain if abs(plain - value) < _SAME * (1 + abs(value)) else value


def limit(formula: Node, interval: Interval, side: int) -> Limit:
    """At the left (−1) or the right (+1) end of an interval on which the formula is analytic."""
    end, point = interval[side > 0], inner_point(*interval)
    with balls.precision(balls.BITS):
        if math.isinf(end):
            in_t, t = graph.substitute(formula, X * side + (point - side)), Fraction(1)
        elif (value := _at_an_end(formula, Fraction(end))).is_finite():
            return Limit(value, True)
        else:
            in_t, t = graph.substitute(formula, end - side / X), side / Fraction(end - point)
            if is_irrational(end):
                return Limit(_extrapolated(in_t, _SHORT_PROBES), False)
        try:
            return Limit(_Growth(t).limit(in_t), True)
        except (_Unknown, TooLarge):
            return Limit(_extrapolated(in_t, _PROBES), False)


def _at_an_end(formula: Node, end: Fraction) -> arb:
    if not is_irrational(end):
        return balls.at(formula, end)
    return balls.evaluate(formula, [balls.ball(end) * arb(1, 2.0**-SAME_BITS)])[0]


def _extrapolated(formula: Node, probes: tuple[int, int, int]) -> arb:
    """Aitken's rule is exact for a power law. A logarithm's differences do not shrink."""
    with balls.precision(_PROBING_BITS):
        a, b, c = balls.evaluate(formula, [arb(2) ** j for j in probes])
        if abs(c - b) < arb(2) ** _SETTLED:
            return c
        if abs(c - b) < _SHRINKING * abs(b - a):
            return c - (c - b) * (c - b) / ((c - b) - (b - a))
        return arb(math.inf if c > b else -math.inf if c < b else math.nan)


class _Unknown(ArithmeticError):
    """The leading terms cancel."""


class _Lead(NamedTuple):
    """What a formula behaves like. A coefficient that may be 0 means that it grows no faster."""

    coefficient: arb
    monomial: Monomial


class _Growth:
    """Compares formulas in t as t → ∞. They are analytic from `point` on."""

    def __init__(self, point: Fraction) -> None:
        self.form = NormalForm(point)

    def limit(self, formula: Node) -> arb:
        total = self.form.of(formula)
        try:
            return self._limit(total)
        except _Unknown:
            common, numerator = self.form.over_one_denominator(total)
            return self._value(self._of_sum(scaled(numerator, 1, common)))

    def _limit(self, total: Sum) -> arb:
        # log(c·M·(1 + small)) is log c + log M + small, so the logarithms can cancel exactly.
        parts, constant = [], arb(0)
        for monomial, coefficient in total.items():
            factors = list(monomial)
            if len(factors) == 1 and factors[0][1] == 1 and factors[0][0].op == "log":
                lead = self._of_argument(factors[0][0])
                parts.append(scaled(self._logarithm(lead.monomial), coefficient))
                constant += balls.ball(coefficient) * lead.coefficient.log()
            else:
                parts.append({monomial: coefficient})
        rest = self._value(self._of_sum(added(*parts)))
        return rest + constant if rest.is_finite() else rest

    def _value(self, lead: _Lead) -> arb:
        if (trend := self._trend(lead.monomial)) <= 0:
            return lead.coefficient if trend == 0 else arb(0)
        return arb(math.inf if _definite(lead).coefficient > 0 else -math.inf)

    def _of_sum(self, total: Sum) -> _Lead:
        coefficients: dict[Monomial, arb] = defaultdict(arb)
        for monomial, coefficient in total.items():
            lead = self._of_monomial(monomial)
            coefficients[lead.monomial] += balls.ball(coefficient) * lead.coefficient
        top = next(iter(coefficients), ONE)
        for monomial in coefficients:
            if self._trend(product(monomial, raised(top, -1))) > 0:
                top = monomial
        return _Lead(coefficients[top], top)

    def _of_monomial(self, monomial: Monomial) -> _Lead:
        coefficient, result = arb(1), ONE
        for generator, exponent in monomial:
            lead = _definite(self._of_generator(generator))
            coefficient *= lead.coefficient ** balls.ball(exponent)
            result = product(result, raised(lead.monomial, exponent))
        return _Lead(coefficient, result)

    def _of_generator(self, generator: Node) -> _Lead:
        if generator.is_constant:
            return _Lead(balls.at(generator, 0), ONE)
        if _depth_of_logs(generator) is not None:
            return _Lead(arb(1), power_of(generator))
        if generator.op == "exp":
            exponent = self._value(self._of_sum(self.form.of(generator.args[0])))
            if exponent.is_finite():
                return _Lead(exponent.exp(), ONE)
            return _Lead(arb(1), power_of(generator))
        if generator.op != "log":
            return self._of_sum(self.form.of(generator))
        lead = self._of_argument(generator)
        if lead.monomial:
            return self._of_sum(self._logarithm(lead.monomial))
        if lead.coefficient == 1:  # log(1 + small) behaves like the small part
            return self._of_sum(self.form.of(generator.args[0] + (generator.data[0] - 1)))
        return _Lead(lead.coefficient.log(), ONE)

    def _of_argument(self, logarithm: Node) -> _Lead:
        return _definite(self._of_sum(self.form.of(logarithm.args[0] + logarithm.data[0])))

    def _logarithm(self, monomial: Monomial) -> Sum:
        return added(
            *(
                scaled(self.form.of(g.args[0]), e) if g.op == "exp" else {power_of(graph.log(g)): e}
                for g, e in monomial
            )
        )

    def _trend(self, monomial: Monomial) -> int:
        """+1 if it grows without limit, −1 if it tends to 0, and 0 if it is 1."""
        if not monomial:
            return 0
        if all(generator.op != "exp" for generator, _ in monomial):
            _, exponent = min(monomial, key=lambda factor: _depth_of_logs(factor[0]) or 0)
            return 1 if exponent > 0 else -1
        if (logarithm := self._value(self._of_sum(self._logarithm(monomial)))).is_finite():
            raise _Unknown
        return 1 if logarithm > 0 else -1


def _definite(lead: _Lead) -> _Lead:
    if not (lead.coefficient > 0 or lead.coefficient < 0):
        raise _Unknown
    return lead


def _depth_of_logs(node: Node) -> int | None:
    """0 for t, 1 for log t, 2 for log log t, and so on; None for anything else."""
    depth = 0
    while node.op == "log" and node.data[0] == 0:
        node, depth = node.args[0], depth + 1
    return depth if node is X else None
