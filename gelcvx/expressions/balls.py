"""Evaluate formulas in ball arithmetic: each result contains the true value, or is NaN.

That holds where the formula is defined; callers check the domain.
"""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction

from flint import arb, ctx, fmpq

from gelcvx.checker.precision import precision as precision
from gelcvx.expressions.compiler import Tape
from gelcvx.expressions.constants import ROUNDING, is_simple
from gelcvx.expressions.graph import Inverse, Node, Number, X, lift, rebuilt, root, walk

#: The precision at which formulas are analysed.
BITS = 512
Constant = Callable[[Number], arb]
_NAN = arb("nan")


def ball(value: Number | int) -> arb:
    if isinstance(value, Fraction):
        return arb(fmpq(value.numerator, value.denominator))
    return arb(value)


def blurred(value: Number) -> arb:
    """A ball that holds the number which a constant stands for, if it is a rounded one."""
    if isinstance(value, float) or is_simple(Fraction(value)):
        return ball(value)
    return ball(value) * arb(1, ROUNDING)


def rational(x: arb) -> Fraction:
    """The midpoint of a finite ball."""
    mantissa, exponent = x.mid().man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


def at(formula: Node, x: Number) -> arb:
    """The formula at one exact point. Its rational parts are worked out with no rounding."""
    exact, values = {X: lift(x)}, {X: ball(x)}
    for node in walk(formula):
        if node.op == "select" and node.args[0] in exact:
            chosen = node.args[1 if exact[node.args[0]].data[0] > 0 else 2]
            values[node] = values[chosen]
            if chosen in exact:
                exact[node] = exact[chosen]
        elif node is not X:
            is_rational = all(arg in exact for arg in node.args)
            folded = rebuilt(node, [exact[arg] for arg in node.args]) if is_rational else node
            if folded.op == "const":
                exact[node], values[node] = folded, ball(folded.data[0])
            else:
                (values[node],) = apply(node, [[values[arg]] for arg in node.args])
    return values[formula]


def evaluate(formula: Node, xs: list[arb], constant: Constant = ball) -> list[arb]:
    """The formula at each ball in `xs`, at the current precision."""
    return evaluate_all([formula], xs, constant)[0]


def evaluate_all(
    formulas: Sequence[Node], xs: list[arb], constant: Constant = ball
) -> list[list[arb]]:
    """Several formulas, with shared work done once. `constant` turns their numbers into balls."""
    values = {X: xs}
    for node in walk(*formulas):
        if node.op == "const":
            values[node] = [constant(node.data[0])] * len(xs)
        elif node is not X:
            values[node] = apply(node, [values[arg] for arg in node.args], constant)
    return [values[formula] for formula in formulas]


def apply(node: Node, args: list[list[arb]], constant: Constant = ball) -> list[arb]:
    """One operation, on the values of its arguments."""
    match node.op:
        case "affine":
            a, b = map(constant, node.data)
            scaled = args[0] if a == 1 else [a * u for u in args[0]]
            return scaled if b.is_zero() else [u + b for u in scaled]
        case "add" | "mul":
            return list(map(getattr(operator, node.op), *args))
        case "pow":
            return _power(args[0], constant(node.data[0]))
        case "log":
            return list(map(arb.log1p if node.data[0] else arb.log, args[0]))
        case "exp":
            return list(map(arb.expm1 if node.data[0] else arb.exp, args[0]))
        case "xlogx":
            return list(map(_xlogx, args[0]))
        case "select":
            zero = arb(0)
            return [
                u if c > zero else w if c <= zero else u.union(w) if c.is_finite() else _NAN
                for c, u, w in zip(*args, strict=True)
            ]
    return _roots(node.data[0], args[0])


def _power(us: list[arb], exponent: arb) -> list[arb]:
    if exponent == 2:
        return [u * u for u in us]
    if exponent < 0:
        return [u**exponent for u in us]
    # FLINT gives NaN for the power of a ball that holds 0; the size of the result is still known.
    return [
        arb(0, (u.abs_upper() ** exponent).upper())
        if u.contains(0) and u.is_finite()
        else u**exponent
        for u in us
    ]


def _xlogx(u: arb) -> arb:
    """An end such as 1/3 is no float, so u can be a ball around 0. There |u·log u| ≤ √u."""
    return arb(0, u.abs_upper().sqrt().upper()) if u.contains(0) and u < 1 else u * u.log()


def _roots(inverse: Inverse, targets: list[arb]) -> list[arb]:
    """Balls around the roots, each proved by the slope's sign on both sides of it."""
    low, high = ball(inverse.low), ball(inverse.high)
    least, greatest = ball(inverse.least_slope), ball(inverse.greatest_slope)
    roots, rows = [_NAN] * len(targets), []
    for i, target in enumerate(targets):
        if target <= least or target >= greatest:
            end = low if target <= least else high
            roots[i] = end if end.is_finite() else _NAN
        elif target.is_finite():
            rows.append(i)
    if rows:
        wanted = [targets[i] for i in rows]
        brackets = _widen(inverse, wanted, _approach(inverse, wanted))
        for i, (left, right) in zip(rows, _narrow(inverse, wanted, brackets), strict=True):
            roots[i] = left.union(right)
    return roots


def _approach(inverse: Inverse, targets: list[arb]) -> list[arb]:
    """Points near the roots: Newton's steps from the roots in floats."""
    low, high, start = ball(inverse.low), ball(inverse.high), ball(inverse.start)
    (guesses,) = Tape(root(X, inverse))([float(t) for t in targets])
    xs = [arb(guess) if math.isfinite(guess) else start.mid() for guess in guesses.tolist()]
    # A root can be nearer to an end than floats can tell.
    hair = arb(2) ** (8 - ctx.prec)
    ends = [None if low < x < high else high if x > start else low for x in xs]
    xs = [x if e is None else (e + (start - e) * hair).mid() for x, e in zip(xs, ends, strict=True)]
    rows, settled = list(range(len(xs))), arb(2) ** (-2 * ctx.prec // 3)
    for _ in range(ctx.prec.bit_length()):
        jets = evaluate_all([inverse.slope, inverse.curvature], [xs[i] for i in rows])
        moving = []
        for i, slope, curvature in zip(rows, *jets, strict=True):
            step = ((slope - targets[i]) / curvature).mid()
            new, size = (xs[i] - step).mid(), abs(step / (1 + abs(xs[i])))
            if low < new < high and size < 1e-6:
                xs[i] = new
                moving += [i] * (size > settled)
        rows = moving
    return xs


def _finest(x: arb, target: arb, unit: arb) -> arb:
    return ((1 + abs(x)) * unit + target.rad()).upper()


def _widen(inverse: Inverse, targets: list[arb], xs: list[arb]) -> list[tuple[arb, arb]]:
    """Grow an interval around each point until it is proved to hold the root."""
    low, high, unit = ball(inverse.low), ball(inverse.high), arb(2) ** (8 - ctx.prec)
    radii = {i: _finest(x, targets[i], unit) for i, x in enumerate(xs)}
    brackets = [(_NAN, _NAN)] * len(xs)
    for _ in range(ctx.prec // 4):
        lefts = [(xs[i] - radius).lower() for i, radius in radii.items()]
        rights = [(xs[i] + radius).upper() for i, radius in radii.items()]
        slopes = evaluate(inverse.slope, lefts), evaluate(inverse.slope, rights)
        for i, left, right, below, above in zip(list(radii), lefts, rights, *slopes, strict=True):
            if (left <= low or below <= targets[i]) and (right >= high or above >= targets[i]):
                brackets[i] = low if left <= low else left, high if right >= high else right
                del radii[i]
            else:
                radii[i] *= 2**16
        if not radii:
            break
    return brackets


def _narrow(
    inverse: Inverse, targets: list[arb], brackets: list[tuple[arb, arb]]
) -> list[tuple[arb, arb]]:
    """Bisect where Newton's steps did not arrive: at a kink, or very near an end."""
    unit, rows = arb(2) ** (32 - ctx.prec), list(range(len(targets)))
    while rows := [
        i
        for i in rows
        if brackets[i][1] - brackets[i][0] > 4 * _finest(brackets[i][0], targets[i], unit)
    ]:
        middles = [((brackets[i][0] + brackets[i][1]) / 2).mid() for i in rows]
        decided = []
        for i, middle, slope in zip(rows, middles, evaluate(inverse.slope, middles), strict=True):
            if slope <= targets[i] or slope >= targets[i]:
                left, right = brackets[i]
                brackets[i] = (middle, right) if slope <= targets[i] else (left, middle)
                decided.append(i)
        rows = decided
    return brackets
