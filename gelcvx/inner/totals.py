"""The target of a whole vector of totals, in the coordinates that a method works in."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.inner.targets import Target

#: A multiplier that moves a typical row's λ'X_i by less than this is rounding error.
IDLE = 1e-10


@dataclass(frozen=True, eq=False)
class Totals:
    """The first totals must equal `fixed`, and the others have the target `rest`.

    A method may work on Y = X·T, whose multipliers are μ with λ = Tμ. Whitening mixes the columns,
    so T is carried along here, and s and λ stay in the user's own coordinates.

    Attributes
    ----------
    settled : What rows that are no longer in the problem add to the totals.
    units : The typical size of each column of X, by which a conic solver's variables are scaled.
    """

    fixed: Array
    rest: Target | None
    settled: Array
    T: Array
    units: Array

    @classmethod
    def of(cls, fixed: Array, rest: Target | None, m: int) -> Totals:
        return cls(fixed, rest, np.zeros(m), NONE, np.ones(m))

    def scaled(self, factor: float) -> Totals:
        rest = None if self.rest is None else self.rest.scaled(factor)
        return replace(self, fixed=self.fixed / factor, rest=rest, settled=self.settled / factor)

    @property
    def precision(self) -> float:
        return Target.precision if self.rest is None else self.rest.precision

    def _others(self, vector: Array) -> Array:
        return vector[len(self.fixed) :]

    def whole(self, others: Array = NONE) -> Array:
        """s, from the totals that are not fixed."""
        return np.concatenate([self.fixed, others])

    def goal(self, s: Array) -> Array:
        """What Σ d_i ω_i Y_i must be for the totals to be s."""
        return self.T.T @ (s - self.settled) if len(self.T) else s - self.settled

    def multipliers(self, mu: Array, idle: float = IDLE) -> Array:
        """λ, with exact zeros for the totals whose target does not bind."""
        lam = self.T @ mu if len(self.T) else mu.copy()
        if self.rest is not None:
            others = self._others(lam)
            others[np.abs(others) * self._others(self.units) < idle] = 0.0
            others[:] = self.rest.admissible(others)
        return lam

    def tidied(self, mu: Array, idle: float = IDLE) -> Array:
        """The μ of those multipliers."""
        if self.rest is None:
            return mu
        return np.linalg.solve(self.T, self.multipliers(mu, idle)).astype(float)

    def reward_at(self, mu: Array, s: Array) -> float:
        """The target's part of the dual's value. `s` is where a method found λ's + h(s) least."""
        if self.rest is None:
            return float(mu @ self.goal(self.fixed))
        lam = self.multipliers(mu)
        linear = lam[: len(self.fixed)] @ self.fixed - lam @ self.settled
        return float(linear + self.rest.reward_at(self._others(lam), self._others(s)))

    def support(self, lam: Array, total_weight: float) -> float:
        """The least that Σ d_i ω_i λ'X_i can be, for weights that meet the target."""
        linear = float(lam[: len(self.fixed)] @ self.fixed - lam @ self.settled)
        if self.rest is None:
            return linear
        return linear + self.rest.support(*map(self._others, (lam, total_weight * self.units)))

    def nearest(self, s: Array, allowed: Array) -> tuple[Array, float]:
        """See `Target.nearest`."""
        if self.rest is None:
            return self.fixed, 0.0
        others, cost = self.rest.nearest(self._others(s), self._others(allowed))
        return self.whole(others), cost

    def step(self, A: Array, b: Array, totals: Array) -> tuple[Array, float]:
        """See `Target.step`. The fixed totals have no choice."""
        p = len(self.fixed)
        change = self.fixed - totals[:p]
        if self.rest is None:
            return change, 0.0
        others, cost = self.rest.step(A[:, p:], b - A[:, :p] @ change, totals[p:])
        return np.concatenate([change, others]), cost

    def improved(self, A: Array, mu: Array, s: Array) -> tuple[Array, float]:
        """See `Target.improved`."""
        assert self.rest is not None
        lam = self._others(self.multipliers(mu))
        others, gain = self.rest.improved(A[:, len(self.fixed) :], lam, self._others(s))
        return self.whole(others), gain

    def in_primal(self) -> tuple[cp.Expression | Array, cp.Expression | float, list[cp.Constraint]]:
        """What Σ d_i ω_i Y_i must equal, h(s), and the constraints on s."""
        if self.rest is None:
            return self.goal(self.fixed), 0.0, []
        variable = cp.Variable(len(self.units) - len(self.fixed), name="s")
        others = cp.multiply(self._others(self.units), variable) if len(self.T) else variable
        s = cp.hstack([self.fixed, others]) if len(self.fixed) else others
        return (self.T.T @ (s - self.settled) if len(self.T) else s), *self.rest.cost(others)

    def in_dual(self, mu: cp.Expression) -> tuple[cp.Expression | float, list[cp.Constraint]]:
        """−h*(−λ), and the constraints on λ."""
        if self.rest is None:
            goal = self.goal(self.fixed)
            return (goal @ mu if goal.any() else 0.0), []
        p = len(self.fixed)
        if not len(self.T):
            reward, constraints = self.rest.reward(mu[p:])
            return (reward + self.fixed @ mu[:p] if p else reward), constraints
        # The multipliers of this link are the totals, which `solved_dual` reads.
        scaled = cp.Variable(len(self.units) - p)
        link = (self.units[:, None] * self.T)[p:] @ mu == scaled
        reward, constraints = self.rest.reward(cp.multiply(1 / self.units[p:], scaled))
        return self.goal(self.whole(np.zeros(scaled.size))) @ mu + reward, [link, *constraints]

    def solved_primal(self, problem: cp.Problem) -> Array | None:
        """The totals in a program that was built with `in_primal`."""
        return self.fixed if self.rest is None else self._read(problem.var_dict["s"].value, 1)

    def solved_dual(self, constraints: list[cp.Constraint]) -> Array | None:
        """The totals in a program whose first constraints are those of `in_dual`."""
        return self.fixed if self.rest is None else self._read(constraints[0].dual_value, -1)

    def _read(self, scaled: Array | None, sign: int) -> Array | None:
        return None if scaled is None else self.whole(sign * self._others(self.units) * scaled)
