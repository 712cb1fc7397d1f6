"""Small-sample calibration, by a bootstrap in which the null hypothesis is true.

Rows are drawn with EL's probabilities at the restricted estimate (Brown and Newey 2002), so
every moment condition holds in the resampled population, even in an overidentified model.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gelcvx.arrays import Array, require_count
from gelcvx.divergences.family import EL
from gelcvx.inference.references import ChiSquared, Reference, Simulated
from gelcvx.inference.resampling import Resampler
from gelcvx.inference.statistics import overidentification
from gelcvx.inference.tests import improved, restrict
from gelcvx.inner.shorthands import solve
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.estimation import Estimate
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
        """LR statistics of `null`, or overidentification statistics, where θ is true.

        A draw is inf if the resample has no estimate, and NaN if it cannot test the null at all.
        """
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
        resampler = Resampler.of(fit.problem, theta)
        task = partial(_draw, resampler, null, kind, tilt.probabilities, size)
        options = {"seed": self.seed, "n_jobs": self.n_jobs, "progress": self.progress}
        return np.array(replicate(task, self.replications, label="bootstrap", **options))  # type: ignore[arg-type]

    def reference(self, draws: Array, df: int) -> Reference:
        """The distribution of the draws, or χ² times their Bartlett factor."""
        notes: tuple[str, ...] = ()
        if unusable := int(np.isnan(draws).sum()):
            notes += (
                f"{unusable} resamples lost the rows that the null is about, and are left out",
            )
            draws = draws[~np.isnan(draws)]
        if lost := int(np.isinf(draws).sum()):
            fate = "left out of the mean" if self.bartlett else "counted as exceeding the statistic"
            notes += (f"{lost} of {len(draws)} resamples had no estimate; they are {fate}",)
        if not self.bartlett:
            return Simulated(draws, f"bootstrap, {len(draws)} resamples", notes=notes)
        if not lost < len(draws) / 2:
            raise EstimationError("most resamples have no estimate, so there is no Bartlett factor")
        factor = float(draws[np.isfinite(draws)].mean() / df)
        return ChiSquared(df, factor, f"χ², Bartlett factor {factor:.4f}", notes)


#: None is the sampling design's own reference, and "asymptotic" is χ² whatever the design.
Calibration = Bootstrap | str | None


def as_bootstrap(calibration: Calibration) -> Bootstrap | None:
    """The bootstrap that a calibration asks for, if any."""
    if isinstance(calibration, Bootstrap):
        return calibration
    if calibration not in (None, "asymptotic", "bootstrap", "bartlett"):
        raise ValueError(
            "calibration must be 'asymptotic', 'bootstrap', 'bartlett' or a Bootstrap, not "
            f"{calibration!r}"
        )
    if calibration in (None, "asymptotic"):
        return None
    return Bootstrap(bartlett=calibration == "bartlett")


def _draw(
    resampler: Resampler,
    null: Constraints | None,
    kind: str | None,
    probabilities: Array,
    size: int,
    rng: np.random.Generator,
) -> float:
    counts = rng.multinomial(size, probabilities / probabilities.sum())
    try:
        if (posed := resampler.posed(counts, null)) is None:
            return np.nan
        problem, null = posed
        fit = estimate(problem, [resampler.theta])
        if not fit.minima:
            return np.inf
        if null is None:
            return overidentification(fit, kind)
        restricted = restrict(fit, null)
        return max(restricted.statistic - improved(fit, restricted).statistic, 0.0)
    except (EstimationError, np.linalg.LinAlgError):
        return np.inf
