"""The search in linear IV, whose canonical correlations show where other minima can be."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from gelcvx.arrays import Array
from gelcvx.moments.base import Moments
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria.base import Criterion, Point
from gelcvx.outer.criteria.quadratic import Quadratic
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.search.base import Search, Trial
from gelcvx.outer.search.spaces import Space, Sphere, ThetaSpace
from gelcvx.outer.search.spread import spread

#: With fewer rows than this for each moment, the feasible θ form small, separate patches. Finding
#: them takes so many trials for each parameter.
_CRAMPED, _TRIALS_WHEN_CRAMPED = 3, 400
#: θ is infinite if y has less than this part in every direction that the restrictions allow.
_NO_RESPONSE = 1e-13
#: A canonical direction is weak if its ρ² is under so many times that at which T would be matched.
_WEAK = 6
#: Past this |λ'U_i|, weights are so uneven that the correlations no longer foresee all the minima.
_UNEVEN = 0.7
#: Added to ρ², which is 0 along the root of an exactly identified model.
_NO_CORRELATION = 1e-30


class LinearSearch(Search):
    """Starts from 2SLS. Without bounds, GEL moves on the sphere, where θ = ∞ is no obstacle."""

    flat = 1e-9

    @staticmethod
    def space_for(criterion: Criterion, constraints: Constraints, anchor: Array | None) -> Space:
        moments = criterion.moments
        assert moments.projective is not None
        sphere = Sphere(moments, constraints)
        if not np.abs(moments.projective.to_b[-1] @ sphere.span).max(initial=0) > _NO_RESPONSE:
            raise EstimationError(
                "the restrictions contradict each other, or put θ within rounding of infinity"
            )
        if criterion.is_scale_free and not (constraints.bounded or constraints.functions):
            return sphere
        anchor = moments.theta(two_stage(moments, sphere)) if anchor is None else anchor
        return ThetaSpace(moments, constraints, anchor)

    def begin(self, starts: Sequence[Array], thorough: bool) -> None:
        moments = self.criterion.moments
        xs = [moments.point(theta) for theta in starts]
        self.run([two_stage(moments, self.space), *xs] if thorough or not xs else xs, 0)

    def widen(self, constraints: Constraints, effort: float, scanning: bool) -> None:
        if not self.minima and self.criterion.is_scale_free:
            self.run([self._own_two_stage(constraints)], 0)
        if not isinstance(self.criterion, Quadratic):  # that is convex in θ
            self.run([], effort)

    def _own_two_stage(self, constraints: Constraints) -> Array:
        """2SLS on these very rows, which in a resample is not the 2SLS of `two_stage`.

        It meets a small dummy's moment exactly, and may be the only way into a narrow feasible set.
        """
        moments = self.criterion.moments
        criterion = Quadratic(moments, moments.first_step)
        pilot = LinearSearch(criterion, self.space_for(criterion, constraints, None))
        pilot.begin([], thorough=False)
        return moments.point(np.zeros(moments.k)) if pilot.best is None else pilot.best.x

    def _scatter(self, centre: Point | None, effort: float) -> tuple[Array, int]:
        needs_hull = self.scout.needs_hull
        return _directions(self.criterion.moments, self.space, centre, effort, needs_hull)

    def _to_rescue(self, tried: list[Trial], forced: int) -> list[Trial]:
        return []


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
    return (y / np.abs(y).max() / (squares + _NO_CORRELATION)) @ directions


def weak_count(moments: Moments, squares: Array, T: float) -> tuple[int, float]:
    """How many canonical directions after the first could hold a value near T, and at what ρ²."""
    df = moments.m - len(squares) + 1
    level = min((T + df + 3) / (moments.observations * moments.factor), 1.0)
    return int(np.count_nonzero(squares[1:] < _WEAK * level)), level


def _directions(
    moments: Moments, space: Space, best: Point | None, effort: float, needs_hull: bool
) -> tuple[Array, int]:
    """Cover the canonical directions in which T could be as low as the best so far."""
    squares, directions = canonical(moments, space)
    T = np.inf if best is None else 2 * moments.factor * best.value
    weak, level = weak_count(moments, squares, T)
    rough = best is None or _unevenness(moments, best) > _UNEVEN
    free = len(squares) - 1
    points = [directions[: weak + 2].copy()]
    if best is not None and directions[0] @ best.x < 0:  # −x is the same θ, with the opposite λ
        points[0][0] *= -1
    if weak:
        count = int(effort * 20 * min(weak, 5) ** 1.5)
        points.append(_normal(count, free + 1) / (squares + _WEAK * level) ** 2 @ directions)
    if rough:
        count = int(effort * 16 * min(free, 4))
        points.append(_normal(count, free + 1) / np.sqrt(squares + level) @ directions)
    if rough and needs_hull and moments.n < _CRAMPED * moments.m:
        count = int(effort * _TRIALS_WHEN_CRAMPED * min(free, 4))
        points.append(_near(directions, squares, level, count))
    return np.concatenate(points), int(effort * 2 * (min(max(weak - 1, 0), 4) + rough * (free > 1)))


def _near(directions: Array, squares: Array, level: float, count: int) -> Array:
    """Directions about the first, which is LIML's, at a tenth to a few of its standard errors."""
    offsets = _normal(count, len(squares) + 1)[:, 2:] * np.sqrt(level / (squares[1:] + level))
    sizes = np.resize(np.geomspace(0.15, 1.5, 7), count)
    return directions[0] + sizes[:, None] * offsets @ directions[1:]


def _unevenness(moments: Moments, best: Point) -> float:
    """The largest |λ'U_i|, which is about how far the most extreme weight is from 1."""
    if not len(best.lam):
        return 0.0
    v = moments.at(best.x).index(best.lam)
    return float(max(v.max(), -v.min()))


def _normal(count: int, dimension: int) -> Array:
    if dimension == 2:  # directions in the plane can be spaced exactly
        angles = (np.arange(count) + 0.37) * np.pi / max(count, 1)
        return np.column_stack([np.cos(angles), np.sin(angles)])
    return ndtri(spread(count, dimension))
