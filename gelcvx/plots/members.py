"""Divergences side by side: their functions, and the weights that they give."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gelcvx.arrays import Array
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergences
from gelcvx.inner.solution import Solution
from gelcvx.outer.minimum import Minimum
from gelcvx.plots.style import GUIDE, as_axes, finish, stroke

Solved = Minimum | Solution
Subjects = Solved | Sequence[Solved] | Mapping[str, Solved]


def divergences(
    members: Sequence[Divergence | str] | Divergence = ("EL", "Hellinger", "ET", "CUE"),
    side: str = "G",
    *,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """G, F or a slope for each divergence. A line ends where the function's domain does.

    Parameters
    ----------
    side : "G" or "F", or their slopes "g" and "f". g(v) is the weight that a row gets.
    limits : The range of v or of ω.
    """
    if side not in ("G", "g", "F", "f"):
        raise ValueError(f"side must be 'G', 'g', 'F' or 'f', not {side!r}")
    default, argument = ((-3.0, 2.0), "v") if side in "Gg" else ((-0.5, 4.0), "ω")
    limits = default if limits is None else limits
    if np.shape(limits) != (2,) or not -np.inf < limits[0] < limits[1] < np.inf:
        raise ValueError(f"limits must be finite numbers (low, high), not {limits!r}")
    x, chosen = np.linspace(*limits, 901), as_divergences(members)
    levels = np.array([getattr(member, side)(x) for member in chosen])
    levels[np.isinf(levels)] = np.nan
    ax = as_axes(ax)
    handles: list[Artist] = []
    for j, (member, y) in enumerate(zip(chosen, levels, strict=True)):
        handles += ax.plot(x, y, label=member.name, **stroke(j))
    ax.set_xlim(limits)
    if len(finite := levels[np.isfinite(levels)]):  # a pole would flatten the other lines
        low, high = finite.min(), np.quantile(finite, 0.95)
        ax.set_ylim(low - (high - low) / 20, high + (high - low) / 5)
    return finish(ax, argument, f"{side}({argument})", handles)


def raw_weights(subjects: Subjects, *, ax: Axes | None = None) -> Axes:
    """The raw weights ω in ascending order, for a fit or solution, a list or a labelled mapping."""
    return _ranked(subjects, lambda solution: solution.raw_weights, "raw weight ω", ax)


def probabilities(subjects: Subjects, *, ax: Axes | None = None) -> Axes:
    """n times the probabilities, in ascending order, so that 1 is uniform. See `raw_weights`."""
    return _ranked(
        subjects, lambda s: s.normalized_weights * s.counts.sum() / s.counts, "n × probability", ax
    )


def _ranked(
    subjects: Subjects, heights: Callable[[Solution], Array], label: str, ax: Axes | None
) -> Axes:
    solutions = _labelled(subjects)
    ax = as_axes(ax)
    handles: list[Artist] = []
    for j, (name, solution) in enumerate(solutions):
        y = heights(solution)
        order = np.argsort(y)
        shares = np.cumsum(np.append(0, solution.counts[order])) / solution.counts.sum()
        steps = np.append(y[order[0]], y[order])
        handles += ax.step(shares, steps, label=name, **stroke(j))
    ax.axhline(1, **GUIDE)
    return finish(ax, "share of the observations", label, handles)


def _labelled(subjects: Subjects) -> list[tuple[str, Solution]]:
    if isinstance(subjects, Mapping):
        given = [(str(label), subject) for label, subject in subjects.items()]
    else:
        given = [("", s) for s in (subjects if isinstance(subjects, Sequence) else [subjects])]
    if not given or not all(isinstance(subject, Solved) for _, subject in given):
        raise TypeError("subjects must be one or more results of model.fit() or solve()")
    solutions = []
    for label, subject in given:
        solution = subject.solution if isinstance(subject, Minimum) else subject
        name = label or (
            subject.estimator if isinstance(subject, Minimum) else subject.divergence.name
        )
        if not np.isfinite(solution.normalized_weights).all():
            raise ValueError(f"{name} has no weights to draw: its status is {solution.status}")
        solutions.append((name, solution))
    return solutions
