"""The large-sample covariances of θ̂.

Each is given by a square root S, with covariance SS' and one column for each free direction of θ.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import lapack

from gelcvx.arrays import Array
from gelcvx.moments.user import UserFunction
from gelcvx.numerics.kernels import products
from gelcvx.numerics.whitening import orthonormalizer
from gelcvx.outer.criteria.base import Point
from gelcvx.outer.criteria.profile import Profile
from gelcvx.outer.criteria.quadratic import Quadratic
from gelcvx.outer.diagnosis import SMOOTH_THEM, jumps
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.estimation import Estimate
from gelcvx.outer.search.spaces import Chart, ThetaSpace

#: In natural units even an irrelevant instrument gives an error of about √n. This much is rounding.
_UNIDENTIFIED = 1e8
#: If the scores' variance is under this share of the Hessian, that is checked against Q itself,
#: `_PROBE` of its own standard errors to each side.
_STEEP, _PROBE = 0.6, 0.5
#: A Hessian is not believed if Q rises by less than this share of what it predicts.
_BORNE_OUT = 0.5


def classical_root(estimate: Estimate, *, implied: bool = False) -> Array:
    """Theorem 13.5's (A'Ω⁻¹A)⁻¹/n with Ω uncentred, or for 2SLS its heteroskedastic sandwich.

    The means are uniform, or weighted by the probabilities if `implied`.
    """
    problem, theta = estimate.problem, estimate.theta
    criterion, moments = problem.criterion, problem.moments
    mass = moments.mass
    shares = mass.copy()
    if implied:
        assert isinstance(criterion, Profile)
        shares *= criterion.raw_weights(estimate.minima[0].point)
    shares /= shares.sum()
    steps, local = estimate.steps, moments.at(moments.point(theta))
    A, Omega = (moments.axes @ steps).T @ local.jacobian(shares), local.second_moment(shares)
    spread: NDArray[np.floating]
    try:
        root = np.linalg.cholesky(Omega)
        if not problem.estimator.is_efficient:
            assert isinstance(criterion, Quadratic)
            AW = A @ criterion.weighting
            spread = triangle(np.linalg.solve(AW @ A.T, AW @ root).T).T
        else:
            spread = orthonormalizer(np.linalg.solve(root, A.T))
    except np.linalg.LinAlgError:
        cause = "negative probabilities make Ω indefinite" if shares.min() < 0 else "it is singular"
        raise EstimationError(f"the covariance does not exist at θ̂: {cause}") from None
    if moments.projective is None and not np.abs(spread).max(initial=0) < _UNIDENTIFIED:
        raise EstimationError(
            f"the parameters are not identified: the moments' Jacobian is singular at θ = {theta}"
        )
    return steps @ spread / np.sqrt(mass.sum() * moments.factor)


def sandwich_root(estimate: Estimate) -> Array | None:
    """The sandwich of the first-order conditions in θ and λ; None where Q has no Hessian.

    It stays valid when no θ satisfies the moment conditions, and with many weak moments (Newey and
    Windmeijer 2009). A parameter that is on a bound is held there.
    """
    problem, theta = estimate.problem, estimate.theta
    criterion, found = problem.criterion.scout, estimate.minima[0].point
    if (system := problem.system.for_second_derivatives()) is not problem.system:
        criterion = criterion.on(system.moments)
    moments = criterion.moments
    assert isinstance(criterion, Profile)
    x = moments.point(theta)
    # Linear IV's x has no fixed length, and λ shrinks as it grows.
    stretch = 1.0 if moments.projective is None else (found.x @ x) / (x @ x)
    # Started from its own λ, the inner Hessian is exact.
    point = criterion.at(x, found._replace(x=x, lam=found.lam * stretch))
    if point is None:
        return None
    if estimate.on_bounds or problem.constraints.functions:
        chart = ThetaSpace(moments, problem.constraints, theta).chart(point)
    else:
        chart = Chart(moments.axes @ estimate.steps, estimate.steps)
    _, hessian = chart.derivatives(point)
    assert chart.steps is not None
    if not hessian.size:
        return chart.steps
    scores = criterion.scores(point, chart.basis)
    meat = products(scores, scores, moments.mass) / moments.factor
    meat_root, singular = lapack.dpotrf(meat, lower=True)
    if singular:
        meat_root = triangle((scores * np.sqrt(moments.mass / moments.factor)).T).T
    _, _, spread, failed = lapack.dgesv(hessian, meat_root)
    if failed or not np.isfinite(spread).all():
        return None
    # At the true θ the Hessian estimates the same matrix as the scores do.
    if (
        _is_nonlinear(estimate)
        and np.linalg.svd(meat_root.T @ spread)[1][-1] * moments.factor < _STEEP
    ):
        return None if _is_on_a_kink(criterion, point, chart.basis) else chart.steps @ spread
    return chart.steps @ spread


def _is_on_a_kink(criterion: Profile, point: Point, basis: Array) -> bool:
    """A minimum can sit on the kink of one row, as in |y − θ|, where differences see a spike."""
    curvatures, directions = np.linalg.eigh(basis.T @ point.hessian @ basis)
    for curvature, direction in zip(curvatures, directions.T, strict=True):
        if curvature > 0:
            step = _PROBE * basis @ direction / np.sqrt(curvature)
            with np.errstate(all="ignore"):
                ends = [criterion.at(point.x + s, point) for s in (step, -step)]
            rise = sum(np.inf if end is None else end.value - point.value for end in ends)
            if rise < _BORNE_OUT * _PROBE**2:
                return True
    return False


def _is_nonlinear(estimate: Estimate) -> bool:
    function = estimate.problem.system.raw
    return isinstance(function, UserFunction) and not function.linear


def require_continuous(estimate: Estimate, root: Array) -> None:
    """Derivatives miss a jump, and the search would stop on any smooth piece between two."""
    if not _is_nonlinear(estimate):
        return
    theta, c = estimate.theta, estimate.problem.constraints
    room = np.minimum(theta - c.lower, c.upper - theta)
    base = estimate.problem.system.base
    if any(jumps(base, theta, np.clip(step, -room, room)) for step in root.T):
        raise EstimationError(f"the moments jump near θ = {theta}. {SMOOTH_THEM}")


def standard_errors(estimate: Estimate, root: Array) -> Array:
    """The lengths of the rows of S, and exactly 0 for a parameter that is fixed."""
    errors = np.hypot.reduce(root, axis=1, initial=0.0)
    errors[estimate.problem.constraints.fixed] = 0.0
    return errors


def triangle(A: ArrayLike) -> Array:
    """R with R'R = A'A."""
    return np.asarray(np.linalg.qr(np.asarray(A, dtype=float), mode="r"))
