"""A side of a divergence that is given by a formula."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial

import cvxpy as cp
import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.convex import SAME_POINT, Convex, Ends, Total
from gelcvx.divergences.shape import Shape, place, shape_of
from gelcvx.expressions import balls, graph
from gelcvx.expressions.constants import inner_point
from gelcvx.expressions.from_cvxpy import Elementwise, Stated
from gelcvx.expressions.graph import Node, Number, X
from gelcvx.expressions.limits import Limit, limit
from gelcvx.expressions.normal_form import NormalForm
from gelcvx.expressions.pieces import Piece, joined
from gelcvx.expressions.to_cvxpy import convex_form

USUAL_CENTRE = {"G": Fraction(0), "F": Fraction(1)}


def centre_of(side: str, domain: Ends) -> Fraction:
    usual = USUAL_CENTRE[side]
    return usual if domain[0] < usual < domain[1] else inner_point(*domain)


class Written(Convex):
    """`terms` spell the same function by CVXPY's rules, and so prove that it is convex."""

    def __init__(
        self,
        side: str,
        formulas: Sequence[Node],
        domain: Ends,
        terms: Elementwise | None,
        known_slopes: Ends | None = None,
    ) -> None:
        """The derivatives that `formulas` leaves out come from the chain rule."""
        chain = list(formulas)
        while len(chain) < 4:
            chain.append(graph.derivative(chain[-1]))
        self.side, self.formulas = side, (chain[0], chain[1], chain[2], chain[3])
        self.domain, self.centre = domain, centre_of(side, domain)
        self.terms, self._known_slopes = terms, known_slopes

    @classmethod
    def of(cls, side: str, pieces: list[Piece], terms: Elementwise | None) -> Written:
        """The closed function that has these pieces: at an end, its value is its limit."""
        formulas = [joined(pieces, order) for order in range(4)]
        for direction, piece in ((-1, pieces[0]), (1, pieces[-1])):
            end = piece.interval[direction > 0]
            if math.isfinite(end) and (at_end := piece.limit(0, direction).value).is_finite():
                with balls.precision(balls.BITS):
                    if not balls.at(formulas[0], end).is_finite():  # as x·log x is not at 0
                        inside = (end - X) * direction
                        formulas[0] = graph.select(inside, formulas[0], balls.rational(at_end))
        written = cls(side, formulas, (pieces[0].low, pieces[-1].high), terms)
        written.pieces = pieces
        return written

    def _limit(self, order: int, end: int) -> Limit:
        return self.pieces[-end].limit(order, 1 if end else -1)

    def _known(self, found: Limit, what: str, end: int) -> Number:
        if math.isnan(value := found.as_number()):
            where = place(self.side, self.domain[end])
            raise ValueError(f"the limit of {what} toward {where} could not be found")
        return value

    @cached_property
    def slopes(self) -> Ends:
        if self._known_slopes is not None:
            return self._known_slopes
        low, high = (self._known(self._limit(1, j), f"{self.side}'s slope", j) for j in (0, 1))
        return low, high

    @cached_property
    def end_values(self) -> tuple[float, float]:
        low, high = (
            math.inf if math.isinf(end) else self.exactly_at(0, end) for end in self.domain
        )
        return math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high

    def intercept(self, end: int) -> float:
        piece = self.pieces[-end]
        level, slope = piece.derivatives[:2]
        found = limit(X * slope - level, piece.interval, 1 if end else -1)
        return float(self._known(found, f"{self.side}'s conjugate", end))

    @cached_property
    def shape(self) -> Shape:
        shape = shape_of(self.pieces, self.side, known_convex=self.terms is not None)
        for j, end in enumerate(self.domain):
            if math.isfinite(end) and not shape.check and not self._limit(1, j).proved:
                how = f"proved but for the slope at {place(self.side, end)}, which is extrapolated"
                shape = replace(shape, check=how)
        return shape

    def beside(self, x: float) -> Array:
        near = SAME_POINT * (1 + abs(x))
        point = next((p.low for p in self.pieces[1:] if abs(p.low - x) <= near), Fraction(x))
        found = np.full((2, 2), np.nan)
        for piece in self.pieces:
            for column, interval in enumerate([(piece.low, point), (point, piece.high)]):
                if piece.low <= interval[0] < interval[1] <= piece.high:
                    limits = [limit(f, interval, 1 - 2 * column) for f in piece.derivatives[2:]]
                    found[:, column] = [float(value) for value, _ in limits]
        return found

    @cached_property
    def stretches(self) -> list[Piece]:
        """The pieces, with neighbours joined if they are one function written in two ways."""
        joined_pieces = [self.pieces[0]]
        for piece in self.pieces[1:]:
            last = joined_pieces[-1]
            if NormalForm(piece.point).is_same(
                piece.derivatives[0], last.derivatives[0], last.point
            ):
                joined_pieces[-1] = replace(last, high=piece.high)
            else:
                joined_pieces.append(piece)
        return joined_pieces

    @cached_property
    def total(self) -> Total | None:
        terms = self.terms or convex_form(self.stretches)
        return None if terms is None else partial(_elementwise_total, terms)

    @property
    def spelling(self) -> str:
        return "as written" if self.terms or self.total is None else "rewritten for CVXPY's rules"


def _elementwise_total(terms: Elementwise, x: cp.Expression, counts: Array) -> Stated:
    expression, constraints = terms(x)
    return counts @ expression, constraints
