"""Two ways to tie the final weights w to the base weights d."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array, as_floats
from gelcvx.divergences.divergence import Divergence
from gelcvx.weighting.margins import Variable


@dataclass(frozen=True, eq=False)
class Ratios:
    """Deville and Särndal (1992): the least Σ d_i F(w_i/d_i). The rows are those of the data."""

    base: Array
    divergence: Divergence
    title = "calibration"
    has_ratios = True

    @property
    def size(self) -> float | None:
        """The size of the population, if the scheme knows it."""
        return None

    @property
    def variables(self) -> list[Variable]:
        """Any constraints of the scheme's own."""
        return []

    @property
    def prior(self) -> Array:
        """The base weights of the problem, so that w = prior·ω."""
        return self.base

    def on_omega(self, bound: Array) -> Array:
        """A bound on w/d as one on ω."""
        return bound

    @property
    def regression_weights(self) -> Array:
        return self.base

    def score_weights(self, weights: Array) -> Array:
        """What multiplies a residual in the linearised variance."""
        return weights


@dataclass(frozen=True, eq=False)
class Debiased(Ratios):
    """Kwon, Kim and Qiu: the least Σ F(w_i), where the total of f(d_i) is calibrated as well.

    `population` are the base weights that occur in the population, each `counts` times.
    """

    population: Array
    counts: Array
    title = "debiased calibration"
    has_ratios = False

    @classmethod
    def of(cls, base: Array, divergence: Divergence, debias: Any) -> Debiased:
        if isinstance(debias, pd.Series) or not isinstance(debias, Mapping):
            weights = as_floats(debias, "debias")
            counts = np.ones(weights.shape)
        else:
            weights, counts = (as_floats(list(x), "debias") for x in (debias, debias.values()))
        is_valid = np.all(np.isfinite(weights * counts) & (weights > 0) & (counts >= 0))
        if weights.ndim != 1 or not is_valid or counts.sum() < np.count_nonzero(base):
            raise ValueError(
                "debias must be the positive base weight of every unit of the population, or a "
                "dict from each such weight to its number of units"
            )
        low, high = divergence.weight_domain
        for d in (*weights[[weights.argmin(), weights.argmax()]], base[base > 0].min(), base.max()):
            if not low < d < high:
                raise ValueError(
                    f"debiased calibration takes F at the weights themselves, but the base weight "
                    f"{d:g} is outside ({low:g}, {high:g}), the domain of {divergence.name}"
                )
        return cls(base, divergence, weights, counts)

    @property
    def size(self) -> float:
        return float(self.counts.sum())

    @property
    def _positive(self) -> Array:
        return np.where(self.base > 0, self.base, self.base.max())

    @property
    def variables(self) -> list[Variable]:
        """f(d_i) less its mean in the population, which is exactly 0 if all the d_i are equal."""
        f, origin = self.divergence.f, self.divergence.f(self.population[0])
        mean = np.average(f(self.population) - origin, weights=self.counts)
        cells = f(self._positive) - origin - mean
        return [Variable("debiasing", cells, np.zeros(1), is_adjustable=False)]

    @property
    def prior(self) -> Array:
        return (self.base > 0).astype(float)

    def on_omega(self, bound: Array) -> Array:
        return bound * self._positive if len(bound) else bound

    @property
    def regression_weights(self) -> Array:
        """1/f'(d_i), the rate at which a weight follows its multipliers."""
        return self.prior / self.divergence.f(self._positive, order=1)

    def score_weights(self, weights: Array) -> Array:
        return self.base
