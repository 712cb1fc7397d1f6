"""When no weights meet the targets: the proof, the reason, and the least change that helps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.display import Report, Text
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, certify
from gelcvx.inner.feasibility.facts import plain_facts
from gelcvx.inner.problem import Problem
from gelcvx.outer.errors import InfeasibleError
from gelcvx.weighting.request import Request

#: A repair is rounded outward to so many digits, which also gives the weights a little room.
_DIGITS = 3
#: With more entries than this, a repair takes too long to be found before it is asked for.
_MOST_CELLS_AT_ONCE = 400_000
#: The message shows at most so many targets that have to move.
_LISTED = 12


@dataclass(frozen=True, repr=False, eq=False)
class Repair(Report):
    """Two ways to get weights. Each is enough by itself, and was checked in exact arithmetic.

    Attributes
    ----------
    tolerance : A value for the call's `tolerance`, which includes any that was given. None if no
        tolerance is enough.
    nearest : The targets that have to move, with the nearest values that weights can reach.
    bounds : A value for the call's `bounds`. None if there were none, or if none are enough.
    """

    tolerance: dict[str, float] | None
    nearest: pd.DataFrame
    bounds: tuple[Any, Any] | None

    def __str__(self) -> str:
        ways = []
        if self.tolerance is not None:
            shown = self.nearest.to_string(float_format="{:.7g}".format, max_rows=_LISTED)
            option = self.tolerance if len(self.tolerance) <= _LISTED else "repair.tolerance"
            ways.append(f"Weights exist with tolerance={option}. The nearest targets are:\n{shown}")
        if self.bounds is not None:
            ways.append(f"{'They also' if ways else 'Weights'} exist with bounds={self.bounds}.")
        return "\n".join(ways) or "No tolerance and no bounds are enough."


class NoWeightsError(InfeasibleError):
    """No weights meet the targets of `calibrate` or `balance`.

    Attributes
    ----------
    certificate : The exact proof, which ``certificate.verify(problem.X)`` rechecks. It is None
        past 1,500 targets, where the evidence is in floats.
    problem : The `Problem` that has no solution.
    explanation : Why, in the names of the columns.
    repair : The least tolerance, and the tightest bounds, that would give weights.
    """

    def __init__(
        self,
        heading: str,
        request: Request,
        certificate: HullCertificate | None,
        tolerance_factor: float = 1.0,
    ) -> None:
        self._request, self._factor, self.problem = request, tolerance_factor, request.problem
        statement = self.problem.statement
        facts = plain_facts(statement) if certificate is None else [certificate.explain()]
        self.explanation = Text("\n".join(facts))
        advice = "The error's `repair` finds the least tolerance, and the bounds, that would do."
        if certificate is not None and np.prod(statement.matrix.shape) <= _MOST_CELLS_AT_ONCE:
            advice = str(self.repair)
        self.heading = heading
        super().__init__(
            "\n".join(filter(None, [heading, self.explanation, advice])), None, certificate
        )

    @cached_property
    def repair(self) -> Repair:
        return find_repair(self._request, self._factor)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process sends its errors by pickle, which would call `__init__` with `args`."""
        return type(self).__new__, (type(self), *self.args), self.__dict__


def find_repair(request: Request, tolerance_factor: float) -> Repair:
    """The caller's tolerance is `tolerance_factor` times that of the request."""
    targets, problem = request.targets, request.problem
    nearest = pd.DataFrame({"target": targets.values}, pd.Index(targets.names))
    # A total may move by a share of itself; or if it is 0, of the size of its terms.
    sizes = problem.statement.matrix.magnitudes(problem.statement.rows.base)
    scale = np.where(targets.totals != 0, np.abs(targets.totals), sizes) * targets.is_adjustable
    found = None
    if scale.any() and not problem.statement.admits_zero(request.divergence.primal_side.domain):
        found = problem.nearest_target(scale)
    if found is None or found.problem is None:
        return Repair(None, nearest[:0], _wider_bounds(request))
    nearest["nearest"] = found.target / targets.units
    misses = np.abs(nearest["nearest"] - targets.values).to_numpy() * targets.is_adjustable
    needed = np.array([_rounded(tolerance_factor * miss, ROUND_CEILING) for miss in misses])
    given = tolerance_factor * targets.tolerance
    # The other totals move only to keep off the boundary, and rounding up may do that as well.
    for moves in (nearest.index.isin(found.moved.index), misses > targets.tolerance):
        widths = np.where(moves, needed, given)
        if _has_weights(_with_widths(request, widths / tolerance_factor)):
            tolerance = {targets.names[j]: float(widths[j]) for j in np.flatnonzero(widths)}
            return Repair(tolerance, nearest[moves], _wider_bounds(request))
    return Repair(None, nearest[:0], _wider_bounds(request))


def _with_widths(request: Request, widths: Array) -> Problem:
    return replace(request, targets=replace(request.targets, tolerance=widths)).problem


def _has_weights(problem: Problem) -> bool:
    domain = problem.divergence.primal_side.domain
    return certify(problem.statement, domain).position is Position.INTERIOR


def _wider_bounds(request: Request) -> tuple[Any, Any] | None:
    """Raise the cap alone if that is enough, or else lower the floor alone, or else move both."""
    problem, (least, most) = request.problem, request.divergence.weight_domain
    if not (request.has_ratios and problem.statement.rows.bounded):
        return None
    for which in ("upper", "lower", "both"):
        try:
            lower, upper = found = problem.tightest_bounds(which)
        except ValueError:  # no bounds are the tightest, or they could not be resolved
            continue
        if found.problem is None or np.ndim(lower) or np.ndim(upper):
            continue
        if which != "upper":
            lower = max(_rounded(lower, ROUND_FLOOR), least)
        if which != "lower":
            upper = min(_rounded(upper, ROUND_CEILING), most)
        n = len(request.prior)
        if _has_weights(replace(request, lower=np.full(n, lower), upper=np.full(n, upper)).problem):
            return tuple(float(end) if np.isfinite(end) else None for end in (lower, upper))  # type: ignore[return-value]
    return None


def _rounded(x: float, direction: str) -> float:
    return float(Context(prec=_DIGITS, rounding=direction).create_decimal_from_float(float(x)))
