"""Small-sample calibration, by a bootstrap in which the null hypothesis is true.

Rows are drawn with EL's probabilities at the restricted estimate (Brown and Newey 2002), so
every moment condition holds in the resampled population, even in an overidentified model.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import chdtrc, chdtri

from gelcvx.arrays import Array, require_count
from gelcvx.divergences.family import EL
from gelcvx.inference.tests import TestResult, improved, overidentification, restrict
from gelcvx.inner.solve import solve
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.estimation import Estimate, EstimationError, Problem
from gelcvx.outer.fitting import estimate
from gelcvx.parallel import replicate


@dataclass(frozen=True, kw_only=True)
class Bootstrap:
    """How to calibrate a test or a confidence set by resampling.

    Parameters
    ----------
    bartlett : Divide the statistic by its bootstrap mean over its degrees of freedom and keep the
        χ² distribution, rather than use the bootstrap distribution itself.
    replications, seed : The result depends on these alone, not on `n_jobs`.
    n_jobs : The number of joblib workers.
    progress : Show a progress bar; by default, only on a terminal.
    """

    bartlett: bool = False
    replications: int = 999
    seed: int = 0
    n_jobs: int | None = None
    progress: bool | None = None

    def draws(
        self, fit: Estimate, theta: Array, null: Constraints | None, kind: str | None = None
    ) -> Array:
        """LR statistics of `null`, or overidentification statistics, where θ is true."""
        require_count(self.replications, "replications", 1)
        require_count(self.seed, "seed", 0)
        rows = fit.problem.system.unadjusted
        tilt = solve(rows.at(rows.point(theta)).UT.T, EL, frequency_weights=rows.mass)
        if tilt.status != "optimal":
            raise EstimationError(
                f"no reweighting of the rows makes the null true ({tilt.status}), so the "
                "bootstrap cannot impose it"
            )
        # Smoothed rows overlap; they hold the information of this many independent ones.
        size = round(rows.mass.sum() * rows.factor)
        task = partial(_draw, fit.problem, theta, null, kind, tilt.probabilities, size)
        options = {"seed": self.seed, "n_jobs": self.n_jobs, "progress": self.progress}
        return np.array(replicate(task, self.replications, label="bootstrap", **options))  # type: ignore[arg-type]

    def calibrate(self, test: TestResult, draws: Array) -> TestResult:
        notes = test.notes
        if lost := int(np.isinf(draws).sum()):
            fate = "left out of the mean" if self.bartlett else "counted as exceeding the statistic"
            notes += (f"{lost} of {len(draws)} resamples had no estimate; they are {fate}",)
        if self.bartlett:
            factor = _bartlett_factor(draws, test.df)
            statistic = test.statistic / factor
            pvalue, label = chdtrc(test.df, statistic), f"χ², Bartlett factor {factor:.4f}"
            test = replace(test, statistic=statistic)
        else:
            pvalue = (1 + np.sum(draws >= test.statistic)) / (1 + len(draws))
            label = f"bootstrap, {len(draws)} resamples"
        return replace(test, pvalue=float(pvalue), calibration=label, notes=notes)

    def critical_value(self, draws: Array, df: int, level: float) -> float:
        if self.bartlett:
            return float(chdtri(df, 1 - level)) * _bartlett_factor(draws, df)
        rank = int(np.ceil(level * (len(draws) + 1) - 1e-9))
        if rank > len(draws):
            raise ValueError(f"{len(draws)} replications are too few for level {level}")
        return float(np.sort(draws)[rank - 1])


def as_bootstrap(calibration: Bootstrap | str) -> Bootstrap:
    if isinstance(calibration, Bootstrap):
        return calibration
    if calibration not in ("bootstrap", "bartlett"):
        raise ValueError(
            f"calibration must be 'bootstrap', 'bartlett' or a Bootstrap, not {calibration!r}"
        )
    return Bootstrap(bartlett=calibration == "bartlett")


def _bartlett_factor(draws: Array, df: int) -> float:
    if np.isinf(draws).mean() > 0.5:
        raise EstimationError("most resamples have no estimate, so there is no Bartlett factor")
    return float(draws[np.isfinite(draws)].mean() / df)


def _draw(
    problem: Problem,
    theta: Array,
    null: Constraints | None,
    kind: str | None,
    probabilities: Array,
    size: int,
    rng: np.random.Generator,
) -> float:
    counts = rng.multinomial(size, probabilities / probabilities.sum())
    rows = np.flatnonzero(counts)
    try:
        fit = estimate(
            problem.on(problem.moments.resampled(rows, counts[rows].astype(float))), [theta]
        )
        if not fit.minima:
            return np.inf
        if null is None:
            return overidentification(fit, kind)
        restricted = restrict(fit, null)
        return max(restricted.statistic - improved(fit, restricted).statistic, 0.0)
    except (EstimationError, np.linalg.LinAlgError):
        return np.inf
