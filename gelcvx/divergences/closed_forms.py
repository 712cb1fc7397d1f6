"""G, g, F and f as SymPy expressions. A derived side needs the inverse of the other's slope."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import singledispatch
from typing import NamedTuple

import numpy as np
import sympy as sp

from gelcvx.divergences.combination import Combination
from gelcvx.divergences.convex import Conjugate, Convex
from gelcvx.divergences.written import Written
from gelcvx.expressions import graph
from gelcvx.expressions.constants import as_float, inner_point
from gelcvx.expressions.inversion import inverses
from gelcvx.expressions.to_sympy import number, spellings, tidied

SYMBOLS = {"G": sp.Symbol("v", real=True), "F": sp.Symbol("omega", real=True)}
#: A formula must give the function's own numbers to this share,
_CONFIRMED = 1e-9
#: at these shares of the way from the middle of its stretch to each end, or 4 to an infinite one.
_SHARES, _REACH = (0.013, 0.31, 0.67, 0.93), 4.0
#: With more stretches than this, a formula would say less than a plot.
_MOST_STRETCHES = 12
#: A tidier form can open the way to another, so many times.
_ROUNDS = 3


class Stretch(NamedTuple):
    """The function and its slope on an interval."""

    low: float
    high: float
    value: sp.Expr
    slope: sp.Expr


class _NoFormula(ArithmeticError):
    pass


def closed_forms(function: Convex) -> tuple[sp.Expr, sp.Expr] | None:
    """The function and its slope, inside its domain; None if no formula is confirmed."""
    try:
        stretches = _stretches(function)
    except _NoFormula:
        return None
    x = SYMBOLS[function.side]
    conditions = [*(x <= number(stretch.high) for stretch in stretches[:-1]), True]
    values, slopes = [s.value for s in stretches], [s.slope for s in stretches]
    return (
        sp.Piecewise(*zip(values, conditions, strict=True)),
        sp.Piecewise(*zip(slopes, conditions, strict=True)),
    )


def _samples(low: float, high: float, centre: float) -> list[float]:
    middle = centre if low < centre < high else float(inner_point(*map(graph.exact, (low, high))))
    ends = [middle + math.copysign(_REACH, end) if math.isinf(end) else end for end in (low, high)]
    return [middle + share * (end - middle) for end in ends for share in _SHARES]


def _shortest(
    candidates: Iterable[sp.Expr], function: Convex, order: int, low: float, high: float
) -> sp.Expr:
    """The shortest candidate, as it is or tidied, that has the function's own numbers."""
    x, points = SYMBOLS[function.side], np.array(_samples(low, high, float(function.centre)))
    wanted = function.jet(points)[order]
    points, wanted = points[np.isfinite(wanted)], wanted[np.isfinite(wanted)]

    def is_confirmed(expression: sp.Expr) -> bool:
        for point, value in zip(points, wanted, strict=True):
            found = expression.xreplace({x: sp.Float(point, 30)}).evalf(30)
            if not (found.is_Number and abs(float(found) - value) <= _CONFIRMED * (1 + abs(value))):
                return False
        return len(points) > 0

    best = [candidate for candidate in candidates if is_confirmed(candidate)]
    if not best:
        raise _NoFormula
    for _ in range(_ROUNDS):
        forms = dict.fromkeys(form for c in best for form in (c, *tidied(c, x, points[0])))
        shortest = next(filter(is_confirmed, sorted(forms, key=lambda form: len(str(form)))))
        if best == [shortest]:
            break
        best = [shortest]
    return best[0]


def _stretch(
    function: Convex, low: float, high: float, values: list[sp.Expr], slopes: list[sp.Expr]
) -> Stretch:
    value = _shortest(values, function, 0, low, high)
    slopes = [*slopes, value.diff(SYMBOLS[function.side])]
    return Stretch(low, high, value, _shortest(slopes, function, 1, low, high))


@singledispatch
def _stretches(function: Convex) -> list[Stretch]:
    raise _NoFormula


@_stretches.register
def _of_a_formula(function: Written) -> list[Stretch]:
    if len(function.stretches) > _MOST_STRETCHES:
        raise _NoFormula
    x, found = SYMBOLS[function.side], []
    for piece in function.stretches:
        values, slopes = (spellings(f, x, piece.point) for f in piece.derivatives[:2])
        found.append(_stretch(function, as_float(piece.low), as_float(piece.high), values, slopes))
    return found


@_stretches.register
def _of_a_combination(function: Combination) -> list[Stretch]:
    x, (slope, constant) = SYMBOLS[function.side], map(number, function.line)
    sums = [(*map(as_float, function.domain), slope * x + constant)]
    for term in function.terms:
        inner = {SYMBOLS[term.function.side]: number(term.stretch) * x + number(term.shift)}
        parts = [
            (term.outer(s.low), term.outer(s.high), number(term.weight) * s.value.xreplace(inner))
            for s in _stretches(term.function)
        ]
        pairs = ((max(a, c), min(b, d), u + w) for a, b, u in sums for c, d, w in parts)
        sums = [(float(low), float(high), value) for low, high, value in pairs if low < high]
    return [_stretch(function, low, high, [value], []) for low, high, value in sums]


@_stretches.register
def _of_a_conjugate(function: Conjugate) -> list[Stretch]:
    source, y = function.source, SYMBOLS[function.side]
    x, parts, found = SYMBOLS[source.side], _stretches(source), []
    for flat in function.shape.flats:
        part = next(part for part in parts if part.low <= flat.slope <= part.high)
        corner = number(flat.slope)
        levels = [part.value.subs(x, corner), number(source.level(flat.slope)[0])]
        values = [corner * y - level for level in levels]
        found.append(_stretch(function, flat.low, flat.high, values, [corner]))
    for part in parts:
        if part.slope.has(x):
            low, high = _slopes_of(source, part)
            best = _shortest(inverses(part.slope, x, y), function, 1, low, high)
            values = [y * best - part.value.xreplace({x: best})]
            found.append(_stretch(function, low, high, values, [best]))
    return sorted(found, key=lambda stretch: stretch.low)


def _slopes_of(function: Convex, part: Stretch) -> tuple[float, float]:
    """The slopes at the two ends of a stretch, from inside it."""
    low, high = function.slope_range
    x = SYMBOLS[function.side]
    if part.low > as_float(function.domain[0]):
        low = float(part.slope.subs(x, number(part.low)))
    if part.high < as_float(function.domain[1]):
        high = float(part.slope.subs(x, number(part.high)))
    return low, high
