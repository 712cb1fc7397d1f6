"""Read a study that was saved in format 1."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from gelcvx.studies.study import NUMBERS


def from_format_1(
    results: pd.DataFrame, settings: dict[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Format 1 has no columns of p-values, because its tests were all χ².

    Its default covariance was the classical one, which the settings must now say.
    """
    cell = {name: results[name].to_numpy(dtype=float) for name in NUMBERS if name in results}
    miss = cell["estimate"] - results["parameter"].map(settings["truth"]).to_numpy(dtype=float)
    with np.errstate(all="ignore"):
        wald = np.where(miss == 0, 0 * cell["std_error"], miss / cell["std_error"]) ** 2
        rise = np.maximum(cell["truth_statistic"] - cell["statistic"], 0.0)
        truth = np.where(cell["free"] > 0, chdtrc(cell["free"], rise), np.nan)
    rejected = (results["status"] == "InfeasibleError") & (cell["infeasible"] == 1)
    results = results.assign(
        wald_pvalue=chdtrc(1, wald),
        lr_pvalue=chdtrc(1, cell["lr_statistic"]),
        truth_pvalue=np.where(rejected, 0.0, truth),
    )
    options = settings["fit_options"]
    # A divergence is described by a list, another named estimator by its name.
    has_gel = any(
        isinstance(estimator, list) or estimator in ("ETEL", "ETHD")
        for estimator in settings["estimators"].values()
    )
    if has_gel and options.get("covariance", "default") == "default":
        options = dict(sorted((options | {"covariance": "classical"}).items()))
    return results, settings | {"fit_options": options}
