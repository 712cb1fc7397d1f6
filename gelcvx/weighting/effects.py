"""Balanced groups: their weights, their diagnostics, and the effect of the treatment."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.inner.duality import DualityReport
from gelcvx.inner.problem import Problem
from gelcvx.inner.targets import Between
from gelcvx.weighting import diagnostics
from gelcvx.weighting.data import Data
from gelcvx.weighting.design import Design
from gelcvx.weighting.estimate import WeightedEstimate
from gelcvx.weighting.regression import Error, Regressions
from gelcvx.weighting.reweighting import Reweighting
from gelcvx.weighting.targets import Targets

#: A weight that cannot move still counts this much in the regression, so that it has a solution.
_LEAST_SLOPE = 1e-9


@dataclass(frozen=True, eq=False)
class Arm:
    """A group as it was sampled. Its `shares` sum to 1, and are 0 in the other group's rows."""

    shares: Array

    def error(self, y: Array) -> Error:
        """That of the group's mean of y."""
        scores = self.shares * (y - self.shares @ y)
        return Error(0.0, scores, scores)


@dataclass(frozen=True, eq=False)
class ReweightedArm(Arm):
    """A group that was weighted to the means of the rows under the shares `population`."""

    found: Reweighting
    population: Array

    @cached_property
    def _regressions(self) -> Regressions:
        """A row counts by g'(v_i) = 1/f'(ω_i), the rate at which its weight follows λ."""
        request, omega = self.found.request, self.found.omega
        with np.errstate(all="ignore"):
            slopes = np.nan_to_num(
                1 / request.divergence.f(omega, order=1), posinf=1 / _LEAST_SLOPE
            )
        if len(request.lower):
            slopes[(omega <= request.lower) | (omega >= request.upper)] = 0.0
        return Regressions(self.found, request.prior * np.maximum(slopes, _LEAST_SLOPE))

    def error(self, y: Array) -> Error:
        return self._regressions.error(y, self._scores)

    def _scores(self, coefficients: Array, residuals: Array) -> Array:
        """The error has two parts: the group's residuals, and the sampling error of its targets."""
        request = self.found.request
        own = self.shares * residuals - request.prior * (self.shares @ residuals)
        fitted = request.targets.matrix.apply(coefficients)
        return own + self.population * (fitted - self.population @ fitted)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Balance(Report):
    """The result of `balance`."""

    estimand: str
    _data: Data
    _base: Array
    _groups: dict[str, Array]
    _arms: dict[str, Arm]
    _size: float
    _targets: Targets
    _spread: Array
    _design: Design | None

    @cached_property
    def _weights(self) -> Array:
        weights = self._base.copy()
        for name, found in self._found.items():
            rows = self._groups[name] > 0
            weights[rows] = self._size * found.weights[rows]
        return weights

    @property
    def _found(self) -> dict[str, Reweighting]:
        arms = self._arms.items()
        return {name: arm.found for name, arm in arms if isinstance(arm, ReweightedArm)}

    @property
    def weights(self) -> Any:
        """Each group's weights sum to the base weight of the estimand's population.

        They are a Series on a pandas frame's index, or a column for another frame.
        """
        return self._data.as_series(self._weights, "weight")

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"In the {k} group: {x}" for k, found in self._found.items() for x in found.notes
        )

    @property
    def problems(self) -> dict[str, Problem]:
        """The `Problem` of each group that was weighted: "treated", "control" or both."""
        return {name: found.request.problem for name, found in self._found.items()}

    @cached_property
    def problem(self) -> Problem:
        """The one `Problem` of the weights. For the ATE, it has a block for each group."""
        return side_by_side(self.problems)

    def check_duality(self, *, solver: str = "CLARABEL", enclose: bool = False) -> DualityReport:
        """Solve the primal and the dual of that problem in CVXPY, and compare them."""
        return self.problem.check_duality(solver=solver, enclose=enclose)

    def _before(self, name: str) -> Array:
        return self._targets.matrix.adjoint(self._groups[name] / self._groups[name].sum())

    @property
    def table(self) -> pd.DataFrame:
        """Each target mean, beside the weighted group's before and after. See `Calibration.table`.

        For the ATE, the index starts with the group, which has half of each tolerance.
        """
        tables = {k: found.table(self._before(k))[1:] for k, found in self._found.items()}
        return pd.concat(tables) if len(tables) > 1 else tables.popitem()[1]

    @property
    def imbalance(self) -> pd.DataFrame:
        """The treated mean of each column less the controls', in standard deviations."""
        treated, control, X = self._arms["treated"], self._arms["control"], self._targets.matrix
        before = self._before("treated") - self._before("control")
        gaps = {"before": before, "after": X.adjoint(treated.shares - control.shares)}
        shown = self._spread > 0
        return pd.DataFrame(gaps, self._targets.names)[shown].div(self._spread[shown], axis=0)

    @property
    def effective_sample_size(self) -> pd.Series:
        """Kish's (Σ w)² / Σ w², for the treated and for the controls."""
        arms = self._arms.items()
        return pd.Series(
            {name: diagnostics.effective_sample_size(arm.shares) for name, arm in arms}
        )

    @property
    def weight_range(self) -> tuple[float, float]:
        return diagnostics.span(self._weights)

    def effect(self, y: Any) -> WeightedEstimate:
        """The weighted mean of y among the treated, less that among the controls.

        The standard error allows for the estimation of the weights and of their targets.
        """
        treated, control = self._arms["treated"], self._arms["control"]
        values = self._data.numbers(y, "y", (treated.shares != 0) | (control.shares != 0))
        error = treated.error(values).less(control.error(values))
        variance, df = _sum_of_squares, np.inf
        if self._design is not None:
            self._require_two_clusters(self._design)
            variance, df = self._design.variance, self._design.df
        estimate = float((treated.shares - control.shares) @ values)
        figure = error.figure(estimate, variance, df)
        return WeightedEstimate(f"{self.estimand} on {self._data.series(y, 'y').name}", (figure,))

    def _require_two_clusters(self, design: Design) -> None:
        for name, arm in self._arms.items():
            if len(np.unique(design.cluster[arm.shares != 0])) < 2:
                raise ValueError(f"the {name} group is one cluster, so its variance is unknown")

    def __str__(self) -> str:
        name = next(iter(self.problems.values())).divergence.name
        rows = []
        for group, size in self.effective_sample_size.items():
            weights = self._weights[self._groups[group] > 0]
            about = "{:,} rows, effectively {:.1f}, with weights of {:.6g} to {:.6g}"
            rows.append((group, about.format(len(weights), size, *diagnostics.span(weights))))
        head = block(f"{name} balance for the {self.estimand}", rows)
        return "\n".join([head, diagnostics.as_text(self.table), *self.notes])


def _sum_of_squares(scores: Array) -> float:
    return float(scores @ scores)


def side_by_side(problems: dict[str, Problem]) -> Problem:
    """Problems on different rows as one, whose value is the sum of theirs."""
    if len(problems) == 1:
        return next(iter(problems.values()))
    parts = [problem.statement for problem in problems.values()]
    names = [f"{group}: {name}" for group, problem in problems.items() for name in problem.names]
    first, *others = (problem.observations.index for problem in problems.values())
    X = pd.DataFrame(block_diag(*(part.U for part in parts)), first.append(others), names)
    divergence = next(iter(problems.values())).divergence
    low, high = (
        np.concatenate([getattr(part.target, end) for part in parts]) for end in ("low", "high")
    )
    ends = [
        np.broadcast_arrays(*part.rows.ends(divergence.primal_side.domain), part.rows.base)
        for part in parts
    ]
    lower, upper, base = np.concatenate(ends, axis=1)
    return Problem(
        X, divergence, target=Between(low, high), base_weights=base, bounds=(lower, upper)
    )
