"""Bounds on Q for a problem with bounds on its weights, or a target that is not a point.

The float solution shows which inequalities bind. Weights that meet those exactly, and λ as it is,
leave a gap of second order in the solution's error.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from flint import arb, fmpq

from gelcvx.arrays import Array
from gelcvx.checker.targets import ClaimedTarget, read_target
from gelcvx.expressions import balls
from gelcvx.inner.enclosure.bounds import BITS, ProvedBounds, outer_end
from gelcvx.inner.enclosure.exact_conjugates import ExactConjugates, clip, margin
from gelcvx.inner.enclosure.refinement import Equations
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.inner.feasibility.general import exact_fixed_totals, weight_ranges
from gelcvx.inner.methods.candidate import Candidate
from gelcvx.inner.statement import Statement
from gelcvx.numerics.rationals import (
    independent_columns,
    inside,
    to_column,
    to_matrix,
    to_rational,
)

_BITS = BITS[0]
#: Infeasible weights are moved toward feasible ones by the share 2⁻ᵏ, for each k in turn.
_SHARES = (90, 70, 55, 45, 35, 25, 15, 5, 0)


def bounds_with_inequalities(
    statement: Statement, pair: ExactConjugates, found: Candidate, verdict: HullCertificate | None
) -> ProvedBounds | None:
    """Without a `verdict`, None unless the solution leads to strictly feasible weights."""
    problem = _Exact(statement, pair)
    usable = np.isfinite(found.lam).all() and np.isfinite(found.omega).all() and len(found.totals)
    anchor = None
    if verdict is not None:
        anchor = [to_rational(w) for w in verdict.raw_weights] or [fmpq(0)] * len(found.omega)
    omega = problem.feasible_weights(found, anchor) if usable else anchor
    if omega is None:
        return None
    lam = to_matrix(found.lam if usable else np.zeros(len(found.lam))).entries()
    if verdict is not None and any(verdict.multipliers):
        # Along the verdict's λ, the dual tends to the cost of the rows that it pins.
        ray = [to_rational(verdict.multipliers[j]) for j in statement.columns]
        least = min(abs(v) for v in (problem.equations.rows * to_column(ray)).entries() if v)
        lam = [x + r * 2**_BITS / least for x, r in zip(lam, ray, strict=True)]
    with balls.precision(3 * _BITS):
        bounds = problem.evaluate(lam, omega)
        if bounds.lower == -np.inf:  # λ = 0 always gives a bound
            bounds = problem.evaluate([fmpq(0)] * len(lam), omega)
    return bounds


@dataclass(frozen=True, eq=False)
class _Exact:
    """A statement's form in rationals."""

    statement: Statement
    pair: ExactConjugates

    @cached_property
    def fixed(self) -> list[fmpq]:
        return exact_fixed_totals(self.statement)

    @cached_property
    def equations(self) -> Equations:
        X = self.statement.form.X.dense()
        return Equations(X, self.statement.rows.base, to_column([fmpq(0)] * X.shape[1]))

    @cached_property
    def target(self) -> ClaimedTarget | None:
        """The target of the totals that are not fixed."""
        rest, count = self.statement.form.totals.rest, self.equations.X.shape[1] - len(self.fixed)
        return None if rest is None else read_target(rest.claim(), count)

    def totals(self, omega: list[fmpq]) -> list[fmpq]:
        return (-self.equations.shortfall(omega)).entries()

    def is_feasible(self, omega: list[fmpq], anchor: list[fmpq] | None) -> bool:
        """A weight may be at an end of F's domain only where the anchor is too."""
        ranges, ends = weight_ranges(self.statement, self.pair.F.domain), self.pair.weight_ends
        for i, (w, low, high) in enumerate(zip(omega, ranges.lows, ranges.highs, strict=True)):
            within = (low is None or low <= w) and (high is None or w <= high)
            if not within or not (inside(w, *ends) or (anchor is not None and w == anchor[i])):
                return False
        s, p = self.totals(omega), len(self.fixed)
        return s[:p] == self.fixed and (self.target is None or self.target.allows(s[p:]))

    def feasible_weights(self, found: Candidate, anchor: list[fmpq] | None) -> list[fmpq] | None:
        """Weights near the solution's. `anchor` is feasible, and as far inside as any."""
        form, ends, p = self.statement.form, self.pair.weight_ends, len(self.fixed)
        omega = clip(to_matrix(found.omega).entries(), ends, margin(_BITS))
        with np.errstate(all="ignore"):
            ease = form.rows.jet(
                self.pair.G, form.rows.knots(self.pair.F), form.X.apply(found.lam)
            )[2]
        for i, w in enumerate(anchor or []):
            if not inside(w, *ends):
                omega[i], ease[i] = w, 0.0
        wanted = dict(enumerate(self.fixed))
        binding = dict(wanted)
        if (rest := form.totals.rest) is not None:
            optimum = rest.exact_optimum(found.lam[p:], found.totals[p:])
            binding |= {p + j: total for j, total in optimum.items()}
        for totals in (binding, wanted):
            moved = self._meeting(totals, omega, ease)
            if moved is not None and self.is_feasible(moved, anchor):
                return moved
        if anchor is None or moved is None:
            return anchor
        for exponent in _SHARES:
            mixed = [w + (a - w) / 2**exponent for w, a in zip(moved, anchor, strict=True)]
            if self.is_feasible(mixed, anchor):
                return mixed
        return anchor

    def _meeting(
        self, totals: dict[int, fmpq], omega: list[fmpq], ease: Array
    ) -> list[fmpq] | None:
        """ω, changed on a few rows that are free to move, so that it has these totals."""
        X, columns = self.equations.X, list(totals)
        if not columns:
            return omega
        free = to_matrix(X[ease > 0][:, columns])
        columns = [columns[j] for j in independent_columns(free.transpose() * free)]
        if not columns:
            return omega
        target = to_column([totals[j] for j in columns])
        return Equations(X[:, columns], self.equations.counts, target).corrected(omega, ease)

    def evaluate(self, lam: list[fmpq], omega: list[fmpq]) -> ProvedBounds:
        """The dual at λ and the primal at ω."""
        equations, rows, p = self.equations, self.statement.rows, len(self.fixed)
        v = (equations.rows * to_column(lam)).entries()
        points, beyond = list(v), [fmpq(0)] * len(v)
        for side, knots, bounds in zip(
            (-1, 1), rows.knots(self.pair.F), (rows.lower, rows.upper), strict=True
        ):
            for i in np.flatnonzero(np.isfinite(knots)):
                if side * (v[i] - (knot := to_rational(knots[i]))) > 0:
                    points[i], beyond[i] = knot, (v[i] - knot) * to_rational(bounds[i])
        G, F, maximisers = self.pair.bounds(points, omega, _BITS)
        dual = arb(sum((x * t for x, t in zip(lam, self.fixed, strict=False)), fmpq(0)))
        dual -= sum(equations.weighted(G), arb(0)) + sum(equations.weighted(beyond), fmpq(0))
        primal = sum(equations.weighted(F), arb(0))
        if self.target is not None:
            dual += self.target.reward(lam[p:])
            primal += self.target.cost(self.totals(omega)[p:])
        lower, upper = outer_end(dual, -1, _BITS), outer_end(primal, 1, _BITS)
        return ProvedBounds(
            lower, upper, lam, omega, maximisers, _BITS, points if rows.bounded else None
        )
