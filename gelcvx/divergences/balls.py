"""Evaluate formulas in ball arithmetic: each result contains the true value, or is NaN."""

import math
import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

from flint import arb, ctx, fmpq

from gelcvx.divergences.symbolic import Inverse, Node, Number, X, root, walk
from gelcvx.divergences.tape import Tape

_PRECISION_LOCK = threading.RLock()


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """Work at `bits`. FLINT's precision is one global, so threads take turns."""
    with _PRECISION_LOCK, ctx.workprec(bits):
        yield


def ball(value: Number | int) -> arb:
    if isinstance(value, Fraction):
        return arb(fmpq(value.numerator, value.denominator))
    return arb(value)


def evaluate(formula: Node, xs: list[arb]) -> list[arb]:
    """The formula at each ball in `xs`, at the current precision."""
    values = {X: xs}
    for node in walk(formula):
        if node.op == "const":
            values[node] = [ball(node.data[0])] * len(xs)
        elif node is not X:
            values[node] = _apply(node, [values[arg] for arg in node.args])
    return values[formula]


def _apply(node: Node, args: list[list[arb]]) -> list[arb]:
    match node.op:
        case "affine":
            a, b = map(ball, node.data)
            return [a * u + b for u in args[0]]
        case "add" | "mul":
            return list(map(getattr(operator, node.op), *args))
        case "pow":
            return _power(args[0], node.data[0])
        case "log":
            return list(map(arb.log1p if node.data[0] else arb.log, args[0]))
        case "exp":
            return list(map(arb.expm1 if node.data[0] else arb.exp, args[0]))
        case "xlogx":
            return [u if u.is_zero() else u * u.log() for u in args[0]]
        case "select":
            zero = arb(0)
            return [
                u if c > zero else w if c <= zero else u.union(w)
                for c, u, w in zip(*args, strict=True)
            ]
    inverse = node.data[0]
    (guesses,) = Tape(root(X, inverse))([float(t) for t in args[0]])
    return [_root(inverse, t, guess) for t, guess in zip(args[0], guesses, strict=True)]


def _power(us: list[arb], p: Fraction) -> list[arb]:
    if p == 2:
        return [u * u for u in us]
    exponent = ball(p)
    if p < 0:
        return [u**exponent for u in us]
    # FLINT gives NaN for the power of a ball that holds 0; the size of the result is still known.
    return [
        (abs(u).upper() ** exponent).union(-(abs(u).upper() ** exponent))
        if u.contains(0) and not u.is_zero() and p.denominator == 1
        else u**exponent
        for u in us
    ]


def _root(inverse: Inverse, target: arb, guess: float) -> arb:
    """A ball around the root, proved by the slope's sign on both sides of it."""
    low, high = ball(inverse.low), ball(inverse.high)
    if math.isfinite(inverse.low) and target <= ball(inverse.least_slope):
        return low
    if math.isfinite(inverse.high) and target >= ball(inverse.greatest_slope):
        return high
    if not (math.isfinite(guess) and target.is_finite()):
        return arb("nan")
    x = arb(guess)
    if not low < x < high:  # the root is nearer to an end than floats can tell
        x = (x + (ball(inverse.start) - x) * 2.0**-60).mid()
    for _ in range(ctx.prec.bit_length()):
        (slope,), (curvature,) = evaluate(inverse.slope, [x]), evaluate(inverse.curvature, [x])
        new = (x - (slope - target) / curvature).mid()
        if not (low < new < high and abs(new - x) < 1e-6 * (1 + abs(x))) or new == x:
            break
        x = new
    radius = ((1 + abs(x)) * arb(2) ** (8 - ctx.prec) + target.rad()).upper()
    for _ in range(ctx.prec // 4):
        left, right = (x - radius).lower(), (x + radius).upper()
        below, above = evaluate(inverse.slope, [left, right])
        if (left <= low or below <= target) and (right >= high or above >= target):
            return left.max(low).union(right.min(high))
        radius *= 16
    return arb("nan")
