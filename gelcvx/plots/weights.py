"""How far the weights moved each mean toward its target."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gelcvx.arrays import require_count
from gelcvx.plots.style import GUIDE, PLAIN, as_axes, finish
from gelcvx.weighting.effects import Balance
from gelcvx.weighting.survey import Calibration


def balance(subject: Calibration | Balance, *, most: int = 30, ax: Axes | None = None) -> Axes:
    """The `imbalance` of each column before and after weighting, with the worst at the top.

    Parameters
    ----------
    subject : A result of `calibrate` or `balance`.
    most : How many columns to draw. The title says if some were left out.
    """
    if not isinstance(subject, Calibration | Balance):
        raise TypeError(
            f"subject must be a result of calibrate or balance, not {type(subject).__name__}"
        )
    require_count(most, "most", 1)
    gaps = subject.imbalance
    shown = gaps.iloc[np.argsort(gaps.abs().max(axis=1).to_numpy(), kind="stable")[-most:]]
    ax, places = as_axes(ax), np.arange(len(shown))
    ax.hlines(places, shown["before"], shown["after"], color="0.85", zorder=0)
    handles: list[Artist] = []
    handles += ax.plot(shown["before"], places, "o", color="C1", fillstyle="none", label="before")
    handles += ax.plot(shown["after"], places, "o", color="C0", label="after")
    ax.axvline(0, **GUIDE)
    ax.set_yticks(places, shown.index, **PLAIN)
    title = f"The {most} worst of {len(gaps)} columns" if len(gaps) > most else None
    return finish(ax, "difference in means, in standard deviations", "", handles, title)
