"""Rewrite a CVXPY expression of the totals so that a conic solver sees numbers of about 1.

Totals in dollars run to billions, and a solver cannot rescale the inside of a cone. But identities
such as log(x) = log(x/c) + log(c) can, and they leave the function as it is.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms import Pnorm, norm1, norm_inf
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.elementwise.power import Power
from cvxpy.constraints import Equality, Inequality

from gelcvx.arrays import Array

#: The degree p of each atom with φ(cx) = cᵖ·φ(x).
_DEGREES = ((cp.abs, 1), (norm1, 1), (norm_inf, 1), (Pnorm, 1), (cp.quad_over_lin, 2))


@dataclass(frozen=True, eq=False)
class Balance:
    """Puts `replacement` for `variable`, which is within some `units` of `centre`."""

    variable: cp.Variable
    replacement: cp.Expression
    centre: Array
    units: Array

    def constraint(self, constraint: cp.Constraint) -> cp.Constraint:
        if not isinstance(constraint, Equality | Inequality):
            return constraint.copy([self.expression(side, 1.0) for side in constraint.args])
        excess, limits = constraint.expr, [side for side in constraint.args if side.is_constant()]
        if excess.is_affine() or not limits:
            size = self._spread(excess)
        else:
            size = _or_one(np.abs(limits[0].value))
        balanced = cp.multiply(1 / size, self.expression(excess, float(1 / size.max())))
        return type(constraint)(balanced, cp.Constant(0.0))

    def expression(self, node: Any, weight: float) -> cp.Expression:
        """`weight` is the factor by which the whole expression depends on this part of it."""
        if node is self.variable:
            return self.replacement
        if node.is_constant():
            return node
        x, *others = (self.expression(part, weight * _factor(node)) for part in node.args)
        if type(node) is cp.log:  # log1p is a subclass
            c = self._size(node.args[0])
            return cp.log(cp.multiply(1 / c, x)) + np.log(c)
        if (degree := _degree(node)) is None or not all(part.is_constant() for part in others):
            return node.copy([x, *others])
        if degree < 1:  # a root or an inverse, whose argument stays near its size
            c = self._size(node.args[0])
            return cp.multiply(c**degree, node.copy([cp.multiply(1 / c, x), *others]))
        x = self.expression(node.args[0], weight ** (1 / degree))
        return node.copy([x * weight ** (1 / degree), *others]) / weight

    def _value(self, node: cp.Expression, s: Array) -> Array:
        self.variable.save_value(s)
        with np.errstate(all="ignore"):
            return np.asarray(node.value, dtype=float)

    def _size(self, node: cp.Expression) -> Array:
        return _or_one(np.abs(self._value(node, self.centre)))

    def _spread(self, node: cp.Expression) -> Array:
        """How much a node changes when the totals change by about their units."""
        waves = (wave(np.arange(1.0, len(self.units) + 1)) for wave in (np.cos, np.sin))
        moved = [self._value(node, self.centre + wave * self.units) for wave in waves]
        return _or_one(np.abs(moved - self._value(node, self.centre)).max(axis=0))


def _or_one(sizes: Any) -> Array:
    return np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1.0)


def _degree(node: cp.Expression) -> float | None:
    if isinstance(node, Power):
        return float(node.p.value)
    return next((degree for kind, degree in _DEGREES if isinstance(node, kind)), None)


def _factor(node: Any) -> float:
    """The size of the constant by which a node multiplies its other argument."""
    if not isinstance(node, MulExpression | DivExpression):
        return 1.0
    constant = next(part for part in node.args[::-1] if part.is_constant())
    size = float(abs(constant.value).max() if constant.shape else abs(constant.value)) or 1.0
    return 1 / size if isinstance(node, DivExpression) else size
