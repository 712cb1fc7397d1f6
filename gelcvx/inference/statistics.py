"""The three statistics of overidentification."""

import numpy as np

from gelcvx.outer.estimation import Estimate, Estimator
from gelcvx.outer.gmm import variance


def kinds_of_statistic(estimator: Estimator) -> tuple[str, ...]:
    """Those that an estimator has, with its own first."""
    return ("LR", "LM", "J") if estimator.reweights else ("J",)


def overidentification(estimate: Estimate, kind: str | None = None) -> float:
    """LR = T, LM = n·λ'Ωλ or J = n·Ū'Ω⁻¹Ū with uniform means. GMM has only Hansen's J."""
    estimator = estimate.problem.estimator
    kinds = kinds_of_statistic(estimator)
    if kind not in (None, *kinds):
        raise ValueError(f"kind must be one of {kinds} for {estimator.name}, not {kind!r}")
    if not estimator.is_efficient:
        return _second_step(estimate)
    if kind in (None, kinds[0]):
        return estimate.statistic
    moments, point = estimate.problem.moments, estimate.minima[0].point
    local, mass = moments.at(point.x), moments.mass
    if kind == "LM":
        return float(moments.factor * point.lam @ local.second_moment(mass) @ point.lam)
    total = local.total(mass)
    return float(moments.factor * total @ np.linalg.solve(local.second_moment(mass), total))


def _second_step(estimate: Estimate) -> float:
    """The J of two-step GMM whose first step is this linear estimate."""
    problem, theta = estimate.problem, estimate.theta
    moments, local = problem.moments, problem.moments.at(problem.moments.point(theta))
    root = np.linalg.cholesky(variance(moments, theta))
    A = np.linalg.solve(root, local.jacobian(moments.mass).T @ moments.axes)
    A, total = A @ estimate.steps, np.linalg.solve(root, local.total(moments.mass))
    rest = total - A @ np.linalg.lstsq(A, total)[0]
    return float(moments.factor * rest @ rest / moments.observations)
