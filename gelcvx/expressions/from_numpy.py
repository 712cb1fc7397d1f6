"""Read a Python function of a NumPy array as a formula, by calling it on an object that records."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import reduce
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gelcvx.expressions import functions, graph
from gelcvx.expressions.constants import meant
from gelcvx.expressions.functions import Unsupported
from gelcvx.expressions.graph import Node, X
from gelcvx.expressions.pieces import MOST_PIECES

#: The answers given so far to the function's own `if`s, on the path that is being followed.
_ANSWERS: ContextVar[dict[Node, bool]] = ContextVar("answers")


def read_numpy(function: Callable[[Any], Any]) -> Node:
    """The function is called once for each way through its `if`s."""
    calls = 0

    def follow(answers: dict[Node, bool]) -> Node:
        nonlocal calls
        if (calls := calls + 1) > 2 * MOST_PIECES:
            raise Unsupported("a loop that depends on its argument, or too many `if`s")
        token = _ANSWERS.set(answers)
        try:
            return _as_node(function(Traced(X)))
        except _Question as asked:
            condition = asked.condition
        finally:
            _ANSWERS.reset(token)
        yes, no = (follow(answers | {condition: answer}) for answer in (True, False))
        return graph.select(condition, yes, no)

    with np.errstate(all="ignore"):
        return follow({})


class _Question(BaseException):
    """The function has come to an `if`. Its own `except Exception` must not catch this."""

    def __init__(self, condition: Node) -> None:
        self.condition = condition


class Traced(NDArrayOperatorsMixin):
    """Stands for an array, and holds the formula of each entry."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Traced:
        name = ufunc.__name__
        if name not in functions.BY_NAME:
            raise Unsupported(f"`{name}`")
        if method != "__call__":
            raise Unsupported(f"`{name}.{method}`, which combines the rows")
        (out,), where = options.pop("out", (None,)), options.pop("where", True)
        if options or not isinstance(out, Traced | None):
            raise Unsupported(f"the keyword `{next(iter(options), 'out')}` of `{name}`")
        value = functions.BY_NAME[name](*map(_as_node, inputs))
        result = out if out is not None else Traced(graph.lift(math.inf))
        result.node = graph.select(_as_node(where), value, result.node)
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Traced:
        if function.__name__ not in _ARRAY_FUNCTIONS:
            raise Unsupported(f"`{function.__name__}`")
        return Traced(_ARRAY_FUNCTIONS[function.__name__](*args, **options))

    def __bool__(self) -> bool:
        if self.node.op == "const":
            return bool(self.node.data[0])
        condition = _truth(self)
        if condition not in _ANSWERS.get():
            raise _Question(condition)
        return _ANSWERS.get()[condition]

    def __getitem__(self, mask: Any) -> Traced:
        _require_mask(mask)
        return self.copy()

    def __setitem__(self, mask: Any, value: Any) -> None:
        _require_mask(mask)
        self.node = graph.select(mask.node, _as_node(value), self.node)

    def copy(self) -> Traced:
        return Traced(self.node)

    def clip(self, min: Any = None, max: Any = None) -> Traced:
        return Traced(_clip(self, min, max))

    def _refuse_numbers(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "it turns its argument into plain numbers, as math.log, float and np.asarray do. "
            "Apply NumPy's functions, such as np.log, to the argument itself"
        )

    __array__ = __float__ = __iter__ = _refuse_numbers


def _require_mask(index: Any) -> None:
    if not isinstance(index, Traced):
        raise Unsupported(f"the index [{index!r}], which treats the rows differently")


def _as_node(value: Any) -> Node:
    if isinstance(value, Traced):
        return value.node
    number = np.asarray(value)
    if number.size != 1 or number.dtype.kind not in "biufO" or not hasattr(number.item(), "real"):
        raise TypeError(f"it uses {value!r}, which is not one real number")
    if (constant := float(number.item())) == math.e:
        return graph.exp(graph.lift(1))
    # NaN, like +∞, marks where the formula has no value.
    return graph.lift(math.inf if math.isnan(constant) else meant(constant))


def _truth(condition: Any) -> Node:
    node = _as_node(condition)
    return functions.not_equal(node, graph.lift(0))


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Node:
    formula = _as_node(default)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        formula = graph.select(_truth(condition), _as_node(choice), formula)
    return formula


def _piecewise(x: Traced, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Node:
    """Unlike in `np.select`, the last condition that holds wins."""
    conditions = [condlist] if isinstance(condlist, Traced) else list(condlist)
    values = [part(x.copy(), *args, **kw) if callable(part) else part for part in funclist]
    default = values.pop() if len(values) == len(conditions) + 1 else 0
    return _select(conditions[::-1], values[::-1], default)


def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    limits = [(functions.maximum, a_min), (functions.maximum, min)]
    limits += [(functions.minimum, a_max), (functions.minimum, max)]
    formula = _as_node(a)
    for function, limit in limits:
        if limit is not None:
            formula = function(formula, _as_node(limit))
    return formula


def _polyval(p: Sequence[Any], x: Traced) -> Node:
    return reduce(lambda total, c: total * x.node + _as_node(c), p, graph.lift(0))


_ARRAY_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "where": lambda condition, x, y: _select([condition], [x], y),
    "select": _select,
    "piecewise": _piecewise,
    "clip": _clip,
    "polyval": _polyval,
    "copy": _as_node,
    "empty_like": lambda like, dtype=None: graph.lift(math.inf),
    "zeros_like": lambda like, dtype=None: graph.lift(0),
    "ones_like": lambda like, dtype=None: graph.lift(1),
    "full_like": lambda like, fill_value, dtype=None: _as_node(fill_value),
}
