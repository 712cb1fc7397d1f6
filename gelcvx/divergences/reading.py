"""Turn what a user wrote for G or F, in CVXPY, NumPy or SymPy, into a convex function."""

import math
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import Any

import cvxpy as cp

from gelcvx.arrays import as_floats
from gelcvx.divergences.convex import SAME_POINT
from gelcvx.divergences.shape import ARGUMENT, NotConvexError, place
from gelcvx.divergences.written import USUAL_CENTRE, Written
from gelcvx.expressions import balls
from gelcvx.expressions.constants import ROUNDING, as_float, is_irrational, meant
from gelcvx.expressions.from_cvxpy import Elementwise, Stated, on_exact_cones, read_cvxpy
from gelcvx.expressions.from_numpy import read_numpy
from gelcvx.expressions.functions import Unsupported
from gelcvx.expressions.graph import Interval, Node
from gelcvx.expressions.pieces import Piece, pieces_of

#: A function of one argument, or a SymPy expression in one symbol.
Spelling = Callable[[Any], Any] | Any
_LINE = (-math.inf, math.inf)


def read_side(spelling: Spelling, side: str, domain: Any = None) -> Written:
    """`side` is "G" or "F". With no `domain`, it is the stretch on which the formula has values."""
    stated = None if domain is None else _as_domain(domain, side)
    try:
        return _by_dcp_rules(spelling, side, stated) or _as_on_paper(spelling, side, stated)
    except Unsupported as error:
        raise ValueError(
            f"{side} uses {error}. That is not supported: write {side} for one number, with "
            "arithmetic, powers, logarithms, exponentials, hyperbolic functions and conditions."
        ) from None


def _as_domain(domain: Any, side: str) -> Interval:
    if not isinstance(domain, tuple | list) or len(domain) != 2:
        raise ValueError(f"the domain of {side} must be a pair (low, high), not {domain!r}")
    ends = [infinite if end is None else end for end, infinite in zip(domain, _LINE, strict=True)]
    low, high = as_floats(ends, "domain").tolist()
    if not low < high:
        raise ValueError(f"the domain of {side} must have low < high, not {domain!r}")
    return meant(low), meant(high)


def _in_cvxpy(spelling: Spelling, x: cp.Variable) -> cp.Expression | None:
    """The function's value at a CVXPY variable, if it has one."""
    try:
        # CVXPY takes x * log(x) for a matrix product, and warns.
        with warnings.catch_warnings(action="ignore"):
            expression = spelling(x)
    except Exception:  # it is written for another library, whose reader reports any fault
        return None
    if not isinstance(expression, cp.Expression):
        return None
    return on_exact_cones(lambda _: expression, x)[0]


def _by_dcp_rules(spelling: Spelling, side: str, stated: Interval | None) -> Written | None:
    """A spelling that CVXPY can take as it is. It has CVXPY's domain, where w**3 needs w ≥ 0."""
    x = cp.Variable(3)
    expression = _in_cvxpy(spelling, x)
    if expression is None or expression.shape != x.shape or not expression.is_convex():
        return None
    formula = read_cvxpy(expression, x)
    if formula.is_constant:
        return None
    terms: Elementwise = partial(on_exact_cones, spelling)
    if stated is not None:
        pieces = _within(formula, stated)
        if any(piece.branch is None for piece in pieces):
            return None
        return Written.of(side, pieces, partial(_restricted, terms, pieces[0].low, pieces[-1].high))
    for run in _runs(pieces_of(formula)):
        if run[0].low < USUAL_CENTRE[side] < run[-1].high:
            return Written.of(side, run, terms)
    return None


def _restricted(terms: Elementwise, low: Any, high: Any, x: cp.Expression) -> Stated:
    expression, constraints = terms(x)
    if math.isfinite(low):
        constraints.append(x >= float(low))
    if math.isfinite(high):
        constraints.append(x <= float(high))
    return expression, constraints


def _as_on_paper(spelling: Spelling, side: str, stated: Interval | None) -> Written:
    formula = _formula(spelling, side)
    if stated is None:
        runs = _runs(pieces_of(formula))
    else:
        runs = _runs(_within(formula, stated))
        _require_whole(runs, stated, side)
    if not runs:
        raise ValueError(f"{side} has no finite value on any interval")
    centre = USUAL_CENTRE[side]
    runs.sort(key=lambda run: max(run[0].low - centre, centre - run[-1].high))
    if len(runs) == 1 or runs[0][0].low < centre < runs[0][-1].high:
        return _proved_convex(formula, runs[0], side)
    # The centre is in none of them, as for 1/v. The convex one is meant, if there is just one.
    found, faults = [], []
    for run in runs:
        try:
            found.append(_proved_convex(formula, run, side))
        except NotConvexError as fault:
            faults.append(fault)
    if len(found) > 1:
        choices = " or ".join("({:.6g}, {:.6g})".format(*map(as_float, w.domain)) for w in found)
        raise ValueError(f"{side} is convex on separate intervals; give domain={choices}")
    if not found:
        raise faults[0]
    return found[0]


def _formula(spelling: Spelling, side: str) -> Node:
    """Try each library in turn. SymPy can be the one only if the user has loaded it."""
    sympy = sys.modules.get("sympy")
    if sympy is not None and isinstance(spelling, sympy.Basic):
        return _from_sympy(spelling)
    if not callable(spelling):
        raise TypeError(f"{side} must be a function or a SymPy expression, not {spelling!r}")
    try:
        return read_numpy(spelling)
    except Unsupported:
        raise
    except Exception as error:
        failure = error
    for x in (cp.Variable(), cp.Variable(3)):
        if (expression := _in_cvxpy(spelling, x)) is not None:
            return read_cvxpy(expression, x)
    if sympy is not None and (expression := _in_sympy(spelling, sympy)) is not None:
        return _from_sympy(expression)
    raise TypeError(
        f"{side} could not be read as a formula in {ARGUMENT[side]}: {failure}"
    ) from failure


def _in_sympy(spelling: Spelling, sympy: Any) -> Any:
    try:
        expression = spelling(sympy.Symbol("x", real=True))
    except Exception:  # the error from NumPy is the likelier to help
        return None
    return expression if isinstance(expression, sympy.Basic) else None


def _from_sympy(expression: Any) -> Node:
    from gelcvx.expressions.from_sympy import read_sympy  # SymPy is slow to load

    return read_sympy(expression)


def _within(formula: Node, stated: Interval) -> list[Piece]:
    """The pieces on a stated domain. An end such as log 2 gives way to the formula's own."""
    (low, high), share = stated, Fraction(ROUNDING)
    room = [0 if math.isinf(end) else share * max(end, -end) for end in stated]
    pieces = pieces_of(formula, low - room[0], high + room[1])
    if len(pieces) > 1 and pieces[0].high <= low + room[0]:
        pieces = pieces[1:]
    else:
        pieces[0] = replace(pieces[0], low=low)
    if len(pieces) > 1 and pieces[-1].low >= high - room[1]:
        return pieces[:-1]
    return [*pieces[:-1], replace(pieces[-1], high=high)]


def _runs(pieces: list[Piece]) -> list[list[Piece]]:
    """The longest stretches of pieces on which the formula is finite."""
    runs: list[list[Piece]] = []
    for piece in pieces:
        if piece.branch is None:
            continue
        if runs and runs[-1][-1].high == piece.low and not _has_a_pole(runs[-1][-1], piece):
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return runs


def _has_a_pole(left: Piece, right: Piece) -> bool:
    return not (left.limit(0, 1).value.is_finite() and right.limit(0, -1).value.is_finite())


def _require_whole(runs: list[list[Piece]], stated: Interval, side: str) -> None:
    ends = [stated[0], *(end for run in runs for end in (run[0].low, run[-1].high)), stated[1]]
    for j, (low, high) in enumerate(zip(ends[::2], ends[1::2], strict=True)):
        is_inside = 0 < j < len(runs)
        if is_inside or not math.isclose(as_float(low), as_float(high), rel_tol=2 * ROUNDING):
            where = f"from {place(side, low)} to {as_float(high):.10g}"
            if low == high:
                where = f"at {place(side, low)}"
            raise ValueError(f"{side} has no finite value {where}, which is inside its domain")


def _proved_convex(formula: Node, pieces: list[Piece], side: str) -> Written:
    written = Written.of(side, pieces, None)
    _ = written.shape  # which raises unless the function is convex
    for _, piece in pairwise(pieces):
        if math.isnan(written.exactly_at(0, piece.low)) and not is_irrational(piece.low):
            raise ValueError(
                f"{side} is 0/0 or 0·∞ at {place(side, piece.low)}, so floats lose its digits near "
                "there. Write it in a form that has a value at that point."
            )
    _require_no_stray_point(formula, written)
    return written


def _require_no_stray_point(formula: Node, written: Written) -> None:
    """Pieces are open, so each point between two is checked too. An end may lie above its limit."""
    for x in (written.domain[0], *(piece.high for piece in written.pieces)):
        if math.isinf(x) or is_irrational(x):
            continue
        with balls.precision(balls.BITS):
            given, limit = float(balls.at(formula, x)), written.exactly_at(0, x)
        is_stray = given < limit if x in written.domain else math.isfinite(given - limit)
        if is_stray and not math.isclose(given, limit, rel_tol=SAME_POINT, abs_tol=SAME_POINT):
            where = f"at {place(written.side, x)}, and tends to {limit:.10g} there"
            message = f"{written.side} is not convex: it is {given:.10g} {where}"
            raise NotConvexError(message, as_float(x))
