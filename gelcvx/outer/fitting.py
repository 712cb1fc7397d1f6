"""From an estimator to its estimate: pose the problem, and take GMM's steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from gelcvx.arrays import Array
from gelcvx.inner.linear_algebra import cholesky
from gelcvx.inner.solve import Method
from gelcvx.moments.base import Moments
from gelcvx.moments.system import System
from gelcvx.outer.acceptance import ROOT, checked
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria import Criterion, Profile, Quadratic, Tilted
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.estimation import SLACK, Estimate, Problem
from gelcvx.outer.estimators import Estimator, as_estimator
from gelcvx.outer.spaces import Sphere
from gelcvx.outer.starts import two_stage

#: A T that χ² exceeds as seldom as this suggests that the search has missed the true minimum.
_SUSPICIOUS = 1e-4


def pose(
    system: System, estimator: Estimator, method: Method, constraints: Constraints, effort: float
) -> Problem:
    """The problem of a one-step estimator, or of GMM's first step."""
    moments = system.moments
    criterion: Criterion
    if estimator.steps:
        if method.name != "newton":
            raise ValueError(f"{estimator.name} has no inner problem, so method does not apply")
        if estimator.steps == 1 and system.iv is None:
            raise ValueError("2SLS is for linear IV; use 'GMM' for this model")
        criterion = Quadratic(moments, moments.first_step)
    elif estimator.outer is not None:
        criterion = Tilted(moments, estimator.divergence, method, estimator.outer)
    else:
        criterion = Profile(moments, estimator.divergence, method)
    return Problem(system, estimator, criterion, constraints, effort)


def first_guess(system: System, constraints: Constraints) -> Array:
    """The model's start, or 2SLS, moved inside the bounds."""
    if system.start is not None:
        return system.start
    sphere = Sphere(system.moments, constraints)
    if not sphere.span.size:  # the restrictions contradict each other, which the search reports
        return np.zeros(system.moments.k)
    theta = system.moments.theta(two_stage(system.moments, sphere))
    return np.clip(theta, constraints.lower, constraints.upper)


def estimate(problem: Problem, starts: Sequence[Array] = ()) -> Estimate:
    """Minimise; for GMM, through its steps, so that the result's problem has the last weighting."""
    return persistently(problem, lambda posed: _through_steps(posed, starts))


def persistently(problem: Problem, search: Callable[[Problem], Estimate]) -> Estimate:
    """Search, and if a nonlinear model then seems to be rejected, search again with a wide scan.

    A true model has a T in the range of χ², so a much larger one is as likely the search's fault
    as the model's. Linear IV needs no scan: its starts follow from T.
    """
    found = search(problem)
    if problem.moments.projective is not None or not problem.effort or _is_plausible(found):
        return found
    scanned = search(replace(problem, scanning=True))
    return replace(scanned, problem=replace(scanned.problem, scanning=False))


def _is_plausible(found: Estimate) -> bool:
    if not (found.minima and found.minima[0].settled):
        return False
    return found.statistic <= (chdtri(found.df, _SUSPICIOUS) if found.df else ROOT)


def _through_steps(problem: Problem, starts: Sequence[Array]) -> Estimate:
    steps, moments = problem.estimator.steps, problem.moments
    if not steps:
        return problem.minimize(starts)
    first = _first_step(problem, starts)
    found = _later_steps(problem, first)
    if moments.projective is None and _is_lower(first, found.theta):
        # The first step stopped at a local minimum, so its weighting matrix was the wrong one.
        found = _later_steps(problem, _first_step(problem, [found.theta, *starts]))
    return found


def _is_lower(first: Estimate, theta: Array) -> bool:
    problem = first.problem
    return problem.criterion.height(problem.moments.at(theta)) < first.minima[0].point.value - SLACK


def _later_steps(problem: Problem, found: Estimate) -> Estimate:
    steps, moments = problem.estimator.steps, problem.moments
    for step in range(2, steps + 1):
        previous = checked(found, final=False).theta
        weighting = _efficient_weighting(moments, previous)
        problem = replace(problem, criterion=Quadratic(moments, weighting, efficient=True))
        found = checked(problem.minimize([previous], thorough=step == 2), final=False)
        change = found.minima[0].point.x - moments.point(previous)
        if steps == 2 or change @ found.minima[0].point.hessian @ change < 1e-14:
            return found
    if steps > 2:
        raise EstimationError(f"iterated GMM did not settle in {steps} steps; it may be cycling")
    return found


def _first_step(problem: Problem, starts: Sequence[Array]) -> Estimate:
    moments = problem.moments
    if moments.projective is None:
        # The identity on moments of unequal size makes a long, curved valley. Start at its end.
        pilot = replace(problem, criterion=Quadratic(moments, np.eye(moments.m))).minimize(starts)
        if pilot.minima:
            efficient = Quadratic(moments, _efficient_weighting(moments, pilot.theta))
            pilot = replace(problem, criterion=efficient).minimize([pilot.theta], thorough=False)
        if not pilot.minima or pilot.statistic < 1e-12:  # then the weighting does not matter
            return pilot
        with np.errstate(all="ignore"):
            starts = [_gauss_newton(moments, pilot.theta), *starts]
    anchor = starts[0] if len(starts) else first_guess(problem.system, problem.constraints)
    # The weighting is scaled so that the criterion is of the size of a χ² statistic, or more.
    sizes = np.linalg.eigvals(moments.first_step @ variance(moments, anchor)).real
    first = moments.first_step / max(sizes.min(), 1e-12 * sizes.max())
    return replace(problem, criterion=Quadratic(moments, first)).minimize(starts)


def _gauss_newton(moments: Moments, theta: Array) -> Array:
    """Full steps on the first criterion. They cut the corners that a descent has to follow."""
    sizes, axes = np.linalg.eigh(moments.first_step)
    root, steps, trial = axes * np.sqrt(np.abs(sizes)), moments.metric(theta), theta
    for _ in range(20):
        local = moments.at(trial)
        A, total = steps.T @ local.jacobian(moments.mass) @ root, local.total(moments.mass) @ root
        if not np.isfinite(A.sum() + total.sum()):
            break
        step = np.linalg.lstsq(A.T, total)[0]
        trial = trial - steps @ step
        if np.abs(step).max() < 1e-7:
            return trial
    return theta


def _efficient_weighting(moments: Moments, theta: Array) -> Array:
    Omega = variance(moments, theta)
    if not cholesky(Omega.copy()):
        raise EstimationError(f"GMM has no weighting: the moments are collinear at θ = {theta}")
    return np.linalg.inv(Omega).astype(float)


def variance(moments: Moments, theta: Array) -> Array:
    """The uncentred Ω at θ, in working coordinates."""
    return moments.at(moments.point(theta)).second_moment(moments.mass / moments.mass.sum())


def with_automatic_bandwidth(system: System) -> System:
    """Choose the bandwidth, if it is still open, from the moments at a first estimate."""
    if system.sampling.smoothing is None or system.sampling.bandwidth is not None:
        return system
    moments, free = system.moments, Constraints.of(system.names, system.exact.pinned, None)
    if system.iv is None:
        # The identity on a function's own columns would tie the choice to their order and basis.
        gmm = pose(system, as_estimator("GMM"), Method(), free, effort=0.0)
        pilot = replace(gmm, criterion=Quadratic(moments, np.eye(moments.m))).minimize()
        weighting = _efficient_weighting(moments, checked(pilot, final=False).theta)
        first = replace(gmm, criterion=Quadratic(moments, weighting)).minimize([pilot.theta])
    else:
        first = estimate(pose(system, as_estimator("2SLS"), Method(), free, effort=0.0))
    U = system.U(checked(first, final=False).theta)
    return replace(system, sampling=system.sampling.with_bandwidth(U))
