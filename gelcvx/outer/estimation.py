"""One criterion to minimise, and what the search found or why it found nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gelcvx.arrays import Array
from gelcvx.moments.base import Moments
from gelcvx.moments.system import System
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria import Criterion, Quadratic
from gelcvx.outer.descent import Descent
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.estimators import Estimator, as_estimator
from gelcvx.outer.exact_fit import ExactFit
from gelcvx.outer.regularity import irregularity
from gelcvx.outer.scan import scan
from gelcvx.outer.search import Search
from gelcvx.outer.spaces import Space, Sphere, ThetaSpace, free_steps
from gelcvx.outer.starts import two_stage

#: Two values of T closer than this are the same, allowing for a conic solver's error.
SLACK = 1e-6
#: θ is at infinity when y alone explains less than this share of the residual.
_INFINITY = 1e-8
#: A parameter is on a bound when it is within this many natural units of it.
_ON_BOUND = 1e-9


@dataclass(frozen=True, eq=False)
class Problem:
    """A criterion to minimise under constraints.

    `effort` scales the number of starts. With `scanning`, a thorough search of a nonlinear model
    also scans far and wide, at several times the cost.
    """

    system: System
    estimator: Estimator
    criterion: Criterion
    constraints: Constraints
    effort: float = 1.0
    scanning: bool = False

    @property
    def moments(self) -> Moments:
        return self.criterion.moments

    @property
    def exact_fit(self) -> ExactFit:
        return ExactFit(self.system, self.estimator, self.criterion, self.constraints)

    def free_steps(self, theta: Array) -> Array:
        """A basis, in natural units, of the steps in θ that the restrictions leave free."""
        return free_steps(self.moments, self.constraints, theta)

    def minimize(self, starts: Sequence[Array] = (), *, thorough: bool = True) -> Estimate:
        """Search from those values of θ and, if `thorough`, from the default starts too."""
        if len(self.system.exact.rows) and self.exact_fit.is_contested:
            return self._minimize_contested(starts, thorough)
        return self._search(starts, thorough)

    def _minimize_contested(self, starts: Sequence[Array], thorough: bool) -> Estimate:
        """The constraints bear on a dummy that fits its own rows, so fitting them may not pay."""
        exact = self.exact_fit
        try:
            found = self._search(starts, thorough)
        except EstimationError:
            found = Estimate(self, ())
        if not found.minima and found.nearest is None:
            # Any θ that meets the user's own constraints shows that they are not at fault.
            origin = np.zeros(self.moments.k)
            space = replace(self, constraints=exact.unpinned)._space(origin)
            x = space.enter(self.moments.point(origin))
            found = Estimate(self, (), None if x is None else self.moments.theta(x))
        floor = exact.cost_of_a_miss
        if floor < found.statistic and exact.others_bound_it:
            floor += replace(self, constraints=exact.loosened)._search(starts, thorough).statistic
        return replace(found, floor_of_a_miss=floor)

    def _search(self, starts: Sequence[Array], thorough: bool) -> Estimate:
        moments = self.moments
        anchor = starts[0] if len(starts) else self.system.start
        if moments.projective is None:
            assert anchor is not None
            anchor = np.clip(anchor, self.constraints.lower, self.constraints.upper)
        space = self._space(anchor)
        xs = [moments.point(theta) for theta in starts]
        if moments.projective is not None and (thorough or not xs):
            xs.insert(0, two_stage(moments, space))
        elif not xs:
            assert anchor is not None
            xs = [anchor]
        search = Search(self.criterion, space)
        search.run(xs, 0)
        from_start = search.first
        if thorough and not search.minima and not self.estimator.steps and self.system.iv:
            search.run([moments.point(self._own_two_stage(starts))], 0)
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
        if wide and self.scanning:
            scan(search, xs[0], self.effort)
        nearest = None if search.nearest is None else moments.theta(search.nearest[1])
        return Estimate(self, tuple(search.minima), nearest, from_start)

    def _own_two_stage(self, starts: Sequence[Array]) -> Array:
        """2SLS on these very rows, which in a resample is not the 2SLS of `two_stage`.

        It meets a small dummy's moment exactly, and may be the only way into a narrow feasible set.
        """
        criterion = Quadratic(self.moments, self.moments.first_step)
        pilot = replace(self, estimator=as_estimator("2SLS"), criterion=criterion)
        found = pilot._search(starts, thorough=False)
        return found.theta if found.minima else np.zeros(self.moments.k)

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
        """The same problem on other rows. GMM goes back to its first step."""
        if isinstance(self.criterion, Quadratic):
            return replace(self, criterion=Quadratic(moments, moments.first_step))
        return replace(self, criterion=replace(self.criterion, moments=moments))  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a search found.

    Attributes
    ----------
    minima : Where the descents ended, least first. Not all need be regular minima.
    nearest : The θ that came closest to feasibility, if there are none.
    from_start : Where the descent from the first start ended.
    floor_of_a_miss : A lower bound on T where a row with a dummy of its own is not fitted exactly,
        if the constraints make that a possibility.
    """

    problem: Problem
    minima: tuple[Descent, ...]
    nearest: Array | None = None
    from_start: Descent | None = None
    floor_of_a_miss: float = np.inf
    _irregularities: dict[int, str | None] = field(default_factory=dict, init=False, repr=False)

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

    @property
    def is_undercut(self) -> bool:
        """Whether T may be lower at a θ that the search left out; see `floor_of_a_miss`."""
        return self.statistic > self.floor_of_a_miss + SLACK

    @cached_property
    def steps(self) -> Array:
        """A basis, in natural units, of the steps that the restrictions leave free at θ̂."""
        return self.problem.free_steps(self.theta)

    @property
    def df(self) -> int:
        """The rank of the moments minus the number of free parameters."""
        return self.problem.moments.m - self.steps.shape[1]

    @cached_property
    def on_bounds(self) -> list[int]:
        """The free parameters that are on a bound."""
        constraints, theta = self.problem.constraints, self.theta
        if not constraints.bounded:
            return []
        room = np.minimum(theta - constraints.lower, constraints.upper - theta)
        units = np.abs(self.problem.moments.metric(theta)).max(axis=1)
        near = np.flatnonzero(room <= _ON_BOUND * units).tolist()
        return [j for j in near if j not in constraints.fixed]

    def is_attained(self, found: Descent) -> bool:
        """Whether a descent ended at a regular minimum, with a finite θ."""
        projective = self.problem.moments.projective
        if projective is not None and not projective.nearness(found.point.x) > _INFINITY:
            return False
        return found.settled and self.irregularity(found) is None

    def irregularity(self, found: Descent) -> str | None:
        """Why the end of a descent is no estimate, however low its T; None if it is regular."""
        key = hash(found.point.x.tobytes())
        if key not in self._irregularities:
            problem = self.problem
            self._irregularities[key] = irregularity(
                problem.system,
                problem.criterion.scout,
                problem.constraints,
                found.point,
                local=not problem.effort,
            )
        return self._irregularities[key]
