"""The rows of U, their convex hull and the origin."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from gelcvx.arrays import Array, named_matrix
from gelcvx.inner.shorthands import check_hull
from gelcvx.models.base import Model
from gelcvx.outer.parameters import as_theta
from gelcvx.plots.style import as_axes, finish

_TITLES = {
    "interior": "The origin is inside the hull",
    "boundary": "The origin is on the boundary of the hull",
    "outside": "The origin is outside the hull",
}


def hull(
    subject: ArrayLike | Model,
    theta: ArrayLike | Mapping[str, float] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The moments of a matrix U, or of a model at θ, with the exact verdict on their hull.

    Unless the origin is inside, the certificate's line λ'u = 0 is drawn. More than two moments
    are projected on a plane in which the verdict is the same; one is drawn along a line.
    """
    if isinstance(subject, Model) != (theta is not None):
        raise ValueError("give a matrix U alone, or a model and theta")
    if isinstance(subject, Model):
        subject = subject.system.frame(as_theta(theta, subject.names))
    assert not isinstance(subject, Model)
    U, names = named_matrix(subject)
    certificate = check_hull(subject)
    largest = max(map(abs, certificate.multipliers)) or 1
    lam = np.array([float(x / largest) for x in certificate.multipliers])
    points, normal, labels = _plane(U, lam, names)
    ax = as_axes(ax)
    handles: list[Artist] = [
        ax.scatter(points[:, 0], points[:, 1], 12, color="C0", label="moments")
    ]
    handles += ax.fill(*_corners(points).T, fc=to_rgba("C0", 0.13), ec="C0", label="convex hull")
    handles += ax.plot(0, 0, "P", color="C3", markersize=9, zorder=4, label="origin")
    if normal.any():
        kind = "separating" if certificate.position == "outside" else "supporting"
        slope = -normal[0] / normal[1] if normal[1] else np.inf
        handles.append(ax.axline((0, 0), slope=slope, color="C3", ls="--", label=f"{kind} line"))
    if U.shape[1] == 1:
        ax.set_yticks([])
    return finish(ax, *labels, handles, _TITLES[certificate.position])


def _plane(U: Array, lam: Array, names: tuple[str, ...]) -> tuple[Array, Array, tuple[str, str]]:
    """The points to draw, λ in their coordinates, and the names of the axes."""
    if U.shape[1] == 1:
        return np.column_stack([U, 0 * U]), np.append(lam, 0.0), (names[0], "")
    if U.shape[1] == 2:
        return U, lam, (names[0], names[1])
    sizes = np.abs(U).max(axis=0)
    scaled = U / np.where(sizes > 0, sizes, 1)
    if not lam.any():  # every linear image of an interior point is interior
        return _components(scaled), np.zeros(2), ("first component", "second component")
    v = U @ lam
    rest = scaled - np.outer(v, np.linalg.lstsq(v[:, None], scaled)[0])
    points = np.column_stack([v, _components(rest)[:, 0]])
    return points, np.array([1.0, 0.0]), ("λ'U", "first component of the rest")


def _components(X: Array) -> Array:
    return X @ np.linalg.eigh(X.T @ X)[1][:, :-3:-1]


def _corners(points: Array) -> Array:
    if len(points) < 3:
        return points
    sizes = np.abs(points).max(axis=0)
    # Joggling lets Qhull outline points that lie on one line.
    outline = ConvexHull(points / np.where(sizes > 0, sizes, 1), qhull_options="QJ")
    return points[outline.vertices]
