"""The criterion as a function of θ."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from gelcvx.arrays import Array, as_floats
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.inference.sets import ConfidenceSet
from gelcvx.models.base import Model
from gelcvx.outer.parameters import as_theta, position
from gelcvx.plots.style import GUIDE, INFEASIBLE, as_axes, finish, shade
from gelcvx.point_estimate import PointEstimate
from gelcvx.results import Fit

_OFF_THE_INTERIOR = ("outside_hull", "on_boundary")


def profile(
    fit: Fit,
    name: str,
    values: ArrayLike | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The LR statistic of one parameter, with the others concentrated out, and its confidence set.

    Parameters
    ----------
    values : Where to evaluate it. By default, around every finite end of the confidence set.
    """
    _require_fit(fit)
    found = fit.confidence_set(name, level)
    x = _around(fit, found) if values is None else _grid(values)
    excess = fit.profile(name, x).iloc[:, -1].to_numpy() - fit.statistic
    ax = as_axes(ax)
    handles: list[Artist] = [*ax.plot(x, _gaps(excess), color="C0", label=fit.estimator)]
    if x[0] <= fit.params[name] <= x[-1]:
        handles += ax.plot(fit.params[name], 0, "o", color="C0", label="estimate")
    if bounded := np.isfinite(found.critical_value):
        label = "χ² critical value" if found.calibration == "χ²" else "critical value"
        handles.append(ax.axhline(found.critical_value, label=label, **GUIDE))
    band = partial(ax.axvspan, color="C0", alpha=0.13, linewidth=0, label=f"{100 * level:g}% set")
    pieces = np.clip(np.reshape(found.intervals, (-1, 2)), x[0], x[-1])
    handles += [band(low, high) for low, high in pieces if low < high][:1]
    handles += shade(ax, x, np.isinf(excess), **INFEASIBLE)
    ax.set_xlim(x[0], x[-1])
    if values is None and bounded:  # near the edge of the hull T soars, and would flatten the rest
        top = min(ax.get_ylim()[1], 5 * found.critical_value)
        ax.set_ylim(min(excess.min(), 0) - top / 20, top)
    return finish(ax, name, "LR statistic", handles)


def _around(fit: Fit, found: ConfidenceSet) -> Array:
    """A grid over the set's finite ends, with enough points in each piece to draw it."""
    j, bounds = position(found.name, fit.params.index.tolist()), fit.estimate.problem.constraints
    centre, unit = fit.params.iloc[j], fit.std_errors.iloc[j]
    ends = np.array([centre, *np.ravel(found.intervals)])
    ends = np.where(np.isfinite(ends), ends, centre + 10 * unit * np.sign(ends))
    margin = 0.3 * np.ptp(ends)
    whole = np.linspace(ends.min() - margin, ends.max() + margin, 61)
    pieces = [np.linspace(low, high, 15) for low, high in ends[1:].reshape(-1, 2)]
    grid = np.concatenate([whole, *pieces, [centre]])
    return np.unique(np.clip(grid, bounds.lower[j], bounds.upper[j]))


def primal_dual(
    model: Model,
    values: ArrayLike,
    divergence: Divergence | str = "EL",
    *,
    name: str | None = None,
    at: ArrayLike | Mapping[str, float] | None = None,
    solver: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Q(θ) from the primal program and from the dual, with infeasible values of θ shaded.

    Parameters
    ----------
    values : The values of the parameter. Each costs two conic solves.
    name, at : If there are several parameters, the one that varies, and the θ that holds the
        others, such as ``fit.params``.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be an IVModel or a MomentModel, not {type(model).__name__}")
    names, x, member = model.names, _grid(values), as_divergence(divergence)
    if len(names) > 1 and (name is None or at is None):
        raise ValueError(f"give name=, one of {', '.join(names)}, and at=, a θ for the others")
    j = 0 if name is None else position(name, names)
    thetas = np.tile(np.zeros(1) if at is None else as_theta(at, names, "at"), (len(x), 1))
    thetas[:, j] = x
    tables = [model.profile(thetas, member, method=m, solver=solver) for m in ("primal", "dual")]
    Q = np.array([table.iloc[:, -2] for table in tables])
    status = np.array([table.iloc[:, -1] for table in tables])
    infeasible = np.isin(status, _OFF_THE_INTERIOR)
    unsure = ~infeasible & (status != "optimal")
    primal, dual = _gaps(np.where(unsure, np.inf, Q))
    ax = as_axes(ax)
    handles: list[Artist] = [*ax.plot(x, primal, color="C0", label="primal: min Σ F(ω)")]
    handles += ax.plot(x, dual, "o", color="C1", fillstyle="none", ms=5, label="dual: max −Σ G(v)")
    handles += shade(ax, x, infeasible[0] | infeasible[1], **INFEASIBLE)
    handles += shade(
        ax, x, unsure[0] | unsure[1], color="mistyrose", label="a value is unconfirmed"
    )
    ax.set_xlim(x[0], x[-1])
    return finish(ax, names[j], f"Q, {member.name}", handles)


def region(
    fit: Fit,
    first: str,
    second: str,
    *,
    level: float = 0.95,
    points: int = 25,
    ax: Axes | None = None,
) -> Axes:
    """Contours of the LR statistic of two parameters, their joint region and Wald's ellipse.

    Parameters
    ----------
    points : The statistic is computed on a grid of `points` × `points`.
    """
    _require_fit(fit)
    found = fit.confidence_region(first, second, level, points=points)
    x, y = found.statistics.index.to_numpy(), found.statistics.columns.to_numpy()
    T, critical = found.statistics.to_numpy().T, found.critical_value
    # The root of T is nearly a cone, so it interpolates well between the points of the grid.
    root, edge = np.sqrt(np.minimum(T, 25 * critical)), np.sqrt(critical)
    ax = as_axes(ax)
    ax.contourf(x, y, root, [-1, edge], colors="C0", alpha=0.15)
    ax.contour(x, y, root, [edge], colors="C0", linewidths=1.8)
    heights = np.sqrt(np.unique([float(f"{critical * share:.1g}") for share in (0.15, 0.5, 2, 4)]))
    lines = ax.contour(x, y, root, heights, colors="0.55", linewidths=0.6)
    ax.clabel(lines, fmt=lambda height: f"{height**2:.3g}", fontsize="x-small")
    label = f"{100 * level:g}% LR region, {fit.estimator}"
    handles: list[Artist] = [Patch(facecolor=to_rgba("C0", 0.15), edgecolor="C0", label=label)]
    if np.isinf(T).any():
        ax.contourf(x, y, np.isinf(T) * 1.0, [0.5, 2], colors=INFEASIBLE["color"], zorder=2.5)
        handles.append(Patch(**INFEASIBLE))
    centre = fit.params[[first, second]].to_numpy()
    angles = np.linspace(0, 2 * np.pi, 121)
    axes = np.eye(len(fit.params))[fit.params.index.get_indexer([first, second])]
    spread = axes @ fit.covariance_root
    radius = np.sqrt(fit.design.wald(axes, fit.covariance_kind).critical_value(level))
    circle = np.array([np.cos(angles), np.sin(angles)])[: spread.shape[1]]
    ellipse = centre[:, None] + radius * np.linalg.qr(spread.T).R.T @ circle
    handles += ax.plot(*ellipse, "--", color="C1", linewidth=1.2, label="Wald ellipse")
    handles += ax.plot(*centre, "o", color="C0", label="estimate")
    # Left to itself, the legend would take the region for empty space.
    return finish(ax, first, second, handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)


def _require_fit(fit: Fit) -> None:
    if isinstance(fit, PointEstimate):
        raise ValueError(f"this plot needs a test to invert, and there is none: {fit.reason}")
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be a result of model.fit(), not {type(fit).__name__}")


def _grid(values: ArrayLike) -> Array:
    given = as_floats(values, "values")
    if given.ndim != 1 or not np.isfinite(given).all() or len(grid := np.unique(given)) < 2:
        raise ValueError("values must be a list of two or more different finite numbers")
    return grid


def _gaps(heights: Array) -> Array:
    """Matplotlib breaks a line at NaN."""
    return np.where(np.isfinite(heights), heights, np.nan)
