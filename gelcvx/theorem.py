"""Theorem 1 for the estimator: θ̂ from the primal's profile against θ̂ from the dual's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.divergences.hypotheses import Hypotheses
from gelcvx.inner.conclusions import GAP_TOLERANCE
from gelcvx.inner.duality import DualityReport
from gelcvx.proofs.global_optimum import GlobalCertificate
from gelcvx.results import Fit

#: The most that the two estimates may differ, in standard errors.
DISTANCE_TOLERANCE = 2e-3
#: Each search ranks its trial points and descends by its own program. This is all that they share.
_SHARED = "the rules for their starts, and Newton's method to lead an infeasible one to the hull"


@dataclass(frozen=True, repr=False, eq=False)
class TheoremReport(Report):
    """The minimum-discrepancy and the GEL estimator, each found through its own program.

    Attributes
    ----------
    primal, dual : The fits that give θ̂_MD and θ̂_GEL.
    profiles : θ, and Q and the status from each program, on the grid.
    duality : The fixed-θ check at θ̂_GEL.
    proof : Bounds on the least T over all θ, or None if there can be no certificate.
    """

    primal: Fit
    dual: Fit
    profiles: pd.DataFrame
    duality: DualityReport
    proof: GlobalCertificate[Fit] | None

    @property
    def distance(self) -> float:
        """The largest difference between θ̂_MD and θ̂_GEL, in standard errors."""
        errors = self.dual.std_errors
        return float(((self.primal.params - self.dual.params) / errors)[errors > 0].abs().max())

    @property
    def largest_gap(self) -> float:
        """The largest |Q_primal − Q_dual| / max(1, Q) on the grid."""
        primal, dual = self.profiles["Q primal"].to_numpy(), self.profiles["Q dual"].to_numpy()
        differ = primal != dual
        return float(
            (np.abs(primal[differ] - dual[differ]) / np.maximum(dual[differ], 1)).max(initial=0)
        )

    @property
    def holds(self) -> bool:
        """The profiles and the estimates agree, and no lower minimum is known."""
        return not (self._disagreements or (self.proof and self.proof.improved))

    @property
    def is_global(self) -> bool:
        """Whether it holds at a minimum that a certificate shows to be the global one."""
        return self.holds and self.proof is not None and self.proof.certified

    @property
    def hypotheses(self) -> Hypotheses:
        """Those on the divergence, and those on the problem at θ̂_GEL."""
        return self.duality.hypotheses

    @property
    def headline(self) -> str:
        """What was shown, in one line."""
        name = self.dual.estimator
        if self.proof is not None and self.proof.improved:
            return f"Theorem 1 for {name} was NOT tested: both searches missed a lower minimum"
        if not self.holds:
            return f"Theorem 1 for {name} is NOT confirmed: {'; '.join(self._disagreements)}"
        unmet = [hypothesis.name for hypothesis in self.hypotheses if not hypothesis.met]
        if self.is_global and not unmet:
            return f"Theorem 1 for {name} holds at the global optimum"
        where = "the global optimum" if self.is_global else "the least minimum that they found"
        line = f"The two estimators for {name} agree at {where}"
        return f"{line}, though these hypotheses fail: {', '.join(unmet)}" if unmet else line

    @property
    def _disagreements(self) -> list[str]:
        found = list(self.duality.failures)
        if not self.largest_gap <= GAP_TOLERANCE:
            found.insert(0, "the profiles differ")
        if not self.distance <= DISTANCE_TOLERANCE:
            found.insert(0, "the searches ended at different estimates")
        return found

    def __str__(self) -> str:
        if self.proof is None:
            scope = "not ruled out: a certificate needs linear IV, and a proof that G is convex"
        else:
            scope = f"the least T is in [{self.proof.lower:.6f}, {self.proof.upper:.6f}]"
            scope = f"{'ruled out' if self.proof.certified else 'not ruled out'}: {scope}"
        rows = [
            ("T", f"{self.primal.statistic:.8f} (primal), {self.dual.statistic:.8f} (dual)"),
            ("estimates differ by", f"{self.distance:.1e} standard errors"),
            ("profiles", f"largest gap {self.largest_gap:.1e} at {len(self.profiles)} points"),
            ("duality check", "passes" if self.duality.holds else "; ".join(self.duality.failures)),
            ("lower minima", scope),
            ("the searches share", _SHARED),
        ]
        table = pd.DataFrame({"θ̂_MD": self.primal.params, "θ̂_GEL": self.dual.params})
        return f"{block(self.headline, rows)}\n{table}\n{self.hypotheses}"


def default_grid(fit: Fit) -> Array:
    """θ̂, and points 1.5 and 3 standard errors to each side along each parameter's profile."""
    V, errors = fit.covariance.to_numpy(), fit.std_errors.to_numpy()
    paths = V[errors > 0] / errors[errors > 0, None]
    steps = [0 * errors, *(z * path for path in paths for z in (-3, -1.5, 1.5, 3))]
    c = fit.estimate.problem.constraints
    return np.clip(fit.estimate.theta + np.array(steps), c.lower, c.upper)
