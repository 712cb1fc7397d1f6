"""The text summary of a fit."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gelcvx.display import block
from gelcvx.inference.first_stage import first_stage
from gelcvx.inference.references import Reference
from gelcvx.inference.tests import TestResult
from gelcvx.inner.methods.ladder import Method
from gelcvx.outer.estimation import Estimate

#: The usual rule of thumb for the first-stage F of weak instruments.
_WEAK = 10


def summarize(
    estimate: Estimate,
    method: Method,
    covariance: str,
    errors: pd.Series,
    references: Sequence[Reference],
    tests: Mapping[str, TestResult],
) -> str:
    """`references` are those of each parameter's Wald test, and `tests` test overidentification."""
    system, estimator = estimate.problem.system, estimate.problem.estimator
    rows = [*system.sampling.describe(), ("moments", system.moments.m)]
    if system.dropped:
        rows.append(("redundant moments", ", ".join(system.dropped)))
    if system.adjustment is not None:
        rows.append(("adjustment", f"{system.adjustment:.4g}"))
    rows.append(("covariance", covariance))
    for kind, test in tests.items():
        pvalue = "no p-value" if np.isnan(test.pvalue) else f"p = {test.pvalue:.4f}"
        source = "" if np.isnan(test.pvalue) else f" ({test.calibration})"
        text = f"{test.statistic:.6f} on {test.df} df, {pvalue}{source}"
        rows.append(("T (LR)" if kind == "LR" else kind, text))
    title = f"{estimator.name} fit"
    if method.name != "newton":
        title += f" by the CVXPY {method.name}"
    parts = [block(title, rows), _coefficients(estimate, errors, references)]
    notes = _notes(estimate)
    notes += [f"For {kind} {note}." for kind, test in tests.items() for note in test.notes]
    for note in dict.fromkeys(note for reference in references for note in reference.notes):
        concerned = (note in reference.notes for reference in references)
        notes.append(f"For {', '.join(errors.index[list(concerned)])} {note}.")
    if system.iv is not None and len(strength := first_stage(system)):
        parts.append("First stage\n" + strength.to_string(float_format="{:.4g}".format))
        if strength["F"].min() < _WEAK:
            notes.append(
                f"F is under {_WEAK}: prefer an Anderson–Rubin set to these standard errors."
            )
    if notes:
        parts.append("\n".join(notes))
    return "\n\n".join(parts)


def _coefficients(estimate: Estimate, errors: pd.Series, references: Sequence[Reference]) -> str:
    """The table of estimates. Unless the ratios are normal, a last column names their law."""
    ratios = estimate.theta / errors.where(errors > 0)
    pvalues = [reference.pvalue(z**2) for reference, z in zip(references, ratios, strict=True)]
    labels = [reference.label for reference in references]
    normal = set(labels) <= {"χ²", "none"}
    columns = {"estimate": estimate.theta, "std. error": errors}
    table = pd.DataFrame(columns | {"z" if normal else "t": ratios, "p": pvalues})
    formats = ["{:.6g}".format] * 2 + ["{:.2f}".format, "{:.4f}".format]
    if not normal:
        table["reference"] = np.where(errors > 0, labels, "")
        formats.append("{}".format)
    return table.to_string(formatters=formats, na_rep="")


def _notes(estimate: Estimate) -> list[str]:
    system, constraints = estimate.problem.system, estimate.problem.constraints
    notes = []
    if others := [d for d in estimate.minima[1:] if estimate.is_attained(d)]:
        count, T = len(others) + 1, estimate.height(others[0])
        notes.append(f"There are {count} local minima; the next has T = {T:.6g} (`local_minima`).")
    for j in estimate.on_bounds:
        notes.append(f"{system.names[j]} is at a bound, where standard errors and χ² do not apply.")
    if lone := len(system.exact.pinned):
        notes.append(f"{lone} dummy(s) fit their own rows exactly; those rows leave the moments.")
    if len(constraints.linear) > lone or constraints.functions:
        notes.append("The fit is restricted: T tests the restrictions and the moments together.")
    return notes
