"""How strongly the instruments of a linear IV model predict each endogenous regressor."""

import numpy as np
import pandas as pd

from gelcvx.moments.base import times
from gelcvx.moments.system import System
from gelcvx.numerics.whitening import find_basis


def first_stage(system: System) -> pd.DataFrame:
    """Partial R², Shea's partial R² and the F of the excluded instruments, for each regressor.

    F is robust to heteroskedasticity, and to clusters and serial correlation if the model is.
    With G clusters or blocks and r excluded instruments, it is scaled by (G − r)/G.
    """
    assert system.iv is not None
    _, D, W = system.iv
    design = system.sampling
    root = np.sqrt(times(system.base.mass, design.weights))[:, None]
    D, W = root * D / np.abs(D).max(axis=0), root * W
    W = W @ find_basis(W).lift / np.sqrt(len(W))
    slopes = W.T @ D
    errors = D - W @ slopes
    endogenous = np.linalg.norm(errors, axis=0) > 1e-9 * np.linalg.norm(D, axis=0)
    # In the coordinates of W, the exogenous regressors span some directions; the rest are excluded.
    excluded = np.linalg.svd(slopes[:, ~endogenous])[0][:, np.sum(~endogenous) :]
    inverses = [np.linalg.pinv(np.linalg.qr(A, mode="r"), rcond=1e-14) for A in (D, slopes)]
    shea = np.square(inverses[0]).sum(axis=1) / np.square(inverses[1]).sum(axis=1)
    rows = {}
    for j in np.flatnonzero(endogenous & (excluded.shape[1] > 0)):
        effect = excluded.T @ slopes[:, j]
        scores = (W @ excluded).T * errors[:, j] / times(system.base.mass, design.weights)
        scores = system.mix(times(scores, design.weights), adjusted=False)
        moments = system.unadjusted
        inflation = system.base.n / moments.n if design.smoothing else 1.0
        spread = (scores * moments.mass) @ scores.T * inflation / moments.factor
        partial = effect @ effect / (effect @ effect + errors[:, j] @ errors[:, j])
        F = effect @ np.linalg.lstsq(spread, effect)[0] / len(effect)
        if design.labels is not None or design.bandwidth:  # Hotelling's scaling
            F *= max(1 - len(effect) / (moments.n * moments.factor), 0.0)
        rows[system.names[j]] = (partial, shea[j], F)
    return pd.DataFrame.from_dict(rows, "index", columns=["partial R²", "Shea R²", "F"])
