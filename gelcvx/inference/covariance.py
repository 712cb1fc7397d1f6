"""The covariance of θ̂."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gelcvx.arrays import Array
from gelcvx.inner.scaling import orthonormalizer
from gelcvx.moments.user import UserFunction
from gelcvx.outer.criteria import Profile, Quadratic
from gelcvx.outer.diagnosis import SMOOTH_THEM, jumps
from gelcvx.outer.estimation import Estimate, EstimationError, Problem
from gelcvx.outer.spaces import ThetaSpace

KINDS = ("default", "implied", "robust")


def free_steps(problem: Problem, theta: Array) -> Array:
    """A basis, in natural units, of the steps in θ that the restrictions leave free."""
    constraints = problem.constraints
    if not (len(constraints.linear) or constraints.functions):
        return problem.moments.metric(theta)
    return ThetaSpace(problem.moments, constraints, theta).tangent(theta, [])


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
    root = _information_root(estimate, implied=kind == "implied")
    if isinstance(function := problem.system.raw, UserFunction) and not function.linear:
        _require_continuous(estimate, root)
    if kind != "robust":
        return root
    assert isinstance(criterion, Profile)
    return _sandwich(criterion, ThetaSpace(moments, problem.constraints, theta), theta)


def standard_errors(estimate: Estimate, root: Array) -> Array:
    """The lengths of the rows of S, and exactly 0 for a parameter that is fixed."""
    errors = np.hypot.reduce(root, axis=1, initial=0.0)
    errors[estimate.problem.constraints.fixed] = 0.0
    return errors


def _require_continuous(estimate: Estimate, root: Array) -> None:
    """Derivatives miss a jump, and the search would stop on any smooth piece between two."""
    theta, c = estimate.theta, estimate.problem.constraints
    room = np.minimum(theta - c.lower, c.upper - theta)
    base = estimate.problem.system.base
    if any(jumps(base, theta, np.clip(step, -room, room)) for step in root.T):
        raise EstimationError(f"the moments jump near θ = {theta}. {SMOOTH_THEM}")


def _information_root(estimate: Estimate, *, implied: bool) -> Array:
    problem, theta = estimate.problem, estimate.theta
    criterion, moments = problem.criterion, problem.moments
    mass = moments.mass
    shares = mass * (raw_weights(estimate) if implied else 1.0)
    shares /= shares.sum()
    steps, local = free_steps(problem, theta), moments.at(moments.point(theta))
    A, Omega = (moments.axes @ steps).T @ local.jacobian(shares), local.second_moment(shares)
    spread: NDArray[np.floating]
    try:
        root = np.linalg.cholesky(Omega)
        if problem.estimator.steps == 1:  # 2SLS is not efficient, so it needs the sandwich
            assert isinstance(criterion, Quadratic)
            AW = A @ criterion.weighting
            spread = _triangle(np.linalg.solve(AW @ A.T, AW @ root).T).T
        else:
            spread = orthonormalizer(np.linalg.solve(root, A.T))
    except np.linalg.LinAlgError:
        cause = "negative probabilities make Ω indefinite" if shares.min() < 0 else "it is singular"
        raise EstimationError(f"the covariance does not exist at θ̂: {cause}") from None
    # In natural units even an irrelevant instrument gives about √n. This much is rounding error.
    if moments.projective is None and not np.abs(spread).max(initial=0) < 1e8:
        raise EstimationError(
            f"the parameters are not identified: the moments' Jacobian is singular at θ = {theta}"
        )
    return steps @ spread / np.sqrt(mass.sum() * moments.factor)


def _triangle(A: ArrayLike) -> Array:
    return np.asarray(np.linalg.qr(np.asarray(A, dtype=float), mode="r"))


def raw_weights(estimate: Estimate) -> Array:
    point, problem = estimate.minima[0].point, estimate.problem
    v = point.lam @ problem.moments.at(point.x).UT
    return problem.estimator.divergence.dual_side.jet(v)[1]


def _sandwich(criterion: Profile, space: ThetaSpace, theta: Array) -> Array:
    """Each row's influence is the derivative of its contribution to the criterion."""
    moments, x = criterion.moments, criterion.moments.point(theta)

    def contributions(x: Array) -> Array:
        if (beside := criterion.at(x, point)) is None:
            raise EstimationError("θ̂ is too near the boundary for a robust covariance")
        return criterion.contributions(beside)

    point = criterion.at(x, criterion.at(x))  # from its own λ, the inner Hessian is exact
    assert point is not None
    basis, steps, bend = space.chart(point)
    scores = [(contributions(x + s) - contributions(x - s)) / 2e-5 for s in 1e-5 * basis.T]
    weighted = np.reshape(scores, (basis.shape[1], moments.n)) * np.sqrt(moments.mass)
    meat = _triangle(weighted.T).T / np.sqrt(moments.factor)
    return steps @ np.linalg.solve(basis.T @ point.hessian @ basis + bend, meat)
