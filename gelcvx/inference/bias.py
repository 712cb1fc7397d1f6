"""The bias of order 1/n, by source, after Newey and Smith (2004).

With A_i = ∂U_i/∂θ', A its mean, Σ = (A'Ω⁻¹A)⁻¹, H = ΣA'Ω⁻¹ and P = Ω⁻¹ − Ω⁻¹AH, n times the
terms are

    own         H·(E[A_i H U_i] − a), where a_j = tr(Σ·E ∂²U_ij/∂θ∂θ')/2
    jacobian    −Σ·E[A_i' P U_i]
    weighting   H·E[U_i U_i' P U_i]
    first_step  −H·Σ_j (∂Ω/∂θ_j)·(H_W − H)'e_j, where H_W is H for the first weighting matrix.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.display import Report
from gelcvx.moments.base import Local
from gelcvx.outer.estimation import Estimate

SOURCES = ("own", "jacobian", "weighting", "first_step")


@dataclass(frozen=True, repr=False, eq=False)
class Bias(Report):
    """The estimated bias of order 1/n.

    Attributes
    ----------
    terms : One row for each parameter and one column for each source. "own" is the bias that the
        best fixed combination of the moments would have. "jacobian" and "weighting" come from
        estimating the Jacobian and Ω, and "first_step" from the θ at which GMM estimates Ω.
    """

    estimator: str
    params: pd.Series
    terms: pd.DataFrame

    @property
    def total(self) -> pd.Series:
        return self.terms.sum(axis=1).rename("bias")

    @property
    def corrected(self) -> pd.Series:
        """The estimate less its bias. To first order it has the fit's standard errors."""
        return (self.params - self.total).rename("corrected")

    def to_frame(self) -> pd.DataFrame:
        return pd.concat([self.params, self.terms, self.total, self.corrected], axis=1)

    def __str__(self) -> str:
        table = self.to_frame().to_string(float_format="{:.4g}".format)
        return f"Bias of order 1/n, {self.estimator}\n{table}"


def second_order_bias(estimate: Estimate) -> Bias:
    """Evaluate each term at θ̂, with uniform means over the independent rows."""
    _require_expansion(estimate)
    problem, theta = estimate.problem, estimate.theta
    # The adjusted row moves θ̂ by less than 1/n.
    moments, steps = problem.system.unadjusted, estimate.steps
    local, n = moments.at(moments.point(theta)), moments.observations
    w = moments.mass / n
    root = np.linalg.cholesky(local.second_moment(w))
    A = local.jacobian(w).T @ moments.axes @ steps
    # In these directions of θ, Σ is the identity.
    steps = steps @ np.linalg.inv(np.linalg.qr(np.linalg.solve(root, A), mode="r"))
    terms = steps @ _terms(local, w, moments.axes @ steps, moments.first_step) / n
    terms[problem.constraints.fixed] = 0.0
    index = pd.Index(problem.system.names)
    return Bias(
        problem.estimator.name,
        pd.Series(theta, index, name="estimate", copy=True),
        pd.DataFrame(terms * problem.estimator.bias_shares() + 0.0, index, SOURCES),
    )


def _terms(local: Local, w: Array, axes: Array, first_weighting: Array) -> Array:
    """n times two-step GMM's terms, as columns, along `axes` in which Σ is the identity."""
    UT, A = local.UT, axes.T @ local.jacobian(w)
    inverse = np.linalg.inv(local.second_moment(w))
    H = A @ inverse
    P, AW = inverse - H.T @ H, A @ first_weighting
    own, first_step = np.zeros((2, len(UT)))
    for axis, h, d in zip(axes.T, H, np.linalg.solve(AW @ A.T, AW) - H, strict=True):
        own += axis @ local.jacobian(w * (h @ UT))
        first_step -= axis @ local.jacobian(w * (d @ UT)) + local.total(
            w * (axis @ local.row_gradients(d))
        )
    curvature = np.array([np.sum(axes @ axes.T * local.second_derivatives(w, h)) / 2 for h in H])
    jacobian = -axes.T @ sum(local.row_gradients(p) @ (w * u) for p, u in zip(P, UT, strict=True))
    weighting = local.total(w * np.einsum("ji,ji->i", UT, P @ UT))
    return np.column_stack([H @ own - curvature, jacobian, H @ weighting, H @ first_step])


def _require_expansion(estimate: Estimate) -> None:
    problem = estimate.problem
    constraints = problem.constraints
    if not problem.estimator.is_efficient:
        raise ValueError("the bias terms are for efficient estimators; fit 'GMM' or a divergence")
    if problem.system.sampling.smoothing is not None:
        raise ValueError("the bias terms need independent rows, so not a smoothed time series")
    if constraints.functions:
        raise ValueError(
            "the bias terms allow linear restrictions only; write the model in its free parameters"
        )
    if estimate.on_bounds:
        name = constraints.names[estimate.on_bounds[0]]
        raise ValueError(f"{name} is on a bound, where the bias has no expansion")
