"""The result of a fit to which the usual standard errors and tests do not apply."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import NoReturn

import pandas as pd

from gelcvx.display import Text, block
from gelcvx.outer.minimum import Minimum
from gelcvx.results import Fit


class NoInferenceError(ValueError, AttributeError):
    """A `PointEstimate` was asked for something that only a `Fit` has."""


@dataclass(frozen=True, repr=False, eq=False)
class PointEstimate(Minimum):
    """The θ with the least Q. Whatever else a `Fit` has is refused, with the `reason`."""

    reason: str

    @property
    def value(self) -> float:
        """Q at θ̂."""
        return self.solution.value

    @property
    def local_minima(self) -> pd.DataFrame:
        """The regular minima that the search met, least first, with Q as the index."""
        table, estimator = super().local_minima, self.estimate.problem.estimator
        values = [estimator.inner_problem(self._system, x).solve().value for x in table.to_numpy()]
        return table.set_axis(pd.Index(values, name="Q"))

    def summary(self) -> Text:
        """The estimate, and the price of each constraint."""
        head = block(f"{self.estimator} point estimate", [("Q", self.value)])
        tables = (self.params.to_frame(), self.solution.prices)
        parts = [table.to_string(float_format="{:.6g}".format) for table in tables]
        note = f"There are no standard errors or tests: {self.reason}."
        return Text("\n\n".join([head, *parts, note]))

    def __str__(self) -> str:
        return str(self.summary())

    def __getattr__(self, name: str) -> NoReturn:
        of_a_fit = hasattr(Fit, name) or name in (field.name for field in fields(Fit))
        if of_a_fit and not (name.startswith("_") or hasattr(type(self), name)):
            raise NoInferenceError(f"{name} is not available, nor is any inference: {self.reason}")
        raise AttributeError(name)
