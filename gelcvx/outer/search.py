"""The search for the least value of a criterion, from several starts."""

from collections.abc import Iterator, Sequence

import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.catalogue import penalized
from gelcvx.divergences.family import EL
from gelcvx.inner.instance import HULL
from gelcvx.outer.criteria import Criterion, Point, Profile, Quadratic
from gelcvx.outer.descent import Descent, descend
from gelcvx.outer.spaces import Space, ThetaSpace
from gelcvx.outer.starts import is_shallow, scatter

_PENALTIES = (1.0, 1e-2, 1e-5)
_RESCUES, _CHUNK = 6, 64


class Search:
    """The minima found so far, least first.

    `nearest` is the x that came closest to feasibility, in case there are none. `first` is where
    the first descent ended.
    """

    def __init__(self, criterion: Criterion, space: Space) -> None:
        self.criterion, self.scout, self.space = criterion, criterion.scout, space
        self.minima: list[Descent] = []
        self.nearest: tuple[float, Array] | None = None
        self.first: Descent | None = None

    def run(self, starts: Sequence[Array], effort: float) -> None:
        """Descend from each start, then look elsewhere; `effort` scales how many places."""
        with np.errstate(all="ignore"):
            for start in starts:
                if (x := self.space.enter(start)) is not None:
                    self.descend_from(x)
            convex = isinstance(self.criterion, Quadratic) and self.criterion.moments.projective
            home = self.space
            for _ in range(3 if effort and not convex else 0):
                before = self.best
                if self.finished:
                    break
                # A descent that ran away ended where nothing is to be learnt.
                centre = next((found.point for found in self.minima if found.settled), None)
                if centre is not None:
                    self.space = self.space.anchored(centre.x)
                self._explore(centre, effort)
                # A new best moves the centre of the scatter, so it earns another round.
                if self.best is before:
                    break
            if effort and self._may_have_strayed():
                self.space = home
                self._explore(None, effort)

    def _may_have_strayed(self) -> bool:
        """A descent to a shallow minimum can pass a narrow one, so the start deserves a look."""
        if self.criterion.moments.projective or self.finished or self.best is None:
            return False
        assert isinstance(self.space, ThetaSpace)
        return is_shallow(self.space, self.best)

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
        if settled and point.value < max(1e-14, self.criterion.noise):
            return True
        return not self.space.bounded and not self.space.chart(point).basis.size

    def descend_from(self, x: Array, point: Point | None = None) -> None:
        if point is None or self.scout != self.criterion:
            point = self.criterion.at(x)
        if point is None and (inside := self._rescue(x)) is not None:
            point = self.criterion.at(inside)
        if point is None or self._known(point):
            return
        found = descend(self.criterion, self.space, point, self._known)
        for again in range(3 if self.criterion.moments.projective is None else 0):
            if (
                found.settled
                or found.interrupted
                or (again and found.point.value > point.value - 1e-3)
            ):
                break
            # The units of the start may be far from right where the descent has arrived.
            point = found.point
            found = descend(self.criterion, self.space.anchored(point.x), point, self._known, 40)
        if not found.interrupted and not self._repeats(found):
            self.minima.append(found)
            self.first = self.first or found
            # Of two equal values, a strict minimum goes first.
            self.minima.sort(key=lambda d: d.point.value + 1e-9 * (not d.settled))

    def _known(self, point: Point) -> bool:
        """Whether the point lies in the quadratic bowl of a minimum that has been found."""
        for known, settled, _ in self.minima:
            step, length = self.space.offsets(known.x, point.x)
            bowl = step @ known.hessian @ step / 2
            rise = point.value - known.value
            near = length < 0.03 and bowl < 0.05 and abs(rise - bowl) < 0.2 * bowl + 1e-7
            if settled and (near or length < 1e-6):
                return True
        return False

    def _repeats(self, found: Descent) -> bool:
        value = found.point.value
        return not found.settled and any(
            abs(d.point.value - value) < 1e-7 * (1 + value) for d in self.minima
        )

    def _rescue(self, x: Array) -> Array | None:
        """Reach the hull by descending penalised criteria, which are finite everywhere."""
        scout = self.scout
        if not isinstance(scout, Profile):
            return None
        base = EL if scout.divergence.primal_side.domain == HULL else scout.divergence
        strict = Profile(scout.moments, scout.divergence)

        def feasible(point: Point, ceiling: float | None = None) -> bool:
            # On the boundary Newton's method is slow to fail; a ceiling stops it early.
            ceiling = 2 * point.value + 10 if ceiling is None else ceiling
            return strict.inner(scout.moments.at(point.x), ceiling=ceiling) is not None

        value = np.inf
        for strength in _PENALTIES:
            relaxed = Profile(scout.moments, penalized(base, strength))
            if (point := relaxed.at(x)) is None:
                break
            found = descend(relaxed, self.space, point, feasible, steps=25)
            x, value = found.point.x, found.point.value
            if found.interrupted or feasible(found.point, np.inf):
                return x
            if not found.settled and scout.moments.projective is None:
                break
        if self.nearest is None or value < self.nearest[0]:
            self.nearest = value, x
        return None

    def _explore(self, centre: Point | None, effort: float) -> None:
        moments, best = self.criterion.moments, self.best
        needs_hull = isinstance(self.scout, Profile) and self.scout.divergence.weight_domain[0] >= 0
        places, forced = scatter(moments, self.space, centre, effort, needs_hull=needs_hull)
        xs = [x for x in map(self.space.enter, places) if x is not None]
        ceiling = np.inf if best is None else 2 * best.value + 8 / moments.factor
        tried = [(x, self.scout.at(x, None, ceiling)) for x in xs]
        points = sorted((p for _, p in tried if p is not None), key=lambda p: p.value)
        for rank, (point, spent) in enumerate(zip(points, self._lead_lower(points), strict=True)):
            if rank < forced or not spent:
                self.descend_from(point.x, point)
        # In a narrow, curved valley, or a small feasible set, every trial point can miss.
        if not self.minima:
            tried = tried[:: max(len(tried) // int(_RESCUES * effort + 1), 1)]
        elif moments.projective is None:
            tried = tried[:forced]
        else:
            return
        for x in (x for x, point in tried if point is None):
            self.descend_from(x)

    def _lead_lower(self, points: list[Point]) -> Iterator[bool]:
        """For each point: does the way to the nearest lower one start downhill, with no dip?"""
        every = points + [found.point for found in self.minima if found.settled]
        xs, values, gradients = (np.array([p[field] for p in every]) for field in range(3))
        for start in range(0, len(points), _CHUNK):
            own = np.arange(start, min(start + _CHUNK, len(points)))
            steps, lengths = self.space.offsets(xs[own, None], xs)
            order = np.arange(len(every))
            lower = np.where(order < len(points), order < own[:, None], values <= values[own, None])
            lengths = np.where(lower, lengths, np.inf)
            nearest, length = lengths.argmin(axis=1), lengths.min(axis=1)
            back, _ = self.space.offsets(xs[nearest], xs[own])
            downhill = np.vecdot(gradients[own], steps[own - start, nearest]) < 0
            downhill &= np.vecdot(gradients[nearest], back) > -1e-6
            yield from ((length < 1e-6) | (downhill & (length < np.inf))).tolist()
