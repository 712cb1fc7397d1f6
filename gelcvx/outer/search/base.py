"""What every search does: descend from its starts, then look around the best minimum."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from gelcvx.arrays import Array, Index
from gelcvx.compiled import INT, MATRIX, OUT_INDICES, VECTOR, compiled
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria.base import Criterion, Point
from gelcvx.outer.search.descent import Descent, descend
from gelcvx.outer.search.spaces import Space, ThetaSpace
from gelcvx.outer.search.spread import within_bounds

#: Each new best minimum moves the centre of the trial points, and earns one of so many rounds.
_ROUNDS = 3
#: With no minimum yet, about so many infeasible trial points are led toward feasibility, by so many
#: steps on each softened criterion.
_RESCUES, _RESCUE_STEPS = 6, 25
#: Trial points are compared with all the others in groups of this size, to save memory.
_CHUNK = 64
#: Two points are the same within this many natural units, and two values within this share.
_SAME_POINT, _SAME_VALUE = 1e-6, 1e-7
#: A minimum's bowl reaches so many natural units and so high, and holds the points whose rise is
#: within the third share of what its Hessian predicts.
_BOWL_WIDTH, _BOWL_DEPTH, _BOWL_ERROR = 0.03, 0.05, 0.2
#: A strict minimum goes before another end of a descent that is lower by less than this.
_PREFERENCE = 1e-9
#: A slope under this in size may be 0.
_LEVEL = 1e-6
#: A trial point is given up once its T is this far above twice the least so far.
_HOPELESS = 16

#: A place that was tried, and the criterion there if it has a value.
Trial = tuple[Array, Point | None]


class Search(ABC):
    """The minima found so far, least first.

    `nearest` is the x that came closest to feasibility, in case there are none. `first` is where
    the first descent ended.
    """

    #: A curvature under this, in natural units, is within the error of the derivatives.
    flat: ClassVar[float]
    #: Whether a rescue goes on from where a softened criterion had no minimum.
    rescues_after_running_away: ClassVar[bool] = True

    def __init__(self, criterion: Criterion, space: Space, scout: Criterion | None = None) -> None:
        self.criterion, self.scout, self.space = criterion, scout or criterion.scout, space
        self.minima: list[Descent] = []
        self.nearest: tuple[float, Array] | None = None
        self.first: Descent | None = None

    @staticmethod
    @abstractmethod
    def space_for(criterion: Criterion, constraints: Constraints, anchor: Array | None) -> Space:
        """Where to search. `anchor` is a θ that sets the units."""

    @abstractmethod
    def begin(self, starts: Sequence[Array], thorough: bool) -> None:
        """Descend from these values of θ, or from the model's own start."""

    @abstractmethod
    def widen(self, constraints: Constraints, effort: float, scanning: bool) -> None:
        """Look for other minima; see `Minimization`."""

    @abstractmethod
    def _scatter(self, centre: Point | None, effort: float) -> tuple[Array, int]:
        """Points to try, given the best minimum so far, and how many get a descent regardless."""

    @abstractmethod
    def _to_rescue(self, tried: list[Trial], forced: int) -> list[Trial]:
        """The trials that deserve a rescue if they are infeasible, once a minimum is known."""

    def run(self, starts: Sequence[Array], effort: float) -> None:
        """Descend from each start, then look elsewhere; `effort` scales how many places."""
        with np.errstate(all="ignore"):
            for start in starts:
                if (x := self.space.enter(start)) is not None:
                    self.descend_from(x)
            for _ in range(_ROUNDS if effort else 0):
                before = self.best
                if self.finished:
                    break
                # A descent that ran away ended where nothing is to be learnt.
                centre = next((found.point for found in self.minima if found.settled), None)
                if centre is not None:
                    self.space = self.space.anchored(centre.x)
                self._explore(centre, effort)
                if self.best is before:
                    break

    def restart(self, start: Array) -> None:
        """Descend from a distant start, in the natural units there."""
        with np.errstate(all="ignore"):
            if (x := self.space.enter(start)) is not None:
                usual, self.space = self.space, self.space.anchored(x)
                self.descend_from(x)
                self.space = usual

    @property
    def best(self) -> Point | None:
        return self.minima[0].point if self.minima else None

    @property
    def finished(self) -> bool:
        """Whether nothing lower can exist: the value is 0, or the space is one point."""
        if not self.minima:
            return False
        point, settled, _ = self.minima[0]
        if self.criterion.ends_a_search(point, settled):
            return True
        return not self.space.bounded and not self.space.chart(point).basis.size

    def descend_from(self, x: Array, point: Point | None = None) -> None:
        if point is None or self.scout is not self.criterion:
            point = self.criterion.at(x)
        if point is None and (inside := self._rescue(x)) is not None:
            point = self.criterion.at(inside)
        if point is None or self._known(point):
            return
        found = self._descend(point)
        if not found.interrupted and not self._repeats(found):
            self.minima.append(found)
            self.first = self.first or found
            self.minima.sort(key=lambda d: d.point.value + _PREFERENCE * (not d.settled))

    def _descend(self, point: Point) -> Descent:
        return descend(self.criterion, self.space, point, self.flat, self._known)

    def _known(self, point: Point) -> bool:
        """Whether the point lies in the quadratic bowl of a minimum that has been found."""
        for known, settled, _ in self.minima:
            step, length = self.space.offsets(known.x, point.x)
            if not (settled and length < _BOWL_WIDTH):
                continue
            bowl, rise = step @ known.hessian @ step / 2, point.value - known.value
            as_predicted = abs(rise - bowl) < _BOWL_ERROR * bowl + _SAME_VALUE
            if (bowl < _BOWL_DEPTH and as_predicted) or length < _SAME_POINT:
                return True
        return False

    def _repeats(self, found: Descent) -> bool:
        value = found.point.value
        return not found.settled and any(
            abs(d.point.value - value) < _SAME_VALUE * (1 + value) for d in self.minima
        )

    def _rescue(self, x: Array) -> Array | None:
        """Reach a feasible point by descending softened criteria, which are finite everywhere."""
        scout, value = self.criterion.scout, None

        def is_feasible(point: Point) -> bool:
            # On the boundary Newton's method is slow to fail; a ceiling stops it early.
            return scout.is_feasible(point.x, ceiling=2 * point.value + 10)

        for softened in scout.softened(x):
            if (point := softened.at(x)) is None:
                value = np.inf if value is None else value
                break
            found = descend(softened, self.space, point, self.flat, is_feasible, _RESCUE_STEPS)
            x, value = found.point.x, found.point.value
            if found.interrupted or scout.is_feasible(x):
                return x
            if not (found.settled or self.rescues_after_running_away):
                break
        if value is not None and (self.nearest is None or value < self.nearest[0]):
            self.nearest = value, x
        return None

    def _explore(self, centre: Point | None, effort: float) -> None:
        moments, best, space = self.criterion.moments, self.best, self.space
        places, forced = self._scatter(centre, effort)
        if isinstance(space, ThetaSpace) and space.bounded:
            middle = space.anchor if centre is None else moments.theta(centre.x)
            thetas = within_bounds(space.constraints, middle, effort)
            places = np.vstack([places, *map(moments.point, thetas)])
        xs = [x for x in map(space.enter, places) if x is not None]
        ceiling = np.inf
        if best is not None:
            ceiling = best.value + abs(best.value) + _HOPELESS / (2 * moments.factor)
        # Only close to a minimum does its λ make a better start than 0.
        close = [False] * len(xs)
        if centre is not None and xs:
            close = (space.offsets(centre.x, np.array(xs))[1] < _BOWL_WIDTH).tolist()
        tried = [
            (x, self.scout.at(x, centre if is_close else None, ceiling))
            for x, is_close in zip(xs, close, strict=True)
        ]
        points = sorted((p for _, p in tried if p is not None), key=lambda p: p.value)
        for rank, (point, spent) in enumerate(zip(points, self._lead_lower(points), strict=True)):
            if rank < forced or not spent:
                self.descend_from(point.x, point)
        if self.minima:
            tried = self._to_rescue(tried, forced)
        else:  # every trial point can miss a small feasible set
            tried = tried[:: max(len(tried) // int(_RESCUES * effort + 1), 1)]
        for x in (x for x, point in tried if point is None):
            self.descend_from(x)

    def _lead_lower(self, points: list[Point]) -> Iterator[bool]:
        """For each point: does the way to the nearest lower one start downhill, with no dip?"""
        if not points:
            return
        every = points + [found.point for found in self.minima if found.settled]
        xs, gradients = np.array([p.x for p in every]), np.array([p.gradient for p in every])
        values = np.array([p.value for p in every])
        for start in range(0, len(points), _CHUNK):
            own = xs[start : min(start + _CHUNK, len(points))]
            steps, lengths = self.space.offsets(own[:, None], xs)
            nearest = np.empty(len(own), dtype=np.int64)
            _nearest_lower(lengths, values, start, len(points), nearest)
            back, _ = self.space.offsets(xs[nearest], own)
            dips = np.vecdot(gradients[nearest], back).tolist()
            for i, j in enumerate(nearest.tolist()):
                downhill = dips[i] > -_LEVEL and gradients[start + i] @ steps[i, j] < 0
                yield j >= 0 and (downhill or lengths[i, j] < _SAME_POINT)


@compiled(MATRIX, VECTOR, INT, INT, OUT_INDICES)
def _nearest_lower(lengths: Array, values: Array, start: int, trials: int, out: Index) -> None:
    """For the points from `start` on, the nearest lower point, or −1 if there is none.

    The first `trials` points are in ascending order, and the others are minima.
    """
    for i in range(len(lengths)):
        shortest, out[i] = np.inf, -1
        for j in range(len(values)):
            lower = j < start + i if j < trials else values[j] <= values[start + i]
            if lower and lengths[i, j] < shortest:
                shortest, out[i] = lengths[i, j], j
