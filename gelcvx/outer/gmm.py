"""2SLS and GMM, for comparison: fixed weighting matrices, in one step or several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gelcvx.arrays import Array
from gelcvx.inner.methods.ladder import NEWTON, Method
from gelcvx.moments.base import Moments
from gelcvx.moments.system import System
from gelcvx.numerics.kernels import cholesky
from gelcvx.outer.acceptance import checked
from gelcvx.outer.criteria.base import Criterion
from gelcvx.outer.criteria.quadratic import Quadratic
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.estimation import SLACK, Estimate, Estimator, Minimization, first_guess

#: Iterated GMM has settled when a step's squared length, in standard errors, is under this.
_SETTLED = 1e-14
#: A criterion under this is 0.
_AT_A_ROOT = 1e-12
#: In scaling the first weighting, no variance counts as less than this share of the largest.
_LEAST_VARIANCE = 1e-12
#: Gauss–Newton has converged at a step of this many natural units.
_LAST_STEP = 1e-7


@dataclass(frozen=True)
class GMM(Estimator):
    """Each step after the first weights by Ω⁻¹ at the last estimate, up to `steps` in all."""

    steps: int
    reweights = False

    def criterion(self, system: System, method: Method) -> Criterion:
        if method != NEWTON:
            raise ValueError(f"{self.name} has no inner problem, so method does not apply")
        return Quadratic(system.moments, system.moments.first_step)

    def search(self, problem: Minimization, starts: Sequence[Array]) -> Estimate:
        first = _first_step(problem, starts)
        found = _later_steps(problem, first, self.steps)
        if problem.moments.projective is None and _is_lower(first, found.theta):
            # The first step stopped at a local minimum, so its weighting matrix was the wrong one.
            found = _later_steps(problem, _first_step(problem, [found.theta, *starts]), self.steps)
        return found

    def bias_shares(self) -> list[float]:
        return [1.0, 1.0, 1.0, float(self.steps == 2)]


@dataclass(frozen=True)
class TwoStage(GMM):
    """The first step alone, which in linear IV is 2SLS."""

    steps: int = 1
    is_efficient = False

    def criterion(self, system: System, method: Method) -> Criterion:
        if system.iv is None:
            raise ValueError("2SLS is for linear IV; use 'GMM' for this model")
        return super().criterion(system, method)


def _is_lower(first: Estimate, theta: Array) -> bool:
    problem = first.problem
    return problem.criterion.height(theta) < first.minima[0].point.value - SLACK


def _later_steps(problem: Minimization, found: Estimate, steps: int) -> Estimate:
    moments = problem.moments
    for step in range(2, steps + 1):
        previous = checked(found, final=False).theta
        weighting = efficient_weighting(moments, previous)
        problem = replace(problem, criterion=Quadratic(moments, weighting, efficient=True))
        found = checked(problem.minimize([previous], thorough=step == 2), final=False)
        change = found.minima[0].point.x - moments.point(previous)
        if steps == 2 or change @ found.minima[0].point.hessian @ change < _SETTLED:
            return found
    if steps > 2:
        raise EstimationError(f"iterated GMM did not settle in {steps} steps; it may be cycling")
    return found


def _first_step(problem: Minimization, starts: Sequence[Array]) -> Estimate:
    moments = problem.moments
    if moments.projective is None:
        # The identity on moments of unequal size makes a long, curved valley. Start at its end.
        pilot = replace(problem, criterion=Quadratic(moments, np.eye(moments.m))).minimize(starts)
        if pilot.minima:
            efficient = Quadratic(moments, efficient_weighting(moments, pilot.theta))
            pilot = replace(problem, criterion=efficient).minimize([pilot.theta], thorough=False)
        if not pilot.minima or pilot.statistic < _AT_A_ROOT:  # then the weighting does not matter
            return pilot
        with np.errstate(all="ignore"):
            starts = [_gauss_newton(moments, pilot.theta), *starts]
    anchor = starts[0] if len(starts) else first_guess(problem.system, problem.constraints)
    # The weighting is scaled so that the criterion is of the size of a χ² statistic, or more.
    sizes = np.linalg.eigvals(moments.first_step @ variance(moments, anchor)).real
    first = moments.first_step / max(sizes.min(), _LEAST_VARIANCE * sizes.max())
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
        if np.abs(step).max() < _LAST_STEP:
            return trial
    return theta


def efficient_weighting(moments: Moments, theta: Array) -> Array:
    Omega = variance(moments, theta)
    if not cholesky(Omega.copy()):
        raise EstimationError(f"GMM has no weighting: the moments are collinear at θ = {theta}")
    return np.linalg.inv(Omega).astype(float)


def variance(moments: Moments, theta: Array) -> Array:
    """The uncentred Ω at θ, in working coordinates."""
    return moments.at(moments.point(theta)).second_moment(moments.mass / moments.observations)
