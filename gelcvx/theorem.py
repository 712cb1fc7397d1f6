"""Theorem 1 for the estimator: θ̂ from the primal's profile against θ̂ from the dual's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.inner.duality import GAP_TOLERANCE, DualityReport
from gelcvx.proofs.global_optimum import GlobalCertificate
from gelcvx.results import Fit

#: The most that the two estimates may differ, in standard errors.
DISTANCE_TOLERANCE = 2e-3


@dataclass(frozen=True, repr=False, eq=False)
class TheoremReport(Report):
    """The minimum-discrepancy and the GEL estimator, each found through its own program.

    Attributes
    ----------
    primal, dual : The fits that give θ̂_MD and θ̂_GEL.
    profiles : θ, and Q and the status from each program, on the grid.
    duality : The fixed-θ check at θ̂_GEL.
    proof : Bounds on the least T over all θ, for linear IV; None for other models.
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
        agree = self.distance <= DISTANCE_TOLERANCE and self.largest_gap <= GAP_TOLERANCE
        return agree and self.duality.holds and not (self.proof and self.proof.improved)

    def __str__(self) -> str:
        if self.proof is None:
            scope = "not proved: the certificate is for linear IV"
        else:
            verdict = "certified" if self.proof.certified else "not certified"
            scope = f"{verdict}, least T in [{self.proof.lower:.6f}, {self.proof.upper:.6f}]"
        rows = [
            ("T", f"{self.primal.statistic:.8f} (primal), {self.dual.statistic:.8f} (dual)"),
            ("estimates differ by", f"{self.distance:.1e} standard errors"),
            ("profiles", f"largest gap {self.largest_gap:.1e} at {len(self.profiles)} points"),
            ("duality check", "holds" if self.duality.holds else "; ".join(self.duality.failures)),
            ("global optimum", scope),
        ]
        verdict = "holds" if self.holds else "does NOT hold"
        table = pd.DataFrame({"θ̂_MD": self.primal.params, "θ̂_GEL": self.dual.params})
        return f"{block(f'Theorem 1 for {self.dual.estimator} {verdict}', rows)}\n{table}"


def default_grid(fit: Fit) -> Array:
    """θ̂, and points 1.5 and 3 standard errors to each side along each parameter's profile."""
    V, errors = fit.covariance.to_numpy(), fit.std_errors.to_numpy()
    paths = V[errors > 0] / errors[errors > 0, None]
    steps = [0 * errors, *(z * path for path in paths for z in (-3, -1.5, 1.5, 3))]
    c = fit.estimate.problem.constraints
    return np.clip(fit.estimate.theta + np.array(steps), c.lower, c.upper)
