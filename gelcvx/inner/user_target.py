"""A target that the user writes in CVXPY: an expression of the totals, or constraints on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Inequality

from gelcvx.arrays import NONE, Array
from gelcvx.expressions.from_cvxpy import Stated
from gelcvx.inner.balancing import Balance
from gelcvx.inner.matrices import Matrix
from gelcvx.inner.targets import Between, Box, Projection, Target, per_column
from gelcvx.numerics.rank import column_sizes
from gelcvx.numerics.solvers import run_solver

_NOT_EXACT = (
    "exact arithmetic cannot read a target that is written as a function. Use a point, Between, "
    "Ball or Ridge, or rely on solve() and check_duality()."
)
#: These programs have only m variables, so they can be solved far more tightly than usual.
_TIGHT = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12, "accept_unknown": True}
#: The half-widths of two boxes of totals, in typical totals; and when their minima are the same.
_RADII, _SAME = (1e2, 1e4), 1e-5
#: The lengths of the steps that look for better totals. A step of 1 changes Q by about 1/2.
_PROBES = 10.0 ** np.arange(-5, 1)


def as_target(given: Any, names: Sequence[str]) -> Target:
    """The target that a user's `target=` stands for. A point is a box with equal ends."""
    if isinstance(given, Target):
        return given.resolved(names)
    if callable(given):
        return UserTarget.of(given, len(names))
    point = per_column(0.0 if given is None else given, names, "target")
    return Between(point, point)


@dataclass(frozen=True, eq=False)
class UserTarget(Target):
    """h(s) = penalty(factor·s)/factor, where `constraints` hold. Both are written in `variable`.

    `centre` and `units` are typical totals and a typical row, or NONE to keep the user's own form.
    """

    variable: cp.Variable
    penalty: cp.Expression
    constraints: list[cp.Constraint]
    centre: Array = field(default_factory=NONE.view)
    units: Array = field(default_factory=NONE.view)
    factor: float = 1.0
    precision: ClassVar[float] = 1e-8
    has_claim: ClassVar[bool] = False

    @classmethod
    def of(cls, function: Callable[[cp.Expression], Any], m: int) -> UserTarget:
        s = cp.Variable(m, name="s")
        penalty, constraints = _read(function(s))
        if not penalty.is_convex():
            raise ValueError(f"the target is not convex by CVXPY's rules: {_at_fault(penalty)}")
        for constraint in constraints:
            if not constraint.is_dcp():
                raise ValueError(f"the target's constraint {constraint} is not convex")
        parts = [penalty, *constraints]
        if any(variable is not s for part in parts for variable in part.variables()):
            raise ValueError("the target must depend on the totals alone, with no other variable")
        if any(part.parameters() for part in parts):
            raise ValueError("the target must hold numbers, not a cp.Parameter that can change")
        if not any(part.variables() for part in parts):
            raise ValueError("the target does not depend on the totals")
        return cls(s, penalty, constraints)

    @property
    def size(self) -> int:
        return self.variable.size

    def resolved(self, names: Sequence[str]) -> UserTarget:
        return self

    def beside(self, X: Matrix, base: Array) -> UserTarget:
        return replace(self, centre=X.adjoint(base), units=X.scales(base))

    def require_attainable(self) -> None:
        z = cp.Variable(self.size)
        if self.constraints and _least(cp.Constant(0.0), self.cost(self._totals(z))[1]) == np.inf:
            raise ValueError("the target's constraints contradict each other")

    def scaled(self, factor: float) -> UserTarget:
        return replace(self, factor=self.factor * factor, centre=self.centre / factor)

    def _totals(self, z: cp.Expression) -> cp.Expression:
        """The totals, from a variable that is of the size of a weight."""
        return self.centre + cp.multiply(self.units, z) if len(self.units) else z

    def cost(self, s: cp.Expression) -> Stated:
        if not len(self.units):
            place = {id(self.variable): s}
            penalty, *constraints = (p.tree_copy(place) for p in (self.penalty, *self.constraints))
            return penalty, constraints
        factor = self.factor
        balance = Balance(self.variable, factor * s, factor * self.centre, factor * self.units)
        penalty = balance.expression(self.penalty, 1 / factor) / factor
        return penalty, [balance.constraint(constraint) for constraint in self.constraints]

    def reward(self, lam: cp.Expression) -> Stated:
        """h*(−λ) is the support function of {(s, t): h(s) ≤ t} at (−λ, −1)."""
        point = cp.Variable(self.size + 1)
        cost, constraints = self.cost(self._totals(point[:-1]))
        support = cp.suppfunc(point, [cost <= point[-1], *constraints])
        if not len(self.units):
            return -support(cp.hstack([-lam, np.array([-1.0])])), []
        direction = cp.hstack([-cp.multiply(self.units, lam), np.array([-1.0])])
        return self.centre @ lam - support(direction), []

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
        change = unconstrained + inverse @ z.value
        return change, self._at(totals + change)

    def _at(self, s: Array) -> float:
        """h(s), for totals that are known to meet the constraints."""
        self.variable.save_value(self.factor * s)
        with np.errstate(all="ignore"):
            return float(self.penalty.value) / self.factor

    def _excesses(self, s: Array) -> Array:
        """By how much the totals miss each constraint, and each limit of the penalty's domain."""
        self.variable.save_value(self.factor * s)
        with np.errstate(all="ignore"):
            return np.concatenate([[], *(np.abs(np.ravel(c.residual)) for c in self._limits)])

    @cached_property
    def _limits(self) -> list[cp.Constraint]:
        return [*self.constraints, *self.penalty.domain]

    def improved(self, A: Array, lam: Array, s: Array) -> tuple[Array, float]:
        """Only a solver says that s is best, so better totals are looked for, and judged in floats.

        They are tried toward Newton's next step, and along each total alone.
        """
        inverse = np.linalg.pinv(A / column_sizes(A)) / column_sizes(A)[:, None]
        H = inverse @ inverse.T
        here, excesses = self._at(s), self._excesses(s)

        def gain(change: Array) -> float:
            loss = lam @ change + np.sum((A @ change) ** 2) / 2 + self._at(s + change) - here
            return -float(loss) if np.isfinite(loss) else 0.0

        def is_allowed(change: Array) -> bool:
            return bool(np.all(self._excesses(s + change) <= excesses))

        changes = [0 * s, self.step(A, -inverse.T @ lam, s)[0]]
        if not np.isfinite(changes).all():
            return s, np.inf
        axes = np.diag(1 / np.linalg.norm(A, axis=0))
        for direction in (*axes, *(H / np.sqrt(H.diagonal())[:, None])):
            changes += filter(is_allowed, np.outer([*_PROBES, *-_PROBES], direction))
        best = max(changes, key=gain)
        return s + best, gain(best)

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
        return _least(*self.cost(self._totals(cp.Variable(self.size))))

    @property
    def is_exact(self) -> bool:
        """A penalty that is finite everywhere has no bearing on feasibility."""
        return not self._limits

    def exact_box(self, project: Projection) -> Box:
        if not self.is_exact:
            raise ValueError(_NOT_EXACT)
        return [(None, None)] * self.size

    def claim(self) -> dict[str, Any]:
        raise ValueError(_NOT_EXACT)

    def describe(self) -> str:
        return "a function of the totals"


def _read(written: Any) -> Stated:
    """The sum of the expressions that a user's function returned, and its constraints."""
    penalty, constraints = cp.Constant(0.0), []
    for part in written if isinstance(written, list | tuple) else [written]:
        if isinstance(part, Inequality):
            constraints += _without_infinite_limits(part)
        elif isinstance(part, cp.Constraint):
            constraints.append(part)
        elif isinstance(part, cp.Expression) and part.size == 1:
            penalty = penalty + cp.sum(part)
        else:
            raise TypeError(
                "the target must return a scalar CVXPY expression, or a list of constraints, "
                f"not {part!r}"
            )
    return penalty, constraints


def _without_infinite_limits(constraint: Inequality) -> list[cp.Constraint]:
    """An infinite limit asks for nothing, and the dual could not hold it."""
    for sign, (limit, other) in ((-1, constraint.args), (1, constraint.args[::-1])):
        if limit.is_constant() and not limit.parameters() and np.isinf(limit.value).any():
            ends = np.broadcast_to(limit.value, constraint.shape).ravel()
            if np.any(sign * ends == -np.inf):
                raise ValueError(f"no totals can meet the target's constraint {constraint}")
            kept = np.flatnonzero(np.isfinite(ends))
            entries = cp.vec(other + np.zeros(constraint.shape), order="C")
            return [sign * (entries[kept] - ends[kept]) <= 0] if len(kept) else []
    return [constraint]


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
