"""The covariance of θ̂."""

import numpy as np

from gelcvx.arrays import Array
from gelcvx.outer.criteria import Profile, Quadratic
from gelcvx.outer.estimation import Estimate, EstimationError, Problem
from gelcvx.outer.spaces import Region

KINDS = ("default", "implied", "robust")


def free_steps(problem: Problem, theta: Array) -> Array:
    """A basis, in natural units, of the steps in θ that the restrictions leave free."""
    constraints = problem.constraints
    if not (len(constraints.linear) or constraints.functions):
        return problem.moments.metric(theta)
    return Region(problem.moments, constraints, theta).tangent(theta, [])


def covariance_root(estimate: Estimate, kind: str) -> Array:
    """A matrix S with covariance SS', and one column for each free direction of θ.

    "default" is (A'Ω⁻¹A)⁻¹/n with uniform means and Ω uncentred. "implied" weights A and Ω by the
    probabilities. "robust" is the sandwich of the first-order conditions in θ and λ, which stays
    valid when no θ satisfies the moment conditions.
    """
    if kind not in KINDS:
        raise ValueError(f"covariance must be 'default', 'implied' or 'robust', not {kind!r}")
    problem, theta = estimate.problem, estimate.theta
    criterion, moments = problem.criterion.scout, problem.moments
    if kind != "default" and not isinstance(criterion, Profile):
        raise ValueError(f"covariance={kind!r} is for GEL, not for {problem.estimator.name}")
    if kind == "robust":
        assert isinstance(criterion, Profile)
        return _sandwich(criterion, Region(moments, problem.constraints, theta), theta)
    mass = moments.mass
    shares = mass * (raw_weights(estimate) if kind == "implied" else 1.0)
    shares /= shares.sum()
    steps, local = free_steps(problem, theta), moments.at(moments.point(theta))
    A, Omega = (moments.axes @ steps).T @ local.jacobian(shares), local.second_moment(shares)
    try:
        root = np.linalg.cholesky(Omega)
        if problem.estimator.steps == 1:  # 2SLS is not efficient, so it needs the sandwich
            assert isinstance(criterion, Quadratic)
            AW = A @ criterion.weighting
            spread = np.linalg.qr(np.linalg.solve(AW @ A.T, AW @ root).T, mode="r").T
        else:
            spread = np.linalg.inv(np.linalg.qr(np.linalg.solve(root, A.T), mode="r"))
    except np.linalg.LinAlgError:
        cause = "negative probabilities make Ω indefinite" if shares.min() < 0 else "it is singular"
        raise EstimationError(f"the {kind} covariance does not exist at θ̂: {cause}") from None
    return steps @ spread / np.sqrt(mass.sum() * moments.factor)


def raw_weights(estimate: Estimate) -> Array:
    point, problem = estimate.minima[0].point, estimate.problem
    v = point.lam @ problem.moments.at(point.x).UT
    return problem.estimator.divergence.dual_side.jet(v)[1]


def _sandwich(criterion: Profile, region: Region, theta: Array) -> Array:
    """Each row's influence is the derivative of its contribution to the criterion."""
    moments, x = criterion.moments, criterion.moments.point(theta)

    def contributions(x: Array) -> Array:
        if (beside := criterion.at(x, point)) is None:
            raise EstimationError("θ̂ is too near the boundary for a robust covariance")
        return criterion.contributions(beside)

    point = criterion.at(x, criterion.at(x))  # from its own λ, the inner Hessian is exact
    assert point is not None
    basis, steps, bend = region.chart(point)
    scores = [(contributions(x + s) - contributions(x - s)) / 2e-5 for s in 1e-5 * basis.T]
    weighted = np.reshape(scores, (basis.shape[1], moments.n)) * np.sqrt(moments.mass)
    meat = np.linalg.qr(weighted.T, mode="r").T / np.sqrt(moments.factor)
    return steps @ np.linalg.solve(basis.T @ point.hessian @ basis + bend, meat)
