"""Linear equations in the parameters, typed as text such as ``"a + 2*b = c = -1e-3"``.

Python's own parser reads the arithmetic, once each name has been replaced by an identifier.
A linear form is a vector: the coefficient of each parameter, and then the constant.
"""

import ast
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gelcvx.arrays import Array
from gelcvx.outer.parameters import position

_STAND_IN = "_parameter_"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
#: How people write them, and how Python does.
_SPELLINGS = {r"[−–]": "-", r"\^": "**", r"(?<![<>!=])=(?!=)": "==", r"[,;\n][\s,;]*": ","}


class _NotLinear(ValueError):
    """The text can be parsed, but it is not a set of linear equations."""


def read_equations(text: str, names: Sequence[str]) -> Array:
    """The rows (R, r) of Rθ = r. A list of expressions with no ``=`` sets each of them to 0."""
    source = _with_stand_ins(text, names).strip()
    for written, spelt in _SPELLINGS.items():
        source = re.sub(written, spelt, source)
    try:
        if "#" in source:  # Python would take the rest for a comment
            raise SyntaxError
        tree = ast.parse(source, mode="eval").body
        with np.errstate(all="ignore"):
            forms = _forms_that_vanish(tree, len(names))
    except _NotLinear as error:
        raise ValueError(f"the restrictions {text!r} are not linear equations: {error}") from None
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        raise ValueError(
            f"the restrictions {text!r} cannot be read; write them as in 'a + 2*b = 1, c = 0', "
            "or give the pair (R, r)"
        ) from None
    return np.array([[*form[:-1], 0.0 - form[-1]] for form in forms])


def _with_stand_ins(text: str, names: Sequence[str]) -> str:
    """The text with an identifier for each name. Any other word is taken for a misspelt name."""
    bare = sorted(filter(_can_stand_bare, names), key=len, reverse=True)
    known = "".join(rf"{re.escape(name)}(?![\w.:\[(])|" for name in bare)
    # A word takes in its brackets, so that a message can quote C(g)[T.b] whole.
    word = r"[^\W\d](?:[\w.:]|\([^()]*\)|\[[^\[\]]*\])*"

    def replace(match: re.Match[str]) -> str:
        if match["number"]:
            return match[0]
        return f" {_STAND_IN}{position(match['quoted'] or match[0], names)} "

    return re.sub(rf"`(?P<quoted>[^`]+)`|{known}(?P<number>{_NUMBER})|{word}", replace, text)


def _can_stand_bare(name: str) -> bool:
    """A name that could be read as arithmetic, such as 1990 or a-b, must go between backticks."""
    outside_brackets = re.sub(r"\(.*\)|\[.*\]", "_", name)
    return not re.search(rf"[-+*/^=,;]|^\s*$|^{_NUMBER}$", outside_brackets)


def _forms_that_vanish(tree: ast.expr, k: int) -> list[Array]:
    parts = tree.elts if isinstance(tree, ast.Tuple) else [tree]
    if not any(isinstance(part, ast.Compare) for part in parts):
        forms = [_form(part, k) for part in parts]
    else:
        forms = [form for part in parts for form in _differences(part, k)]
    if not (forms and all(form[:-1].any() for form in forms)):
        raise _NotLinear("each equation needs a parameter")
    return forms


def _differences(equation: ast.expr, k: int) -> list[Array]:
    """A chain a = b = c says that a − b and b − c are both 0."""
    if not isinstance(equation, ast.Compare):
        raise _NotLinear("commas separate equations, so each part needs its own =")
    if not all(isinstance(operator, ast.Eq) for operator in equation.ops):
        raise _NotLinear("an inequality can only be imposed through a fit's bounds")
    sides = [_form(side, k) for side in (equation.left, *equation.comparators)]
    constants = [side for side in sides if not side[:-1].any()]
    if len(constants) == 1:  # a = b = 0 then fixes both values, which the summary can show
        return [side - constants[0] for side in sides if side is not constants[0]]
    return [left - right for left, right in pairwise(sides)]


def _form(node: ast.expr, k: int) -> Array:
    form = np.zeros(k + 1)
    match node:
        case ast.Name(identifier):
            form[int(identifier.removeprefix(_STAND_IN))] = 1.0
        case ast.Constant(int(value) | float(value)):
            form[-1] = value
        case ast.UnaryOp(ast.UAdd(), operand):
            form = _form(operand, k)
        case ast.UnaryOp(ast.USub(), operand):
            form = -_form(operand, k)
        case ast.BinOp(left, operator, right):
            form = _combined(_form(left, k), operator, _form(right, k))
        case _:
            raise SyntaxError
    return form


def _combined(left: Array, operator: ast.operator, right: Array) -> Array:
    left_is_number, right_is_number = not left[:-1].any(), not right[:-1].any()
    match operator:
        case ast.Add():
            return left + right
        case ast.Sub():
            return left - right
        case ast.Mult() if left_is_number:
            return left[-1] * right
        case ast.Mult() if right_is_number:
            return left * right[-1]
        case ast.Div() if right_is_number:
            return left / right[-1]
        case ast.Pow() if left_is_number and right_is_number:
            return np.append(left[:-1], left[-1] ** right[-1])
    raise _NotLinear("give a nonlinear one as a function of the parameters")
