"""The result of one inner solve."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gelcvx.arrays import NONE, Array
from gelcvx.display import Report, abridged, block
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.inner.statement import Statement

#: A total's target binds if its multiplier moves a typical λ'X_i by more than this.
_BINDS = 1e-6
#: Signed weights have rounding errors of about this size each, however small their sum.
_WEIGHT_ROUNDING = 1e-13


class Status(StrEnum):
    """What the package found by its own checks. The solver's word is `solver_status`."""

    OPTIMAL = "optimal"
    ON_BOUNDARY = "on_boundary"
    OUTSIDE_HULL = "outside_hull"
    UNBOUNDED = "unbounded"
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
    Status.UNBOUNDED: (
        "F has no minimum, and nothing limits the growth of some weights, so none are optimal. Fix "
        "their sum by normalize=True or by a total, or give them an upper bound."
    ),
    Status.INACCURATE: "The value could not be confirmed. Try another method, or enclose().",
    Status.FAILED: "The solver returned no point. Try another method, or enclose().",
}
_OUT_OF_REACH = (
    "No admissible weights meet the target, though they may miss it by a rounding error only. "
    "Loosen the target or the bounds, or make it a Ridge."
)


class Columns(NamedTuple):
    """The columns' names and totals, whether each one's target binds, and those left out."""

    names: tuple[str, ...]
    totals: Array
    binds: Any
    dropped: tuple[str, ...]
    is_homogeneous: bool = True

    @classmethod
    def of(cls, statement: Statement, omega: Array, lam: Array) -> Columns:
        matrix, base = statement.matrix, statement.rows.base
        binds = statement.is_fixed & [name not in statement.dropped for name in statement.names]
        with np.errstate(all="ignore"):
            if not statement.is_fixed.all():
                binds |= np.abs(lam) * matrix.scales(base) > _BINDS
            totals = matrix.adjoint(base * omega)
        return cls(statement.names, totals, binds, statement.dropped, statement.is_homogeneous)


@dataclass(frozen=True, eq=False)
class Observations:
    """What the rows stand for: their labels, and any sampling weights that they already include."""

    index: Any = None
    sampling_weights: Array = field(default_factory=NONE.view)


UNLABELLED = Observations()


# Freezing it would add a tenth to the time of a small solve.
@dataclass(repr=False, eq=False, kw_only=True)
class Solution(Report):
    """The inner problem's answer at one θ.

    Attributes
    ----------
    value : Q. Off the interior it is the true value: inf, or the finite limit.
    multipliers : λ, of shape (m,), with 0 for a dropped moment. NaN if no λ attains Q.
    raw_weights : The optimal ω, of shape (n,). It is g(μ + λ'U_i) of Equation 6, clipped to any
        bounds. NaN where Q is infinite.
    mu : The multiplier μ of Σ ω = n if the constrained pair was solved, else None.
    certificate : The exact verdict on feasibility, if one was needed.
    """

    status: Status
    value: float
    multipliers: Array
    raw_weights: Array
    solver_status: str
    divergence: Divergence
    method: str
    base_weights: Array  # NONE for ones
    columns: Any  # `Columns`; or just their labels or None, if every total is fixed at 0
    mu: float | None = None
    certificate: HullCertificate | None = None
    observations: Observations = UNLABELLED

    @property
    def _columns(self) -> Columns:
        if isinstance(self.columns, Columns):
            return self.columns
        m = len(self.multipliers)
        labels = [f"U{j}" for j in range(m)] if self.columns is None else self.columns
        return Columns(tuple(map(str, labels)), np.zeros(m), np.ones(m, dtype=bool), ())

    @property
    def dropped(self) -> tuple[str, ...]:
        """The names of redundant moments."""
        return self._columns.dropped

    @property
    def prices(self) -> pd.DataFrame:
        """For each column: its total, its multiplier, and whether its target binds.

        The multiplier is the price of the constraint: the rate at which Q rises with the target.
        """
        names, totals, binds, *_ = self._columns
        table = {"total": totals, "multiplier": self.multipliers, "binds": binds}
        return pd.DataFrame(table, pd.Index(names), copy=True)

    @property
    def counts(self) -> Array:
        """The base weights: how many observations each row stands for."""
        return self.base_weights if len(self.base_weights) else np.ones(len(self.raw_weights))

    @property
    def normalized_weights(self) -> Array:
        """d_i ω_i / Σ d_j ω_j, which is Equation 7. NaN if the weights sum to 0."""
        return self._shares(self.counts)

    @property
    def probabilities(self) -> Any:
        """The distribution of the observations under which the user's own moments hold.

        It is Equation 7, with any sampling weights of the model as a factor. It is a Series if the
        rows have labels: a frame's index, or the clusters.
        """
        index, sampling = self.observations.index, self.observations.sampling_weights
        shares = self._shares(self.counts * sampling if len(sampling) else self.counts)
        return shares if index is None else pd.Series(shares, index, name="probability")

    def _shares(self, base: Array) -> Array:
        mass = base * self.raw_weights
        total, noise = mass.sum(), 0.0
        if self.divergence.allows_negative_weights:
            noise = _WEIGHT_ROUNDING * base.sum()
        return mass / (total if abs(total) > noise else np.nan)

    @property
    def constrained_weights(self) -> Array:
        """The weights of the constrained pair, which sum to n."""
        if self.mu is None:
            raise ValueError("constrained weights come from a solve with normalize=True")
        return self.raw_weights

    @property
    def _advice(self) -> str:
        if self.status is Status.OUTSIDE_HULL and not self._columns.is_homogeneous:
            return _OUT_OF_REACH
        return self.status.advice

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
            rows.append(("meaning", self._advice))
        names, _, binds, dropped, _ = self._columns
        if self.status is Status.OPTIMAL and binds.sum() + len(dropped) < len(names):
            binding = [name for name, bound in zip(names, binds, strict=True) if bound]
            rows.append(("targets that bind", abridged(binding, 12) or "none"))
        if self.dropped:
            rows.append(("redundant moments", ", ".join(self.dropped)))
        return block(f"{self.divergence.name} by {self.method}", rows)
