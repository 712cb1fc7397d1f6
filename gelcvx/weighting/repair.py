"""The least tolerance, and the tightest bounds, with which a request has weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.display import Report
from gelcvx.inner.feasibility.certificate import certify
from gelcvx.inner.statement import HULL
from gelcvx.weighting.request import Request

#: A repair is rounded outward to so many digits, which also gives the weights a little room.
_DIGITS = 3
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
        return "\n".join(ways) or "No tolerance was found that helps. Widen any bounds first."


def find_repair(requests: Sequence[Request]) -> Repair:
    """One repair for requests that have the same targets and share the user's tolerance equally."""
    failing = [request for request in requests if not _has_weights(request)]
    return Repair(*_common_tolerance(requests, failing), _common_bounds(requests, failing))


def _common_tolerance(
    requests: Sequence[Request], failing: list[Request]
) -> tuple[dict[str, float] | None, pd.DataFrame]:
    """For each target the widest that any request needs, and the targets that this lets move."""
    targets, parts = requests[0].targets, len(requests)
    table = pd.DataFrame({"target": targets.values, "nearest": np.nan}, pd.Index(targets.names))
    repairs = [found for request in failing if (found := _least_tolerance(request, parts))]
    if not repairs or len(repairs) < len(failing):
        return None, table[:0]
    widths, nearest = (np.array(part) for part in zip(*repairs, strict=True))
    table["nearest"] = nearest[widths.argmax(axis=0), np.arange(len(table))]
    widest = widths.max(axis=0) * targets.is_adjustable
    tolerance = {targets.names[j]: float(widest[j]) for j in np.flatnonzero(widest)}
    return tolerance, table[widest > parts * targets.tolerance]


def _common_bounds(requests: Sequence[Request], failing: list[Request]) -> tuple[Any, Any] | None:
    pairs = [found for request in failing if (found := _wider_bounds(request))]
    if not pairs or len(pairs) < len(failing):
        return None
    lower, upper = min(low for low, _ in pairs), max(high for _, high in pairs)
    if not all(_has_weights(_within(request, lower, upper)) for request in requests):
        return None
    return lower if lower > -np.inf else None, upper if upper < np.inf else None


def _has_weights(request: Request) -> bool:
    """Whether `reweight` would find some. It leaves out any rows that must have weights of 0."""
    problem, F = request.without(request.emptied()[1]).problem, request.divergence.primal_side
    verdict = certify(problem.statement, F.domain)
    return not verdict.rules_out(with_ends=F.has_an_end or F.domain == HULL)


def _least_tolerance(request: Request, parts: int) -> tuple[Array, Array] | None:
    """Each target's tolerance, for all the `parts` together, and its nearest value.

    Targets of 0 stay as they are, and empty their rows, unless that leaves no way.
    """
    targets, emptied = request.targets, request.emptied()[1]
    for posed in (request.without(emptied), request) if emptied.any() else (request,):
        statement = posed.problem.statement
        # A total may move by a share of itself; or if it is 0, of the size of its terms.
        sizes = statement.matrix.magnitudes(statement.rows.base)
        scale = np.where(targets.totals != 0, np.abs(targets.totals), sizes) * targets.is_adjustable
        if not scale.any() or statement.admits_zero(request.divergence.primal_side.domain):
            continue
        if (found := posed.problem.nearest_target(scale)).problem is None:
            continue
        nearest = found.target.to_numpy() / targets.units
        misses = np.abs(nearest - targets.values) * targets.is_adjustable
        needed = np.array([_rounded(parts * miss, ROUND_CEILING) for miss in misses])
        # The other totals move only to keep off the boundary, and rounding up may do that as well.
        for moves in (found.target.index.isin(found.moved.index), misses > targets.tolerance):
            widths = np.where(moves, needed, parts * targets.tolerance)
            if _has_weights(replace(request, targets=replace(targets, tolerance=widths / parts))):
                return widths, nearest
    return None


def _within(request: Request, lower: float, upper: float) -> Request:
    n = len(request.prior)
    return replace(request, lower=np.full(n, lower), upper=np.full(n, upper))


def _wider_bounds(request: Request) -> tuple[float, float] | None:
    """Raise the cap alone if that is enough, or else lower the floor alone, or else move both."""
    if not (request.has_ratios and len(request.lower)):
        return None
    least, most = request.divergence.weight_domain
    floor, cap = request.lower.min(), request.upper.max()
    if (emptied := _within(request, -np.inf, np.inf).emptied()[1]).any():
        floor = min(floor, 0.0)  # so that the rows with a target of 0 can have no weight
    if _has_weights(loosened := _within(request, floor, cap)):
        return float(floor), float(cap)
    for which in ("upper", "lower", "both"):
        try:
            lower, upper = found = loosened.without(emptied).problem.tightest_bounds(which)
        except ValueError:  # no bounds are the tightest, or they could not be resolved
            continue
        if found.problem is None:
            continue
        lower = floor if which == "upper" else max(_rounded(lower, ROUND_FLOOR), least)
        upper = cap if which == "lower" else min(_rounded(upper, ROUND_CEILING), most)
        lower = min(lower, 0.0) if emptied.any() else lower
        if _has_weights(_within(request, lower, upper)):
            return float(lower), float(upper)
    return None


def _rounded(x: float, direction: str) -> float:
    return float(Context(prec=_DIGITS, rounding=direction).create_decimal_from_float(float(x)))
