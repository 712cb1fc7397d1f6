"""Is a given F the conjugate of a given G?

It is if the Fenchel–Young equality A(x) + B(A'(x)) = x·A'(x) holds for both orders of the two
sides. Algebra often shows that. Otherwise it is tested on every piece of both formulas, in balls
that allow for rounded constants and for nothing else.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from flint import arb

from gelcvx.divergences.convex import SAME_POINT, Convex
from gelcvx.divergences.shape import ARGUMENT, jump, place
from gelcvx.expressions import balls, graph
from gelcvx.expressions.constants import as_float, inner_point
from gelcvx.expressions.graph import Node, X
from gelcvx.expressions.normal_form import NormalForm
from gelcvx.expressions.pieces import Piece
from gelcvx.expressions.zeros import spread_over, zeros

#: Each piece is tested at so many points, out to 10¹² or within 10⁻¹² of its length from an end,
_SAMPLES = 120
#: and this share away from each point where a part of its formula turns.
_BESIDE = tuple(Fraction(side, 10**k) for k in (3, 6, 9, 12, 15) for side in (-1, 1))
#: A message quotes two values only if they differ by this much.
_PLAIN = 1e-7


class Fault(NamedTuple):
    """The v at which a hypothesis fails, and how."""

    point: float
    reason: str


@dataclass(frozen=True)
class Conjugacy:
    """`value` is where F is not G*, and `slope` where f is not g⁻¹. `check` is None for a proof."""

    value: Fault | None = None
    slope: Fault | None = None
    check: str | None = None


def compare_sides(G: Convex, F: Convex) -> Conjugacy:
    with balls.precision(balls.BITS):
        if G.conjugate.domain == F.domain and F.conjugate.domain == G.domain and _proves(G, F):
            return Conjugacy()
        from_G, from_F = _Comparison(G, F), _Comparison(F, G)
        value = from_G.value or _unlike_domains(G, F) or from_F.value or _unlike_domains(F, G)
        slope = from_G.slope or from_F.slope
        value = value or slope or _unmatched_join(G, F) or _unmatched_join(F, G)
    if value is not None:
        return Conjugacy(value, slope)
    points, pieces = from_G.points + from_F.points, len(G.pieces) + len(F.pieces)
    return Conjugacy(check=f"checked at {points} points on all {pieces} pieces of G and F")


def _proves(G: Convex, F: Convex) -> bool:
    """One order is enough if the first side is smooth: its slopes then fill the other's domain."""
    if any(side.shape.check or side.shape.seams for side in (G, F)):
        return False
    holds = []
    for A, B in ((G, F), (F, G)):
        holds.append(all(_is_identity(piece, B) for piece in A.pieces))
        if holds[-1] and A.is_smooth:
            return True
    return all(holds)


def _is_identity(piece: Piece, B: Convex) -> bool:
    level, slope = piece.derivatives[:2]
    cuts = [zeros(slope - other.low, *piece.interval) for other in B.pieces[1:]]
    if any(cut.unproved for cut in cuts):
        return False
    points = sorted(point for cut in cuts for point in cut.points)
    for low, high in pairwise([piece.low, *points, piece.high]):
        y = balls.at(slope, point := inner_point(low, high))
        if slope.op == "const":
            other = B.formulas[0] if B.domain[0] <= slope.data[0] <= B.domain[1] else None
        else:
            inside = (p for p in B.pieces if balls.ball(p.low) < y < balls.ball(p.high))
            other = next((p.branch for p in inside), None)
        if other is None:
            return False
        if not NormalForm(point).is_zero(level + graph.substitute(other, slope) - X * slope):
            return False
    return True


class _Comparison:
    """B against the conjugate of A, at points of every piece of A, nearest the centre first."""

    def __init__(self, A: Convex, B: Convex) -> None:
        self.A, self.B, self.points = A, B, 0
        self.value: Fault | None = None
        self.slope: Fault | None = None
        self._is_plain = False  # whether the fault in the value shows in ten digits
        places = [(x, piece) for piece in A.pieces for x in _test_points(piece, A)]
        for x, piece in sorted(places, key=lambda pair: abs(pair[0] - Fraction(A.centre))):
            self._compare(x, piece)
            if self._is_plain and self.slope:
                break

    def _compare(self, x: Fraction, piece: Piece) -> None:
        A, B, point = self.A, self.B, balls.ball(x)
        (level,), (y,), (curvature,) = balls.evaluate_all(
            piece.derivatives[:3], [point], balls.blurred
        )
        low, high = map(balls.blurred, B.domain)
        v = as_float(x) if A.side == "G" else float(y)
        wanted = point * y - level
        if y < low or y > high:
            self._record(v, y, arb(math.inf), wanted)
        if not low <= y <= high:
            return
        (given,), (back,), (inverse,) = balls.evaluate_all(B.formulas[:3], [y], balls.blurred)
        self.points += (given - wanted).is_finite()
        if _differ(given, wanted):
            self._record(v, y, given, wanted)
        if not (self.slope is None and curvature > 0 and low < y < high):
            return
        a, b, letter = A.side.lower(), B.side.lower(), ARGUMENT[A.side]
        if _differ(back, point):
            self.slope = Fault(v, f"{b}({a}({letter})) = {float(back):.15g} at {place(A.side, x)}")
        elif _differ(inverse * curvature, arb(1)):
            product = f"{b}'({a}({letter}))·{a}'({letter}) = {float(inverse * curvature):.15g}"
            self.slope = Fault(v, f"{product}, not 1, at {place(A.side, x)}")

    def _record(self, v: float, y: arb, given: arb, wanted: arb) -> None:
        """Keep the first fault in the value, or the first that is plain to see."""
        at, conjugate = f"{self.B.side}({float(y):.10g})", f"{self.A.side}* there"
        is_plain = not math.isclose(float(given), float(wanted), rel_tol=_PLAIN, abs_tol=_PLAIN)
        if is_plain and not self._is_plain:
            reason = f"{at} = {float(given):.10g}, but {conjugate} is {float(wanted):.10g}"
            self.value, self._is_plain = Fault(v, reason), True
        elif self.value is None:
            gap = (given - wanted).str(3, radius=False)
            self.value = Fault(v, f"{at} differs from {conjugate} by {gap}")


def _differ(a: arb, b: arb) -> bool:
    return bool(a < b or a > b)


def _test_points(piece: Piece, function: Convex) -> list[Fraction]:
    """A narrow feature of an analytic formula lies where an argument inside it is 0, or turns."""
    points = spread_over(*piece.interval, _SAMPLES)
    for argument in _arguments(piece.derivatives[0]):
        for formula in (argument, graph.derivative(argument)):
            for x in zeros(formula, *piece.interval).points:
                points += [x + (1 + abs(x)) * share for share in _BESIDE]
    return [x for x in (Fraction(function.centre), *points) if piece.low < x < piece.high]


def _arguments(formula: Node) -> Iterator[Node]:
    for node in graph.walk(formula):
        if node.op in ("exp", "log", "pow", "xlogx") and not node.is_constant:
            yield node.args[0]


def _unlike_domains(A: Convex, B: Convex) -> Fault | None:
    for j, (end, wanted) in enumerate(zip(B.domain, A.conjugate.domain, strict=True)):
        if not math.isclose(end, wanted, rel_tol=SAME_POINT, abs_tol=SAME_POINT / 1000):
            reason = f"{B.side}'s domain ends at {place(B.side, end)}, but that of {A.side}* at "
            return Fault(
                as_float((A if A.side == "G" else B).domain[j]), f"{reason}{float(wanted):.10g}"
            )
    return None


def _unmatched_join(A: Convex, B: Convex) -> Fault | None:
    """The conjugate of an analytic, curved function is analytic. So branch points come in pairs."""
    points = (B.domain[0], *(piece.high for piece in B.pieces))
    ends = [balls.ball(point) for point in points if math.isfinite(point)]
    for left, right in pairwise(A.pieces):
        if not any(jump(left, right, order).is_real for order in (1, 2, 3)):
            continue
        (y,) = balls.evaluate(left.derivatives[1], [balls.blurred(left.high)], balls.blurred)
        if y.is_finite() and all(_differ(y, end * arb(1, SAME_POINT)) for end in ends):
            x = as_float(left.high)
            reason = (
                f"{A.side} changes branch at {place(A.side, x)}, and {B.side} has none to match"
            )
            return Fault(x if A.side == "G" else float(y), reason)
    return None
