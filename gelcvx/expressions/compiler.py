"""Translate formulas into instructions for the compiled interpreter."""

from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import Array
from gelcvx.expressions import graph, interpreter
from gelcvx.expressions.constants import as_float
from gelcvx.expressions.graph import Node, Number, X


class Tape:
    """Several formulas in x, evaluated together in floats with shared work done once."""

    def __init__(self, *formulas: Node, fold_constants: bool = True) -> None:
        self.outputs, self._folds = len(formulas), fold_constants
        self.registers = 1 + self.outputs
        self._lines: list[tuple[list[int], list[float]]] = []
        self._homes = {formula: j for j, formula in enumerate(formulas, start=1)}
        known = {X: 0}
        for j, formula in enumerate(formulas, start=1):
            if (found := self._place(formula, known)) != j:
                self._emit(interpreter.AFFINE, j, [found], [1, 0])
        self.code = np.array([line for line, _ in self._lines], dtype=np.int64)
        self.constants = np.array([constants for _, constants in self._lines])

    def __call__(self, x: ArrayLike) -> Array:
        """The formulas' values, stacked along a new first axis."""
        x = np.asarray(x, dtype=np.float64)
        out = np.empty((self.outputs, x.size))
        interpreter.evaluate(self.code, self.constants, self.registers, x.ravel(), out)
        return out.reshape(self.outputs, *x.shape)

    def _allocate(self, count: int = 1) -> int:
        self.registers += count
        return self.registers - count

    def _emit(
        self, op: int, to: int, sources: list[int], constants: list[Number], jump: int = 0
    ) -> int:
        line = [op, to, *(sources + [0] * 3)[:3], jump]
        self._lines.append((line, [as_float(c) for c in (constants + [0] * 5)[:5]]))
        return to

    def _place(self, node: Node, known: dict[Node, int], home: int = 0) -> int:
        """Emit what `node` needs and return its register."""
        if node in known:
            return known[node]
        home = home or (self._homes.pop(node, 0) if known[X] == 0 else 0)
        if node.op != "const" and node.is_constant and self._folds:
            value = float(Tape(node, fold_constants=False)(0.0)[0])
            known[node] = self._emit(interpreter.CONST, home or self._allocate(), [], [value])
        elif node.op == "root":
            known[node] = self._place_root(node, known)
        elif (simpler := _lower(node)) is not node:
            known[node] = self._place(simpler, known, home)
        else:
            sources = [self._place(arg, known) for arg in node.args]
            if node.op == "pow":
                op = interpreter.SQRT if node.data[0] > 0 else interpreter.RECIPROCAL
            else:
                op = getattr(interpreter, node.op.upper())
            known[node] = self._emit(op, home or self._allocate(), sources, list(node.data))
        return known[node]

    def _place_root(self, node: Node, known: dict[Node, int]) -> int:
        inverse = node.data[0]
        target, x = self._place(node.args[0], known), self._allocate(4)
        limits = [inverse.low, inverse.high, inverse.start]
        limits += [inverse.least_slope, inverse.greatest_slope]
        self._emit(interpreter.ROOT_START, x, [target], limits)
        start, inner = len(self._lines) - 1, {X: x}
        body = [self._place(inverse.slope, inner), self._place(inverse.curvature, inner)]
        return self._emit(interpreter.ROOT_STEP, x, [target, *body], limits, jump=start)


def _lower(node: Node) -> Node:
    """Rewrite what the interpreter has no instruction for."""
    if node.op == "xlogx":
        (u,) = node.args
        return graph.select(u, u * graph.log(u), graph.select(-u, graph.log(u), 0))
    if node.op != "pow" or node.data[0] in (-1, Fraction(1, 2)):
        return node
    (u,), (p,) = node.args, node.data
    if p.denominator > 2 or abs(p) > 64:
        return graph.exp(graph.log(u) * p)
    if p.denominator == 2:
        return (u ** Fraction(1, 2)) ** p.numerator
    if p < 0:
        return (u**-1) ** -p
    return u ** (p // 2) * u ** (p - p // 2)
