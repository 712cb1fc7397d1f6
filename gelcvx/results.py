"""The fit that a model returns, and the inference that starts from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gelcvx.arrays import Array, as_floats, require_count, require_level
from gelcvx.display import Text
from gelcvx.inference import sets, tests
from gelcvx.inference.bias import Bias, second_order_bias
from gelcvx.inference.calibration import Calibration, as_bootstrap
from gelcvx.inference.covariance import standard_errors
from gelcvx.inference.design import Design
from gelcvx.inference.few_clusters import design_of
from gelcvx.inference.first_stage import first_stage
from gelcvx.inference.references import ChiSquared, Reference
from gelcvx.inference.sets import ConfidenceRegion, ConfidenceSet
from gelcvx.inference.statistics import kinds_of_statistic, overidentification
from gelcvx.inference.summary import summarize
from gelcvx.inference.tests import TestResult
from gelcvx.inner.methods.ladder import Method
from gelcvx.outer.acceptance import checked
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.diagnosis import require_no_new_ties
from gelcvx.outer.estimation import Estimate
from gelcvx.outer.minimum import Minimum
from gelcvx.outer.parameters import position
from gelcvx.outer.restrictions import Restrictions
from gelcvx.proofs.global_optimum import GlobalCertificate, certify_global

_SET_KINDS = {"lr": "LR", "wald": "Wald", "anderson_rubin": "Anderson–Rubin"}


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Minimum):
    """An estimate with its covariance and tests.

    Attributes
    ----------
    statistic : T = 2Q(θ̂), or Hansen's J for 2SLS and GMM.
    covariance_kind : The covariance that is used: "robust", "classical" or "implied", or
        "jackknife" for clusters, or "blocks" for a smoothed series.
    """

    covariance_kind: str
    statistic: float
    covariance_root: Array
    design: Design = field(repr=False)

    @classmethod
    def of(cls, estimate: Estimate, method: Method, covariance: str) -> Fit:
        design = design_of(checked(estimate))
        kind, root = design.covariance(covariance)
        return cls(estimate, method, kind, overidentification(estimate), root, design)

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
        return self.estimate.df

    @property
    def pvalue(self) -> float:
        """The p-value of `statistic`.

        It is NaN when there is no overidentification to test, or no valid way to test it.
        """
        if not self.df:
            return np.nan
        own = kinds_of_statistic(self.estimate.problem.estimator)[0]
        return self.design.overidentification(own).pvalue(self.statistic)

    @property
    def first_stage(self) -> pd.DataFrame:
        """Partial R², Shea's R² and a robust F for each endogenous regressor of linear IV."""
        if self._system.iv is None:
            raise ValueError("only a linear IV model has a first stage")
        return first_stage(self._system)

    def summary(self) -> Text:
        """The estimates, tests and design as a table."""
        kinds = kinds_of_statistic(self.estimate.problem.estimator) if self.df else ()
        found = {kind: self.overidentification_test(kind) for kind in kinds}
        errors, references = self.std_errors, self.design.wald_for_each(self.covariance_kind)
        return Text(
            summarize(self.estimate, self.method, self.covariance_kind, errors, references, found)
        )

    def __str__(self) -> str:
        return str(self.summary())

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
        """The same fit with another covariance; see `Model.fit`."""
        self._system.require_unchanged()
        return Fit.of(self.estimate, self.method, kind)

    def bias(self) -> Bias:
        """The bias of order 1/n by source (Newey and Smith 2004), and the corrected estimate."""
        self._system.require_unchanged()
        return second_order_bias(self.estimate)

    def overidentification_test(
        self, kind: str | None = None, *, calibration: Calibration = None
    ) -> TestResult:
        """Test the moment conditions by "LR" (the fit's T, and the default), "LM" or "J".

        `calibration` is as for `lr_test`.
        """
        if not self.df:
            raise ValueError("the model is exactly identified, so there is nothing to test")
        self._system.require_unchanged()
        statistic = overidentification(self.estimate, kind)
        kind = kind or kinds_of_statistic(self.estimate.problem.estimator)[0]
        if bootstrap := as_bootstrap(calibration):
            draws = bootstrap.draws(self.estimate, self.estimate.theta, None, kind)
            reference = bootstrap.reference(draws, self.df)
        else:
            reference = ChiSquared(self.df) if calibration else self.design.overidentification(kind)
        return TestResult.of(f"{kind} test of overidentification", statistic, self.df, reference)

    def lr_test(self, restrictions: Restrictions, *, calibration: Calibration = None) -> TestResult:
        """The rise in T under the restrictions. It is inf if no feasible θ meets them.

        Parameters
        ----------
        restrictions : Fixed values ``{"educ": 0.1}``, linear equations ``"a + b = 1, c = 0"`` or
            ``(R, r)``, or a function of the parameters (a Series) that is 0 under the null.
        calibration : By default χ², or with few clusters or blocks a distribution that allows for
            them. "asymptotic" is always χ². "bootstrap", "bartlett" or a `Bootstrap` resample.
        """
        self._require_ratio()
        as_bootstrap(calibration)  # a mistake in it is reported before the search
        null = self._null(restrictions)
        require_no_new_ties(self._system, null)
        restricted = tests.restrict(self.estimate, null)
        theta = restricted.theta if restricted.minima else restricted.nearest
        assert theta is not None
        contrasts = tests.contrasts(self.estimate, null, theta)
        statistic, notes = tests.likelihood_ratio(self.estimate, restricted)
        if as_bootstrap(calibration):
            checked(restricted, final=False)  # the resamples need a θ that meets the null
        reference = self._ratio_reference(contrasts, calibration, null, theta)
        return TestResult.of("LR test", statistic, len(contrasts), reference, notes)

    def wald_test(self, restrictions: Restrictions) -> TestResult:
        """The Wald test with this fit's covariance; restrictions are as for `lr_test`."""
        null = self._null(restrictions)
        statistic = tests.wald(self.estimate, self.covariance_root, null)
        contrasts = tests.contrasts(self.estimate, null, self.estimate.theta)
        reference = self.design.wald(contrasts, self.covariance_kind)
        return TestResult.of("Wald test", statistic, len(contrasts), reference)

    def wald_intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Estimate ± critical value·standard error, for every parameter."""
        require_level(level)
        critical = [
            reference.critical_value(level)
            for reference in self.design.wald_for_each(self.covariance_kind)
        ]
        half = np.sqrt(critical) * self.std_errors
        return pd.DataFrame({"lower": self.params - half, "upper": self.params + half})

    def confidence_set(
        self, name: str, level: float = 0.95, *, kind: str = "lr", calibration: Calibration = None
    ) -> ConfidenceSet:
        """The values of one parameter that a test does not reject.

        Parameters
        ----------
        kind : "lr" inverts the LR test. "anderson_rubin" compares the least T over the other
            parameters with χ²(df + 1), and stays valid when this parameter's instruments are
            weak. "wald" is the symmetric interval.
        calibration : As in `lr_test`. Resampling is for "lr" only.
        """
        if kind not in _SET_KINDS:
            raise ValueError(f"kind must be one of {', '.join(_SET_KINDS)}, not {kind!r}")
        if (as_bootstrap(calibration) and kind != "lr") or (calibration and kind == "wald"):
            raise ValueError(f"calibration={calibration!r} does not apply to kind={kind!r}")
        j = position(name, self._system.names)
        require_level(level)
        if kind == "wald":
            reference, (low, high) = (
                self.design.wald_for_each(self.covariance_kind)[j],
                self.wald_intervals(level).iloc[j],
            )
            critical, notes = reference.critical_value(level), reference.notes
            return ConfidenceSet(
                name, level, "Wald", [(low, high)], critical, notes, reference.label
            )
        if kind == "anderson_rubin" and not self.estimate.problem.estimator.reweights:
            raise ValueError("GMM's fixed weighting is not valid under weak instruments; use CUE")
        curve, contrast = self._curve(j), np.eye(len(self._index))[[j]]
        if kind == "lr":
            null = self.estimate.problem.constraints.fixing({j: self.estimate.theta[j]})
            reference = self._ratio_reference(contrast, calibration, null, self.estimate.theta)
        elif calibration:
            reference = ChiSquared(self.df + 1)
        else:
            reference = self.design.anderson_rubin(contrast)
        return sets.invert(curve, level, reference, _SET_KINDS[kind], relative=kind == "lr")

    def confidence_region(
        self,
        first: str,
        second: str,
        level: float = 0.95,
        *,
        points: int = 25,
        calibration: Calibration = None,
    ) -> ConfidenceRegion:
        """The joint LR region of two parameters, on a `points` × `points` grid that covers it.

        `calibration` is as in `lr_test`.
        """
        require_level(level)
        require_count(points, "points", 2)
        js = [position(first, self._system.names), position(second, self._system.names)]
        if first == second:
            raise ValueError("a joint region needs two different parameters")
        curves, theta = [self._curve(j) for j in js], self.estimate.theta
        null = self.estimate.problem.constraints.fixing({j: theta[j] for j in js})
        contrasts = tests.contrasts(self.estimate, null, theta)
        reference = self._ratio_reference(contrasts, calibration, null, theta)
        return sets.region(curves, level, reference, points)

    def profile(self, name: str, values: ArrayLike) -> pd.DataFrame:
        """For each value of one parameter, the least T over the others, and the θ that gives it.

        T is inf where no feasible θ is found. It is NaN where the value is beyond the bounds or
        too large to evaluate, or where a dummy's own row might be better left unfitted.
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
        known = [(e.minima or e.nearest is not None) and not e.is_undercut for e in found]
        heights = np.where(known, [e.statistic for e in found], np.nan)
        table = pd.DataFrame(thetas, columns=self._index).assign(**{name: grid})
        table.insert(len(self._index), "T", heights, allow_duplicates=True)
        return table

    def _ratio_reference(
        self, contrasts: Array, calibration: Calibration, null: Constraints, theta: Array
    ) -> Reference:
        """What the LR statistic of `null` is compared with. In a bootstrap, θ is the truth."""
        if bootstrap := as_bootstrap(calibration):
            if untestable := self.design.untestable(contrasts):
                return untestable
            return bootstrap.reference(bootstrap.draws(self.estimate, theta, null), len(contrasts))
        return ChiSquared(len(contrasts)) if calibration else self.design.ratio(contrasts)

    def _null(self, restrictions: Restrictions) -> Constraints:
        self._system.require_unchanged()
        return self.estimate.problem.constraints.restricted(restrictions, self.estimate.theta)

    def _curve(self, j: int) -> sets.Curve:
        self._require_ratio()
        self._system.require_unchanged()
        if not (unit := float(self.std_errors.iloc[j])):
            raise ValueError(f"{self._system.names[j]} is fixed by the fit's restrictions")
        return sets.Curve(self.estimate, j, unit)

    def _require_ratio(self) -> None:
        if not self.estimate.problem.estimator.is_efficient:
            raise ValueError("2SLS has no criterion that is χ²; use a Wald test, or fit 'GMM'")
