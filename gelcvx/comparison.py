"""Tables that set divergences, or fits, side by side."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from numpy.typing import ArrayLike

from gelcvx.arrays import require_count
from gelcvx.display import Report
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergences
from gelcvx.inner.comparison import compare_divergences, describe
from gelcvx.models.base import Model
from gelcvx.outer.errors import EstimationError
from gelcvx.results import Fit


def compare(
    subject: ArrayLike | Model,
    divergences: Sequence[Divergence | str] = ("EL", "Hellinger", "ET", "CUE"),
) -> pd.DataFrame:
    """One row for each divergence: at a matrix U, or at each one's own estimate of a model.

    The columns are the status, Q, Σω, the extreme weights, the effective sample size, the bias
    factor, the distance between normalised and constrained weights, and four discrepancies of
    the probabilities from the uniform ones. For a model, θ̂ comes first.
    """
    if not isinstance(subject, Model):
        return compare_divergences(subject, divergences)
    system, rows = subject.system, []
    members = as_divergences(divergences)
    for member in members:
        try:
            theta = subject.fit(member).estimate.theta
        except EstimationError as error:
            rows.append(([float("nan")] * len(system.names), {"status": str(error)}))
            continue
        rows.append((list(theta), describe(system.U(theta), member, system.frequency_weights)))
    index = pd.Index([member.name for member in members], name="divergence")
    estimates = pd.DataFrame([theta for theta, _ in rows], index, list(system.names))
    return pd.concat([estimates, pd.DataFrame([row for _, row in rows], index)], axis=1)


@dataclass(frozen=True, repr=False, eq=False)
class FitTable(Report):
    """Fits side by side: ``print`` it, or use `to_frame`, `to_html` or `to_latex`.

    Parameters
    ----------
    fits : A sequence of fits, labelled by their estimators, or a mapping from label to fit.
    digits : Significant digits in the text, HTML and LaTeX forms.
    """

    fits: Sequence[Fit] | Mapping[str, Fit]
    digits: int = 4

    def __post_init__(self) -> None:
        fits = self.fits.values() if isinstance(self.fits, Mapping) else self.fits
        if not (isinstance(fits, Collection) and fits) or not all(
            isinstance(fit, Fit) for fit in fits
        ):
            raise TypeError("fits must be a list or a dict of one or more results of model.fit()")
        require_count(self.digits, "digits", 1)

    def to_frame(self) -> pd.DataFrame:
        """The numbers, with (parameter, quantity) as the index and one column for each fit."""
        if isinstance(self.fits, Mapping):
            fits = {str(label): fit for label, fit in self.fits.items()}
        else:
            names = [fit.estimator for fit in self.fits]
            fits = {
                name if names.count(name) == 1 else f"{name} ({j + 1})": fit
                for j, (name, fit) in enumerate(zip(names, self.fits, strict=True))
            }
        estimates, footers = {}, {}
        for label, fit in fits.items():
            estimates[label] = pd.concat([fit.params, fit.std_errors], axis=1).stack()
            numbers = {"T or J": fit.statistic, "df": fit.df, "p-value": fit.pvalue, "n": fit.nobs}
            footers[label] = pd.Series({("", key): value for key, value in numbers.items()})
        return pd.concat([pd.concat(part, axis=1, sort=False) for part in (estimates, footers)])

    def _cells(self) -> pd.DataFrame:
        frame, rows, labels = self.to_frame(), [], []
        formats = {"std. error": f"({{:.{self.digits}g}})", "df": "{:.0f}", "n": "{:.0f}"}
        for (name, quantity), values in frame.iterrows():
            form = formats.get(quantity, f"{{:.{self.digits}g}}")
            rows.append(["" if pd.isna(value) else form.format(value) for value in values])
            labels.append({"estimate": name, "std. error": ""}.get(quantity, quantity))
        return pd.DataFrame(rows, labels, frame.columns)

    def to_html(self) -> str:
        return self._cells().to_html(escape=True)

    _repr_html_ = to_html

    def to_latex(self) -> str:
        """A tabular for the booktabs package, with every label escaped."""
        cells = self._cells()
        # The braces keep a label that starts with [ or * from being read as an argument of \\.
        style = cells.reset_index(names=" ").style.hide(axis="index")
        style = style.format(escape="latex").format("{{{}}}", subset=" ", escape="latex")
        style = style.format_index(escape="latex", axis="columns")
        return style.to_latex(hrules=True, column_format="l" + "r" * cells.shape[1])

    def __str__(self) -> str:
        return self._cells().to_string()
