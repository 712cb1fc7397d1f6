"""Solve a request, and return weights only if they meet its targets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.display import abridged
from gelcvx.inner.feasibility.wording import label
from gelcvx.inner.solution import Solution, Status
from gelcvx.inner.statement import HULL
from gelcvx.outer.errors import EstimationError
from gelcvx.weighting.failure import NoWeightsError
from gelcvx.weighting.request import Request

#: Weights meet a target if they miss it by at most this share of the total's terms.
_MET = 1e-10
#: The methods find ω to about 1e-13, so a mean ω under this would have too few digits.
_LEAST_RATIO = 1e-6
_LISTED = 8
NO_WEIGHTS = "No weights meet these targets."


@dataclass(frozen=True, eq=False)
class Reweighting:
    """ω for every row of the request, with 0 in those left out, and the totals that it gives."""

    request: Request
    solution: Solution
    omega: Array
    reached: Array
    notes: tuple[str, ...]

    @cached_property
    def weights(self) -> Array:
        return self.request.prior * self.omega

    @property
    def misses(self) -> Array:
        """How far the tolerances have let each total move from its target."""
        targets = self.request.targets
        return np.where(targets.tolerance > 0, self.reached - targets.totals, 0.0)

    @property
    def binds(self) -> Any:
        """Whether each total is held, at its target or at an end of its tolerance."""
        return self.solution.prices["binds"].to_numpy() | (self.request.targets.tolerance == 0)

    def table(self, before: Array) -> pd.DataFrame:
        """`before` are the totals of the base weights."""
        targets, prices = self.request.targets, self.solution.prices
        columns = {"target": targets.values, "tolerance": targets.tolerance}
        columns |= {"before": before / targets.units, "after": self.reached / targets.units}
        columns["price"] = prices["multiplier"] * targets.units
        columns["binds"] = self.binds
        return pd.DataFrame(columns, prices.index)


def reweight(
    request: Request, heading: str = NO_WEIGHTS, others: Sequence[Request] = ()
) -> Reweighting:
    """`heading` opens any error, whose repair must also suit the `others`."""
    notes: list[str] = []
    requests, (names, rows) = (request, *others), request.emptied()
    if names:
        request, causes = request.without(rows), abridged(list(map(label, names)), _LISTED)
        notes.append(f"To meet the target of {causes}, {rows.sum():,} of the rows get no weight.")
    solution = request.problem.solve()
    if solution.status is Status.ON_BOUNDARY and solution.certificate is not None:
        certificate = solution.certificate
        if certificate.weight_domain == HULL and certificate.face:
            # The other rows must have weights of 0, so the problem is that of the face.
            rows = np.ones(len(request.prior), dtype=bool)
            rows[np.arange(len(rows))[request.kept][list(certificate.face)]] = False
            count = len(solution.raw_weights) - len(certificate.face)
            notes.append(f"The targets can be met only if {count:,} of the rows get no weight.")
            request = request.without(rows)
            solution = request.problem.solve()
        elif np.isfinite(solution.value):
            notes.append("The targets can be met only with some weights at an end of their range.")
    is_off_limits = solution.status is Status.ON_BOUNDARY and not np.isfinite(solution.value)
    if solution.status is Status.OUTSIDE_HULL or is_off_limits:
        raise NoWeightsError(
            " ".join([heading, *notes]), request.problem, solution.certificate, requests
        )
    if solution.status not in (Status.OPTIMAL, Status.ON_BOUNDARY):
        raise EstimationError(f"no weights could be confirmed. {solution.status.advice}")
    omega = np.zeros(len(request.prior))
    omega[request.kept] = solution.raw_weights
    return Reweighting(request, solution, omega, _reached(request, solution), tuple(notes))


def _reached(request: Request, solution: Solution) -> Array:
    """The totals, summed anew in the user's own columns, the redundant ones too."""
    statement, box = request.problem.statement, request.targets.box
    weights = statement.rows.base * solution.raw_weights
    if not weights.any():
        raise EstimationError("only weights of 0 meet these targets; give the population's size")
    if (ratio := np.abs(weights).sum() / statement.rows.base.sum()) < _LEAST_RATIO:
        raise ValueError(
            f"the targets make the weights {ratio:.1g} times the base weights, which is too little "
            "to resolve. Put the base weights on the scale of the population"
        )
    reached = statement.matrix.adjoint(weights)
    misses = np.abs(reached - np.clip(reached, box.low, box.high))
    if np.all(misses <= _MET * np.abs(reached)):  # as is usual, which spares a pass over the rows
        return reached
    if not (is_met := misses <= _MET * statement.matrix.magnitudes(np.abs(weights))).all():
        j = is_met.argmin()
        raise EstimationError(
            f"the weights that were found miss the target of {statement.names[j]} by "
            f"{misses[j]:.3g}, so they are not returned. The targets may be barely feasible: give "
            "them a tolerance, or widen the bounds"
        )
    return reached
