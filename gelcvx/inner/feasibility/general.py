"""The exact witness for a few rows of any problem: with base weights, bounds and any target.

A total that may lie anywhere in an interval is one more unknown with a range, just as a weight is.
So a box of totals adds one row −e_j for each such total, and what is left are equalities.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from flint import fmpq, fmpq_mat

from gelcvx.arrays import Array
from gelcvx.checker import exact
from gelcvx.checker.targets import read_target
from gelcvx.divergences.convex import Ends
from gelcvx.inner.feasibility import active_set
from gelcvx.inner.feasibility.active_set import Ranges
from gelcvx.inner.feasibility.witnesses import Witness, hull_witness, unit_length
from gelcvx.inner.statement import Statement
from gelcvx.inner.targets import Box
from gelcvx.numerics.rank import column_sizes
from gelcvx.numerics.rationals import (
    to_column,
    to_end,
    to_floats,
    to_fractions,
    to_matrix,
    to_rational,
)
from gelcvx.numerics.whitening import invertible_whitener

#: The weight of the fixed totals in a projection, and in the float guess at it.
_HEAVY, _HEAVY_IN_FLOATS = 2.0**400, 1e3


def weight_ranges(statement: Statement, domain: Ends) -> Ranges:
    """Each row's bound, or the end of F's domain where it has none."""
    rows, (low, high), n = statement.rows, map(to_end, domain), statement.matrix.shape[0]
    if not rows.bounded:
        return Ranges([low] * n, [high] * n)
    lows = [low if np.isinf(x) else to_end(x) for x in rows.lower.tolist()]
    return Ranges(lows, [high if np.isinf(x) else to_end(x) for x in rows.upper.tolist()])


def exact_fixed_totals(statement: Statement) -> list[fmpq]:
    """The fixed totals of the form. The float sum of the base weights may be rounded."""
    fixed = to_matrix(statement.form.totals.fixed).entries()
    if statement.normalize:
        base = statement.rows.base
        (fixed[0],) = exact.totals(np.ones((len(base), 1)), base)
    return fixed


class FewRows(NamedTuple):
    """Some rows of a problem's form, and what the others add to the totals.

    `start` are float weights that nearly meet the constraints, if such are known.
    """

    X: Array
    base: Array
    ranges: Ranges
    settled: list[fmpq]
    start: Array | None = None


def general_witness(statement: Statement, few: FewRows) -> Witness:
    """Feasible weights that are at an end only where all feasible weights are, or else a λ."""
    fixed, rest = exact_fixed_totals(statement), statement.form.totals.rest
    box: Box = [(x, x) for x in fixed]
    projection = _Projection(few, fixed)
    if rest is not None:
        box += rest.exact_box(projection)
        if projection.lam and _exceeds(statement, projection.lam, projection.reach):
            return Witness([], unit_length(projection.lam), [])
    witness = _box_witness(few, box)
    touches = projection.lam and all(a == b for a, b in box)  # a curved target, at one point
    return Witness(witness.omega, projection.simple_lam if touches else witness.lam, [])


def _exceeds(statement: Statement, lam: list[fmpq], reach: fmpq) -> bool:
    """Whether every allowed s has λ's above `reach`. λ is on the columns of the form."""
    given, lead = dict(zip(statement.columns, lam, strict=True)), int(statement.normalize)
    if lead:
        reach -= given[0] * exact_fixed_totals(statement)[0]
    m = len(statement.names)
    others = [given.get(lead + j, fmpq(0)) for j in range(m)]
    return read_target(statement.target.claim(), m).compare_support(others, reach) > 0


def _box_witness(few: FewRows, box: Box) -> Witness:
    """The witness for Σ d_i ω_i X_i in the box. Its face is left empty."""
    (n, m), pairs = few.X.shape, zip(box, few.settled, strict=True)
    box = [(None if a is None else a - x, None if b is None else b - x) for (a, b), x in pairs]
    rows, masses, ranges, target = _with_slack_rows(few.X, few.base, few.ranges, box)
    A, size = _weighted(rows, masses), float(few.base.mean())
    if few.start is None:
        T = invertible_whitener(few.X)[0]
        Y = masses[:, None] / size * (rows @ T)
        start = active_set.guess(Y, T.T @ to_floats(target)[:, 0] / size, ranges)
    else:  # powers of two keep the rationals short, and from so near a start they do as well
        T = np.diag(2.0 ** -np.frexp(column_sizes(few.X))[1].astype(float))
        Y, slack = masses[:, None] / size * (rows @ T), masses[n:, None] * rows[n:]
        start = np.r_[
            few.start, -slack @ (few.X.T @ (few.base * few.start)) / (slack**2).sum(axis=1)
        ]
        start = np.clip(np.nan_to_num(start), *ranges.floats)
    omega, ray = active_set.nearest(A, target, ranges, start, Y, T)
    if ray is not None:
        return Witness([], unit_length(ray.entries()), [])
    omega, lam = _off_the_ends(rows, to_matrix(masses).entries(), ranges, omega)
    return Witness(omega[:n], lam or [fmpq(0)] * m, [])


def _with_slack_rows(
    X: Array, base: Array, ranges: Ranges, box: Box
) -> tuple[Array, Array, Ranges, fmpq_mat]:
    """The rows, their base weights and their ranges, and the fixed totals that they must give."""
    loose = [j for j, (low, high) in enumerate(box) if low is None or low != high]
    # Powers of two give the new unknowns the size of weights, and round nothing.
    mass = 2.0 ** np.round(np.log2(base.sum()))
    units = 2.0 ** np.frexp(np.abs(X).T @ (base / base.sum()))[1][loose]
    sizes = to_matrix(mass * units).entries()
    lows, highs = (
        [
            None if box[j][side] is None else box[j][side] / size
            for j, size in zip(loose, sizes, strict=True)
        ]
        for side in (0, 1)
    )
    target = [fmpq(0) if j in loose else low for j, (low, _) in enumerate(box)]
    return (
        np.vstack([X, -units[:, None] * np.eye(len(box))[loose]]),
        np.append(base, [mass] * len(loose)),
        Ranges(ranges.lows + lows, ranges.highs + highs),
        to_column(target),
    )


def _weighted(X: Array, base: Array) -> fmpq_mat:
    (n, m), d = X.shape, to_matrix(base).entries()
    return fmpq_mat(n, m, [x * d[i // m] for i, x in enumerate(to_matrix(X).entries())])


def _off_the_ends(
    X: Array, base: Sequence[fmpq], ranges: Ranges, omega: list[fmpq]
) -> tuple[list[fmpq], list[fmpq] | None]:
    """Move feasible weights off every end that they can leave. λ pins those that cannot."""
    movable = [
        i for i in range(len(X)) if ranges.lows[i] is None or ranges.lows[i] != ranges.highs[i]
    ]
    free = [i for i in movable if not ranges.is_at_an_end(i, omega[i])]
    if len(free) == len(movable):
        return omega, None
    # The directions in which ω can move form a cone, so the rest is a question about a hull.
    signs = [-1 if omega[i] == ranges.highs[i] else 1 for i in movable]
    cone = hull_witness(np.vstack([np.array(signs)[:, None] * X[movable], -X[free]]))
    move = {i: sign * d for i, sign, d in zip(movable, signs, cone.omega, strict=False)}
    for i, back in zip(free, cone.omega[len(movable) :], strict=True):
        move[i] -= back
    steps = [move[i] / base[i] for i in movable]
    longest = ranges.longest_step(movable, omega, steps)
    length = fmpq(1, 2) ** (longest**-1).ceil().bit_length()  # a power of two, short of the end
    moved = list(omega)
    for i, step in zip(movable, steps, strict=True):
        moved[i] += length * step
    return moved, cone.lam


class _Projection:
    """Finds the reachable totals that are nearest to given ones, and keeps the λ that shows it.

    The fixed totals are held by a metric so heavy that they miss by about `_HEAVY`⁻².

    Attributes
    ----------
    lam, reach : After a call that found a distance, no weights have Σ d_i ω_i λ'X_i above `reach`.
    """

    def __init__(self, few: FewRows, fixed: list[fmpq]) -> None:
        self.X, self.base, self.ranges, self.fixed = few.X, few.base, few.ranges, fixed
        self.settled = to_column(few.settled)
        self.lam: list[fmpq] = []
        self.reach = fmpq(0)

    def __call__(self, point: list[fmpq]) -> list[fmpq]:
        X, p, target = self.X, len(self.fixed), to_column(self.fixed + point) - self.settled
        A, size = _weighted(X, self.base), float(self.base.mean())
        Y = self.base[:, None] / size * X
        units = np.r_[np.full(p, np.abs(X).max() * _HEAVY_IN_FLOATS), np.ones(len(point))]
        units /= np.abs(X).max() or 1.0
        start = active_set.guess(Y * units, to_floats(target)[:, 0] * units / size, self.ranges)
        metric = np.diag(np.r_[np.full(p, _HEAVY), np.ones(len(point))])
        whitened = Y @ invertible_whitener(X)[0]
        omega, lam = active_set.nearest(
            A, target, self.ranges, start, whitened, metric, to_the_end=True
        )
        totals = fmpq_mat(1, len(omega), omega) * A + self.settled.transpose()
        if lam is not None:
            self.lam, self.reach = lam.entries(), (totals * lam)[0, 0]
        reached = totals.entries()[p:]
        return list(map(_simple, reached)) if p else reached

    @property
    def simple_lam(self) -> list[fmpq]:
        lam = unit_length(self.lam)
        return list(map(_simple, lam)) if self.fixed else lam


def _simple(x: fmpq) -> fmpq:
    """The simplest fraction within about `_HEAVY`⁻¹, which removes the heavy metric's error."""
    return to_rational(to_fractions([x])[0].limit_denominator(int(_HEAVY**0.5)))
