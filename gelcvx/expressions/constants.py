"""Which of a formula's numbers are exact, and which are the rounding of something else.

A formula on paper has constants such as 1/3, 0.05 and log 2. The first two can be recognised in
their floats. The last cannot, so pieces that meet on paper miss each other by a rounding error.
"""

import math
import sys
from fractions import Fraction

from gelcvx.expressions.graph import Number

#: The relative error that a constant may have picked up on its way through float arithmetic.
ROUNDING = 2.0**-46
#: A number is simple if it has at most so many digits, or if its numerator times its denominator
#: is at most so large. A float that rounds something else is that simple once in a million.
_DIGITS, _PRODUCT = 8, 10**9
_LARGEST_DENOMINATOR = 10**4
#: 1 − 2/3 is not the float of 1/3, but it is within this many units in the last place.
_NEAR_ENOUGH = 2
#: Two branch points that share so many bits are one. An irrational one is held to more than that.
SAME_BITS = 200


def as_float(value: Number | int) -> float:
    """The nearest float, which may be infinite."""
    if not -sys.float_info.max <= value <= sys.float_info.max:
        return math.inf if value > 0 else -math.inf
    return float(value)


def is_simple(value: Fraction) -> bool:
    if abs(value.numerator) * value.denominator <= _PRODUCT:
        return True
    return math.isfinite(near := as_float(value)) and Fraction(f"{near:.{_DIGITS}g}") == value


def is_irrational(point: Number) -> bool:
    """Whether a branch point has so many digits that it can only stand for one close by."""
    if isinstance(point, float):
        return False
    return min(abs(point.numerator), point.denominator).bit_length() > SAME_BITS


def meant(value: float) -> Number:
    """The simple number that a float stands for, or else the float's own value."""
    if math.isinf(value):
        return value
    exact = Fraction(value)
    for simple in (exact.limit_denominator(_LARGEST_DENOMINATOR), Fraction(f"{value:.{_DIGITS}g}")):
        if is_simple(simple) and abs(simple - exact) <= _NEAR_ENOUGH * math.ulp(value):
            return simple
    return exact


def inner_point(low: Number, high: Number) -> Fraction:
    """A plain number well inside an interval."""
    if low == -math.inf:
        return Fraction(0) if high == math.inf else Fraction(high - max(1, high, -high))
    if high == math.inf:
        return Fraction(low + max(1, low, -low))
    middle, room = Fraction(low + high) / 2, Fraction(high - low) / 4
    grid = Fraction(2) ** (room.numerator.bit_length() - room.denominator.bit_length() - 1)
    return round(middle / grid) * grid
