"""The fit that a model returns, and the inference that starts from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtri, ndtri

from gelcvx.arrays import Array, as_floats, require_count, require_level
from gelcvx.display import Report, Text
from gelcvx.inference import sets, tests
from gelcvx.inference.bias import Bias, second_order_bias
from gelcvx.inference.calibration import Bootstrap, as_bootstrap
from gelcvx.inference.covariance import covariance_root, standard_errors
from gelcvx.inference.first_stage import first_stage
from gelcvx.inference.sets import ConfidenceRegion, ConfidenceSet
from gelcvx.inference.summary import summarize
from gelcvx.inference.tests import TestResult
from gelcvx.inner.duality import DualityReport, check_duality
from gelcvx.inner.solution import Solution
from gelcvx.inner.solve import Method, solve
from gelcvx.moments.system import System
from gelcvx.outer.constraints import Restrictions, position
from gelcvx.outer.diagnosis import require_no_new_ties
from gelcvx.outer.estimation import Estimate
from gelcvx.proofs.global_optimum import GlobalCertificate, certify_global

_SET_KINDS = {"lr": "LR", "wald": "Wald", "anderson_rubin": "Anderson–Rubin"}


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Report):
    """An estimate with its covariance. Every estimator returns this type.

    Attributes
    ----------
    statistic : T = 2Q(θ̂), or Hansen's J for 2SLS and GMM.
    covariance_kind : "default", "implied" or "robust".
    """

    estimate: Estimate
    method: Method
    covariance_kind: str
    statistic: float
    covariance_root: Array

    @classmethod
    def of(cls, estimate: Estimate, method: Method, covariance: str) -> Fit:
        root = covariance_root(estimate.checked(), covariance)
        return cls(estimate, method, covariance, tests.overidentification(estimate), root)

    @property
    def _system(self) -> System:
        return self.estimate.problem.system

    @property
    def estimator(self) -> str:
        return self.estimate.problem.estimator.name

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self._system.names)

    @property
    def params(self) -> pd.Series:
        return pd.Series(self.estimate.theta, self._index, name="estimate", copy=True)

    @property
    def std_errors(self) -> pd.Series:
        errors = standard_errors(self.estimate, self.covariance_root)
        return pd.Series(errors, self._index, name="std. error")

    @property
    def covariance(self) -> pd.DataFrame:
        return pd.DataFrame(self.covariance_root @ self.covariance_root.T, self._index, self._index)

    @property
    def nobs(self) -> int:
        return self._system.sampling.observations

    @property
    def df(self) -> int:
        """The rank of the moments minus the number of free parameters."""
        return self._system.moments.m - self.covariance_root.shape[1]

    @property
    def pvalue(self) -> float:
        """The p-value of `statistic`; NaN when there is no overidentification to test."""
        return tests.chi_squared("", self.statistic, self.df).pvalue

    @property
    def local_minima(self) -> pd.DataFrame:
        """The distinct minima that the search met, least first, with T as the index."""
        found = list(filter(self.estimate.is_attained, self.estimate.minima))
        heights = pd.Index([self.estimate.height(d) for d in found], name="T")
        return pd.DataFrame([self.estimate.locate(d) for d in found], heights, self._index)

    @cached_property
    def solution(self) -> Solution:
        """The inner problem at θ̂. It is CUE's for 2SLS and GMM, and ET's for ETEL and ETHD."""
        return solve(
            self._system.frame(self.estimate.theta),
            self.estimate.problem.estimator.divergence,
            method=self.method.name,
            solver=self.method.solver,
            frequency_weights=self._system.frequency_weights,
        )

    @property
    def first_stage(self) -> pd.DataFrame:
        """Partial R², Shea's R² and a robust F for each endogenous regressor of linear IV."""
        if self._system.iv is None:
            raise ValueError("only a linear IV model has a first stage")
        return first_stage(self._system)

    def summary(self) -> Text:
        """The estimates, tests and design as a table."""
        return Text(
            summarize(self.estimate, self.method, self.covariance_kind, self.std_errors, self.df)
        )

    def __str__(self) -> str:
        return str(self.summary())

    def check_duality(self, *, solver: str = "CLARABEL", enclose: bool = False) -> DualityReport:
        """Check Theorem 1 at θ̂."""
        return check_duality(
            self._system.frame(self.estimate.theta),
            self.estimate.problem.estimator.divergence,
            frequency_weights=self._system.frequency_weights,
            solver=solver,
            enclose=enclose,
        )

    def certify_global(
        self, *, tolerance: float = 1e-4, budget: float = 30.0, progress: bool | None = None
    ) -> GlobalCertificate[Fit]:
        """Bound the least T over all θ, or over the fit's bounds, by branch and bound.

        For linear IV. `tolerance` is on T, and `budget` is in seconds.
        """

        def as_fit(best: Estimate) -> Fit:
            return (
                self if best is self.estimate else Fit.of(best, self.method, self.covariance_kind)
            )

        return certify_global(self.estimate, as_fit, tolerance, budget, progress)

    def with_covariance(self, kind: str) -> Fit:
        """The same fit with the "default", "implied" or "robust" covariance."""
        return Fit.of(self.estimate, self.method, kind)

    def bias(self) -> Bias:
        """The bias of order 1/n by source (Newey and Smith 2004), and the corrected estimate."""
        return second_order_bias(self.estimate)

    def overidentification_test(
        self, kind: str | None = None, *, calibration: Bootstrap | str | None = None
    ) -> TestResult:
        """Test the moment conditions by "LR" (the fit's T, and the default), "LM" or "J"."""
        if not self.df:
            raise ValueError("the model is exactly identified, so there is nothing to test")
        statistic = tests.overidentification(self.estimate, kind)
        label = kind or ("J" if self.estimate.problem.estimator.steps else "LR")
        test = tests.chi_squared(f"{label} test of overidentification", statistic, self.df)
        if calibration is None:
            return test
        bootstrap = as_bootstrap(calibration)
        return bootstrap.calibrate(
            test, bootstrap.draws(self.estimate, self.estimate.theta, None, kind)
        )

    def lr_test(
        self, restrictions: Restrictions, *, calibration: Bootstrap | str | None = None
    ) -> TestResult:
        """The rise in T under the restrictions. It is inf if no feasible θ meets them.

        Parameters
        ----------
        restrictions : Fixed values ``{"educ": 0.1}``, linear equations ``"a + b = 1, c = 0"`` or
            ``(R, r)``, or a function of the parameters (a Series) that is 0 under the null.
        calibration : None for χ², "bootstrap", "bartlett", or a `Bootstrap` with its settings.
        """
        self._require_ratio()
        bootstrap = None if calibration is None else as_bootstrap(calibration)
        null = self.estimate.problem.constraints.restricted(restrictions)
        require_no_new_ties(self._system, null)
        restricted = tests.restrict(self.estimate, null)
        test = tests.likelihood_ratio(self.estimate, restricted)
        if bootstrap is None:
            return test
        theta = restricted.checked().theta
        return bootstrap.calibrate(test, bootstrap.draws(self.estimate, theta, null))

    def wald_test(self, restrictions: Restrictions) -> TestResult:
        """The Wald test with this fit's covariance; restrictions are as for `lr_test`."""
        null = self.estimate.problem.constraints.restricted(restrictions)
        return tests.wald(self.estimate, self.covariance_root, null)

    def wald_intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Estimate ± z·standard error, for every parameter."""
        require_level(level)
        half = ndtri((1 + level) / 2) * self.std_errors
        return pd.DataFrame({"lower": self.params - half, "upper": self.params + half})

    def confidence_set(
        self,
        name: str,
        level: float = 0.95,
        *,
        kind: str = "lr",
        calibration: Bootstrap | str | None = None,
    ) -> ConfidenceSet:
        """The values of one parameter that a test does not reject.

        Parameters
        ----------
        kind : "lr" inverts the LR test. "anderson_rubin" compares the least T over the other
            parameters with χ²(df + 1), and stays valid when this parameter's instruments are
            weak. "wald" is the symmetric interval.
        calibration : For "lr", take the critical value from a bootstrap, as in `lr_test`.
        """
        if kind not in _SET_KINDS:
            raise ValueError(f"kind must be one of {', '.join(_SET_KINDS)}, not {kind!r}")
        if calibration is not None and kind != "lr":
            raise ValueError("calibration applies to kind='lr' only")
        j = position(name, self._system.names)
        require_level(level)
        critical = float(chdtri(self.df + 1 if kind == "anderson_rubin" else 1, 1 - level))
        if kind == "wald":
            low, high = self.wald_intervals(level).iloc[j]
            return ConfidenceSet(name, level, "Wald", [(low, high)], critical)
        if kind == "anderson_rubin" and self.estimate.problem.estimator.steps:
            raise ValueError("GMM's fixed weighting is not valid under weak instruments; use CUE")
        if calibration is not None:
            bootstrap, theta = as_bootstrap(calibration), self.estimate.theta
            null = self.estimate.problem.constraints.fixing({j: theta[j]})
            critical = bootstrap.critical_value(
                bootstrap.draws(self.estimate, theta, null), 1, level
            )
        intervals, notes = sets.invert(self._curve(j), critical, relative=kind == "lr")
        return ConfidenceSet(name, level, _SET_KINDS[kind], intervals, critical, notes)

    def confidence_region(
        self, first: str, second: str, level: float = 0.95, *, points: int = 25
    ) -> ConfidenceRegion:
        """The joint LR region of two parameters, on a `points` × `points` grid that covers it."""
        require_level(level)
        require_count(points, "points", 2)
        js = position(first, self._system.names), position(second, self._system.names)
        if first == second:
            raise ValueError("a joint region needs two different parameters")
        critical = float(chdtri(2, 1 - level))
        return sets.region([self._curve(j) for j in js], level, critical, points)

    def profile(self, name: str, values: ArrayLike) -> pd.DataFrame:
        """For each value of one parameter, the least T over the others, and the θ that gives it.

        T is inf where no feasible θ is found, and NaN where the value is beyond the bounds or
        too large to evaluate.
        """
        curve = self._curve(position(name, self._system.names))
        grid = as_floats(values, "values").ravel()
        if not (len(grid) and np.isfinite(grid).all()):
            raise ValueError("values must be one or more finite numbers")
        for t in sorted(grid, key=lambda t: abs(t - self.estimate.theta[curve.j])):
            curve(float(t), thorough=True)
        found: Sequence[Estimate] = [curve.samples[t] for t in grid]
        thetas = [e.theta if e.minima else np.nan * self.estimate.theta for e in found]
        # With neither a minimum nor a near miss, the moments could not even be evaluated.
        heights = [e.statistic if e.minima or e.nearest is not None else np.nan for e in found]
        table = pd.DataFrame(thetas, columns=self._index).assign(**{name: grid})
        table.insert(len(self._index), "T", heights, allow_duplicates=True)
        return table

    def _curve(self, j: int) -> sets.Curve:
        self._require_ratio()
        if not (unit := float(self.std_errors.iloc[j])):
            raise ValueError(f"{self._system.names[j]} is fixed by the fit's restrictions")
        return sets.Curve(self.estimate, j, unit)

    def _require_ratio(self) -> None:
        if self.estimate.problem.estimator.steps == 1:
            raise ValueError("2SLS has no criterion that is χ²; use a Wald test, or fit 'GMM'")
