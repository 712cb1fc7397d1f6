"""Certify that a linear IV fit is the global optimum."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from gelcvx.arrays import require_positive
from gelcvx.display import Report, assignments, block
from gelcvx.moments.linear import LinearMoments
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.estimation import Estimate
from gelcvx.outer.search.linear import canonical, weak_count
from gelcvx.outer.search.spaces import Sphere
from gelcvx.parallel import progress_bar
from gelcvx.proofs.branching import Tree

Fit = TypeVar("Fit")
_MOST_VALUES = 2e7  # vertices × rows of one box


@dataclass(frozen=True, repr=False, eq=False)
class GlobalCertificate(Report, Generic[Fit]):
    """Bounds on the least T over all θ, infinity included, or over the fit's bounds.

    `lower` is proved by weak duality, in floating point less an allowance for rounding. `upper`
    is T at `params`. Both are valid however early the search stopped.

    Attributes
    ----------
    certified : Whether the fit that was checked has T within `tolerance` of `lower`.
    improved : Whether a θ with a lower T was found.
    fit : The fit at `params`; None if the best value is at infinity.
    stopped : Why the gap was left open, or None.
    """

    certified: bool
    lower: float
    upper: float
    params: pd.Series
    improved: bool
    fit: Fit | None
    tolerance: float
    cells: int
    seconds: float
    stopped: str | None

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = [
            ("least T", f"between {self.lower:.8f} and {self.upper:.8f}"),
            ("cells", self.cells),
        ]
        if self.stopped:
            rows.append(("stopped", self.stopped))
        if self.improved:
            rows.append(("better θ", assignments(self.params.items())))
        verdict = "is NOT" if self.improved else "is" if self.certified else "is not proved to be"
        return block(f"The fit {verdict} the global optimum (tolerance {self.tolerance:g})", rows)


def certify_global(
    estimate: Estimate,
    as_fit: Callable[[Estimate], Fit],
    tolerance: float,
    budget: float,
    progress: bool | None,
) -> GlobalCertificate[Fit]:
    _require_certifiable(estimate)
    require_positive(tolerance, "tolerance")
    require_positive(budget, "budget")
    problem, best, started = estimate.problem, estimate, time.monotonic()
    to_T, lower, cells, stopped = 2 * problem.moments.factor, 0.0, 0, None
    scope, cap = problem.exact_fit.scope_of_a_proof(estimate.statistic)
    plans = _plans(_within(best, scope))
    with progress_bar(budget, "branch and bound", progress, unit="s", unit_scale=True) as bar:
        while best.statistic - lower > tolerance and stopped is None:
            if not plans:
                stopped = "no bound available here is tight enough"
                break
            goal = (best.statistic - 0.99 * tolerance) / to_T
            tree = Tree(_within(best, scope), plans.pop(0), goal)
            with np.errstate(all="ignore"):
                while tree.open and not tree.stuck and tree.better is None and stopped is None:
                    tree.step()
                    bar.update((elapsed := time.monotonic() - started) - bar.n)
                    stopped = "the time budget ran out" if elapsed > budget else None
            lower, cells = max(lower, float(to_T * tree.lower)), cells + tree.count
            if tree.better is not None:
                rival = problem.minimize([problem.moments.theta(tree.better)])
                if rival.statistic < best.statistic - tolerance / 2:
                    best, plans = rival, _plans(_within(rival, scope))
    if cap < lower:
        lower, stopped = cap, "T may be lower where a row with a dummy of its own is not fitted"
    names = problem.system.names
    return GlobalCertificate(
        certified=best is estimate and estimate.statistic - lower <= tolerance,
        lower=min(lower, best.statistic),
        upper=best.statistic,
        params=pd.Series(best.theta, names),
        improved=best is not estimate,
        fit=as_fit(best) if best.is_attained(best.minima[0]) else None,
        tolerance=tolerance,
        cells=cells,
        seconds=time.monotonic() - started,
        stopped=stopped if best.statistic - lower > tolerance else None,
    )


def _within(estimate: Estimate, scope: Constraints) -> Estimate:
    return replace(estimate, problem=replace(estimate.problem, constraints=scope))


def _plans(estimate: Estimate) -> list[int]:
    """The numbers of directions to split into boxes, to be tried in this order."""
    problem = estimate.problem
    moments = problem.moments
    squares, _ = canonical(moments, Sphere(moments, problem.constraints))
    smooth = problem.estimator.divergence.hypotheses["differentiability"].proved
    first = len(squares)
    if isinstance(moments, LinearMoments) and smooth:
        first = 1 + weak_count(moments, squares, estimate.statistic)[0]
    sizes = range(first, len(squares) + 1)
    return [weak for weak in sizes if 2 ** (weak - 1) * moments.n <= _MOST_VALUES or weak <= 3]


def _require_certifiable(estimate: Estimate) -> None:
    problem = estimate.problem
    if problem.moments.projective is None or problem.constraints.functions:
        raise ValueError("a global certificate needs linear IV, with linear restrictions if any")
    if not problem.estimator.is_gel:
        raise ValueError(f"a global certificate is for GEL, not for {problem.estimator.name}")
    problem.estimator.divergence.require_proved_convex("a global certificate")
