"""A weighted estimate, with its standard error and its interval."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gelcvx.arrays import require_level
from gelcvx.display import Report, block


class Figure(NamedTuple):
    """One estimate, and the `bias` that tolerances left in it.

    `variance` is that of the estimate less its bias. With `excess` it is the mean square error.
    """

    estimate: float
    bias: float
    variance: float
    excess: float
    df: float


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
        """The root mean square error, which under a tolerance includes the bias."""
        errors = [np.sqrt(np.maximum(x.variance + x.excess, 0.0)) for x in self.figures]
        return self._shaped(errors, "std_error")

    @property
    def df(self) -> Any:
        """The degrees of freedom of the interval."""
        return self._shaped([figure.df for figure in self.figures], "df")

    def interval(self, level: float = 0.95) -> Any:
        """The pair (lower, upper), or a frame of them. It is centred on estimate − bias."""
        require_level(level)
        halves = [stdtrit(x.df, (1 + level) / 2) * np.sqrt(x.variance) for x in self.figures]
        centre, half = self.estimate - self.bias, self._shaped(halves, "half")
        ends = {"lower": centre - half, "upper": centre + half}
        return tuple(ends.values()) if self.index is None else pd.DataFrame(ends)

    def __str__(self) -> str:
        rows, notes = {"estimate": self.estimate, "std error": self.std_error}, []
        if any(figure.bias for figure in self.figures):
            rows["bias"] = self.bias
            notes.append(
                "The standard error includes the bias, and the interval is corrected for it."
            )
        if any(np.isnan(figure.variance) for figure in self.figures):
            notes.append("A mean has no standard error where it rests on a single cluster.")
        if self.index is None:
            shown = [(name, f"{value:.7g}") for name, value in rows.items()]
            interval = "{:.7g} to {:.7g}".format(*self.interval())
            return "\n".join([block(self.title, [*shown, ("95% interval", interval)]), *notes])
        table = pd.DataFrame(rows).join(self.interval().add_prefix("95% "))
        return "\n".join([self.title, table.to_string(float_format="{:.7g}".format), *notes])
