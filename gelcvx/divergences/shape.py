"""Where a convex function has a kink or is linear, and the proof that it is convex.

Between its branch points a formula is analytic. It is convex if its second derivative is nowhere
negative there, and if at each branch point its value is continuous and its slope does not fall.
An analytic convex piece is strictly convex unless it is linear throughout.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from flint import arb

from gelcvx.expressions import balls
from gelcvx.expressions.constants import as_float, inner_point
from gelcvx.expressions.graph import Interval, Node, Number
from gelcvx.expressions.limits import limit
from gelcvx.expressions.normal_form import NormalForm, TooLarge, as_node
from gelcvx.expressions.pieces import Piece
from gelcvx.expressions.zeros import sign_at, spread_over, zeros

#: The letter for the argument of each side.
ARGUMENT = {"G": "v", "F": "ω"}
#: A second derivative that cannot be told from 0 at so many points is taken to be 0.
_SAMPLES = 16


class Kink(NamedTuple):
    """At x the slope jumps from `left` to `right`. `cause` says so in the user's own formula."""

    x: float
    left: float
    right: float
    cause: str


class Flat(NamedTuple):
    """From `low` to `high` the function is linear."""

    low: float
    high: float
    slope: float
    cause: str


@dataclass(frozen=True)
class Shape:
    """What is known about a convex function on its whole domain.

    Attributes
    ----------
    seams : Where two pieces meet only to within the rounding of their constants.
    convexity_check, check : What was done in the place of a proof, of convexity and of the rest.
    """

    kinks: tuple[Kink, ...] = ()
    flats: tuple[Flat, ...] = ()
    seams: tuple[Fraction, ...] = ()
    convexity_check: str | None = None
    check: str | None = None


class NotConvexError(ValueError):
    """A formula is not convex. `point` is where."""

    def __init__(self, message: str, point: float = math.nan) -> None:
        super().__init__(message)
        self.point = point


def place(side: str, x: Number) -> str:
    return f"{ARGUMENT[side]} = {as_float(x):.10g}"


def shape_of(pieces: Sequence[Piece], side: str, *, known_convex: bool) -> Shape:
    """Raises NotConvexError. `side` is "G" or "F"."""
    flats, kinks, seams = [], [], []
    unproved = [interval for piece in pieces for interval in piece.unproved]
    sampled_flat = False
    with balls.precision(balls.BITS):
        for piece in pieces:
            curvature = piece.derivatives[2]
            is_linear = NormalForm(piece.point).is_zero(curvature)
            if is_linear or _seems_linear(piece):
                flats.append(_flat(piece, side))
                sampled_flat |= not is_linear
            elif not known_convex:
                unproved += _require_no_negative(curvature, piece, side)
        for left, right in pairwise(pieces):
            level, slope = (jump(left, right, order) for order in (0, 1))
            if level.is_real:
                message = f"it jumps by {float(level.size):.3g} at {place(side, left.high)}"
                raise NotConvexError(f"{side} is not convex: {message}", as_float(left.high))
            if slope.is_real:
                kinks.append(_kink(left, right, slope.size, side))
            if level.is_rounding or slope.is_rounding:
                seams.append(Fraction(left.high))
    check = _describe(unproved, side)
    shape = Shape(tuple(kinks), tuple(flats), tuple(seams), None if known_convex else check, check)
    if sampled_flat:
        how = f"checked at {_SAMPLES} points of a piece that seems linear"
        return replace(shape, convexity_check=None if known_convex else how, check=how)
    return shape


def _seems_linear(piece: Piece) -> bool:
    if sign_at(piece.derivatives[2], piece.point):
        return False
    return not any(sign_at(piece.derivatives[2], x) for x in spread_over(*piece.interval, _SAMPLES))


def _flat(piece: Piece, side: str) -> Flat:
    low, high = map(as_float, piece.interval)
    slope = float(balls.at(piece.derivatives[1], piece.point))
    cause = f"{side} is linear from {place(side, low)} to {high:.10g}"
    if math.isinf(low) != math.isinf(high):
        cause = f"{side} is linear beyond {place(side, high if math.isinf(low) else low)}"
    return Flat(low, high, slope, cause)


def _require_no_negative(curvature: Node, piece: Piece, side: str) -> tuple[Interval, ...]:
    """Returns the intervals on which that could only be sampled."""
    found = zeros(curvature, *piece.interval)
    for low, high in pairwise([piece.low, *found.points, piece.high]):
        if sign_at(curvature, point := inner_point(low, high)) < 0:
            value, span = float(balls.at(curvature, point)), f"{as_float(low):.10g}"
            raise NotConvexError(
                f"{side} is not convex: {side}'' is {value:.3g} at {place(side, point)}, and it is "
                f"concave from {span} to {as_float(high):.10g}. Is a sign missing, or a domain?",
                as_float(point),
            )
    return found.unproved


def _kink(left: Piece, right: Piece, size: arb, side: str) -> Kink:
    x = as_float(left.high)
    before, after = float(left.limit(1, 1).value), float(right.limit(1, -1).value)
    change = f"from {before:.6g} to {after:.6g}"
    if f"{before:.6g}" == f"{after:.6g}":
        change = f"by {abs(size).str(3, radius=False)}"
    if not size > 0:
        message = f"its slope falls {change} at {place(side, x)}"
        raise NotConvexError(f"{side} is not convex: {message}", x)
    cause = f"{side} has a kink at {place(side, x)}: its slope jumps {change}"
    return Kink(x, before, max(after, math.nextafter(before, math.inf)), cause)


class Jump(NamedTuple):
    """How a derivative changes at a branch point, and whether rounded constants explain that."""

    size: arb
    is_rounding: bool = False

    @property
    def is_real(self) -> bool:
        return not (self.is_rounding or (self.size.is_finite() and self.size.contains(0)))


def jump(left: Piece, right: Piece, order: int) -> Jump:
    """The terms that both sides share are cancelled first, so that they cannot hide a small one."""
    before, after = left.derivatives[order], right.derivatives[order]
    try:
        ours, theirs = NormalForm(left.point).of(before), NormalForm(right.point).of(after)
        before = as_node({m: c for m, c in ours.items() if theirs.get(m) != c})
        after = as_node({m: c for m, c in theirs.items() if ours.get(m) != c})
    except TooLarge:
        pass
    size = limit(after, right.interval, -1).value - limit(before, left.interval, 1).value
    if not size.is_finite() or size.contains(0):
        return Jump(size)
    (a,), (b,) = balls.evaluate_all([before, after], [balls.blurred(left.high)], balls.blurred)
    return Jump(size, is_rounding=(a - b).is_finite() and a.overlaps(b))


def _describe(unproved: Iterable[Interval], side: str) -> str | None:
    spans = sorted({(as_float(low), as_float(high)) for low, high in unproved})
    if not spans:
        return None
    listed = " and ".join(f"[{low:.3g}, {high:.3g}]" for low, high in spans[:3])
    more = f" and {len(spans) - 3} more intervals" if len(spans) > 3 else ""
    return f"checked at sample points for {ARGUMENT[side]} in {listed}{more}, and proved elsewhere"
