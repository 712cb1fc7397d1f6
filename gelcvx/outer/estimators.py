"""The estimators that a fit can name."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import CUE, EL, ET, HELLINGER, as_divergence
from gelcvx.inner.methods.ladder import Method
from gelcvx.moments.data import own_copy
from gelcvx.moments.system import System
from gelcvx.numerics.differences import derivatives
from gelcvx.numerics.rank import null_space
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria.base import Criterion
from gelcvx.outer.criteria.normalized import Normalized
from gelcvx.outer.criteria.profile import Profile
from gelcvx.outer.criteria.relaxed import Relaxed
from gelcvx.outer.criteria.tilted import Tilted
from gelcvx.outer.estimation import Estimate, Estimator, Minimization, first_guess
from gelcvx.outer.gmm import GMM, TwoStage

#: The step, in natural units, over which the slopes of the totals are taken.
_STEP = 1e-4


class GEL(Estimator):
    """The least Q over θ. By Theorem 1 it is also the minimum-discrepancy estimator."""

    is_gel = is_profile = True

    def criterion(self, system: System, method: Method) -> Criterion:
        return Profile(system.moments, self.divergence, method)


class ConstrainedMD(Estimator):
    """Minimum discrepancy with Σ ω_i = n (section S13.3). For Cressie–Read its θ̂ is GEL's."""

    is_profile = True

    @property
    def options(self) -> dict[str, Any]:
        return {"normalize": True}

    def criterion(self, system: System, method: Method) -> Criterion:
        return Normalized(system.moments, self.divergence, method)

    def why_no_inference(self, system: System) -> str | None:
        sampling = system.sampling
        if sampling.labels is None and sampling.smoothing is None and system.adjustment is None:
            return None
        return (
            "with normalize=True they are known only for independent rows with no adjustment. Fit "
            "without normalize, which gives the same estimate for a Cressie–Read divergence"
        )


@dataclass(frozen=True, eq=False)
class RelaxedMD(Estimator):
    """The least Q over θ of a `Problem` with these keywords."""

    keywords: dict[str, Any]
    seeks_a_root = False

    @property
    def options(self) -> dict[str, Any]:
        return self.keywords

    def suited(self, system: System, constraints: Constraints) -> System:
        """Linear IV's own search takes the scale of U not to matter, but with a target it does."""
        if len(system.exact.rows):
            raise ValueError(
                "a fit with a target, weight_bounds or base_weights cannot take rows that have a "
                f"dummy of their own, as row {system.sampling.given_row(system.exact.rows[0])} has"
            )
        return system if system.iv is None else system.as_function(first_guess(system, constraints))

    def pose(
        self, system: System, method: Method, constraints: Constraints, effort: float
    ) -> Minimization:
        """The keywords are read once, so that later edits of the user's arrays change nothing."""
        assert system.start is not None
        target = self.inner_problem(system, system.start).statement.target
        own = replace(
            self, keywords=own_copy(self.keywords | {"target": None}) | {"target": target}
        )
        return Estimator.pose(own, system, method, constraints, effort)

    def criterion(self, system: System, method: Method) -> Criterion:
        assert system.start is not None
        statement = self.inner_problem(system, system.start).statement
        return Relaxed(system.moments, self.divergence, method, statement, system.U)

    def why_no_inference(self, system: System) -> str | None:
        return (
            "a fit with a target, weight_bounds or base_weights does not have the distribution of "
            "GEL. For design weights, give the model sampling_weights instead"
        )

    def why_not_unique(self, estimate: Estimate) -> str | None:
        """Totals that are within their limits say nothing about θ, so the others must fix it."""
        system, theta = estimate.problem.system, estimate.theta
        problem = self.inner_problem(system, theta)
        solution = problem.solve()
        held = solution.prices["binds"].to_numpy() | problem.statement.target.is_strictly_convex
        if held.all() or not estimate.steps.size:
            return None
        mass = solution.counts * solution.raw_weights
        slopes = (mass @ derivatives(system.U, theta, estimate.steps.T, _STEP)).T[held]
        if held.any():  # then Q has a slope, which can press θ against its bounds
            slopes = np.vstack([slopes, estimate.steps[estimate.on_bounds]])
        if not null_space(slopes).size:
            return None
        return (
            f"only {held.sum()} of the {len(held)} targets bind there, too few to fix θ, so a "
            "whole set of θ is as good. Tighten the target, or map that set with model.profile()"
        )


@dataclass(frozen=True)
class TiltedEstimator(Estimator):
    """ET's probabilities, judged by the F of an `outer` divergence."""

    outer: Divergence

    @property
    def measure(self) -> Divergence:
        return self.outer

    def criterion(self, system: System, method: Method) -> Criterion:
        return Tilted(system.moments, self.divergence, method, self.outer)


_OTHERS = (
    TiltedEstimator("ETEL", ET, outer=EL),
    TiltedEstimator("ETHD", ET, outer=HELLINGER),
    TwoStage("2SLS", CUE),
    GMM("GMM", CUE, steps=2),
    GMM("iterated GMM", CUE, steps=500),
)


def as_estimator(given: Divergence | str, normalize: bool = False, **options: Any) -> Estimator:
    """`options` are the other keywords of `Problem`; None stands for a default."""
    options = {key: value for key, value in options.items() if value is not None}
    if not isinstance(normalize, bool | np.bool_):
        raise TypeError(f"normalize must be True or False, not {normalize!r}")
    for other in _OTHERS:
        if isinstance(given, str) and given.lower() == other.name.lower():
            if normalize or options:
                option = next(iter(options), "normalize")
                raise ValueError(f"{option} applies to a divergence, not to {other.name}")
            return other
    try:
        divergence = as_divergence(given)
    except ValueError as error:
        raise ValueError(f"{error}, or one of {', '.join(o.name for o in _OTHERS)}") from None
    divergence.require_chi_squared()
    if options:
        return RelaxedMD(divergence.name, divergence, options | {"normalize": normalize})
    if normalize:
        return ConstrainedMD(f"Constrained {divergence.name}", divergence)
    return GEL(divergence.name, divergence)
