"""A formula with no branches as a sum of products of powers, in which like terms cancel exactly.

The things that are raised to powers are its *generators*: x, logarithms, exponentials, and sums
that do not factor. Thus 1/x − 1/(x + 1) is x⁻¹·(x + 1)⁻¹, whose sign is plain for every x > 0.

A form is valid on one interval where the formula is analytic. There each generator but x and the
logarithms is positive.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

from flint import fmpq_mpoly_ctx, fmpz

from gelcvx.expressions import balls, graph
from gelcvx.expressions.constants import is_simple
from gelcvx.expressions.graph import Node, X
from gelcvx.numerics.rationals import to_fraction, to_rational

#: Generators with their exponents.
Monomial = frozenset[tuple[Node, Fraction]]
#: Monomials with their coefficients, none of which is 0.
Sum = dict[Monomial, Fraction]
ONE: Monomial = frozenset()

#: A whole power of a sum up to this is multiplied out.
MOST_EXPANDED = 12
#: A sum may have so many terms, and is factored up to the second number as its degree.
_MOST_TERMS, _MOST_FACTORED = 400, 64


class TooLarge(ArithmeticError):
    """The normal form would have too many terms to be of use."""


def power_of(generator: Node, exponent: Fraction | int = 1) -> Monomial:
    return frozenset({(generator, Fraction(exponent))})


def raised(monomial: Monomial, exponent: Fraction | int) -> Monomial:
    return frozenset((generator, e * exponent) for generator, e in monomial)


def product(*monomials: Monomial) -> Monomial:
    exponents: dict[Node, Fraction] = defaultdict(Fraction)
    for monomial in monomials:
        for generator, exponent in monomial:
            exponents[generator] += exponent
    return frozenset(item for item in exponents.items() if item[1])


def collected(terms: Iterable[tuple[Monomial, Fraction]]) -> Sum:
    total: Sum = defaultdict(Fraction)
    for monomial, coefficient in terms:
        total[monomial] += coefficient
    if len(total) > _MOST_TERMS:
        raise TooLarge
    return {monomial: c for monomial, c in total.items() if c}


def scaled(total: Sum, factor: Fraction | int, monomial: Monomial = ONE) -> Sum:
    return collected((product(m, monomial), c * factor) for m, c in total.items())


def added(*totals: Sum) -> Sum:
    return collected(term for total in totals for term in total.items())


def generators(total: Iterable[Monomial]) -> list[Node]:
    return sorted({generator for m in total for generator, _ in m}, key=lambda node: node.key)


def is_a_sum(generator: Node) -> bool:
    return generator.op in ("add", "affine")


def _order(monomial: Monomial) -> list[tuple[int, Fraction]]:
    return sorted((generator.key, exponent) for generator, exponent in monomial)


def monomial_node(monomial: Monomial) -> Node:
    """Exponentials share one exponent, since each alone could overflow."""
    result, exponent = graph.lift(1), graph.lift(0)
    for generator, e in sorted(monomial, key=lambda item: item[0].key):
        if generator.op == "exp":
            exponent += generator.args[0] * e
        else:
            result *= generator**e
    return result * graph.exp(exponent)


def as_node(total: Sum) -> Node:
    return sum((monomial_node(m) * total[m] for m in sorted(total, key=_order)), graph.lift(0))


class NormalForm:
    """Finds normal forms on the interval around `point`."""

    def __init__(self, point: Fraction) -> None:
        self.point = point
        self._known: dict[Node, Sum] = {}

    def of(self, formula: Node) -> Sum:
        if formula not in self._known:
            self._known[formula] = self._expanded(formula)
        return self._known[formula]

    def is_zero(self, formula: Node) -> bool:
        """Whether algebra shows that it is 0 on the whole interval."""
        try:
            return not self.over_one_denominator(self.of(formula))[1]
        except TooLarge:
            return False

    def is_same(self, formula: Node, other: Node, other_point: Fraction) -> bool:
        """Whether a formula here and another around its own point have one normal form."""
        try:
            return self.of(formula) == NormalForm(other_point).of(other)
        except TooLarge:
            return False

    def _expanded(self, node: Node) -> Sum:
        args = [self.of(arg) for arg in node.args]
        constants = [{ONE: Fraction(c)} for c in node.data]
        match node.op:
            case "var":
                return {power_of(X): Fraction(1)}
            case "const":
                return added(*constants)
            case "affine":
                return added(scaled(args[0], node.data[0]), constants[1])
            case "add":
                return added(*args)
            case "mul":
                return self.times(*args)
            case "pow":
                return self._power(args[0], node.data[0])
            case "log":
                return self._log(added(args[0], constants[0]))
            case "exp":
                return added(self._exp(args[0]), scaled(constants[0], -1))
            case "xlogx":
                return self.times(args[0], self._log(args[0])) if args[0] else {}
        raise ValueError(f"a formula with a {node.op} has no normal form")

    def times(self, first: Sum, second: Sum) -> Sum:
        terms = ((product(m, n), a * b) for m, a in first.items() for n, b in second.items())
        return added(*(self._term(m, c) for m, c in collected(terms).items()))

    def _term(self, monomial: Monomial, coefficient: Fraction) -> Sum:
        """One term, with whole powers of numbers and of sums multiplied out: √2·√2 is 2."""
        for generator, exponent in monomial:
            whole = math.floor(exponent)
            if generator.op == "const" and 0 < abs(whole) <= _MOST_FACTORED:
                factor = {ONE: generator.data[0] ** whole}
            elif is_a_sum(generator) and 0 < whole == exponent <= MOST_EXPANDED:
                factor = self._power(self.of(generator), exponent)
            else:
                continue
            rest = product(monomial, power_of(generator, -whole))
            return self.times({rest: coefficient}, factor)
        return {monomial: coefficient}

    def _power(self, base: Sum, exponent: Fraction) -> Sum:
        if not base:
            return {}
        if exponent.denominator == 1 and 0 < exponent <= MOST_EXPANDED and len(base) > 1:
            result = base
            for _ in range(int(exponent) - 1):
                result = self.times(result, base)
            return result
        if exponent.denominator == 1 and len(base) == 1:
            ((monomial, coefficient),) = base.items()
        else:
            coefficient, monomial = self.factored(base)
        sign = -1 if coefficient < 0 and exponent % 2 == 1 else 1
        whole = product(monomial, _in_primes(abs(coefficient)))
        return self._term(raised(whole, exponent), Fraction(sign))

    def _log(self, argument: Sum) -> Sum:
        coefficient, monomial = self.factored(argument)
        parts = []
        for generator, exponent in product(monomial, _in_primes(abs(coefficient))):
            if generator.op == "exp":
                parts.append(scaled(self.of(generator.args[0]), exponent))
            else:
                parts.append({power_of(graph.log(generator)): exponent})
        return added(*parts)

    def _exp(self, argument: Sum) -> Sum:
        result = {ONE: Fraction(1)}
        for monomial, coefficient in argument.items():
            node = monomial_node(monomial)
            if node.op == "log":
                factor = self._power(self.of(node.args[0] + node.data[0]), coefficient)
            else:
                factor = {power_of(graph.exp(node), coefficient): Fraction(1)}
            result = self.times(result, factor)
        return result

    def over_one_denominator(self, total: Sum) -> tuple[Monomial, Sum]:
        """M and N with total = M·N, where N has no negative exponent and no common factor.

        Powers of a sum that differ by a whole number are brought to the lowest of them, so that
        N is empty if the terms cancel.
        """
        common = ONE
        while total:
            least = frozenset(
                (g, min(dict(m).get(g, Fraction(0)) for m in total)) for g in generators(total)
            )
            common, total = product(common, least), scaled(total, 1, raised(least, -1))
            if (lowered := self._at_lowest_powers(total)) == total:
                break
            total = lowered
        return common, total

    def _at_lowest_powers(self, total: Sum) -> Sum:
        for generator in filter(is_a_sum, generators(total)):
            exponents = sorted({dict(m).get(generator, Fraction(0)) for m in total})
            parts = []
            for monomial, coefficient in total.items():
                own = dict(monomial).get(generator, Fraction(0))
                gap = max(
                    own - e for e in exponents if (own - e) % 1 == 0 and own - e <= MOST_EXPANDED
                )
                rest = {product(monomial, power_of(generator, -gap)): coefficient}
                parts.append(
                    self.times(rest, self._power(self.of(generator), gap)) if gap else rest
                )
            total = added(*parts)
        return total

    def irreducible(self, total: Sum) -> tuple[Fraction, Monomial, list[tuple[Sum, int]]]:
        """A number, a monomial, and sums with their multiplicities, whose product is `total`."""
        common, numerator = self.over_one_denominator(total)
        if len(numerator) <= 1:
            return numerator.get(ONE, Fraction(0)), common, []
        names = generators(numerator)
        rows = [[dict(m).get(g, Fraction(0)) for g in names] for m in numerator]
        columns = zip(*rows, strict=True)
        steps = [step_of(g, column) for g, column in zip(names, columns, strict=True)]
        degrees = [tuple(int(e / step) for e, step in zip(row, steps, strict=True)) for row in rows]
        if max(map(max, degrees)) > _MOST_FACTORED:
            return Fraction(1), common, [(numerator, 1)]
        coefficients = map(to_rational, numerator.values())
        ring = fmpq_mpoly_ctx.get(("t", len(names)), "lex")
        content, factors = ring.from_dict(dict(zip(degrees, coefficients, strict=True))).factor()

        def as_sum(polynomial: dict) -> Sum:
            return {
                frozenset(
                    (g, int(d) * step) for g, d, step in zip(names, row, steps, strict=True) if d
                ): to_fraction(c)
                for row, c in polynomial.items()
            }

        return to_fraction(content), common, [(as_sum(f.to_dict()), int(k)) for f, k in factors]

    def factored(self, total: Sum) -> tuple[Fraction, Monomial]:
        """A sum that has no zero on the interval, as a number times positive generators."""
        coefficient, common, factors = self.irreducible(total)
        if not coefficient:
            raise TooLarge  # the formula is undefined, so no form will do
        parts: list[tuple[Sum, Fraction | int]]
        parts = [({power_of(g): Fraction(1)}, e) for g, e in common if g is X or g.op == "log"]
        result = frozenset((g, e) for g, e in common if not (g is X or g.op == "log"))
        for factor, exponent in parts + list(factors):
            lead = abs(factor[max(factor, key=_order)])
            with balls.precision(balls.BITS):
                if balls.evaluate(as_node(factor), [balls.ball(self.point)])[0] < 0:
                    lead = -lead
            if lead != 1:
                coefficient *= lead ** int(exponent)
            result = product(result, power_of(as_node(scaled(factor, 1 / lead)), exponent))
        return coefficient, result


def step_of(generator: Node, exponents: Iterable[Fraction]) -> Fraction:
    """A power of the generator, of which these are all whole powers."""
    exponents = list(exponents)
    denominator = math.lcm(*(e.denominator for e in exponents))
    if generator.op != "exp":
        return Fraction(1, denominator)
    return Fraction(math.gcd(*(int(e * denominator) for e in exponents)), denominator)


def _in_primes(number: Fraction) -> Monomial:
    """A positive number as a monomial, so that log 4 and 2·log 2 are the same."""
    if not is_simple(number):
        return power_of(graph.lift(number)) if number > 1 else power_of(graph.lift(1 / number), -1)
    return frozenset(
        (graph.lift(int(prime)), Fraction(sign * int(count)))
        for sign, whole in ((1, number.numerator), (-1, number.denominator))
        for prime, count in fmpz(whole).factor()
    )
