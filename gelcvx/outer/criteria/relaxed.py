"""The criterion of a fit whose inner problem has any target, bounds or base weights.

A target is about the user's own columns, so the problem is stated in those at every θ. The search
works in whitened moments, and only the derivatives pass through them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.matrices import Dense
from gelcvx.inner.methods.candidate import Candidate
from gelcvx.inner.methods.ladder import NEWTON, Method
from gelcvx.inner.methods.preconditioning import Preconditioned, in_basis, rescaled
from gelcvx.inner.methods.proximal import solve_by_proximal_newton
from gelcvx.inner.methods.quadratic_model import QuadraticModel
from gelcvx.inner.statement import Form, Statement
from gelcvx.numerics.rank import TINY
from gelcvx.outer.criteria.base import CONIC_NOISE, LARGEST, SOFTNESS, Criterion, Point


@dataclass(frozen=True, eq=False)
class Relaxed(Criterion):
    """Q(θ) over the mean base weight, so that the search's tolerances suit any base weights.

    `statement` is the problem at some θ, and `U` gives its matrix at any other.
    """

    divergence: Divergence
    method: Method
    statement: Statement
    U: Callable[[Array], Array]

    @property
    def noise(self) -> float:
        return 10 * self.statement.target.precision if self.method == NEWTON else CONIC_NOISE

    @property
    def scout(self) -> Self:
        return self if self.method == NEWTON else replace(self, method=NEWTON)

    def ends_a_search(self, point: Point, settled: bool) -> bool:
        """Q is never under the least h. If it is there and flat, no θ will be an estimate."""
        return point.value - self._least_cost < self.noise

    @cached_property
    def _least_cost(self) -> float:
        target = _in_unit_weights(self.statement).totals.rest
        return 0.0 if target is None else target.least_cost

    def _statement_at(self, x: Array) -> Statement | None:
        U = self.U(x)
        return replace(self.statement, matrix=Dense(U)) if np.abs(U).max() < LARGEST else None

    def _solved(self, x: Array) -> tuple[Preconditioned, Candidate] | None:
        # A moment lost to rounding at an extreme θ would lower Q for no real reason.
        statement = self._statement_at(x)
        if statement is None or len(statement.dropped) > len(self.statement.dropped):
            return None
        form = _in_unit_weights(statement)
        found = self.method.if_optimal(form, self.divergence)
        return None if found is None else (rescaled(form), found)

    def height(self, x: Array) -> float:
        solved = self._solved(x)
        return np.inf if solved is None else solved[1].value

    def at(self, x: Array, near: Point | None = None, ceiling: float = np.inf) -> Point | None:
        solved = self._solved(x)
        if solved is None or solved[1].value > ceiling:
            return None
        return self._differentiate(x, *solved)

    def _differentiate(
        self, x: Array, problem: Preconditioned, found: Candidate, softness: float = 0.0
    ) -> Point | None:
        """The envelope gradient. For the Hessian, Newton's step shows how λ follows the totals."""
        form, (G, F) = problem.form, self.method.sides(self.divergence)
        Y, base, local = form.X.dense(), form.rows.base, self.moments.at(x)
        mu = np.linalg.solve(form.totals.T, found.lam).astype(float)
        _, omega, curvature = form.rows.jet(G, form.rows.knots(F), Y @ mu)
        # The problem's columns, as combinations of a constant and the search's moments.
        mixing = np.linalg.lstsq(np.column_stack([np.ones(len(Y)), local.UT.T]), Y)[0]
        lam = (mixing @ mu)[1:]
        slope, direct, mixed = local.second_order(lam, base * omega, base * curvature)
        mixed = np.column_stack([local.row_gradients(lam) @ (base * curvature), mixed]) @ mixing
        if not np.isfinite(mixed).all():
            return None
        model = QuadraticModel.at(form, mu, omega, curvature, softness)
        here, lam_jacobian = model.step().mu, []
        for change in mixed:
            length = np.sqrt(form.totals.precision) * base.sum() / max(np.abs(change).max(), TINY)
            moved = replace(model, gradient=model.gradient + length * change)
            lam_jacobian.append((moved.step().mu - here) / length)
        hessian = -direct - np.array(lam_jacobian) @ mixed.T
        return Point(x, found.value, -slope, (hessian + hessian.T) / 2).if_finite()

    def softened(self, x: Array) -> Iterator[Criterion]:
        if (statement := self._statement_at(x)) is None:
            return
        T = rescaled(statement.form).form.totals.T
        for softness in SOFTNESS:
            yield _Softened(self.moments, self.divergence, NEWTON, statement, self.U, softness, T)


@dataclass(frozen=True, eq=False)
class _Softened(Relaxed):
    """The same, with a penalty on the multipliers of X·T. T must not change with θ."""

    softness: float = 0.0
    T: Array = field(default_factory=NONE.view)

    def at(self, x: Array, near: Point | None = None, ceiling: float = np.inf) -> Point | None:
        statement = self._statement_at(x)
        if statement is None or statement.columns != self.statement.columns:
            return None
        problem, (G, F) = (
            in_basis(_in_unit_weights(statement), self.T),
            NEWTON.sides(self.divergence),
        )
        found = solve_by_proximal_newton(problem, G, F, self.softness)
        if not found.accurate:
            return None
        return self._differentiate(
            x, problem, replace(found, lam=self.T @ found.lam), self.softness
        )


def _in_unit_weights(statement: Statement) -> Form:
    return statement.form.scaled(float(statement.rows.base.mean()))
