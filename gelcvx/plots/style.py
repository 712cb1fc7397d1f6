"""What the figures share: axes, colours, and labels that stay text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import NDArray

from gelcvx.arrays import Array

#: Users' names are not mathtext or TeX, whatever `$` or `_` they hold.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": "0.35", "linewidth": 0.9, "linestyle": ":"}
INFEASIBLE: dict[str, Any] = {"color": "0.87", "label": "infeasible"}
_DASHES = ("-", "--", "-.", (0, (1, 1)))


def as_axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt  # only a new figure needs pyplot and its backend

        return plt.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")
    return ax


def stroke(j: int) -> dict[str, Any]:
    """The j-th line style; dashes keep the lines apart in black and white."""
    return {"color": f"C{j}", "linestyle": _DASHES[j % len(_DASHES)]}


def shade(ax: Axes, x: Array, marked: NDArray[np.bool_], **style: Any) -> Sequence[Artist]:
    """Shade each run of marked points of an ascending grid, halfway to its neighbours."""
    edges = np.concatenate([x[:1], (x[1:] + x[:-1]) / 2, x[-1:]])
    runs = edges[np.flatnonzero(np.diff(marked, prepend=False, append=False))].reshape(-1, 2)
    spans = [ax.axvspan(low, high, linewidth=0, zorder=0, **style) for low, high in runs]
    return spans[:1]


def finish(
    ax: Axes, x: str, y: str, handles: Sequence[Artist], title: str | None = None, **options: Any
) -> Axes:
    """Label the axes, and show `handles` in a legend."""
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    if title is not None:
        ax.set_title(title, **PLAIN)
    # The labels go in afterwards, because a legend may drop one that starts with an underscore.
    legend = ax.legend(handles, ["label"] * len(handles), fontsize="small", **options)
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), **PLAIN)
    return ax
