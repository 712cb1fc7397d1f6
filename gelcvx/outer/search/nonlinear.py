"""The search in any model but linear IV: out from the start, in the natural units of each place."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import ndtri

from gelcvx.arrays import Array
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria.base import Criterion, Point
from gelcvx.outer.criteria.quadratic import Quadratic
from gelcvx.outer.search.base import Search, Trial
from gelcvx.outer.search.descent import Descent, descend
from gelcvx.outer.search.scan import scan
from gelcvx.outer.search.spaces import ThetaSpace
from gelcvx.outer.search.spread import spread

#: A standard error of this many natural units is that of a well-identified model.
_SHORT = 0.1
#: An unsettled descent goes on in new units so many times, for so many steps, while it gains this.
_RENEWALS, _RENEWED_STEPS, _PROGRESS = 3, 40, 1e-3


class NonlinearSearch(Search):
    """Here x is θ itself."""

    space: ThetaSpace
    flat = 1e-5  # numerical curvature is noisy
    rescues_after_running_away = False

    @staticmethod
    def space_for(
        criterion: Criterion, constraints: Constraints, anchor: Array | None
    ) -> ThetaSpace:
        assert anchor is not None
        inside = np.clip(anchor, constraints.lower, constraints.upper)
        return ThetaSpace(criterion.moments, constraints, inside)

    def begin(self, starts: Sequence[Array], thorough: bool) -> None:
        self._start = starts[0] if len(starts) else self.space.anchor
        self.run([self._start, *starts[1:]], 0)

    def widen(self, constraints: Constraints, effort: float, scanning: bool) -> None:
        if not effort:
            return
        moments, home = self.criterion.moments, self.space
        if not any(found.settled for found in self.minima):
            # A start far out can saturate a link function, which 0 does not.
            self.restart(np.zeros(moments.k))
        if not self.finished:
            # GEL ignores the size of U, so from afar it can drift outward. GMM does not.
            pilot = NonlinearSearch(Quadratic(moments, np.eye(moments.m)), home)
            pilot.run([self._start], 0)
            self.run([found.point.x for found in pilot.minima], 0)
        self.run([], effort)
        if self._may_have_strayed():
            self.space = home
            with np.errstate(all="ignore"):
                self._explore(None, effort)
        if scanning:
            scan(self, self._start, effort)

    def _may_have_strayed(self) -> bool:
        """A descent to a shallow minimum can pass a narrow one, so the start deserves a look."""
        best = self.best
        return best is not None and not self.finished and _is_shallow(self.space, best)

    def _descend(self, point: Point) -> Descent:
        """The units of the start may be far from right where the descent has arrived."""
        found = super()._descend(point)
        for again in range(_RENEWALS):
            stuck = again and found.point.value > point.value - _PROGRESS
            if found.settled or found.interrupted or stuck:
                break
            point, space = found.point, self.space.anchored(found.point.x)
            found = descend(self.criterion, space, point, self.flat, self._known, _RENEWED_STEPS)
        return found

    def _scatter(self, centre: Point | None, effort: float) -> tuple[Array, int]:
        return _around(self.space, centre, effort)

    def _to_rescue(self, tried: list[Trial], forced: int) -> list[Trial]:
        """In a narrow, curved valley, every trial point can miss."""
        return tried[:forced]


def _is_shallow(space: ThetaSpace, best: Point) -> bool:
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


@cache
def _radii(count: int) -> Array:
    """In standard errors. The first few get a descent regardless, so they span the range."""
    radii = np.geomspace(2, 128, count)
    return np.concatenate([*(radii[j:-1:3] for j in range(3)), radii[-1:]])


def _around(space: ThetaSpace, best: Point | None, effort: float) -> tuple[Array, int]:
    """Go out along the axes of the confidence ellipsoid, and between them."""
    centre, (axes, length) = space.anchor if best is None else best.x, _ellipsoid(space, best)
    if not (free := axes.shape[1]):
        return np.empty((0, len(centre))), 0
    radii = _radii(max(int(7 * effort), 2))
    # Around a shallow minimum, others can lie well within a standard error.
    if inner := int(effort * 2 * np.log2(max(length / _SHORT, 1))):
        least = 2 * _SHORT / length
        radii = np.concatenate([radii, least * (2 / least) ** (np.arange(inner) / inner)])
    steps = np.outer(np.column_stack([radii, -radii]), axes[:, 0])
    if free > 1:
        count = int(effort * 8 * min(free, 6))
        lengths = np.resize(radii, count)[:, None] / np.sqrt(free)
        steps = np.vstack([steps, lengths * ndtri(spread(count, free)) @ axes.T])
    return centre + steps, int(effort * (4 + 2 * (length > 2 * _SHORT))) * (free > 1)
