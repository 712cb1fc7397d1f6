"""One of Newton's steps on the dual of any problem.

The dual is −h*(−λ) − Σ d_i G_i(λ'X_i). Each step replaces the sum by its quadratic model, with the
gradient ŝ = Σ d_i ω_i X_i and the Hessian H, and keeps h* as it is. Written for the totals, that is

    s = argmin  ½(s − ŝ)'H⁻¹(s − ŝ) + λ's + h(s),        λ⁺ = λ + H⁻¹(s − ŝ),

a problem in m variables that each target solves in its own way. For s = t it is the usual step.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from gelcvx.arrays import Array
from gelcvx.inner.statement import Form

#: H is singular where columns repeat or weights sit at their bounds, so at least this share of
#: Σ d_i is added to its diagonal.
LEAST_DAMPING = 1e-10


class Step(NamedTuple):
    """The multipliers and totals after a step, the target's part of the dual, and ‖step‖² in H."""

    mu: Array
    s: Array
    reward: float
    decrement: float


@dataclass(frozen=True)
class QuadraticModel:
    """The gradient and Hessian of Σ d_i G_i(μ'Y_i) at μ.

    With a `softness` κ the dual also loses κ·Σd·‖μ‖²/2. Every miss of the target then has a finite
    cost, which leads a search toward a feasible θ.
    """

    form: Form
    mu: Array
    gradient: Array
    H: Array
    softness: float = 0.0

    @classmethod
    def at(
        cls, form: Form, mu: Array, omega: Array, curvature: Array, softness: float = 0.0
    ) -> QuadraticModel:
        base = form.rows.base
        return cls(form, mu, form.X.adjoint(base * omega), form.X.gram(base * curvature), softness)

    def step(self, damping: float = LEAST_DAMPING, length: float = 1.0) -> Step:
        totals, weight = self.form.totals, self.form.rows.base.sum()
        identity = weight * np.eye(len(self.mu))
        H = (self.H + damping * np.maximum(identity, np.diag(self.H.diagonal()))) / length
        L = np.linalg.cholesky(H + self.softness * identity)
        if totals.rest is None:
            s, cost, miss = totals.fixed, 0.0, totals.goal(totals.fixed) - self.gradient
        else:
            reached = totals.settled + np.linalg.solve(totals.T.T, self.gradient)
            A, b = (solve_triangular(L, x, lower=True) for x in (totals.T.T, -H @ self.mu))
            change, cost = totals.step(A, b, reached)
            s, miss = totals.whole((reached + change)[len(totals.fixed) :]), totals.T.T @ change
        slope = miss - self.softness * weight * self.mu
        move = cho_solve((L, True), slope, check_finite=False)
        mu = self.mu + move
        reward = mu @ (self.gradient + miss) + cost - self.softness * weight * (mu @ mu) / 2
        return Step(mu, s, float(reward), float(move @ slope))
