"""A simulated statistic against its χ² limit."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import betaincinv, chdtri

from gelcvx.arrays import as_floats, require_count
from gelcvx.plots.style import GUIDE, as_axes, finish
from gelcvx.studies.study import Study

_MARKERS = "os^v"


def qq(
    subject: Study | ArrayLike | Mapping[str, ArrayLike],
    df: int | None = None,
    *,
    size: int | None = None,
    at_truth: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The quantiles of T against those of χ², with a pointwise 95% band.

    Infinite values keep their ranks. The legend counts them, and the missing ones.

    Parameters
    ----------
    subject : A study, or values of a statistic, or a mapping from label to values.
    df : The degrees of freedom of plain values. A study knows its own.
    size : Which of a study's sample sizes; by default the largest.
    at_truth : Draw a study's T at the true θ, rather than at θ̂.
    """
    if isinstance(subject, Study):
        if df is not None:
            raise ValueError("df is for plain values; a study knows its own")
        subject, df = _of_study(subject, size, at_truth)
    elif size is not None or at_truth:
        raise ValueError("size and at_truth apply to a study only")
    require_count(df, "df", 1)
    given = subject if isinstance(subject, Mapping) else {"T": subject}
    series = {str(label): as_floats(values, str(label)).ravel() for label, values in given.items()}
    if not any(np.isfinite(values).any() for values in series.values()):
        raise ValueError("there is no finite statistic to draw")
    ax = as_axes(ax)
    handles: list[Artist] = []
    for j, (label, values) in enumerate(series.items()):
        T = np.sort(values[~np.isnan(values)])
        x = chdtri(df, 1 - (np.arange(len(T)) + 0.5) / len(T))
        counts = {"infinite": np.isinf(T).sum(), "missing": len(values) - len(T)}
        label += "".join(f", {count} {kind}" for kind, count in counts.items() if count)
        shown, marker = np.isfinite(T), _MARKERS[j % len(_MARKERS)]
        handles += ax.plot(x[shown], T[shown], marker, ms=2.5, color=f"C{j}", label=label)
    n = max(int(np.sum(~np.isnan(values))) for values in series.values())
    rank = np.arange(1, n + 1)
    low, high = (chdtri(df, 1 - betaincinv(rank, n + 1 - rank, p)) for p in (0.025, 0.975))
    x = chdtri(df, 1 - (rank - 0.5) / n)
    handles.append(ax.fill_between(x, low, high, color="0.9", zorder=0, label="95% band"))
    ax.axline((0, 0), slope=1, **GUIDE)
    return finish(ax, f"χ²({df}) quantile", "T at the truth" if at_truth else "T", handles)


def _of_study(study: Study, size: int | None, at_truth: bool) -> tuple[dict[str, ArrayLike], int]:
    size = max(study.sizes) if size is None else size
    if size not in study.sizes:
        raise ValueError(f"size must be one of the study's, {study.sizes}, not {size!r}")
    results = study.results
    rows = results[(results["n"] == size) & (results["parameter"] == study.truth.index[0])]
    column = "truth_statistic" if at_truth else "statistic"
    dfs = (rows["df"] + at_truth * rows["free"])[rows[column].notna()].dropna().unique()
    if len(dfs) != 1 or not dfs[0]:
        raise ValueError(
            f"the study's T needs one positive df, but it has {dfs.tolist()}; for an exactly "
            "identified model, use at_truth=True"
        )
    return {label: part[column] for label, part in rows.groupby("estimator", sort=False)}, int(
        dfs[0]
    )
