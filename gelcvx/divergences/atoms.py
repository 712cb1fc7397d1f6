"""Read a user's CVXPY expression as a formula, and rewrite it on exact cones."""

import math
import re
import warnings
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power
from cvxpy.utilities.power_tools import is_power2

from gelcvx.divergences import limits
from gelcvx.divergences import symbolic as sym
from gelcvx.divergences.convex import Convex, Stated, stated
from gelcvx.divergences.symbolic import Node, X

Spelling = Callable[[cp.Expression], cp.Expression]

_REWRITES = """Usual rewrites:
  a / x                 a * cp.inv_pos(x)
  2*v / (2 - v)         4 * cp.inv_pos(2 - v) - 2
  x * log(x)            -cp.entr(x), or cp.kl_div(x, 1) + x - 1
  x * x                 cp.square(x)
  (sqrt(x) - 1)**2      x - 2 * cp.sqrt(x) + 1    (expand the square)
  log(1 + exp(x))       cp.logistic(x)
  x * exp(x), x ≥ 0     cp.xexp(cp.pos(x))
  cosh(x)               (cp.exp(x) + cp.exp(-x)) / 2
Each term must be convex by itself, and a convex atom may take a convex argument only where it
increases."""


def _maximum(u: Node, w: Node) -> Node:
    return sym.select(u - w, u, w)


def _relative_entropy(u: Node, w: Node) -> Node:
    return sym.xlogx(u) - u * sym.log(w)


def _huber(u: Node, M: Fraction) -> Node:
    size = _maximum(u, -u)
    return sym.select(size - M, size * (2 * M) - M * M, u**2)


_FORMULAS: dict[str, Any] = {
    "AddExpression": lambda *args: sum(args),
    "NegExpression": lambda u: -u,
    "multiply": lambda u, w: u * w,
    "DivExpression": lambda u, w: u / w,
    "Promote": lambda u: u,
    "abs": lambda u: _maximum(u, -u),
    "entr": lambda u: -sym.xlogx(u),
    "exp": sym.exp,
    "kl_div": lambda u, w: _relative_entropy(u, w) - u + w,
    "log": sym.log,
    "log1p": lambda u: sym.log(u + 1),
    "logistic": lambda u: sym.select(u, u + sym.log(sym.exp(-u) + 1), sym.log(sym.exp(u) + 1)),
    "maximum": lambda *args: reduce(_maximum, args),
    "minimum": lambda *args: -reduce(_maximum, [-u for u in args]),
    "rel_entr": _relative_entropy,
    "xexp": lambda u: u * sym.exp(u),
}
_NONNEGATIVE_ARGUMENTS = {"entr", "kl_div", "log", "rel_entr", "xexp"}
_ATOMS = {*_FORMULAS, "Power", "PowerApprox", "HuberAtom", "HuberPerspectiveAtom"}


def from_spelling(spelling: Spelling, side: str) -> Convex:
    """The function that `spelling` writes in CVXPY. `side` is "G" or "F"."""
    letter, centre = ("v", Fraction(0)) if side == "G" else ("w", Fraction(1))
    if not callable(spelling):
        raise TypeError(f"{side} must be a function of a CVXPY expression, not {spelling!r}")
    x = cp.Variable(3, name=letter)
    try:
        # CVXPY takes x * log(x) for a matrix product and warns; the DCP message says it better.
        with warnings.catch_warnings(action="ignore"):
            expression = spelling(x)
    except Exception as error:
        raise TypeError(
            f"{side} failed on a CVXPY vector; write it with CVXPY's elementwise atoms "
            f"(cp.log, not np.log or math.log). The error was: {error}"
        ) from error
    if not isinstance(expression, cp.Expression) or expression.is_constant():
        raise TypeError(f"{side} must return a CVXPY expression in {letter}, not {expression!r}")
    guards: list[Node] = []
    expression = _exact_cones(expression, [])
    _require_dcp(expression, side)
    formula = _read(expression, x, guards, side)
    if expression.shape != x.shape:
        raise ValueError(f"{side} must keep the shape of {letter}, not make it {expression.shape}")
    domain = limits.domain_end(guards, centre, -1), limits.domain_end(guards, centre, 1)
    if not (domain[0] < centre < domain[1] and math.isfinite(limits.value_at(formula, centre))):
        raise ValueError(
            f"{side} must be finite on both sides of {letter} = {centre}. Note that cp.power(x, p) "
            "needs x ≥ 0 unless p is 2, 4, 8, …; cp.power(cp.abs(x), p) does not."
        )
    return stated(formula, domain, centre, partial(_terms, spelling))


def _terms(spelling: Spelling, x: cp.Expression) -> Stated:
    constraints: list[cp.Constraint] = []
    return _exact_cones(spelling(x), constraints), constraints


def _exponent(atom: Power) -> Fraction:
    """The exponent that the user meant: 5/3 for the float nearest to it."""
    p = float(atom.p.value)
    simple = Fraction(p).limit_denominator(1024)
    return simple if float(simple) == p else Fraction(p)


def _exact_cones(expression: cp.Expression, constraints: list[cp.Constraint]) -> cp.Expression:
    """CVXPY rounds exponents by default; use power cones, and state the domains they omit."""
    if not expression.args or not expression.variables():
        return expression
    if (hinges := _as_hinges(expression)) is not None:
        return _exact_cones(hinges, constraints)
    args = [_exact_cones(arg, constraints) for arg in expression.args]
    if not (isinstance(expression, Power) and isinstance(expression.p.value, np.ndarray | Real)):
        return expression.copy(args)
    (base,), p = args, _exponent(expression)
    if p > 1 and not (p.denominator == 1 and is_power2(int(p))) and not base.is_nonneg():
        if not base.is_affine():
            base = cp.pos(base)  # what CVXPY's monotonicity rule makes of a convex base
        elif p % 2 == 0:
            constraints.append(base >= 0)
    return cp.power(base, int(p) if p.denominator == 1 else float(p), approx=False)


def _as_hinges(expression: cp.Expression) -> cp.Expression | None:
    """cp.log_normcdf(u) is −Σ max(a_j − b_j·u, 0)², built from matrices: write it elementwise."""
    if type(expression).__name__ != "reshape":
        return None
    inner = expression.args[0]
    while type(inner).__name__ != "reshape":
        if not (varying := [arg for arg in inner.args if arg.variables()]):
            return None
        inner = varying[0]
    (u,) = inner.args
    if str(cp.log_normcdf(u)) != str(expression):
        return None
    lines = cp.log_normcdf(np.array([0.0, 1.0]))
    while type(lines).__name__ != "maximum":
        lines = lines.args[0]
    return -sum(cp.square(cp.pos(at_0 + (at_1 - at_0) * u)) for at_0, at_1 in lines.args[0].value)


def _require_dcp(expression: cp.Expression, side: str) -> None:
    if expression.is_convex():
        return
    if expression.is_concave():
        raise ValueError(
            f"{side} = {_text(expression)} is concave; it must be convex. Is a sign missing?"
        )
    while faulty := [arg for arg in expression.args if not arg.is_dcp()]:
        expression = faulty[0]
    if type(expression).__name__ != "MulExpression":
        _require_known(expression, side)
    parts = ", ".join(f"{_text(arg)} is {arg.curvature.lower()}" for arg in expression.args)
    raise ValueError(
        f"{side} does not follow CVXPY's DCP rules at `{_text(expression)}` (the atom "
        f"{type(expression).__name__}; {parts}).\n{_REWRITES}"
    )


def _text(expression: cp.Expression) -> str:
    """The expression much as the user wrote it."""
    return re.sub(r"Promote\((.*?), \(3,\)\)", r"\1", str(expression)).replace(" @ ", " * ")


def _require_known(atom: cp.Expression, side: str) -> None:
    if (name := type(atom).__name__) not in _ATOMS:
        raise ValueError(
            f"{side} uses the atom `{name}`, which is not an elementwise convex or concave "
            f"atom. Write {side} for one number; gelcvx sums it over the rows."
        )


def _constant(expression: cp.Expression, side: str) -> Fraction:
    if expression.parameters():
        raise ValueError(f"{side} uses the CVXPY parameter {expression}; write a number instead")
    values = np.unique(expression.value)
    if len(values) != 1 or np.iscomplexobj(values) or not np.isfinite(values[0]):
        raise ValueError(f"each constant in {side} must be one finite number, not {values}")
    return Fraction(float(values[0]))


def _read(expression: cp.Expression, x: cp.Variable, guards: list[Node], side: str) -> Node:
    """The formula of an expression. `guards` gains the formulas that must not be negative."""
    if isinstance(expression, cp.Variable):
        if expression.id != x.id:
            raise ValueError(f"{side} may use no CVXPY variable but its argument")
        return X
    if not expression.variables():
        return sym.lift(_constant(expression, side))
    _require_known(expression, side)
    name, args = type(expression).__name__, [_read(a, x, guards, side) for a in expression.args]
    if name == "HuberPerspectiveAtom":
        guards.append(args[1])
        return _huber(args[0] / args[1], _constant(expression.M, side)) * args[1]
    if name == "HuberAtom":
        return _huber(args[0], _constant(expression.M, side))
    if name == "Power":
        p = _exponent(expression)
        if not (p.denominator == 1 and (p in (0, 1) or (p > 0 and is_power2(int(p))))):
            guards.append(args[0])
        if p > 1 and args[0].op == "select" and p % 2:
            return sym.select(args[0], args[0] ** p, 0)  # no 0·inf in the derivatives of pos(x)^p
        return args[0] ** p
    if name in _NONNEGATIVE_ARGUMENTS:
        guards.extend(args)
    elif name == "log1p":
        guards.append(args[0] + 1)
    return _FORMULAS[name](*args)
