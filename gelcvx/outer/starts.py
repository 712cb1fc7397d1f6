"""Where to look for other minima, and how hard."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from gelcvx.arrays import Array
from gelcvx.moments.base import Moments, times
from gelcvx.outer.criteria import Point
from gelcvx.outer.spaces import Space, Sphere, ThetaSpace

#: With fewer rows than this for each moment, the feasible θ form small, separate patches. Finding
#: them takes so many trials for each parameter.
_CRAMPED, _TRIALS_WHEN_CRAMPED = 3, 400
_SHORT = 0.1  # a standard error of this many natural units is that of a well-identified model


@lru_cache(maxsize=256)
def spread(count: int, dimension: int) -> Array:
    """Evenly spread points of the unit cube, the same on every call (a Kronecker sequence)."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dimension + 1))
    steps = ratio ** -np.arange(1.0, dimension + 1)
    if dimension > 6:  # the sequence needs more points than are affordable to fill such a cube
        return np.random.default_rng(0).random((count, dimension))
    return (0.5 + np.outer(np.arange(1, count + 1), steps).astype(float)) % 1


def canonical(moments: Moments, space: Space) -> tuple[Array, Array]:
    """The squared canonical correlations within the space, ascending, and their directions."""
    assert moments.projective is not None
    rho = moments.projective.correlations
    if not isinstance(space, Sphere) or space.span.shape[1] == len(rho):
        return rho**2, np.eye(len(rho))
    _, singular, turn = np.linalg.svd(rho[:, None] * space.span, full_matrices=False)
    return singular[::-1] ** 2, turn[::-1] @ space.span.T


def two_stage(moments: Moments, space: Space) -> Array:
    """The 2SLS estimate within the space, as a direction."""
    assert moments.projective is not None
    squares, directions = canonical(moments, space)
    y = directions @ moments.projective.to_b[-1]
    return (y / np.abs(y).max() / (squares + 1e-30)) @ directions


def scatter(
    moments: Moments, space: Space, best: Point | None, effort: float, *, needs_hull: bool
) -> tuple[Array, int]:
    """Points to try, given the best minimum so far, and how many deserve a descent regardless.

    `needs_hull` says that the criterion is undefined where the origin is outside the hull.
    """
    if moments.projective is not None:
        points, forced = _directions(moments, space, best, effort, needs_hull)
    else:
        assert isinstance(space, ThetaSpace)
        points, forced = _around(space, best, effort)
    if isinstance(space, ThetaSpace) and space.constraints.bounded:
        c = space.constraints
        middle = space.anchor if best is None else moments.theta(best.x)
        lower = np.where(np.isfinite(c.lower), c.lower, np.minimum(middle, c.upper))
        upper = np.where(np.isfinite(c.upper), c.upper, np.maximum(middle, c.lower))
        shares = np.clip(1.2 * spread(int(8 * effort * min(moments.k, 4)), moments.k) - 0.1, 0, 1)
        points = np.vstack([points, *map(moments.point, lower + shares * (upper - lower))])
    return points, forced


def weak_count(moments: Moments, squares: Array, T: float) -> tuple[int, float]:
    """How many canonical directions after the first could hold a value near T, and at what ρ²."""
    df = moments.m - len(squares) + 1
    level = min((T + df + 3) / (moments.mass.sum() * moments.factor), 1.0)
    return int(np.sum(squares[1:] < 6 * level)), level


def _directions(
    moments: Moments, space: Space, best: Point | None, effort: float, needs_hull: bool
) -> tuple[Array, int]:
    """Linear IV: cover the canonical directions in which T could be as low as the best so far."""
    squares, directions = canonical(moments, space)
    T = np.inf if best is None else 2 * moments.factor * best.value
    weak, level = weak_count(moments, squares, T)
    # Very uneven weights bring minima that the correlations do not foresee.
    rough = best is None or _unevenness(moments, best) > 0.7
    free = len(squares) - 1
    points = [directions[: weak + 2]]
    if weak:
        count = int(effort * 20 * min(weak, 5) ** 1.5)
        points.append(_normal(count, free + 1) / (squares + 6 * level) ** 2 @ directions)
    if rough:
        count = int(effort * 16 * min(free, 4))
        points.append(_normal(count, free + 1) / np.sqrt(squares + level) @ directions)
    if rough and needs_hull and moments.n < _CRAMPED * moments.m:
        count = int(effort * _TRIALS_WHEN_CRAMPED * min(free, 4))
        points.append(_near(directions, squares, level, count))
    return np.vstack(points), int(effort * 2 * (min(max(weak - 1, 0), 4) + rough * (free > 1)))


def _near(directions: Array, squares: Array, level: float, count: int) -> Array:
    """Directions about the first, which is LIML's, at a tenth to a few of its standard errors."""
    offsets = _normal(count, len(squares) + 1)[:, 2:] * np.sqrt(level / (squares[1:] + level))
    sizes = np.resize(np.geomspace(0.15, 1.5, 7), count)
    return directions[0] + sizes[:, None] * offsets @ directions[1:]


def _unevenness(moments: Moments, best: Point) -> float:
    """The largest |λ'U_i|, which is about how far the most extreme weight is from 1."""
    if not len(best.lam):
        return 0.0
    local = moments.at(best.x)
    return float(np.abs(times(best.lam @ local.XT, local.scale)).max())


def _normal(count: int, dimension: int) -> Array:
    if dimension == 2:  # directions in the plane can be spaced exactly
        angles = (np.arange(count) + 0.37) * np.pi / max(count, 1)
        return np.column_stack([np.cos(angles), np.sin(angles)])
    return ndtri(spread(count, dimension))


def is_shallow(space: ThetaSpace, best: Point) -> bool:
    """Whether a standard error is so long that U changes much within it."""
    return _ellipsoid(space, best)[1] > 2 * _SHORT


def _ellipsoid(space: ThetaSpace, best: Point | None) -> tuple[Array, float]:
    """The axes of one standard error, longest first, and that length in natural units."""
    steps = space.tangent(space.anchor if best is None else best.x, [])
    if best is None or not steps.size:
        return steps / 8, 1 / 8
    curvatures, directions = np.linalg.eigh(steps.T @ best.hessian @ steps)
    lengths = np.maximum(np.abs(curvatures), 0.1) ** -0.5
    return steps @ directions * lengths, float(lengths.max())


def _around(space: ThetaSpace, best: Point | None, effort: float) -> tuple[Array, int]:
    """Any other model: go out along the axes of the confidence ellipsoid, and between them."""
    centre, (axes, length) = space.anchor if best is None else best.x, _ellipsoid(space, best)
    if not (free := axes.shape[1]):
        return np.empty((0, len(centre))), 0
    radii = np.geomspace(2, 128, max(int(7 * effort), 2))
    # The first few get a descent regardless, so they are spread over the range.
    radii = np.concatenate([*(radii[j:-1:3] for j in range(3)), radii[-1:]])
    # Around a shallow minimum, others can lie well within a standard error.
    inner = int(effort * 2 * np.log2(max(length / _SHORT, 1)))
    radii = np.concatenate([radii, np.geomspace(2 * _SHORT / length, 2, inner, endpoint=False)])
    steps = np.outer(np.column_stack([radii, -radii]), axes[:, 0])
    if free > 1:
        count = int(effort * 8 * min(free, 6))
        lengths = np.resize(radii, count)[:, None] / np.sqrt(free)
        steps = np.vstack([steps, lengths * ndtri(spread(count, free)) @ axes.T])
    return centre + steps, int(effort * (4 + 2 * (length > 2 * _SHORT))) * (free > 1)
