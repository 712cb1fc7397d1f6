"""An estimator, the minimization that it poses, and what the search found."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.methods.ladder import Method
from gelcvx.inner.problem import Problem
from gelcvx.moments.base import Moments
from gelcvx.moments.system import System
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria.base import Criterion
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.exact_fit import ExactFit
from gelcvx.outer.regularity import irregularity
from gelcvx.outer.search.base import Search
from gelcvx.outer.search.descent import Descent
from gelcvx.outer.search.linear import LinearSearch, two_stage
from gelcvx.outer.search.nonlinear import NonlinearSearch
from gelcvx.outer.search.spaces import ON_BOUND, Sphere, free_steps

#: Two values of T closer than this are the same, allowing for a conic solver's error.
SLACK = 1e-6
#: θ is at infinity when y alone explains less than this share of the residual.
_INFINITY = 1e-8
#: The rounding error, in natural units, of going from θ to linear IV's coordinates and back.
_CHANGE_OF_COORDINATES = 1e-13


@dataclass(frozen=True)
class Estimator(ABC):
    """A way to estimate θ. `divergence` is that of the inner problem which its fit reports."""

    name: str
    divergence: Divergence
    #: Whether it is the estimator of Theorem 1.
    is_gel: ClassVar[bool] = False
    #: Whether T is twice the value of the inner problem.
    is_profile: ClassVar[bool] = False
    #: Whether it reweights the rows, so that it has multipliers and probabilities.
    reweights: ClassVar[bool] = True
    #: Whether it weights the moments by Ω⁻¹, so that its criterion is χ².
    is_efficient: ClassVar[bool] = True
    #: Whether, with as many moments as parameters, it is the θ at which their mean is 0.
    seeks_a_root: ClassVar[bool] = True

    @abstractmethod
    def criterion(self, system: System, method: Method) -> Criterion:
        """What it minimises, or minimises first."""

    def pose(
        self, system: System, method: Method, constraints: Constraints, effort: float
    ) -> Minimization:
        return Minimization(system, self, self.criterion(system, method), constraints, effort)

    def search(self, problem: Minimization, starts: Sequence[Array]) -> Estimate:
        """Go through all its steps. The result's problem is that of the last."""
        return problem.minimize(starts)

    @property
    def measure(self) -> Divergence:
        """The divergence whose F makes up T."""
        return self.divergence

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of `Problem` that its inner problem has."""
        return {}

    def inner_problem(self, system: System, theta: Array) -> Problem:
        return system.problem(theta, self.divergence, **self.options)

    def suited(self, system: System, constraints: Constraints) -> System:
        """The model in the form that its criterion needs."""
        return system

    def why_no_inference(self, system: System) -> str | None:
        """The reason, if the usual standard errors and tests do not apply to it in this model."""
        return None

    def why_not_unique(self, estimate: Estimate) -> str | None:
        """The reason, if other θ are as good as a minimum that the search takes to be strict."""
        return None

    def bias_shares(self) -> list[float]:
        """How much it keeps of each term in the bias of two-step GMM (Newey and Smith 2004)."""
        # To this order, ETEL's and ETHD's criteria are those of their outer divergences.
        if not np.isfinite(self.measure.bias_factor):
            raise ValueError(f"the bias needs G'''(0), which {self.measure.name} does not have")
        return [1.0, 0.0, self.measure.bias_factor, 0.0]


def first_guess(system: System, constraints: Constraints) -> Array:
    """The model's start, or 2SLS, moved inside the bounds."""
    if system.start is not None:
        return system.start
    sphere = Sphere(system.moments, constraints)
    if not sphere.span.size:  # the restrictions contradict each other, which the search reports
        return np.zeros(system.moments.k)
    theta = system.moments.theta(two_stage(system.moments, sphere))
    return np.clip(theta, constraints.lower, constraints.upper)


@dataclass(frozen=True, eq=False)
class Minimization:
    """A criterion to minimise under constraints.

    `effort` scales the number of starts. With `scanning`, a thorough search of a nonlinear model
    also scans far and wide, at several times the cost. A search that is `alone` ranks its trial
    points by the criterion's own method, and not by the quickest.
    """

    system: System
    estimator: Estimator
    criterion: Criterion
    constraints: Constraints
    effort: float = 1.0
    scanning: bool = False
    alone: bool = False

    @property
    def moments(self) -> Moments:
        return self.criterion.moments

    @property
    def exact_fit(self) -> ExactFit:
        return ExactFit(self.system, self.criterion, self.constraints, self.estimator.measure)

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
            space = self._kind_of_search.space_for(self.criterion, exact.unpinned, origin)
            x = space.enter(self.moments.point(origin))
            found = Estimate(self, (), None if x is None else self.moments.theta(x))
        floor = exact.cost_of_a_miss
        if floor < found.statistic and exact.others_bound_it:
            floor += replace(self, constraints=exact.loosened)._search(starts, thorough).statistic
        return replace(found, floor_of_a_miss=floor)

    @property
    def _kind_of_search(self) -> type[Search]:
        return NonlinearSearch if self.moments.projective is None else LinearSearch

    def _search(self, starts: Sequence[Array], thorough: bool) -> Estimate:
        kind, anchor = self._kind_of_search, starts[0] if len(starts) else self.system.start
        space = kind.space_for(self.criterion, self.constraints, anchor)
        search = kind(self.criterion, space, self.criterion if self.alone else None)
        search.begin(starts, thorough)
        from_start = search.first
        if thorough:
            search.widen(self.constraints, self.effort, self.scanning)
        nearest = None if search.nearest is None else self.moments.theta(search.nearest[1])
        return Estimate(self, tuple(search.minima), nearest, from_start)

    def on(self, moments: Moments) -> Minimization:
        """The same problem on other rows."""
        return replace(self, criterion=self.criterion.on(moments))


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

    problem: Minimization
    minima: tuple[Descent, ...]
    nearest: Array | None = None
    from_start: Descent | None = None
    floor_of_a_miss: float = np.inf
    _irregularities: dict[int, str | None] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def theta(self) -> Array:
        return self.locate(self.minima[0])

    def locate(self, found: Descent) -> Array:
        constraints, moments = self.problem.constraints, self.problem.moments
        theta = moments.theta(found.point.x)
        if constraints.bounded and moments.projective is not None:
            # θ comes back from the search's coordinates with rounding error.
            near = _CHANGE_OF_COORDINATES * np.abs(moments.metric(theta)).max(axis=1)
            for bounds in (constraints.lower, constraints.upper):
                theta = np.where(np.abs(theta - bounds) <= near, bounds, theta)
        return constraints.tidy(theta)

    @cached_property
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
        near = np.flatnonzero(room <= ON_BOUND * units).tolist()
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
