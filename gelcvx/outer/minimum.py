"""An estimate as users see it, with the inner problem there."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import pandas as pd

from gelcvx.display import Report
from gelcvx.inner.duality import DualityReport
from gelcvx.inner.methods.ladder import Method
from gelcvx.inner.problem import Problem
from gelcvx.inner.solution import Solution
from gelcvx.moments.system import System
from gelcvx.outer.estimation import Estimate


@lru_cache(maxsize=16)
def _as_index(names: tuple[str, ...]) -> pd.Index:
    """Building an index of text takes a tenth of a small fit's time."""
    return pd.Index(names)


@dataclass(frozen=True, repr=False, eq=False)
class Minimum(Report):
    """What every fit has, whether or not it has standard errors."""

    estimate: Estimate
    method: Method

    @property
    def _system(self) -> System:
        return self.estimate.problem.system

    @property
    def estimator(self) -> str:
        return self.estimate.problem.estimator.name

    @cached_property
    def _index(self) -> pd.Index:
        return _as_index(self._system.names).copy()

    @property
    def params(self) -> pd.Series:
        return pd.Series(self.estimate.theta, self._index, name="estimate", copy=True)

    @property
    def local_minima(self) -> pd.DataFrame:
        """The regular minima that the search met, least first, with T as the index."""
        found = list(filter(self.estimate.is_attained, self.estimate.minima))
        heights = pd.Index([self.estimate.height(d) for d in found], name="T")
        return pd.DataFrame([self.estimate.locate(d) for d in found], heights, self._index)

    @property
    def problem(self) -> Problem:
        """The inner problem at θ̂. It is CUE's for 2SLS and GMM, and ET's for ETEL and ETHD."""
        self._system.require_unchanged()
        return self.estimate.problem.estimator.inner_problem(self._system, self.estimate.theta)

    @cached_property
    def solution(self) -> Solution:
        """The solution of that problem, by the fit's method."""
        return self.problem.solve(method=self.method.name, solver=self.method.solver)

    def check_duality(self, *, solver: str = "CLARABEL", enclose: bool = False) -> DualityReport:
        """Check strong duality at θ̂."""
        return self.problem.check_duality(solver=solver, enclose=enclose)
