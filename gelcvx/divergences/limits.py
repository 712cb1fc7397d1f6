"""Where a formula's domain ends, and what it tends to there."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from flint import arb

from gelcvx.divergences import balls
from gelcvx.divergences.symbolic import Node, Number, X, split

_BITS = 1500
_PROBES = (160, 320, 480)  # binary orders of magnitude at which a limit is sampled


def value_at(formula: Node, x: Number) -> float:
    """The formula at one exact point, free of rounding; NaN where it is undefined."""
    with balls.precision(_BITS):
        value = _ball_at(formula, x)
        return float(value) if value.is_finite() else math.nan


def domain_end(guards: Sequence[Node], centre: Fraction, side: int) -> Number:
    """The end, on one `side` (±1) of `centre`, of the interval where no guard is negative."""
    ends = (_guard_end(guard, centre, side) for guard in guards)
    return side * min((side * end for end in ends), default=math.inf)


def _guard_end(guard: Node, centre: Fraction, side: int) -> Number:
    inner, a, b = split(guard)
    if inner is X:
        return -b / a if a * side < 0 else side * math.inf
    with balls.precision(_BITS):
        return _last(lambda x: _ball_at(guard, x) >= 0, centre, side)


def tail_start(slope: Node, curvature: Node, side: int) -> Number:
    """Where a convex function turns linear for good on one `side`; infinite if it never does."""
    far = side * Fraction(2) ** _PROBES[0]
    with balls.precision(_BITS):
        if not _ball_at(curvature, far).is_zero():
            return side * math.inf
        final = _ball_at(slope, far)
        return _last(lambda x: not _ball_at(slope, x).overlaps(final), -far, side)


def _ball_at(formula: Node, x: Number) -> arb:
    return balls.evaluate(formula, [balls.ball(x)])[0]


def _last(holds: Callable[[Fraction], bool], inside: Fraction, side: int) -> Number:
    """The end, on one `side` of `inside`, of the interval where a property holds."""
    outside = side * Fraction(2) ** _PROBES[0]
    if holds(outside):
        return side * math.inf
    for _ in range(_PROBES[0] + _PROBES[-1] + 100):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    simple = inside.limit_denominator(2**64)
    return simple if abs(simple - inside) <= abs(outside - inside) else inside


def limit(formula: Node, end: Number, side: int, trend: int) -> Number:
    """The limit of a monotone formula as x moves to `end` in the direction `side`.

    `trend` is the sign of the limit if that is infinite. Aitken's extrapolation is exact for
    a power law, and a logarithm shows as differences that do not shrink.
    """
    two = Fraction(2)
    points = [side * two**j if math.isinf(end) else end - side / two**j for j in _PROBES]
    with balls.precision(_BITS):
        a, b, c = balls.evaluate(formula, [balls.ball(x) for x in points])
        if not abs(c - b) < arb(2) ** -100:
            if not abs(c - b) < 0.999 * abs(b - a):
                return trend * math.inf
            c -= (c - b) * (c - b) / ((c - b) - (b - a))
        value = Fraction(float(c))
    simple = value.limit_denominator(10**6)
    return simple if abs(simple - value) < 1e-15 * (1 + abs(value)) else value
