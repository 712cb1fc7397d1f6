"""Read a SymPy expression as a formula."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce

import sympy as sp

from gelcvx.expressions import functions, graph
from gelcvx.expressions.constants import meant
from gelcvx.expressions.functions import BY_NAME, Unsupported
from gelcvx.expressions.graph import Node, X

#: Operations on any number of arguments, and the others with their names in NumPy.
_REPEATED: dict[str, Callable[[Node, Node], Node]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": functions.maximum,
    "Min": functions.minimum,
    "And": functions.both,
    "Or": functions.either,
}
_NAMES = {
    **{name: name for name in ("exp", "log", "sinh", "cosh", "tanh", "sign")},
    **{f"a{name}": f"arc{name}" for name in ("sinh", "cosh", "tanh")},
    "Pow": "power",
    "Abs": "absolute",
    "Heaviside": "heaviside",
    "StrictGreaterThan": "greater",
    "StrictLessThan": "less",
    "GreaterThan": "greater_equal",
    "LessThan": "less_equal",
    "Equality": "equal",
    "Unequality": "not_equal",
    "Not": "logical_not",
}


def read_sympy(expression: sp.Basic) -> Node:
    """The formula in the expression's one symbol. A symbol's sign, if it has one, is kept."""
    if isinstance(expression, sp.Lambda):
        expression = expression.expr
    symbols = sorted(expression.free_symbols, key=str)
    if len(symbols) > 1:
        raise Unsupported(
            f"the symbols {', '.join(map(str, symbols))}, where all but one need a value"
        )
    formula = _read(expression)
    for symbol in symbols:
        if symbol.is_nonnegative or symbol.is_nonpositive:
            formula = graph.select(-X if symbol.is_nonnegative else X, math.inf, formula)
    return formula


def _read(expression: sp.Basic) -> Node:
    name = type(expression).__name__
    if expression.is_Symbol:
        return X
    if expression in (sp.true, sp.false):
        return graph.lift(int(bool(expression)))
    if expression is sp.nan or expression is sp.zoo:
        return graph.lift(math.inf)
    if expression is sp.E:
        return graph.exp(graph.lift(1))
    if expression.is_Rational:
        return graph.lift(Fraction(int(expression.p), int(expression.q)))
    if expression.is_Number or expression.is_NumberSymbol:
        return graph.lift(meant(float(expression)))
    if name == "Piecewise":
        formula = graph.lift(math.inf)
        for value, condition in reversed(expression.args):
            formula = graph.select(_read(condition), _read(value), formula)
        return formula
    if name == "ITE":
        return graph.select(*map(_read, expression.args))
    if name in _REPEATED:
        return reduce(_REPEATED[name], map(_read, expression.args))
    if name not in _NAMES:
        raise Unsupported(f"`{name}`")
    return BY_NAME[_NAMES[name]](*map(_read, expression.args))
