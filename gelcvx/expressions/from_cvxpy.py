"""Read a CVXPY expression as a formula, and rewrite it on exact cones."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power
from cvxpy.utilities.power_tools import is_power2

from gelcvx.expressions import functions, graph
from gelcvx.expressions.functions import Unsupported
from gelcvx.expressions.graph import Node, X

#: A CVXPY expression with the constraints that must hold beside it.
Stated = tuple[cp.Expression, list[cp.Constraint]]
#: Writes a function of each entry of a vector.
Elementwise = Callable[[cp.Expression], Stated]

_ATOMS: dict[str, Any] = {
    "AddExpression": lambda *args: sum(args, graph.lift(0)),
    "NegExpression": operator.neg,
    "multiply": operator.mul,
    "DivExpression": operator.truediv,
    "Promote": lambda u: u,
    "abs": functions.absolute,
    "asinh": functions.arcsinh,
    "atanh": functions.arctanh,
    "entr": functions.entr,
    "exp": graph.exp,
    "kl_div": functions.kl_div,
    "log": functions.log,
    "log1p": functions.log1p,
    "logistic": functions.softplus,
    "maximum": lambda *args: reduce(functions.maximum, args),
    "minimum": lambda *args: reduce(functions.minimum, args),
    "rel_entr": functions.rel_entr,
    "sinh": functions.sinh,
    "tanh": functions.tanh,
    "xexp": lambda u: _if_not_negative(u, u * graph.exp(u)),
}
#: What users call the atoms whose classes have another name.
_NAMES = {"PartialProblem": "partial_optimize", "SuppFuncAtom": "suppfunc"}


def on_exact_cones(spelling: Callable[[cp.Expression], cp.Expression], x: cp.Expression) -> Stated:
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
    if (name := type(expression).__name__) in _NAMES:
        raise Unsupported(f"`{_NAMES[name]}`")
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


def _if_not_negative(argument: Node, value: Node) -> Node:
    return graph.select(-argument, math.inf, value)


def _huber(u: Node, M: Fraction) -> Node:
    return 2 * functions.huber(graph.lift(M), u)


def _constant(expression: cp.Expression) -> Fraction:
    if expression.parameters():
        raise Unsupported(f"the CVXPY parameter {expression}")
    values = np.unique(expression.value)
    if len(values) != 1 or np.iscomplexobj(values) or not np.isfinite(values[0]):
        raise Unsupported(f"the constant {values}, which is not one finite number")
    return Fraction(float(values[0]))


def read_cvxpy(expression: cp.Expression, x: cp.Variable) -> Node:
    """The formula of an elementwise expression in x. It is +∞ outside its atoms' domains."""
    if isinstance(expression, cp.Variable):
        if expression.id != x.id:
            raise Unsupported("a CVXPY variable other than its argument")
        return X
    if not expression.variables():
        return graph.lift(_constant(expression))
    name = type(expression).__name__
    if name not in (*_ATOMS, "Power", "HuberAtom", "HuberPerspectiveAtom"):
        raise Unsupported(f"the atom `{name}`")
    args = [read_cvxpy(arg, x) for arg in expression.args]
    if name == "HuberPerspectiveAtom":
        value = _huber(args[0] / args[1], _constant(expression.M)) * args[1]
        return _if_not_negative(args[1], value)
    if name == "HuberAtom":
        return _huber(args[0], _constant(expression.M))
    if name != "Power":
        return _ATOMS[name](*args)
    if expression.p.parameters():
        raise Unsupported(f"the CVXPY parameter {expression.p}")
    p = _exponent(expression)
    if p.denominator == 1 and (p == 0 or (p > 0 and is_power2(int(p)))):
        return args[0] ** p
    return _if_not_negative(args[0], args[0] ** p)
