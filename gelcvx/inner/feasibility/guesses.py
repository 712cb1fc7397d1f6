"""Choose, in floats, the few rows on which exact arithmetic will work. Nothing here is a proof."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gelcvx.arrays import Array, Index
from gelcvx.checker.matrices import dense
from gelcvx.checker.rows import RangedRows, Weights
from gelcvx.divergences.family import CUE
from gelcvx.inner.feasibility.witnesses import nearest_to_the_origin
from gelcvx.inner.matrices import Matrix
from gelcvx.inner.methods.preconditioning import rescaled
from gelcvx.inner.methods.proximal import solve_by_proximal_newton
from gelcvx.inner.rows import Rows
from gelcvx.inner.statement import Form
from gelcvx.numerics.rank import NEGLIGIBLE, TINY, leading_columns, singular_directions

#: The search in floats gives up after so many rounds, and leaves the rest to exact arithmetic.
_MOST_ROUNDS = 60
#: Rows at an end of their range may be needed if fewer than so many batches have room.
_CRAMPED = 5
#: A product of a scaled row with a direction is surely negative beyond this.
_SURELY_NEGATIVE = 1e-13
#: In choosing rows that span, one that is preferred counts at most this much more than another.
_MOST_PREFERENCE = 1e4


def batch_size(m: int) -> int:
    """So many rows in general position almost surely hold a point well inside the hull."""
    return 4 * m + 20


def spread_out(rows: Index, count: int) -> Index:
    """So many of the rows, drawn at random but the same every time."""
    if len(rows) <= count:
        return rows
    return rows[np.sort(np.random.default_rng(len(rows)).choice(len(rows), count, replace=False))]


def most_urgent(rows: Index, urgency: Array, count: int) -> Index:
    """Half by urgency, and half at random, since the most urgent may all be one row repeated."""
    if len(rows) <= count:
        return rows
    first = rows[np.argpartition(-urgency, count // 2)[: count // 2]]
    return np.union1d(first, spread_out(rows, count // 2))


class ScaledRows:
    """X with its columns and then its rows brought to one size, without a copy."""

    @np.errstate(all="ignore")
    def __init__(self, X: Matrix) -> None:
        self.X, (n, m), sizes = X, X.shape, abs(X.values)
        means = sizes.T @ np.full(n, 1 / n)
        self.scales = np.where(means > 0, np.maximum(means, TINY), 1.0)
        self.lengths = np.maximum(sizes @ (1 / self.scales), TINY)
        self.everything, self.batch = np.arange(n), batch_size(m)

    def rows(self, rows: Index) -> Array:
        return dense(self.X.values[rows]) / self.scales / self.lengths[rows, None]

    @np.errstate(all="ignore")
    def products(self, direction: Array) -> Array:
        """Each scaled row times a direction, whose largest entry counts as 1."""
        return (
            self.X.apply(direction / max(np.abs(direction).max(), TINY) / self.scales)
            / self.lengths
        )

    def outside(self, null: Array) -> Any:
        """The rows that are not orthogonal to these directions."""
        if not null.size:
            return np.zeros(len(self.lengths), dtype=bool)
        return np.abs(self.products(null @ np.cos(np.arange(1.0, null.shape[1] + 1)))) > NEGLIGIBLE

    def spanning(self, eligible: Any, preference: Array, known: Index) -> Index:
        """The known rows, and as few eligible ones as span what all the eligible ones do."""
        null = _null_space(self.rows(known))
        for _ in range(_MOST_ROUNDS):
            if not len(wanted := np.flatnonzero(eligible & self.outside(null))):
                break
            tried = most_urgent(wanted, preference[wanted], self.batch)
            shares = (preference[tried] / preference[tried].max()).clip(1 / _MOST_PREFERENCE)
            parts = self.rows(tried) @ null * shares[:, None]
            if not len(new := tried[leading_columns(parts.T, 0.0, 1 / _MOST_PREFERENCE)]):
                break
            known, null = np.union1d(known, new), null @ _null_space(self.rows(new) @ null)
        return known


def _directions(Y: Array) -> tuple[Array, Array]:
    """Through the triangle of Y, so that no matrix has a side as long as Y's."""
    return singular_directions(np.asarray(np.linalg.qr(Y, mode="r"), dtype=float))


def _null_space(Y: Array) -> Array:
    if not Y.size:
        return np.eye(Y.shape[1])
    singular, turn = _directions(Y)
    return turn[np.count_nonzero(singular > NEGLIGIBLE) :].T


class _Face(NamedTuple):
    """Rows that positive weights balance, the directions orthogonal to them, and among those one
    that makes all other rows negative. That is 0 if there are no others."""

    core: Index
    null: Array
    direction: Array


def _likely_face(Y: Array) -> _Face:
    """Find a few rows that balance, project out their span, and go on until the rest separate."""
    core, null = np.empty(0, dtype=np.intp), np.eye(Y.shape[1])
    while len(others := np.flatnonzero(np.linalg.norm(projected := Y @ null, axis=1) > NEGLIGIBLE)):
        singular, turn = _directions(projected[others])
        rank = np.count_nonzero(singular > NEGLIGIBLE * singular[0])
        whitener = turn[:rank].T / singular[:rank]
        Z = projected[others] @ whitener
        Z /= np.maximum(np.linalg.norm(Z, axis=1), TINY)[:, None]
        point = Z.T @ (mix := nearest_to_the_origin(Z))
        support = others[mix > NEGLIGIBLE]
        if np.linalg.norm(point) > NEGLIGIBLE or not len(support):
            return _Face(core, null, -null @ whitener @ point)
        core, null = np.union1d(core, support), null @ _null_space(projected[support])
    return _Face(core, null, np.zeros(Y.shape[1]))


@np.errstate(all="ignore")
def for_the_hull(scaled: ScaledRows) -> tuple[Index, Array]:
    """Rows that seem to settle where the origin is, and a λ that seems to show its face."""
    rows = spread_out(scaled.everything, scaled.batch)
    for _ in range(_MOST_ROUNDS):
        face = _likely_face(scaled.rows(rows))
        core = rows[face.core]
        v = (
            scaled.products(face.direction)
            if face.direction.any()
            else np.zeros(len(scaled.lengths))
        )
        off_the_face = scaled.outside(face.null) if len(face.core) else v == v
        wrong = off_the_face & (v > -(NEGLIGIBLE**1.5))
        wrong[rows] = False
        if not len(new := np.flatnonzero(wrong)):
            break
        rows = np.union1d(rows, most_urgent(new, v[new], scaled.batch))
    # The rows that come nearest to λ's plane are those that hold λ where it is.
    nearest = rows[np.argsort(np.where(off_the_face[rows], -v[rows], np.inf))]
    return np.union1d(core, nearest[: face.null.shape[1] + 1]), face.direction / scaled.scales


def least_squares_multipliers(form: Form, ranges: RangedRows) -> Array:
    """The μ for which the weights clip(1 + μ'X_i) meet the constraints, if any do.

    They are the nearest to 1 within the ranges. If there are none, μ tends to a λ that shows it.
    """
    low, high = ranges.ends
    clipped = replace(form, rows=Rows(form.rows.base, low, high))
    problem, (G, F) = rescaled(clipped), (CUE.dual_side, CUE.primal_side)
    mu = problem.restore(solve_by_proximal_newton(problem, G, F), F).lam
    return mu if np.isfinite(mu).all() else np.zeros(len(mu))


def for_ranges(scaled: ScaledRows, ranges: RangedRows, resting: Weights, mu: Array) -> Index:
    """Rows that can make up for the rounding error in weights that nearly meet the constraints."""
    (low, high), wanted = ranges.ends, 1 + scaled.X.apply(mu)
    room = np.minimum(np.minimum(resting.values - low, high - resting.values), 1 + np.abs(wanted))
    has_room, nothing = resting.sides == 0, np.empty(0, dtype=np.intp)
    rows = scaled.spanning(has_room, ranges.base * room + TINY, nothing)
    nearness, can_move = 1 / (1 + np.abs(wanted - resting.values)), low < high
    rows = scaled.spanning(can_move, nearness, rows)
    if np.count_nonzero(has_room) < _CRAMPED * scaled.batch:
        order = np.argsort(-nearness * can_move)
        rows = np.union1d(rows, order[: np.count_nonzero(has_room) + scaled.batch // 2])
    return rows if len(rows) else scaled.everything[:1]
