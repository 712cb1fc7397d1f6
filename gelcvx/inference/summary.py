"""The text summary of a fit."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from gelcvx.display import block
from gelcvx.inference.first_stage import first_stage
from gelcvx.inference.tests import chi_squared, overidentification
from gelcvx.inner.solve import Method
from gelcvx.outer.estimation import Estimate


def summarize(
    estimate: Estimate, method: Method, covariance: str, errors: pd.Series, df: int
) -> str:
    system, estimator = estimate.problem.system, estimate.problem.estimator
    rows = [*system.sampling.describe(), ("moments", system.moments.m)]
    if system.dropped:
        rows.append(("redundant moments", ", ".join(system.dropped)))
    if system.adjustment is not None:
        rows.append(("adjustment", f"{system.adjustment:.4g}"))
    if covariance != "default":
        rows.append(("covariance", covariance))
    for kind in ("J",) if estimator.steps else ("LR", "LM", "J") if df else ():
        test = chi_squared(kind, overidentification(estimate, kind), df)
        label = "T (LR)" if kind == "LR" else kind
        rows.append((label, f"{test.statistic:.6f} on {df} df, p = {test.pvalue:.4f}"))
    title = f"{estimator.name} fit" + f" by the CVXPY {method.name}" * (method.name != "newton")
    z = estimate.theta / errors.where(errors > 0)
    table = pd.DataFrame(
        {"estimate": estimate.theta, "std. error": errors, "z": z, "p": 2 * ndtr(-z.abs())}
    )
    formats = ["{:.6g}".format] * 2 + ["{:.2f}".format, "{:.4f}".format]
    parts = [block(title, rows), table.to_string(formatters=formats, na_rep="")]
    notes = _notes(estimate)
    if system.iv is not None and len(strength := first_stage(system)):
        parts.append("First stage\n" + strength.to_string(float_format="{:.4g}".format))
        if strength["F"].min() < 10:
            notes.append("F is under 10: prefer an Anderson–Rubin set to these standard errors.")
    return "\n\n".join(parts + ["\n".join(notes)] * bool(notes))


def _notes(estimate: Estimate) -> list[str]:
    system, c, theta = estimate.problem.system, estimate.problem.constraints, estimate.theta
    notes = []
    if others := [d for d in estimate.minima[1:] if estimate.is_attained(d)]:
        count, T = len(others) + 1, estimate.height(others[0])
        notes.append(f"There are {count} local minima; the next has T = {T:.6g} (`local_minima`).")
    for j in np.flatnonzero(
        np.isclose(theta, c.lower, 1e-9, 0) | np.isclose(theta, c.upper, 1e-9, 0)
    ):
        notes.append(f"{system.names[j]} is at a bound, where standard errors and χ² do not apply.")
    if lone := len(system.pinned):
        notes.append(f"{lone} dummy(s) fit their own rows exactly; those rows leave the moments.")
    if len(c.linear) > lone or c.functions:
        notes.append("The fit is restricted: T tests the restrictions and the moments together.")
    return notes
