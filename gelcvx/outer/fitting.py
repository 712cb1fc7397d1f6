"""From a posed problem to its estimate, with a wider search where the first one looks wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from gelcvx.arrays import Array
from gelcvx.inner.methods.ladder import NEWTON
from gelcvx.moments.system import System
from gelcvx.outer.acceptance import ROOT, checked
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria.quadratic import Quadratic
from gelcvx.outer.estimation import Estimate, Minimization
from gelcvx.outer.estimators import as_estimator
from gelcvx.outer.gmm import efficient_weighting

#: A T that χ² exceeds as seldom as this suggests that the search has missed the true minimum.
_SUSPICIOUS = 1e-4


def estimate(problem: Minimization, starts: Sequence[Array] = ()) -> Estimate:
    """Minimise, through all the estimator's steps."""
    return persistently(problem, lambda posed: posed.estimator.search(posed, starts))


def persistently(problem: Minimization, search: Callable[[Minimization], Estimate]) -> Estimate:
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
    if not found.minima:
        return False
    point, settled, _ = found.minima[0]
    if found.problem.criterion.ends_a_search(point, settled):
        return True
    if not settled:
        return False
    return found.statistic <= (chdtri(found.df, _SUSPICIOUS) if found.df else ROOT)


def with_automatic_bandwidth(system: System) -> System:
    """Choose the bandwidth, if it is still open, from the moments at a first estimate."""
    if system.sampling.smoothing is None or system.sampling.bandwidth is not None:
        return system
    moments, free = system.moments, Constraints.of(system.names, system.exact.pinned, None)
    if system.iv is None:
        # The identity on a function's own columns would tie the choice to their order and basis.
        gmm = as_estimator("GMM").pose(system, NEWTON, free, effort=0.0)
        pilot = replace(gmm, criterion=Quadratic(moments, np.eye(moments.m))).minimize()
        weighting = efficient_weighting(moments, checked(pilot, final=False).theta)
        first = replace(gmm, criterion=Quadratic(moments, weighting)).minimize([pilot.theta])
    else:
        first = estimate(as_estimator("2SLS").pose(system, NEWTON, free, effort=0.0))
    U = system.U(checked(first, final=False).theta)
    return replace(system, sampling=system.sampling.with_bandwidth(U))
