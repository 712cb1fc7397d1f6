"""A target that the user writes in CVXPY: an expression of the totals, or constraints on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Stated
from gelcvx.inner.targets import Between, Box, Projection, Target, per_column
from gelcvx.numerics.solvers import run_solver

_NOT_EXACT = (
    "exact arithmetic cannot read a target that is written as a function. Use a point, Between, "
    "Ball or Ridge, or rely on solve() and check_duality()."
)
#: These programs have only m variables, so they can be solved far more tightly than usual.
_TIGHT = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12, "accept_unknown": True}
#: The half-widths of two boxes of totals, in typical totals; and when their minima are the same.
_RADII, _SAME = (1e2, 1e4), 1e-5


def as_target(given: Any, names: Sequence[str]) -> Target:
    """The target that a user's `target=` stands for. A point is a box with equal ends."""
    if isinstance(given, Target):
        return given.resolved(names)
    if callable(given):
        return UserTarget(given).resolved(names)
    point = per_column(0.0 if given is None else given, names, "target")
    return Between(point, point)


@dataclass(frozen=True, eq=False)
class UserTarget(Target):
    """h(s) = function(factor·s)/factor, for `size` totals."""

    function: Callable[[cp.Expression], Any]
    size: int = 0
    factor: float = 1.0
    precision: ClassVar[float] = 1e-8
    has_claim: ClassVar[bool] = False

    def resolved(self, names: Sequence[str]) -> UserTarget:
        target, s = replace(self, size=len(names)), cp.Variable(len(names), name="s")
        cost, constraints = target.cost(s)
        if not cost.is_convex():
            raise ValueError(f"the target is not convex by CVXPY's rules: {_at_fault(cost)}")
        for constraint in constraints:
            if not constraint.is_dcp():
                raise ValueError(f"the target's constraint {constraint} is not convex")
        parts = [cost, *constraints]
        if any(variable is not s for part in parts for variable in part.variables()):
            raise ValueError("the target must depend on the totals alone, with no other variable")
        if any(part.parameters() for part in parts):
            raise ValueError("the target must hold numbers, not a cp.Parameter that can change")
        if not any(part.variables() for part in parts):
            raise ValueError("the target does not depend on the totals")
        if target.least_cost == np.inf:
            raise ValueError("the target's constraints contradict each other")
        return target

    def scaled(self, factor: float) -> UserTarget:
        return self if factor == 1 else replace(self, factor=self.factor * factor)

    def cost(self, s: cp.Expression) -> Stated:
        written = self.function(s if self.factor == 1 else self.factor * s)
        cost, constraints = cp.Constant(0.0), []
        for part in written if isinstance(written, list | tuple) else [written]:
            if isinstance(part, cp.Constraint):
                constraints.append(part)
            elif isinstance(part, cp.Expression) and part.size == 1:
                cost = (
                    cost + cp.sum(part) / self.factor if self.factor != 1 else cost + cp.sum(part)
                )
            else:
                raise TypeError(
                    "the target must return a scalar CVXPY expression, or a list of constraints, "
                    f"not {part!r}"
                )
        return cost, constraints

    def reward(self, lam: cp.Expression) -> Stated:
        """h*(−λ) is the support function of {(s, t): h(s) ≤ t} at (−λ, −1)."""
        point = cp.Variable(self.size + 1)
        cost, constraints = self.cost(point[:-1])
        support = cp.suppfunc(point, [cost <= point[-1], *constraints])
        return -support(cp.hstack([-lam, np.array([-1.0])])), []

    def step(self, A: Array, b: Array, totals: Array) -> tuple[Array, float]:
        # With A = QR, the variable z = RΔ − Q'b is of the size of the step, whatever the units.
        Q, R = np.linalg.qr(A)
        inverse = np.linalg.inv(R)
        unconstrained = inverse @ (Q.T @ b)
        z = cp.Variable(self.size)
        cost, constraints = self.cost(totals + unconstrained + inverse @ z)
        problem = cp.Problem(cp.Minimize(cp.sum_squares(z) / 2 + cost), constraints)
        run_solver(problem, cp.CLARABEL, **_TIGHT)
        if z.value is None:
            return np.full(self.size, np.nan), np.nan
        with np.errstate(all="ignore"):
            return unconstrained + inverse @ z.value, float(cost.value)

    def _at(self, s: Array) -> float:
        """h(s), for totals that are known to meet the constraints."""
        variable = cp.Variable(self.size)
        variable.save_value(s)
        with np.errstate(all="ignore"):
            return float(self.cost(variable)[0].value)

    def nearest(self, s: Array, allowed: Array) -> tuple[Array, float]:
        chosen = s if self.is_exact else allowed
        return chosen, self._at(chosen)

    def reward_at(self, lam: Array, s: Array) -> float:
        return float(lam @ s + self._at(s))

    def support(self, lam: Array, sizes: Array) -> float:
        """A solver can call an unbounded program optimal. So this one is solved in two boxes.

        By convexity, a minimum that a wider box does not lower is the minimum over all s.
        """
        z, scale = cp.Variable(self.size), float(np.abs(lam) @ sizes)
        if not scale:
            return 0.0
        cost, constraints = self.cost(cp.multiply(sizes, z))
        near, far = (
            _least(lam * sizes / scale @ z, [*constraints, *cost.domain, cp.abs(z) <= radius])
            for radius in _RADII
        )
        return scale * far if np.isfinite(near + far) and near - far < _SAME else -np.inf

    @cached_property
    def least_cost(self) -> float:
        return _least(*self.cost(cp.Variable(self.size)))

    @cached_property
    def is_exact(self) -> bool:
        """A penalty that is finite everywhere has no bearing on feasibility."""
        cost, constraints = self.cost(cp.Variable(self.size))
        return not (constraints or cost.domain)

    def exact_box(self, project: Projection) -> Box:
        if not self.is_exact:
            raise ValueError(_NOT_EXACT)
        return [(None, None)] * self.size

    def claim(self) -> dict[str, Any]:
        raise ValueError(_NOT_EXACT)

    def describe(self) -> str:
        return "a function of the totals"


def _least(expression: cp.Expression, constraints: list[cp.Constraint]) -> float:
    """The minimum: +∞ if the constraints contradict each other, and −∞ if none was found."""
    status = run_solver(cp.Problem(cp.Minimize(expression), constraints), cp.CLARABEL)
    if status == cp.OPTIMAL:
        return float(expression.value)
    return np.inf if status == cp.INFEASIBLE else -np.inf


def _at_fault(expression: cp.Expression) -> str:
    """The smallest part of an expression that keeps it from being convex."""
    for argument in expression.args:
        if not argument.is_dcp():
            return _at_fault(argument)
    concave = [argument for argument in expression.args if not argument.is_convex()]
    if len(concave) == 1 and expression.is_atom_affine() and len(expression.args) > 1:
        return _at_fault(concave[0])
    return f"{expression} is {'concave' if expression.is_concave() else 'of unknown curvature'}"
