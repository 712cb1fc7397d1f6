"""Set divergences side by side on one U."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import CUE, EL, ET, HELLINGER, as_divergences
from gelcvx.inner.shorthands import solve
from gelcvx.inner.solution import Status

MEMBERS = (EL, ET, HELLINGER, CUE)
_DISCREPANCIES = {"reverse_kl": EL, "hellinger": HELLINGER, "forward_kl": ET, "pearson": CUE}


def describe(
    U: ArrayLike, divergence: Divergence | str, frequency_weights: ArrayLike | None = None
) -> dict[str, Any]:
    """One row of the table of `compare_divergences`."""
    solution = solve(U, divergence, frequency_weights=frequency_weights)
    omega, counts = solution.raw_weights, solution.counts
    n = counts.sum()
    scaled = n * solution.normalized_weights / counts  # nπ, for one observation in each row
    distance = np.nan
    if solution.status is Status.OPTIMAL:
        constrained = solve(U, divergence, normalize=True, frequency_weights=frequency_weights)
        if constrained.status is Status.OPTIMAL:
            distance = np.abs(scaled - constrained.constrained_weights).max()
    return {
        "status": solution.status,
        "Q": solution.value,
        "raw_weight_sum": float(counts @ omega),
        "min_raw_weight": float(omega.min()),
        "max_raw_weight": float(omega.max()),
        "effective_sample_size": float(n**2 / (counts @ scaled**2)),
        "bias_factor": solution.divergence.bias_factor,
        "constrained_distance": float(distance),
        **{name: float(counts @ member.F(scaled)) for name, member in _DISCREPANCIES.items()},
    }


def compare_divergences(
    U: ArrayLike,
    divergences: Iterable[Divergence | str] = MEMBERS,
) -> pd.DataFrame:
    """A table with one row for each divergence.

    Returns
    -------
    A DataFrame indexed by name. With π the probabilities, its columns are:

    status, Q : As `solve` gives them.
    raw_weight_sum, min_raw_weight, max_raw_weight : Σ ω, and the extremes of ω.
    effective_sample_size : 1 / Σ π².
    bias_factor : 1 − G'''(0)/2.
    constrained_distance : The largest gap between nπ and the constrained pair's weights.
    reverse_kl, hellinger, forward_kl, pearson : Σ F(nπ) for EL, Hellinger, ET and CUE: that
        is n·KL(1/n ‖ π), 4n·H², n·KL(π ‖ 1/n) and n·χ²/2.

    A quantity that does not exist, such as π outside the hull, is NaN.
    """
    members = as_divergences(divergences)
    rows = [describe(U, member) for member in members]
    return pd.DataFrame(rows, index=pd.Index([d.name for d in members], name="divergence"))
