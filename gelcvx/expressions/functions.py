"""The functions that a formula may use, under NumPy's and SciPy's names.

Each is written in the graph's few operations, in a form that does not overflow before its value
does. A condition is a formula that is 1 where it holds, and 0 elsewhere.
"""

import operator
from collections.abc import Callable
from fractions import Fraction

from gelcvx.expressions import graph
from gelcvx.expressions.graph import Node, exp, lift, select


class Unsupported(ValueError):
    """A formula uses something that cannot be read. The message names it."""


def maximum(u: Node, w: Node) -> Node:
    return select(u - w, u, w)


def minimum(u: Node, w: Node) -> Node:
    return -maximum(-u, -w)


def absolute(u: Node) -> Node:
    return select(u, u, -u)


def sign(u: Node) -> Node:
    return select(u, 1, select(-u, -1, 0))


def sqrt(u: Node) -> Node:
    return u ** Fraction(1, 2)


def power(base: Node, exponent: Node) -> Node:
    if exponent.op == "const":
        return base ** exponent.data[0]
    return exp(exponent * log(base))


def softplus(u: Node) -> Node:
    return select(u, u + graph.log(exp(-u) + 1), graph.log(exp(u) + 1))


def logaddexp(u: Node, w: Node) -> Node:
    return w + softplus(u - w)


def log(u: Node) -> Node:
    """A sum of two exponentials, as in log cosh, would overflow long before its logarithm."""
    terms = list(graph.summands(u))
    exponents = [_exponent_of(term) for coefficient, term in terms if coefficient > 0]
    if u.is_constant or len(terms) != 2 or len(exponents) != 2:
        return graph.log(u)
    ((a, _), (b, _)), (first, second) = terms, exponents
    if first is None or second is None:
        return graph.log(u)
    return graph.log(lift(b)) + logaddexp(first + graph.log(lift(a / b)), second)


def _exponent_of(term: Node) -> Node | None:
    if term is lift(1):
        return lift(0)
    return term.args[0] if term.op == "exp" and not term.data[0] else None


def log1p(u: Node) -> Node:
    return log(u + 1)


def expit(u: Node) -> Node:
    return select(u, 1 / (1 + exp(-u)), exp(u) / (1 + exp(u)))


def sinh(u: Node) -> Node:
    return (graph.expm1(u) - graph.expm1(-u)) / 2


def cosh(u: Node) -> Node:
    return (exp(u) + exp(-u)) / 2


def tanh(u: Node) -> Node:
    return 2 * expit(2 * u) - 1


def arcsinh(u: Node) -> Node:
    root = sqrt(u**2 + 1)
    return select(u, graph.log(root + u), -graph.log(root - u))


def arctanh(u: Node) -> Node:
    return (log1p(u) - log1p(-u)) / 2


def entr(u: Node) -> Node:
    return -graph.xlogx(u)


def xlogy(u: Node, w: Node) -> Node:
    return graph.xlogx(u) if u is w else u * log(w)


def rel_entr(u: Node, w: Node) -> Node:
    return graph.xlogx(u) - u * graph.log(w)


def kl_div(u: Node, w: Node) -> Node:
    return rel_entr(u, w) - u + w


def huber(width: Node, u: Node) -> Node:
    size = absolute(u)
    return select(size - width, width * (size - width / 2), u**2 / 2)


def boxcox(u: Node, index: Node) -> Node:
    return log(u) if index is lift(0) else (power(u, index) - 1) / index


def greater(u: Node, w: Node) -> Node:
    return select(u - w, 1, 0)


def not_equal(u: Node, w: Node) -> Node:
    return greater(u, w) + greater(w, u)


def both(first: Node, second: Node) -> Node:
    return select(first, second, 0)


def either(first: Node, second: Node) -> Node:
    return select(first, 1, second)


def negation(condition: Node) -> Node:
    return select(condition, 0, 1)


BY_NAME: dict[str, Callable[..., Node]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": lambda u: u,
    "reciprocal": lambda u: 1 / u,
    "square": lambda u: u**2,
    "sqrt": sqrt,
    "cbrt": lambda u: select(u, u ** Fraction(1, 3), -((-u) ** Fraction(1, 3))),
    "hypot": lambda u, w: sqrt(u**2 + w**2),
    **dict.fromkeys(["power", "float_power"], power),
    **dict.fromkeys(["absolute", "fabs"], absolute),
    "maximum": maximum,
    "minimum": minimum,
    "sign": sign,
    "heaviside": lambda u, at_zero: select(u, 1, select(-u, 0, at_zero)),
    "exp": exp,
    "exp2": lambda u: power(lift(2), u),
    "expm1": graph.expm1,
    "log": log,
    "log2": lambda u: log(u) / log(lift(2)),
    "log10": lambda u: log(u) / log(lift(10)),
    "log1p": log1p,
    "logaddexp": logaddexp,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "arcsinh": arcsinh,
    "arccosh": lambda u: graph.log(u + sqrt(u**2 - 1)),
    "arctanh": arctanh,
    "entr": entr,
    "rel_entr": rel_entr,
    "kl_div": kl_div,
    "xlogy": xlogy,
    "xlog1py": lambda u, w: u * log1p(w),
    "expit": expit,
    "logit": lambda u: graph.log(u) - graph.log(1 - u),
    "log_expit": lambda u: -softplus(-u),
    "huber": huber,
    "pseudo_huber": lambda width, u: width**2 * (sqrt(1 + (u / width) ** 2) - 1),
    "boxcox": boxcox,
    "boxcox1p": lambda u, index: boxcox(u + 1, index),
    "greater": greater,
    "less": lambda u, w: greater(w, u),
    "greater_equal": lambda u, w: select(w - u, 0, 1),
    "less_equal": lambda u, w: select(u - w, 0, 1),
    "not_equal": not_equal,
    "equal": lambda u, w: negation(not_equal(u, w)),
    **dict.fromkeys(["logical_and", "bitwise_and"], both),
    **dict.fromkeys(["logical_or", "bitwise_or"], either),
    **dict.fromkeys(["logical_not", "invert"], negation),
}
