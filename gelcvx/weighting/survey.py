"""A calibrated survey: its weights, their diagnostics, and estimates from them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.inner.duality import DualityReport
from gelcvx.inner.problem import Problem
from gelcvx.weighting import diagnostics
from gelcvx.weighting.data import Data, Groups
from gelcvx.weighting.design import Design
from gelcvx.weighting.estimate import Figure, WeightedEstimate
from gelcvx.weighting.households import Individuals
from gelcvx.weighting.reweighting import Reweighting
from gelcvx.weighting.schemes import Ratios
from gelcvx.weighting.targets import Targets
from gelcvx.weighting.variance import Jackknife, Linearisation, Mean, Total

METHODS = ("linearised", "jackknife")
Mask = NDArray[np.bool_]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Calibration(Report):
    """The result of `calibrate`. `notes` say what was rescaled, and which rows got no weight."""

    _data: Data
    _rows: Individuals
    _scheme: Ratios
    _design: Design
    _targets: Targets
    _found: Reweighting
    _weights: Array
    _has_estimated_size: bool
    notes: tuple[str, ...]

    @property
    def weights(self) -> Any:
        """The final weights: a Series on a pandas frame's index, or a column for another frame."""
        return self._data.as_series(self._weights, "weight")

    @property
    def problem(self) -> Problem:
        """The `Problem` that was solved. It has a row for each row, or household, with weight."""
        return self._found.request.problem

    def check_duality(self, *, solver: str = "CLARABEL", enclose: bool = False) -> DualityReport:
        """Solve the primal and the dual of that problem in CVXPY, and compare them."""
        return self.problem.check_duality(solver=solver, enclose=enclose)

    @property
    def table(self) -> pd.DataFrame:
        """Each target, beside what the base weights give and what the final weights give.

        `price` is the rate at which the least divergence rises with the target. It is 0 for a
        target that others imply, or whose tolerance does not bind.
        """
        before, is_a_mean = self._before, self._targets.is_a_mean
        size, base_size = self._weights.sum(), self._scheme.base.sum()
        return self._found.table(np.where(is_a_mean, before * size / base_size, before))

    @property
    def _before(self) -> Array:
        return self._targets.matrix.adjoint(self._scheme.base)

    @property
    def imbalance(self) -> pd.DataFrame:
        """The weighted mean of each column less its target's, in standard deviations."""
        targets, base, size = self._targets, self._scheme.base, self._weights.sum()
        means = {"before": self._before / base.sum(), "after": self._found.reached / size}
        gaps = pd.DataFrame(means, targets.names).sub(targets.totals / size, axis=0)
        spread = diagnostics.standard_deviations(targets.matrix, base)
        shown = targets.is_adjustable & (spread > 0)
        return gaps[shown].div(spread[shown], axis=0)

    @property
    def effective_sample_size(self) -> float:
        """Kish's (Σ w)² / Σ w²."""
        return diagnostics.effective_sample_size(self._weights)

    @property
    def weight_range(self) -> tuple[float, float]:
        return diagnostics.span(self._weights)

    @property
    def ratio_range(self) -> tuple[float, float]:
        """The least and the greatest final weight over base weight."""
        base = self._scheme.base
        return diagnostics.span(self._weights[base > 0] / base[base > 0])

    def total(
        self, y: Any, *, by: Any = None, where: Any = None, method: str = "linearised"
    ) -> WeightedEstimate:
        """Σ w_i y_i, with a standard error that allows for the design and the calibration.

        Parameters
        ----------
        y : A column or a vector. For categories, there is an estimate for each level.
        by : A column, or a list of columns, whose levels are domains to estimate separately.
        where : True in the rows to estimate from. Elsewhere, `y` and `by` may be missing.
        method : "linearised", or "jackknife" for `replicate_weights`.
        """
        return self._estimate(Total, y, by, where, method)

    def mean(
        self, y: Any, *, by: Any = None, where: Any = None, method: str = "linearised"
    ) -> WeightedEstimate:
        """Σ w_i y_i / Σ w_i. See `total`."""
        return self._estimate(Mean, y, by, where, method)

    @property
    def replicate_weights(self) -> pd.DataFrame:
        """A column for each cluster: the weights without that cluster, calibrated anew."""
        jackknife = self._jackknife
        weights = self._scheme.prior[:, None] * self._rows.of_members(jackknife.omega.T)
        return pd.DataFrame(weights, self._data.index, self.replicate_factors.index, copy=False)

    @property
    def replicate_factors(self) -> pd.Series:
        """The variance is the sum of these times the replicates' squared deviations."""
        names = [f"without {self._design.describe(c)}" for c in self._jackknife.deleted]
        return pd.Series(self._jackknife.factors, names, name="factor")

    @property
    def _random_base(self) -> Array | None:
        return self._rows.sums(self._scheme.base) if self._has_estimated_size else None

    @cached_property
    def _jackknife(self) -> Jackknife:
        return Jackknife.of(self._found, self._design, self._random_base)

    @cached_property
    def _linearisation(self) -> Linearisation:
        scheme, sums = self._scheme, self._rows.sums
        weights = sums(scheme.regression_weights), sums(scheme.score_weights(self._weights))
        return Linearisation(self._found, self._design, *weights, self._random_base)

    def _estimate(
        self, kind: type[Total], y: Any, by: Any, where: Any, method: str
    ) -> WeightedEstimate:
        if method not in METHODS:
            raise ValueError(f"method must be 'linearised' or 'jackknife', not {method!r}")
        self._design.require_two_clusters()
        needed, means = self._needed(where), self._rows.means
        sources = (
            by if isinstance(by, list | tuple) and all(isinstance(x, str) for x in by) else [by]
        )
        domains = [self._data.groups(x, "by", needed) for x in sources if x is not None]
        name, outcomes = self._data.series(y, "y").name, self._outcomes(y, needed)
        labels, figures = [], []
        for domain_labels, domain in _cells(domains, needed):
            levels = (
                _cells([outcomes], needed) if isinstance(outcomes, Groups) else [((), outcomes)]
            )
            for level, values in levels:
                statistic = kind(means(np.where(domain, values, 0.0)), means(domain.astype(float)))
                labels.append(domain_labels + level)
                figures.append(self._figure(statistic, method))
        names = [
            groups.labels.name for groups in (*domains, outcomes) if isinstance(groups, Groups)
        ]
        index = None
        if names:
            index = pd.MultiIndex.from_tuples(labels, names=names)
            index = index if len(names) > 1 else index.get_level_values(0)
        return WeightedEstimate(f"{kind.__name__} of {name} ({method})", tuple(figures), index)

    def _needed(self, where: Any) -> Mask:
        """A row with no weight, such as that of a nonrespondent, may have missing values."""
        needed = self._rows.of_members(self._found.request.prior) != 0
        if where is not None:
            flags = self._data.numbers(where, "where", needed)
            if not np.isin(flags, (0, 1)).all():
                raise ValueError("where must be True or False in each row")
            needed = needed & (flags == 1)
        if not needed.any():
            raise ValueError("where is False in every row that has weight")
        return needed

    def _outcomes(self, y: Any, needed: Mask) -> Array | Groups:
        read = self._data.groups if self._data.holds_categories(y, needed) else self._data.numbers
        return read(y, "y", needed)

    def _figure(self, statistic: Total, method: str) -> Figure:
        design, weights = self._design, self._found.weights
        present = np.flatnonzero(np.bincount(design.cluster, np.abs(weights) * statistic.domain))
        df, estimate = min(design.df, max(len(present) - 1, 1)), float(statistic.at(weights))
        figure = self._linearisation.error(statistic).figure(estimate, design.variance, df)
        if method == "jackknife":
            figure = figure._replace(variance=self._jackknife.variance(statistic))
        is_sampled = design.unsampled[design.stratum[present]].any()
        if len(present) < statistic.fewest_clusters and is_sampled:
            return figure._replace(variance=np.nan)
        return figure

    def __str__(self) -> str:
        title = f"{self._scheme.divergence.name} {self._scheme.title} of {len(self._data):,} rows"
        rows = [
            ("weights", "{:.6g} to {:.6g}".format(*self.weight_range)),
            ("final/base", "{:.6g} to {:.6g}".format(*self.ratio_range)),
            ("effective sample size", f"{self.effective_sample_size:.1f}"),
        ]
        return "\n".join([block(title, rows), diagnostics.as_text(self.table), *self.notes])


def _cells(factors: list[Groups], rows: Mask) -> Iterator[tuple[tuple[Any, ...], Mask]]:
    """Each combination of the factors' levels that occurs among the rows, in order."""
    if not factors:
        yield (), rows
        return
    codes, labels = factors[0]
    for code in range(len(labels)):
        if (inside := rows & (codes == code)).any():
            yield from (((labels[code], *rest), cell) for rest, cell in _cells(factors[1:], inside))
