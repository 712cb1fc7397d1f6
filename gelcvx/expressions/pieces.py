"""Cut the line at a formula's branch points and singularities. Between them it is analytic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

from gelcvx.expressions import graph
from gelcvx.expressions.constants import inner_point
from gelcvx.expressions.graph import Interval, Node, Number, X
from gelcvx.expressions.limits import Limit, limit
from gelcvx.expressions.normal_form import (
    MOST_EXPANDED,
    NormalForm,
    TooLarge,
    as_node,
    generators,
    scaled,
)
from gelcvx.expressions.zeros import sign_at, zeros

#: The work grows with the square of the number of pieces.
MOST_PIECES = 200


@dataclass(frozen=True, eq=False)
class Piece:
    """An open interval, and the formula there with no branches; None if it has no finite value.

    In the `unproved` intervals, a branch point may have been missed.
    """

    low: Number
    high: Number
    branch: Node | None
    unproved: tuple[Interval, ...] = ()

    @property
    def interval(self) -> Interval:
        return self.low, self.high

    @cached_property
    def point(self) -> Fraction:
        return inner_point(self.low, self.high)

    @cached_property
    def derivatives(self) -> tuple[Node, Node, Node, Node]:
        """The branch and its first three derivatives."""
        assert self.branch is not None
        first = self._shortened(graph.derivative(self.branch))
        second = self._shortened(graph.derivative(first))
        return self.branch, first, second, graph.derivative(second)

    def limit(self, order: int, side: int) -> Limit:
        """Of the derivative of that order, at the left (−1) or the right (+1) end."""
        return limit(self.derivatives[order], self.interval, side)

    def _shortened(self, formula: Node) -> Node:
        """The chain rule leaves terms that cancel, as x·(1/x) − 1 does. They cost time and digits.

        Multiplying out high powers or exponentials would cost digits too, so those are left.
        """
        form = NormalForm(self.point)
        try:
            total = form.of(formula)
            common, numerator = form.over_one_denominator(total)
        except TooLarge:
            return formula
        if len(numerator) <= 1:
            total = scaled(numerator, 1, common)
        has_exponentials = any(n.op == "exp" for n in graph.walk(*generators(total)))
        if has_exponentials or any(dict(monomial).get(X, 0) > 1 for monomial in total):
            return formula
        return min(formula, as_node(total), key=graph.size)


def pieces_of(formula: Node, low: Number = -math.inf, high: Number = math.inf) -> list[Piece]:
    """The pieces that cover an interval, from left to right."""
    done: list[Piece] = []
    waiting = [_Resolver(low, high, set(), ())]
    while waiting:
        resolver = waiting.pop()
        branch: Node | None
        try:
            branch = resolver.resolved(formula)
        except _Undefined:
            branch = None
        except _Cut as cut:
            waiting += reversed(resolver.parts(cut.points))
            continue
        done.append(Piece(resolver.low, resolver.high, branch, resolver.unproved))
        if len(done) > MOST_PIECES:
            raise ValueError(f"the formula has more than {MOST_PIECES} pieces, which is the limit")
    return done


def joined(pieces: Sequence[Piece], order: int) -> Node:
    """One formula for the derivative of that order, on all the pieces."""
    formula = pieces[0].derivatives[order]
    for before, piece in pairwise(pieces):
        if piece.derivatives[order] is not before.derivatives[order]:
            formula = graph.select(X - piece.low, piece.derivatives[order], formula)
    return formula


class _Undefined(Exception):
    """The formula has no finite value on this interval."""


class _Cut(Exception):
    def __init__(self, points: Sequence[Fraction]) -> None:
        self.points = points


class _Resolver:
    """Chooses a formula's branches on one interval, or finds where that must be cut first.

    The `settled` formulas are known to have no zero there.
    """

    def __init__(
        self, low: Number, high: Number, settled: set[Node], unproved: Sequence[Interval]
    ) -> None:
        self.low, self.high, self.settled = low, high, set(settled)
        self.unproved = tuple(
            (max(a, low), min(b, high)) for a, b in unproved if a < high and low < b
        )
        self._known: dict[Node, Node] = {}

    def parts(self, points: Sequence[Fraction]) -> list[_Resolver]:
        ends = pairwise([self.low, *points, self.high])
        return [_Resolver(a, b, self.settled, self.unproved) for a, b in ends]

    def resolved(self, node: Node) -> Node:
        if node not in self._known:
            self._known[node] = self._resolve(node)
        return self._known[node]

    def _resolve(self, node: Node) -> Node:
        if node.op == "select":
            return self.resolved(self._branch(*node.args))
        if node.op == "const" and isinstance(node.data[0], float):
            raise _Undefined
        args = [self.resolved(arg) for arg in node.args]
        if node.op == "log" and self._sign(args[0] + node.data[0]) <= 0:
            raise _Undefined
        if node.op == "xlogx":
            return self._where_defined(node, args[0], at_zero=True, below_zero=False)
        if node.op == "pow":
            (p,) = node.data
            if not (p.denominator == 1 and 0 < p <= MOST_EXPANDED):
                return self._where_defined(node, args[0], p > 0, p.denominator == 1)
        return graph.rebuilt(node, args)

    def _branch(self, condition: Node, positive: Node, otherwise: Node) -> Node:
        try:
            return positive if self._sign(self.resolved(condition)) > 0 else otherwise
        except _Undefined:
            if {positive, otherwise} == {graph.lift(0), graph.lift(1)}:
                return graph.lift(0)  # as in NumPy, a comparison with no value is false
            raise

    def _where_defined(self, node: Node, argument: Node, at_zero: bool, below_zero: bool) -> Node:
        sign = self._sign(argument)
        if (sign == 0 and not at_zero) or (sign < 0 and not below_zero):
            raise _Undefined
        return graph.rebuilt(node, [argument if sign else graph.lift(0)])

    def _sign(self, formula: Node) -> int:
        if formula not in self.settled:
            found = zeros(formula, self.low, self.high)
            self.settled.add(formula)
            self.unproved += found.unproved
            if found.points:
                raise _Cut(found.points)
        return sign_at(formula, inner_point(self.low, self.high))
