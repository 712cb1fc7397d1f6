"""The exact verdict on all the rows, with rational arithmetic on a few of them.

The other rows rest at float weights, whose totals are exact. The small problem of the working rows
gives weights, a λ, or both. If some resting row could do better along that λ, or is at an end of
the domain and outside the span of the working rows that have room, it joins them. Otherwise the
small witness holds for all the rows; `gelcvx.checker.hull` has the argument.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat

from gelcvx.arrays import Array, Index
from gelcvx.checker import exact
from gelcvx.checker.exact import Signs
from gelcvx.checker.matrices import dense
from gelcvx.checker.reading import dot
from gelcvx.checker.rows import RangedRows, Weights
from gelcvx.checker.targets import ClaimedTarget, read_target
from gelcvx.divergences.convex import Ends
from gelcvx.inner.feasibility import guesses
from gelcvx.inner.feasibility.active_set import Ranges
from gelcvx.inner.feasibility.general import FewRows, exact_fixed_totals, general_witness
from gelcvx.inner.feasibility.witnesses import Witness, hull_witness, unit_length
from gelcvx.inner.statement import HULL, Statement
from gelcvx.numerics.rationals import inside, to_end, to_matrix, to_rational

#: Gives a verdict in floats on some rows, when the others have the given weights, and perhaps a λ.
#: The last argument says whether the problem is already known to be infeasible.
FirstVerdict = Callable[[Index, Array, bool], Array | None]


@dataclass(frozen=True, eq=False)
class SmallWitness:
    """λ with its sign in every row; and unless it shows that there are none, feasible weights.

    Those are `omega` in the `listed` rows. The others rest as λ and the `rule` say.
    """

    rows: RangedRows
    lam: list[fmpq]
    signs: Signs
    listed: Sequence[int] = ()
    omega: Sequence[fmpq] = ()
    rule: Sequence[float] = (0.0,)

    @cached_property
    def off_the_face(self) -> Any:
        """The rows that λ pins at an end of the domain."""
        return self.rows.at_the_domain(self.signs)

    @property
    def is_feasible(self) -> bool:
        """Whether any weights but ω = 0 meet the constraints."""
        only_zero = self.rows.domain[0] == 0 and np.all(self.off_the_face & (self.signs < 0))
        return len(self.listed) > 0 and not only_zero

    @cached_property
    def resting(self) -> Weights:
        return self.rows.resting(self.signs, self.rule).without(list(self.listed))

    @cached_property
    def with_room(self) -> list[int]:
        """The listed rows that are strictly inside their ranges."""
        pairs = zip(self.listed, self.omega, strict=True)
        return [i for i, w in pairs if inside(w, *self.rows.range_of(i))]

    @cached_property
    def waiting(self) -> Any:
        """The rows that rest at an end of the domain, though λ does not pin them."""
        return self.rows.at_the_domain(self.resting.sides) & (self.signs == 0)

    def totals(self) -> list[fmpq]:
        listed = list(self.listed)
        masses = [
            to_rational(d) * w for d, w in zip(self.rows.base[listed], self.omega, strict=True)
        ]
        own = fmpq_mat(1, len(listed), masses) * to_matrix(dense(self.rows.X[listed]))
        return [a + b for a, b in zip(own.entries(), self.rows.totals(self.resting), strict=True)]


def is_about_the_hull(statement: Statement, domain: Ends) -> bool:
    return domain == HULL and statement.is_homogeneous


def ranged_rows(statement: Statement, domain: Ends) -> RangedRows:
    rows, n = statement.rows, statement.matrix.shape[0]
    bounds = np.broadcast_to(-np.inf, n), np.broadcast_to(np.inf, n)
    if rows.bounded:
        bounds = rows.lower, rows.upper
    return RangedRows(
        statement.with_lead.values, rows.base, bounds, (to_end(domain[0]), to_end(domain[1]))
    )


def held_columns(statement: Statement, totals: Sequence[fmpq]) -> list[int]:
    """The columns of the form whose totals cannot move from these."""
    lead, target = int(statement.normalize), _claimed_target(statement)
    free = [False] * lead + target.free_totals(totals[lead:])
    return [j for j in statement.columns if not free[j]]


def _claimed_target(statement: Statement) -> ClaimedTarget:
    return read_target(statement.target.claim(), len(statement.names))


class Search:
    """Grows the working set until its witness holds for all the rows."""

    def __init__(self, statement: Statement, domain: Ends) -> None:
        self.statement, self.rows = statement, ranged_rows(statement, domain)
        self.is_hull, (n, m) = is_about_the_hull(statement, domain), self.rows.X.shape
        self.lam, self.signs = [fmpq(0)] * m, np.zeros(n, dtype=np.int8)
        self.rule, self.working = [0.0], np.arange(n)

    @cached_property
    def scaled(self) -> guesses.ScaledRows:
        return guesses.ScaledRows(self.statement.form.X)

    def run(self, hint: Array | None, first_verdict: FirstVerdict | None) -> SmallWitness:
        """`hint` is a λ, on the columns of the form, that may separate."""
        if separated := self._if_separated_by(hint):
            return separated
        hint = self._choose_rows()
        while True:
            ray, separated = None, self._if_separated_by(hint)
            if first_verdict is not None:
                ray = first_verdict(self.working, self._other_weights(), separated is not None)
            if separated := separated or self._if_separated_by(ray):
                return separated
            resting = self.rows.resting(self.signs, self.rule)
            small = self._solve(resting, hint)
            if (found := self._for_all_rows(small, resting)) is not None:
                return found
            hint = None

    def _other_weights(self) -> Array:
        """Those of the resting rows, which for the hull are all 0."""
        if self.is_hull:
            return np.zeros(len(self.signs))
        return self.rows.resting(self.signs, self.rule).without(self.working).values

    def _choose_rows(self) -> Array | None:
        n, m = self.statement.form.X.shape
        if not m:
            self.working = self.working[:1]
        if not m or n <= guesses.batch_size(m):
            return None
        if self.is_hull:
            self.working, lam = guesses.for_the_hull(self.scaled)
            return lam
        mu = guesses.least_squares_multipliers(self.statement.form, self.rows)
        self.rule = [1.0, *map(float, self._on_all_columns(to_matrix(mu).entries()))]
        resting = self.rows.resting(self.signs, self.rule)
        self.working = guesses.for_ranges(self.scaled, self.rows, resting, mu)
        return mu

    def _on_all_columns(self, lam: Sequence[fmpq]) -> list[fmpq]:
        given = dict(zip(self.statement.columns, lam, strict=True))
        return [given.get(j, fmpq(0)) for j in range(len(self.lam))]

    def _if_separated_by(self, hint: Array | None) -> SmallWitness | None:
        if hint is None or not (np.isfinite(hint).all() and hint.any()):
            return None
        with np.errstate(all="ignore"):
            if self.is_hull and self.statement.form.X.apply(hint).max() >= 0:
                return None  # if that is only rounding, the working set will find another λ
        lam = self._on_all_columns(unit_length(to_matrix(hint).entries(), exactly=False))
        signs = exact.signs(self.rows.X, lam)
        separates = np.all(signs < 0) if self.is_hull else self._margin(lam, signs) > 0
        return SmallWitness(self.rows, lam, signs) if separates else None

    def _margin(self, lam: list[fmpq], signs: Signs) -> int:
        """The sign of (the least λ's that the target allows) − (the most that weights can give)."""
        if not self.rows.has_ends(signs):
            return -1
        if self.is_hull:
            return 0
        reach, lead = (
            dot(lam, self.rows.totals(self.rows.reaching(signs))),
            self.statement.normalize,
        )
        if lead:
            reach -= lam[0] * exact_fixed_totals(self.statement)[0]
        return _claimed_target(self.statement).compare_support(lam[lead:], reach)

    def _solve(self, resting: Weights, hint: Array | None) -> Witness:
        """The problem of the working rows alone."""
        statement, working = self.statement, self.working
        X, base = dense(statement.form.X.values[working]), self.rows.base[working]
        if self.is_hull:
            found = hull_witness(X, hint)
            pairs = zip(found.omega, to_matrix(base).entries(), strict=True)
            return Witness([mass / d for mass, d in pairs], found.lam, found.face)
        settled = self.rows.totals(resting.without(working))
        lows, highs = zip(*map(self.rows.range_of, working), strict=True)
        start = resting.values[working] if len(self.rule) > 1 and hint is not None else None
        few = FewRows(
            X, base, Ranges(list(lows), list(highs)), [settled[j] for j in statement.columns], start
        )
        return general_witness(statement, few)

    def _for_all_rows(self, small: Witness, resting: Weights) -> SmallWitness | None:
        """The witness, or None if the working set or λ had to change."""
        if any(small.lam):
            lam, signs = self._keeping_the_pins(self._on_all_columns(small.lam))
            if (margin := self._margin(lam, signs)) > 0:
                return SmallWitness(self.rows, lam, signs)
            low, high = self.rows.ends
            could_move = (signs != 0) & (signs != resting.sides) & (low < high)
            if margin < 0 and self._add(could_move, lam):
                return None
            self.lam, self.signs = lam, signs
            if not small.omega:
                could_move[self.working] = False
                # If no resting row moves, λ shows for all rows what it does for the working ones.
                return None if could_move.any() else SmallWitness(self.rows, lam, signs)
        listed = self.working.tolist()
        witness = SmallWitness(self.rows, self.lam, self.signs, listed, small.omega, self.rule)
        if witness.waiting.any():
            held = self.statement.columns
            if not self.statement.is_fixed.all():
                held = held_columns(self.statement, witness.totals())
            spanning = dense(self.rows.X[witness.with_room])
            if self._add(self.rows.outside_the_span(spanning, witness.waiting, held), self.lam):
                return None
        return witness

    def _keeping_the_pins(self, lam: list[fmpq]) -> tuple[list[fmpq], Signs]:
        """λ, plus so much of the earlier λ that the rows which that pinned keep their signs."""
        factor, pinned = fmpq(0), self.signs != 0
        while True:
            total = unit_length(
                [new + factor * old for new, old in zip(lam, self.lam, strict=True)]
            )
            signs = exact.signs(self.rows.X, total)
            if np.array_equal(signs[pinned], self.signs[pinned]):
                return total, signs
            factor = 16 * (factor + 1) ** 2

    def _add(self, wanted: Any, lam: list[fmpq]) -> bool:
        """Let some of those rows join the working set. Returns whether there were any."""
        wanted[self.working] = False
        if not len(rows := np.flatnonzero(wanted)):
            return False
        direction = exact.as_direction(lam)[self.statement.columns] * self.scaled.scales
        urgency = np.nan_to_num(np.abs(self.scaled.products(direction)[rows]))
        count = max(self.scaled.batch // 2, len(self.working) // 2)
        self.working = np.union1d(self.working, guesses.most_urgent(rows, urgency, count))
        return True
