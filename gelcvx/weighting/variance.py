"""The variance of a calibrated total or mean: by linearisation, and by the jackknife."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gelcvx.arrays import Array
from gelcvx.weighting.design import Design
from gelcvx.weighting.regression import Error, Regressions
from gelcvx.weighting.reweighting import Reweighting, reweight

#: The jackknife calibrates once for each cluster, and keeps at most so many weights in all.
MOST_REPLICATES, MOST_REPLICATE_WEIGHTS = 10_000, 200_000_000


class Total(NamedTuple):
    """Σ w_i y_i. Like `domain`, which is 1 in it and 0 elsewhere, y has a row of the problem."""

    y: Array
    domain: Array

    def at(self, weights: Array) -> Array:
        """The estimate for a vector of weights, or for each row of a matrix of them."""
        return weights @ self.y

    def linearised(self, weights: Array) -> Array:
        """The variable whose total has, to first order, the same error as the estimate."""
        return self.y

    @property
    def fewest_clusters(self) -> int:
        """How many must have rows in the domain, for the variance to be estimated."""
        return 0


class Mean(Total):
    @np.errstate(all="ignore")
    def at(self, weights: Array) -> Array:
        return (weights @ self.y) / (weights @ self.domain)

    @np.errstate(all="ignore")
    def linearised(self, weights: Array) -> Array:
        return (self.y - self.at(weights) * self.domain) / (weights @ self.domain)

    @property
    def fewest_clusters(self) -> int:
        return 2


@dataclass(frozen=True, eq=False)
class Linearisation:
    """Σ w_i y_i is Σ w_i e_i, for the residuals e of y on the targets' columns, plus a constant.

    `base` are the base weights if the targets were scaled to their sum, which is itself random.
    """

    found: Reweighting
    design: Design
    regression_weights: Array
    score_weights: Array
    base: Array | None

    @cached_property
    def _regressions(self) -> Regressions:
        return Regressions(self.found, self.regression_weights)

    def error(self, statistic: Total) -> Error:
        return self._regressions.error(statistic.linearised(self.found.weights), self._scores)

    def _scores(self, coefficients: Array, residuals: Array) -> Array:
        scores = self.score_weights * residuals
        if self.base is None:
            return scores
        return scores + self.base * (coefficients @ self.found.reached / self.base.sum())


@dataclass(frozen=True, eq=False)
class Jackknife:
    """Delete each cluster in turn, scale up the rest of its stratum, and calibrate again.

    Attributes
    ----------
    deleted : The cluster that each replicate lacks. A stratum that was taken whole has none.
    omega : For each replicate, its weights over the prior of the whole sample.
    """

    prior: Array
    design: Design
    deleted: list[int]
    omega: Array

    @classmethod
    def of(cls, found: Reweighting, design: Design, base: Array | None) -> Jackknife:
        """Each replicate meets the totals that the whole sample reached. See `Linearisation`."""
        design.require_two_clusters()
        request, stratum_of_row = found.request, design.stratum[design.cluster]
        deleted = np.flatnonzero(design.unsampled[design.stratum] > 0).tolist()
        _require_few(len(deleted), len(request.prior))
        omega = np.empty((len(deleted), len(request.prior)))
        totals = request.targets.totals + found.misses
        for r, cluster in enumerate(deleted):
            h = design.stratum[cluster]
            factors = np.where(stratum_of_row == h, design.counts[h] / (design.counts[h] - 1), 1.0)
            factors[design.cluster == cluster] = 0.0
            growth = 1.0 if base is None else factors @ base / base.sum()
            targets = request.targets.fixed_at(growth * totals)
            heading = (
                f"The jackknife fails, as no weights meet the targets without "
                f"{design.describe(cluster)}. The linearised standard error needs no replicates."
            )
            replicate = replace(request, targets=targets, prior=factors * request.prior)
            omega[r] = factors * reweight(replicate, heading).omega
        return cls(request.prior, design, deleted, omega)

    @property
    def factors(self) -> Array:
        """(1 − n_h/N_h)(n_h − 1)/n_h, for each replicate."""
        design = self.design
        return (design.unsampled * (1 - 1 / design.counts))[design.stratum[self.deleted]]

    def variance(self, statistic: Total) -> float:
        if not self.deleted:
            return 0.0
        weighted = type(statistic)(self.prior * statistic.y, self.prior * statistic.domain)
        estimates = weighted.at(self.omega)
        return float(self.factors @ (estimates - estimates.mean()) ** 2)


def _require_few(replicates: int, rows: int) -> None:
    if replicates > MOST_REPLICATES or replicates * rows > MOST_REPLICATE_WEIGHTS:
        raise ValueError(
            f"the jackknife would need {replicates:,} replicates of {rows:,} weights, and the "
            f"limits are {MOST_REPLICATES:,} replicates and {MOST_REPLICATE_WEIGHTS:,} weights. "
            "Use the linearised standard error, or give random groups of rows as clusters"
        )
