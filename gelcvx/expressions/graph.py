"""Formulas in one real variable, with exact constants and symbolic derivatives.

Every divergence, built in or not, is held as such formulas. `compiler` runs them in floats and
`balls` in ball arithmetic, so neither knows one divergence from another.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

Number = Fraction | float  # a float only when infinite
Interval = tuple[Number, Number]
#: A higher power of a rational would take too many digits to write out.
_LARGEST_FOLDED_POWER = 64


def exact(value: Number | int) -> Number:
    """A finite float is a rational."""
    return value if isinstance(value, float) and math.isinf(value) else Fraction(value)


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. Build nodes with the functions below: equal formulas are then one object.

    ========  =========  ============  ======================================
    op        args       data          value
    ========  =========  ============  ======================================
    var                                x
    const                c             c
    affine    u          a, b          a·u + b
    add, mul  u, w                     u + w, u·w
    pow       u          p             u^p
    log       u          c (0 or 1)    log(u + c)
    exp       u          c (0 or 1)    exp(u) − c
    xlogx     u                        u·log u, and 0 at 0
    select    c, u, w                  u where c > 0, else w
    root      u          an Inverse    the x at which the inverse's slope is u
    ========  =========  ============  ======================================
    """

    op: str
    args: tuple[Node, ...] = ()
    data: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _node, (self.op, self.args, self.data)

    @cached_property
    def is_constant(self) -> bool:
        return self.op != "var" and all(arg.is_constant for arg in self.args)

    @cached_property
    def key(self) -> int:
        """A number by which to sort nodes, the same in every process."""
        data = [hash(item) for item in self.data]
        return zlib.crc32(repr((self.op, data, [arg.key for arg in self.args])).encode())

    def __add__(self, other: Operand) -> Node:
        return _add(self, lift(other))

    def __mul__(self, other: Operand) -> Node:
        return _multiply(self, lift(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Node:
        return self * -1

    def __sub__(self, other: Operand) -> Node:
        return self + -lift(other)

    def __rsub__(self, other: Operand) -> Node:
        return -self + other

    def __truediv__(self, other: Operand) -> Node:
        return self * lift(other) ** -1

    def __rtruediv__(self, other: Operand) -> Node:
        return self**-1 * other

    def __pow__(self, exponent: Number | int) -> Node:
        p = Fraction(exponent)
        if p in (0, 1):
            return self if p else lift(1)
        if self.op == "const":
            (c,) = self.data
            if c == 1 or (c == 0 and p > 0):
                return self
            if c and p.denominator == 1 and abs(p) <= _LARGEST_FOLDED_POWER:
                return lift(c**p)
        return _node("pow", (self,), (p,))


Operand = Node | Number | int


@dataclass(frozen=True)
class Inverse:
    """The inverse of an increasing `slope` on [low, high], clamped beyond the slope's range."""

    slope: Node
    curvature: Node
    low: Number
    high: Number
    start: Number
    least_slope: Number
    greatest_slope: Number


_NODES: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


def _node(op: str, args: tuple[Node, ...] = (), data: tuple[Any, ...] = ()) -> Node:
    return _NODES.setdefault((op, args, data), Node(op, args, data))


X = _node("var")


def lift(value: Operand) -> Node:
    return value if isinstance(value, Node) else _node("const", (), (exact(value),))


def _affine(u: Node, a: Number, b: Number) -> Node:
    if a == 0 or isinstance(b, float):  # b is then infinite
        return lift(b)
    if u.op == "const":
        return lift(a * u.data[0] + b)
    if u.op == "affine":
        return _affine(u.args[0], a * u.data[0], a * u.data[1] + b)
    return u if (a, b) == (1, 0) else _node("affine", (u,), (Fraction(a), exact(b)))


def split(u: Node) -> tuple[Node, Number, Number]:
    """(w, a, b) such that u = a·w + b."""
    if u.op == "affine":
        return u.args[0], u.data[0], u.data[1]
    return u, Fraction(1), Fraction(0)


def _add(u: Node, w: Node) -> Node:
    for first, second in ((u, w), (w, u)):
        if first.op == "const":
            return _affine(second, 1, first.data[0])
    (u0, a, b), (w0, c, d) = split(u), split(w)
    return _affine(u0, a + c, b + d) if u0 is w0 else _node("add", (u, w))


def _multiply(u: Node, w: Node) -> Node:
    for first, second in ((u, w), (w, u)):
        if first.op == "const":
            return _affine(second, first.data[0], 0)
        if first.op == "affine" and first.data[1] == 0:
            return _affine(_multiply(first.args[0], second), first.data[0], 0)
    return _node("mul", (u, w))


def summands(u: Node) -> Iterator[tuple[Number, Node]]:
    """The c and w of u = Σ c·w. A constant term has w = 1."""
    if u.op == "const":
        yield u.data[0], lift(1)
    elif u.op == "add":
        for arg in u.args:
            yield from summands(arg)
    elif u.op == "affine":
        yield from ((u.data[0] * c, w) for c, w in summands(u.args[0]))
        if u.data[1]:
            yield u.data[1], lift(1)
    else:
        yield Fraction(1), u


def log(u: Node) -> Node:
    if u is lift(1):
        return lift(0)
    inner, a, b = split(u)
    # log(1 + small) keeps its digits only if the 1 is added inside the logarithm.
    return _node("log", (inner * a,), (1,)) if b == 1 else _node("log", (u,), (0,))


def exp(u: Node) -> Node:
    return lift(1) if u is lift(0) else _node("exp", (u,), (0,))


def expm1(u: Node) -> Node:
    return u if u is lift(0) else _node("exp", (u,), (1,))


def xlogx(u: Node) -> Node:
    return lift(0) if u in (lift(0), lift(1)) else _node("xlogx", (u,))


def select(condition: Node, positive: Operand, otherwise: Operand) -> Node:
    positive, otherwise = lift(positive), lift(otherwise)
    if condition.op == "const":
        return positive if condition.data[0] > 0 else otherwise
    return positive if positive is otherwise else _node("select", (condition, positive, otherwise))


def root(target: Node, inverse: Inverse) -> Node:
    return _node("root", (target,), (inverse,))


def walk(*nodes: Node) -> Iterator[Node]:
    """Each distinct node once, after its arguments."""
    seen: set[Node] = set()

    def visit(node: Node) -> Iterator[Node]:
        if node not in seen:
            seen.add(node)
            for arg in node.args:
                yield from visit(arg)
            yield node

    for node in nodes:
        yield from visit(node)


def size(formula: Node) -> int:
    """The number of operations that it takes for each x."""
    return sum(not node.is_constant for node in walk(formula))


def rebuilt(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments, simplified as far as their constants allow."""
    match node.op:
        case "var" | "const":
            return node
        case "affine":
            return _affine(args[0], *node.data)
        case "add":
            return args[0] + args[1]
        case "mul":
            return args[0] * args[1]
        case "pow":
            return args[0] ** node.data[0]
        case "log":
            return log(args[0] + node.data[0])
        case "exp":
            return expm1(args[0]) if node.data[0] else exp(args[0])
        case "xlogx":
            return xlogx(args[0])
        case "select":
            return select(*args)
    return root(args[0], node.data[0])


def substitute(formula: Node, inner: Operand) -> Node:
    """The formula with `inner` in place of x."""
    new = {X: lift(inner)}
    for node in walk(formula):
        if node is not X:
            new[node] = rebuilt(node, [new[arg] for arg in node.args])
    return new[formula]


def derivative(formula: Node) -> Node:
    """The derivative; at a kink, that of the branch that `select` takes."""
    slopes: dict[Node, Node] = {}
    for node in walk(formula):
        slopes[node] = _chain_rule(node, [slopes[arg] for arg in node.args])
    return slopes[formula]


def _chain_rule(node: Node, d: list[Node]) -> Node:
    args, data = node.args, node.data
    match node.op:
        case "var" | "const":
            return lift(int(node is X))
        case "affine":
            return d[0] * data[0]
        case "add":
            return d[0] + d[1]
        case "mul":
            return d[0] * args[1] + args[0] * d[1]
        case "pow":
            return d[0] * args[0] ** (data[0] - 1) * data[0]
        case "log":
            return d[0] / (args[0] + data[0])
        case "exp":
            return d[0] * exp(args[0])
        case "xlogx":
            return d[0] * (log(args[0]) + 1)
        case "select":
            return select(args[0], d[1], d[2])
    raise NotImplementedError(f"no chain rule for {node.op}")
