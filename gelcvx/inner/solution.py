"""The result of one inner solve."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.hull import HullCertificate


class Status(StrEnum):
    """What the package found by its own checks. The solver's word is `solver_status`."""

    OPTIMAL = "optimal"
    ON_BOUNDARY = "on_boundary"
    OUTSIDE_HULL = "outside_hull"
    INACCURATE = "inaccurate"
    FAILED = "failed"

    @property
    def advice(self) -> str:
        return _ADVICE[self]


_REMEDY = "Try another θ, CUE, an adjusted model or a penalized divergence."
_ADVICE = {
    Status.OPTIMAL: "The problem is strictly feasible, and the value is its optimum.",
    Status.ON_BOUNDARY: f"Some weights are forced to an end of their domain. {_REMEDY}",
    Status.OUTSIDE_HULL: f"No admissible weights but zero meet the moment constraint. {_REMEDY}",
    Status.INACCURATE: "The value could not be confirmed. Try another method, or enclose().",
    Status.FAILED: "The solver returned no point. Try another method, or enclose().",
}


@dataclass(frozen=True, repr=False, eq=False)
class Solution(Report):
    """The inner problem's answer at one θ.

    Attributes
    ----------
    value : Q. Off the interior it is the true value: inf, or the finite limit.
    multipliers : λ, of shape (m,), with 0 for a dropped moment. NaN off the interior.
    raw_weights : The optimal ω, of shape (n,), which is g(μ + λ'U_i). NaN where Q is infinite.
    mu : The multiplier μ of Σ ω = n if the constrained pair was solved, else None.
    dropped : The names of redundant moments.
    certificate : The exact verdict on the hull, if one was needed.
    """

    status: Status
    value: float
    multipliers: Array
    raw_weights: Array
    solver_status: str
    divergence: Divergence
    method: str
    frequency_weights: Array
    mu: float | None = None
    dropped: tuple[str, ...] = ()
    certificate: HullCertificate | None = None

    @property
    def counts(self) -> Array:
        """How many observations each row stands for."""
        given = self.frequency_weights
        return np.ones(len(self.raw_weights)) if not len(given) else given

    @property
    def probabilities(self) -> Array:
        """ω_i / Σ ω_j, times the row's frequency weight. NaN if the weights sum to 0."""
        mass = self.counts * self.raw_weights
        total = mass.sum()
        # Signed weights have rounding errors of a fixed size, however small their sum.
        noise = 1e-13 * self.counts.sum() if self.divergence.allows_negative_weights else 0.0
        return mass / (total if abs(total) > noise else np.nan)

    @property
    def constrained_weights(self) -> Array:
        """The weights of the constrained pair, which sum to n."""
        if self.mu is None:
            raise ValueError("constrained weights come from a solve with normalize=True")
        return self.raw_weights

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = [
            ("status", f"{self.status} (solver: {self.solver_status})"),
            ("Q", self.value),
        ]
        if self.status is Status.OPTIMAL:
            omega = self.raw_weights
            label = "raw weights" if self.mu is None else "constrained weights"
            total = self.counts @ omega
            rows.append(("λ", np.array2string(self.multipliers, precision=6, threshold=12)))
            rows.append((label, f"{omega.min():.6g} to {omega.max():.6g}, sum {total:.8g}"))
        else:
            rows.append(("meaning", self.status.advice))
        if self.dropped:
            rows.append(("redundant moments", ", ".join(self.dropped)))
        return block(f"{self.divergence.name} by {self.method}", rows)
