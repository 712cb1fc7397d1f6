"""Branch and bound over the directions of linear IV, θ = ∞ included."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
from scipy.optimize import nnls

from gelcvx.arrays import NONE, Array
from gelcvx.inner.methods.newton import CONVERGED, SINGULAR, ascend
from gelcvx.moments.base import Local
from gelcvx.moments.linear import LinearMoments
from gelcvx.outer.criteria.profile import Profile
from gelcvx.outer.estimation import Estimate
from gelcvx.outer.search.linear import canonical
from gelcvx.outer.search.spaces import Sphere
from gelcvx.proofs.weak_duality import Shells, vertex_bounds

_FAR = 4.0  # beyond this |δ|, directions are scaled to |δ| = 1 instead


@dataclass(order=True, frozen=True)
class Cell:
    """A box of weak coordinates, times a shell of strong ones, with a lower bound on Q there."""

    bound: float
    centre: Array = field(compare=False)
    half: Array = field(compare=False)
    inner: float = field(compare=False, default=0.0)
    outer: float = field(compare=False, default=0.0)


class Tree:
    """One covering of all directions, with the first `weak` canonical ones split into boxes.

    Attributes
    ----------
    better : A direction with a value under the goal, once one has been met.
    stuck : Whether some cell cannot be closed by splitting.
    """

    def __init__(self, estimate: Estimate, weak: int, goal: float) -> None:
        problem = estimate.problem
        self.moments, self.goal, self.best = problem.moments, goal, estimate.minima[0].point
        self.profile = Profile(self.moments, problem.estimator.divergence)
        self.G = problem.estimator.divergence.dual_side
        squares, directions = canonical(self.moments, Sphere(self.moments, problem.constraints))
        self.axes, self.shells = directions[:weak], None
        self.strengths = np.sqrt(squares[:weak] + (goal + 1) / self.moments.observations)
        self.walls, self.tilt = _walls(estimate)
        if weak < len(directions):
            assert isinstance(self.moments, LinearMoments)
            strong = directions[weak:] / np.sqrt(squares[weak:, None])
            self.axes, self.shells = self._sheared(strong), Shells(self.moments, self.G, strong)
        self.open: list[Cell] = list(self._roots(weak))
        self.closed, self.count, self.stuck = np.inf, 0, False
        self.better: Array | None = None

    def _sheared(self, strong: Array) -> Array:
        """Weak axes along which the best δ stays 0, to first order around the fit."""
        size = np.linalg.norm(self.best.x)
        H = self.best.hessian
        axes = self.axes - self.axes @ H @ strong.T @ np.linalg.pinv(strong @ H @ strong.T) @ strong
        axes[np.abs(self.axes @ self.best.x).argmax()] = self.best.x / size
        return axes

    def _roots(self, weak: int) -> Iterator[Cell]:
        """Q is the same at x and −x, so one face of the cube in each coordinate covers all x."""
        one_sided = len(self.walls) and self.shells is None
        for face, sign in product(np.eye(weak), (1, -1) if one_sided else (1,)):
            yield Cell(0.0, sign * face, 1 - face, 0.0, _FAR * (self.shells is not None))
        if self.shells is not None:
            yield Cell(0.0, np.zeros(weak), np.full(weak, 1 / _FAR), 1.0, 1.0)

    @property
    def lower(self) -> float:
        return min(self.closed, self.open[0].bound if self.open else np.inf)

    def step(self) -> None:
        """Bound the worst open cell, and close or split it."""
        cell = heapq.heappop(self.open)
        self.count += 1
        bound, shell_at_fault = self._bound(cell)
        cell = replace(cell, bound=max(cell.bound, bound))
        if cell.bound >= self.goal:
            self.closed = min(self.closed, cell.bound)
            return
        children = self._split_shell(cell) if shell_at_fault else self._split_box(cell)
        self.stuck = not children
        for child in children or [cell]:
            heapq.heappush(self.open, child)

    def _split_shell(self, cell: Cell) -> list[Cell]:
        if cell.outer < max(1.05 * cell.inner, 1e-9):
            return []
        middle = np.sqrt(cell.inner * cell.outer) or cell.outer / 3
        return [replace(cell, outer=middle), replace(cell, inner=middle)]

    def _split_box(self, cell: Cell) -> list[Cell]:
        if not cell.half.max() > 1e-11:
            return []
        shift = np.zeros(len(cell.half))
        j = (cell.half * self.strengths).argmax()
        shift[j] = cell.half[j] / 2
        return [
            replace(cell, centre=cell.centre + s, half=cell.half - shift) for s in (shift, -shift)
        ]

    def _bound(self, cell: Cell) -> tuple[float, bool]:
        """The bound, and whether it would fail even if the box were a point."""
        x = cell.centre @ self.axes
        vertices = x[None]
        for step in (cell.half[:, None] * self.axes)[cell.half > 0]:
            vertices = np.concatenate([vertices - step, vertices + step])
        if self.shells is None and ((vertices @ self.walls.T).max(axis=0) < -1e-12).any():
            return np.inf, False
        local = self.moments.at(x)
        ceiling = 4 * self.goal + 4 if self.shells is None else np.inf
        found = ascend(
            local.XT, self.G, NONE, scale=local.scale, counts=self.moments.counts, ceiling=ceiling
        )
        if found.outcome == CONVERGED and found.value < self.goal and (self.walls @ x >= 0).all():
            self.better = x
        if self.shells is None:
            lam = (
                found.lam
                if found.outcome != SINGULAR
                else _descent_direction(local, self.moments.mass)
            )
            values = vertex_bounds(self.moments, self.G, x, lam, vertices, self.goal)
            tilted = values - vertices @ self.tilt / np.linalg.norm(x)
            return max(values.min(), tilted.min()), False
        point = self.profile.differentiate(x, local, found) if found.outcome == CONVERGED else None
        lam, Lam = np.zeros(self.moments.m), self.shells.plain
        if point is not None:
            lam, Lam = point.lam, self.shells.S @ point.lam_jacobian
        at_centre = self.shells.bound(lam, Lam, x[None], cell.inner, cell.outer, self.goal)
        if at_centre < self.goal:
            # The plain Λ ignores heteroskedasticity at the centre, which far shells do not share.
            lam, Lam = np.zeros(self.moments.m), self.shells.plain
            at_centre = self.shells.bound(lam, Lam, x[None], cell.inner, cell.outer, self.goal)
        if at_centre < self.goal or len(vertices) == 1:
            return at_centre * (len(vertices) == 1), True
        return self.shells.bound(lam, Lam, vertices, cell.inner, cell.outer, self.goal), False


def _descent_direction(local: Local, mass: Array) -> Array:
    """CUE's λ, where the moments at the centre are collinear and Newton's method cannot start."""
    return -np.linalg.lstsq(local.second_moment(mass), local.total(mass))[0].astype(float)


def _walls(estimate: Estimate) -> tuple[Array, Array]:
    """The bounds on θ as walls @ x ≥ 0, and the combination of them that holds the fit back.

    Subtracting that combination keeps a bound valid inside the walls, and makes it tight at a fit
    that lies on them.
    """
    c, projective = estimate.problem.constraints, estimate.problem.moments.projective
    assert projective is not None
    *slopes, y = projective.to_b
    rows = [-b - low * y for b, low in zip(slopes, c.lower, strict=True) if np.isfinite(low)]
    rows += [b + high * y for b, high in zip(slopes, c.upper, strict=True) if np.isfinite(high)]
    if not rows:
        return np.empty((0, len(y))), np.zeros(len(y))
    walls, best = np.array([*rows, y]), estimate.minima[0].point
    walls /= np.hypot.reduce(walls, axis=1, keepdims=True)
    size = np.linalg.norm(best.x)
    active = walls[walls @ best.x < 1e-8 * size]
    span = Sphere(estimate.problem.moments, c).span
    shares = nnls((active @ span).T, size * best.gradient @ span)[0] if len(active) else NONE
    return walls, shares @ active
