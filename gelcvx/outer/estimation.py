"""One criterion to minimise, and what the search found or why it found nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gelcvx.arrays import Array
from gelcvx.display import assignments
from gelcvx.inner.hull import HullCertificate, certify
from gelcvx.inner.instance import Instance
from gelcvx.moments.base import Moments
from gelcvx.moments.system import System
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria import Criterion, Quadratic
from gelcvx.outer.descent import Descent
from gelcvx.outer.diagnosis import SMOOTH_THEM, constant_moment, idle_parameters
from gelcvx.outer.estimators import Estimator
from gelcvx.outer.search import Search
from gelcvx.outer.spaces import Space, Sphere, ThetaSpace
from gelcvx.outer.starts import two_stage


class EstimationError(ValueError):
    """The model has no estimate on these data; the message says why."""


class InfeasibleError(EstimationError):
    """No feasible θ was found. `certificate` is the exact verdict at `theta`, the nearest miss."""

    def __init__(
        self, message: str, theta: Array | None = None, certificate: HullCertificate | None = None
    ) -> None:
        super().__init__(message)
        self.theta, self.certificate = theta, certificate


@dataclass(frozen=True, eq=False)
class Problem:
    """A criterion to minimise under constraints. `effort` scales the number of starts."""

    system: System
    estimator: Estimator
    criterion: Criterion
    constraints: Constraints
    effort: float = 1.0

    @property
    def moments(self) -> Moments:
        return self.criterion.moments

    def minimize(self, starts: Sequence[Array] = (), *, thorough: bool = True) -> Estimate:
        """Search from those values of θ and, if `thorough`, from the default starts too."""
        moments = self.moments
        anchor = starts[0] if len(starts) else self.system.start
        space = self._space(anchor)
        xs = [moments.point(theta) for theta in starts]
        if moments.projective is not None and (thorough or not xs):
            xs.insert(0, two_stage(moments, space))
        elif not xs:
            assert anchor is not None
            xs = [anchor]
        search = Search(self.criterion, space)
        search.run(xs, 0)
        wide = thorough and self.effort and moments.projective is None
        if wide and not any(found.settled for found in search.minima):
            # A start far out can saturate a link function, which 0 does not.
            search.restart(np.zeros(moments.k))
        if wide and not search.finished:
            # GEL ignores the size of U, so from afar it can drift outward. GMM does not.
            pilot = Search(Quadratic(moments, np.eye(moments.m)), space)
            pilot.run(xs[:1], 0)
            search.run([d.point.x for d in pilot.minima], 0)
        search.run([], self.effort * thorough)
        nearest = None if search.nearest is None else moments.theta(search.nearest[1])
        return Estimate(self, tuple(search.minima), nearest)

    def _space(self, anchor: Array | None) -> Space:
        moments, constraints = self.moments, self.constraints
        if moments.projective is not None:
            sphere = Sphere(moments, constraints)
            if not np.abs(moments.projective.to_b[-1] @ sphere.span).max(initial=0) > 1e-13:
                raise EstimationError(
                    "the restrictions contradict each other, or put θ within rounding of infinity"
                )
            if not (constraints.bounded or constraints.functions or self.estimator.steps):
                return sphere
            anchor = moments.theta(two_stage(moments, sphere)) if anchor is None else anchor
        assert anchor is not None
        return ThetaSpace(moments, constraints, anchor)

    def on(self, moments: Moments) -> Problem:
        """The same problem on other rows."""
        return replace(self, criterion=replace(self.criterion, moments=moments))  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a search found: its distinct minima, least first, or else its nearest miss."""

    problem: Problem
    minima: tuple[Descent, ...]
    nearest: Array | None = None

    @cached_property
    def theta(self) -> Array:
        return self.locate(self.minima[0])

    def locate(self, found: Descent) -> Array:
        return self.problem.constraints.tidy(self.problem.moments.theta(found.point.x))

    @property
    def statistic(self) -> float:
        """The least T found; inf if no θ was feasible."""
        return self.height(self.minima[0]) if self.minima else np.inf

    def height(self, found: Descent) -> float:
        return max(float(2 * self.problem.moments.factor * found.point.value), 0.0)

    def is_attained(self, found: Descent) -> bool:
        projective = self.problem.moments.projective
        return found.settled and (projective is None or projective.nearness(found.point.x) > 1e-8)

    def checked(self) -> Estimate:
        """Itself, if the least value is attained at a finite θ; else raise and say why not."""
        if self.minima and self.is_attained(self.minima[0]):
            return self
        moments = self.problem.moments
        if not self.minima:
            raise self._infeasible()
        if moments.projective is None:
            self._diagnose(self.theta)
        message = (
            f"the infimum of T, {self.statistic:.6g}, is at infinity, or T is flat there: the "
            f"search ran to {self._spell(self.theta)} and found no minimum."
        )
        for found in filter(self.is_attained, self.minima):
            local = f"T = {self.height(found):.6g} at {self._spell(self.locate(found))}"
            raise EstimationError(f"{message} The best local minimum is {local}; give bounds.")
        if moments.projective is None:
            advice = "θ may not be identified. Give another start, other units or bounds."
        else:
            advice = "θ is not identified on these data. Give bounds, or other moments."
        raise EstimationError(f"{message} {advice}")

    def _diagnose(self, theta: Array) -> None:
        """Raise if the user's function itself is the reason that the search failed."""
        system = self.problem.system
        if idle := idle_parameters(self.problem.moments, theta):
            raise EstimationError(
                f"the moments do not change with {', '.join(system.names[j] for j in idle)} at "
                f"{self._spell(theta)}. Try another start, or other units. {SMOOTH_THEM}"
            )
        if name := constant_moment(system, theta):
            raise EstimationError(
                f"the moment {name} is a constant, or a constant plus a combination of the "
                "others, so it has no variance of its own: leave it out, or make it a restriction"
            )

    def _spell(self, theta: Array) -> str:
        return assignments(zip(self.problem.system.names, theta, strict=True))

    def _infeasible(self) -> EstimationError:
        system = self.problem.system
        if self.nearest is None:
            return EstimationError("no θ meets the bounds and restrictions with finite moments")
        U = system.U(self.nearest)
        if not np.isfinite(U).all():
            return EstimationError(f"the moments are not finite at {self._spell(self.nearest)}")
        if system.iv is None:
            self._diagnose(self.nearest)
        instance = Instance(U, system.moment_names, system.moments.mass, False)
        certificate = certify(instance, self.problem.estimator.divergence.primal_side.domain)
        if certificate.position == "interior":
            return EstimationError(
                f"the search cannot move from {self._spell(self.nearest)}: the moments are "
                "collinear or not differentiable there, or it is within rounding of the boundary"
            )
        return InfeasibleError(
            f"no feasible θ was found. At the nearest miss, {self._spell(self.nearest)}, the "
            f"exact verdict is '{certificate.position}' (this error's `certificate`). Fit "
            "model.adjusted(), or a penalised divergence such as penalized('EL', 0.01), or CUE."
            + " Another start may help too."
            * (system.iv is None),
            self.nearest,
            certificate,
        )
