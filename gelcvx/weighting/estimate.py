"""A weighted estimate, with its standard error and its interval."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import stdtr, stdtrit

from gelcvx.arrays import require_level
from gelcvx.display import Report, block


class Figure(NamedTuple):
    """One estimate. `variance` is that of sampling, and `bias` is what tolerances left in it."""

    estimate: float
    variance: float
    bias: float
    df: float

    def half_width(self, level: float) -> float:
        """The c with P(|bias + error| ≤ c) = level, where the error has a t distribution."""
        spread, bias = np.sqrt(self.variance), abs(self.bias)
        two_sided = stdtrit(self.df, (1 + level) / 2)
        if not (bias > 0 and spread > 0):
            return float(bias + two_sided * spread)

        def excess(beyond_the_bias: float) -> float:
            far_tail = stdtr(self.df, -beyond_the_bias - 2 * bias / spread)
            return float(stdtr(self.df, beyond_the_bias) - far_tail - level)

        one_sided = stdtrit(self.df, level)
        return float(bias + spread * brentq(excess, one_sided - 1, two_sided + 1))


@dataclass(frozen=True, repr=False, eq=False)
class WeightedEstimate(Report):
    """A total, a mean or an effect. With domains or categories, each attribute is a Series."""

    title: str
    figures: tuple[Figure, ...]
    index: pd.Index | None = None

    def _shaped(self, values: list[float], name: str) -> Any:
        return float(values[0]) if self.index is None else pd.Series(values, self.index, name=name)

    @property
    def estimate(self) -> Any:
        return self._shaped([figure.estimate for figure in self.figures], "estimate")

    @property
    def bias(self) -> Any:
        """The part of the estimate that is due to targets met only within a tolerance."""
        return self._shaped([figure.bias for figure in self.figures], "bias")

    @property
    def std_error(self) -> Any:
        """The root of the variance plus the squared `bias`, which is 0 without tolerances."""
        errors = [np.sqrt(figure.variance + figure.bias**2) for figure in self.figures]
        return self._shaped(errors, "std_error")

    @property
    def df(self) -> Any:
        """The degrees of freedom of the interval."""
        return self._shaped([figure.df for figure in self.figures], "df")

    def interval(self, level: float = 0.95) -> Any:
        """The pair (lower, upper), or a frame of them. It allows for the `bias`."""
        require_level(level)
        half = self._shaped([figure.half_width(level) for figure in self.figures], "half")
        ends = {"lower": self.estimate - half, "upper": self.estimate + half}
        return tuple(ends.values()) if self.index is None else pd.DataFrame(ends)

    def __str__(self) -> str:
        rows = {"estimate": self.estimate, "std error": self.std_error}
        if any(figure.bias for figure in self.figures):
            rows["of which bias"] = self.bias
        if self.index is None:
            shown = [(name, f"{value:.7g}") for name, value in rows.items()]
            interval = "{:.7g} to {:.7g}".format(*self.interval())
            return block(self.title, [*shown, ("95% interval", interval)])
        table = pd.DataFrame(rows).join(self.interval().add_prefix("95% "))
        text = f"{self.title}\n{table.to_string(float_format='{:.7g}'.format)}"
        if table["std error"].isna().any():
            text += "\nA mean has no standard error where it rests on a single cluster."
        return text
