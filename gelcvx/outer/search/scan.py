"""A wide scan of a nonlinear model, for when the ordinary search ends at an implausible T.

Values alone are cheap beside descents, so very many points are tried, and only those that are
lower than their neighbours get a descent.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtri

from gelcvx.arrays import Array
from gelcvx.outer.criteria.quadratic import Quadratic
from gelcvx.outer.search.base import Search
from gelcvx.outer.search.spaces import ThetaSpace
from gelcvx.outer.search.spread import spread

#: Points along each parameter's axis, and in all other directions together for each parameter.
_ON_AN_AXIS, _BETWEEN_AXES = 192, 96
#: The points are about evenly spaced up to `_EVEN` natural units, and then thin out to `_FARTHEST`.
_EVEN, _FARTHEST = 4.0, 300.0
#: Descents for each centre and criterion, and the rounds that an improvement can earn.
_DESCENTS, _ROUNDS = 5, 3


def scan(search: Search, start: Array, effort: float) -> None:
    """Scan around the start, and then around the best minimum for as long as that moves."""
    with np.errstate(all="ignore"):
        centre = search.space.enter(start)
        for done in range(1 + _ROUNDS):
            before = search.best
            if centre is not None:
                _scan_around(search, centre, effort)
            settled = [found.point.x for found in search.minima if found.settled]
            if search.finished or not settled or (done and search.best is before):
                return
            centre = settled[0]


def _scan_around(search: Search, centre: Array, effort: float) -> None:
    space, moments = search.space.anchored(centre), search.criterion.moments
    assert isinstance(space, ThetaSpace)
    places = [x for x in map(space.enter, _places(space, effort)) if x is not None]
    if not places:
        return
    xs = np.unique(places, axis=0)
    # GMM's criterion is finite outside the hull too, so it can point to a small feasible set.
    gmm = Quadratic(moments, np.eye(moments.m))
    heights = np.array([(search.scout.height(x), gmm.height(x)) for x in xs])
    positions = np.linalg.solve(space.metric, (xs - centre).T).T.astype(float)
    count = int(np.ceil(_DESCENTS * effort))
    for x in xs[_hollows(positions, heights[:, 0])[:count]]:
        search.restart(x)
    pilot = type(search)(gmm, space)
    for x in xs[_hollows(positions, heights[:, 1])[:count]]:
        pilot.restart(x)
    for found in pilot.minima:
        search.restart(found.point.x)


def _places(space: ThetaSpace, effort: float) -> Array:
    """Points along each axis, in other directions, and all over the bounds if they are finite."""
    centre, steps, bounds = space.anchor, space.tangent(space.anchor, []), space.constraints
    free = steps.shape[1]
    if not free:
        return centre[None]
    along = _distances(np.linspace(-1, 1, int(_ON_AN_AXIS * effort) + 2))
    moved = np.abs(steps).max(axis=1) > 0
    axes = np.diag(space.moments.at(centre).units)[moved]
    places = [centre + np.outer(along, axis) for axis in axes]
    count = int(_BETWEEN_AXES * effort * free) + 1
    if free > 1:
        uniform = spread(count, free + 1)
        lengths = _distances(uniform[:, :1]) / np.sqrt(free)
        places.append(centre + lengths * ndtri(uniform[:, 1:]) @ steps.T)
    boxed = np.isfinite(bounds.lower) & np.isfinite(bounds.upper)
    if boxed.any():
        inside = bounds.lower + spread(2 * count, len(centre)) * (bounds.upper - bounds.lower)
        places.append(np.where(boxed, inside, centre))
    return np.vstack(places)


def _distances(shares: Array) -> Array:
    return _EVEN * np.sinh(shares * np.arcsinh(_FARTHEST / _EVEN))


def _hollows(positions: Array, heights: Array) -> list[int]:
    """The points that are finite and no higher than their nearest neighbours, lowest first."""
    neighbours = min(2 * positions.shape[1] + 1, len(positions))
    nearest = KDTree(positions).query(positions, [*range(1, neighbours + 1)])[1]
    hollow = np.isfinite(heights) & (heights <= heights[nearest].min(axis=1))
    return [i for i in np.argsort(heights) if hollow[i]]
