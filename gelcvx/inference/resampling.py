"""One bootstrap resample, without the moments and parameters that it has lost.

A resample may hold none of the rows of a small dummy, or only one, which the dummy then fits
exactly. Its other rows are still a resample, so the model is reduced to what they can estimate.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gelcvx.arrays import Array, Index
from gelcvx.moments.mixed import Adjusted, Combinations, resampled
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.estimation import Minimization

#: A combination with less than this share of its sum of squares left has vanished.
_VANISHED = 1e-13
#: A row with all but this share of some combination's sum of squares has it to itself.
_ALONE = 1e-9
#: A hypothesis bears on a lost direction if its slope along it is above this, in natural units.
_BEARS = 1e-6


@dataclass(frozen=True, eq=False)
class Resampler:
    """The rows at the θ that is true in the resamples, with orthonormal columns.

    Attributes
    ----------
    rows, whitener : `rows` is the working moments times `whitener`.
    slopes, steps : How a generic combination of each row's moments changes along each of `steps`.
    """

    problem: Minimization
    theta: Array
    rows: Array
    whitener: Array
    slopes: Array
    steps: Array

    @classmethod
    def of(cls, problem: Minimization, theta: Array) -> Resampler:
        moments, steps = problem.system.unadjusted, problem.free_steps(theta)
        local = moments.at(moments.point(theta))
        rows, R = np.linalg.qr(local.UT.T)
        whitener = np.linalg.inv(R).astype(float)
        generic = whitener @ np.cos(np.arange(1.0, moments.m + 1))
        slopes = local.row_gradients(generic).T @ moments.axes @ steps
        return cls(problem, theta, rows, whitener, slopes, steps)

    def posed(
        self, counts: Index, null: Constraints | None
    ) -> tuple[Minimization, Constraints | None] | None:
        """The problem and the null on these counts of the rows.

        None if the null is about a parameter that the resample has lost.
        """
        problem, (drawn, kept) = self.problem, self._informative(np.flatnonzero(counts))
        moments = resampled(problem.system.unadjusted, drawn, counts[drawn].astype(float))
        if kept.shape[1] < moments.m:
            moments = Combinations(moments, self.whitener, kept)
            if len(lost := self._lost_directions(drawn)):
                if null is not None and self._bears_on(null, lost):
                    return None
                problem = replace(problem, constraints=self._holding(problem.constraints, lost))
                null = None if null is None else self._holding(null, lost)
        if (strength := problem.system.adjustment) is not None:
            moments = Adjusted(moments, strength)
        return problem.on(moments), null

    def _informative(self, drawn: Index) -> tuple[Index, Array]:
        """The rows less any that has a moment to itself, and the combinations that they keep."""
        while True:
            rows = self.rows[drawn]
            shares, combinations = np.linalg.eigh(rows.T @ rows)
            kept = shares > _VANISHED
            leverages = np.square(rows @ combinations[:, kept]) @ (1 / shares[kept])
            alone = leverages > 1 - _ALONE
            if alone.all() or not alone.any():
                return drawn, combinations[:, kept]
            drawn = drawn[~alone]

    def _lost_directions(self, drawn: Index) -> Array:
        """Rows of coefficients on `steps`, along which none of these rows changes."""
        _, sizes, directions = np.linalg.svd(np.linalg.qr(self.slopes[drawn], mode="r"))
        rank = np.count_nonzero(sizes**2 > _VANISHED * np.square(self.slopes).sum())
        return np.asarray(directions[rank:], dtype=float)

    def _bears_on(self, null: Constraints, lost: Array) -> bool:
        natural = null.jacobian(self.theta, self.problem.moments.metric(self.theta))
        along = null.jacobian(self.theta, self.steps @ lost.T)
        return bool((np.abs(along).max(axis=1) > _BEARS * np.abs(natural).max(axis=1)).any())

    def _holding(self, constraints: Constraints, lost: Array) -> Constraints:
        """The constraints, with θ held at its true value along the lost directions."""
        inverse = np.linalg.inv(self.problem.moments.metric(self.theta))
        R = (inverse @ self.steps @ lost.T).T @ inverse
        return replace(
            constraints, linear=np.vstack([constraints.linear, np.c_[R, R @ self.theta]])
        )
