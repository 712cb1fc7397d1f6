"""How little must give way for weights to exist: one linear program, on a working set of rows.

The program may widen the target by t·scale, and may choose a common floor or cap for the weights.
At its optimum almost every weight is at the end of its range that λ'X_i points to. A subsample
gives a rough λ. The rows that are far from its plane are put at those ends, and the program is
solved on the others. Any row that then points the other way joins them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd

from gelcvx.arrays import Array, Index
from gelcvx.divergences.convex import Ends
from gelcvx.inner.feasibility.guesses import ScaledRows, most_urgent, spread_out
from gelcvx.inner.statement import Statement
from gelcvx.numerics.solvers import run_solver

#: Up to so many rows, and so many more for each column, the program takes them all at once.
_ALL_AT_ONCE, _FOR_EACH_COLUMN = 3000, 30
#: The totals may miss, at these ever higher prices, so that every working set has a solution.
_PRICES_OF_A_MISS = (1e4, 1e7, 1e10)
#: A miss, or a scaled λ'X_i, counts as 0 under this.
_NOTHING = 1e-9
_SETTINGS: dict[str, dict[str, Any]] = {
    cp.HIGHS: {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    cp.CLARABEL: {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11},
}


class Optimum(NamedTuple):
    """The widening, floor and cap are NaN unless they were free. λ is on the columns of (1, U)."""

    widening: Any
    floor: float
    cap: float
    lam: Array
    miss: float
    totals: Array


@dataclass(frozen=True, eq=False)
class Reach:
    """Minimises the widening if there is a `scale`, or else the free ones of cap − floor.

    With `each_within`, every total has its own widening of at most that, and their sum is least.
    """

    statement: Statement
    domain: Ends
    scale: Array | None = None
    free_floor: bool = False
    free_cap: bool = False
    each_within: float | None = None

    def solve(self) -> Optimum | None:
        """None if the program has no optimum, or the solver finds none."""
        return replace(self, statement=self._merged())._solve()

    def _merged(self) -> Statement:
        """Rows that are the same, and have the same bounds, as one. They can share a weight."""
        statement, (n, m) = self.statement, self.statement.matrix.shape
        mix = np.cos(np.arange(1.0, m + 1)) / statement.matrix.scales(statement.rows.base)
        keys = pd.DataFrame(dict(enumerate([statement.matrix.apply(mix), *self._ends])))
        groups = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
        first = np.unique(groups, return_index=True)[1]
        if len(first) == n:
            return statement
        base = np.bincount(groups, statement.rows.base).astype(float)
        rows = replace(statement.rows.subset(first), base=base)
        return replace(statement, matrix=statement.matrix.rows(first), rows=rows)

    def _solve(self) -> Optimum | None:
        X, (low, high) = self.statement.with_lead, self._ends
        scaled, (n, m) = ScaledRows(X), X.shape
        size = max(_ALL_AT_ONCE + _FOR_EACH_COLUMN * m, int((n * m**0.5) ** (2 / 3)))
        working, sides = scaled.everything, np.zeros(n)
        if n > 2 * size:
            working, sides = self._first_rows(scaled, size)
        prices = list(_PRICES_OF_A_MISS)
        while prices:
            if (found := self._on(working, sides, scaled.scales, prices[0])) is not None:
                v = scaled.products(found.lam * scaled.scales)
                wrong = (np.abs(v) > _NOTHING) & (np.sign(v) != sides) & (low < high)
                wrong[working] = False
                if len(rows := np.flatnonzero(wrong)):
                    working = np.union1d(working, most_urgent(rows, np.abs(v[rows]), len(working)))
                    continue
                if found.miss < _NOTHING * n:
                    return found
            prices.pop(0)
        return None

    @property
    def _ends(self) -> tuple[Array, Array]:
        """Each row's range, with the domain's end in the place of a free floor or cap."""
        n, (low, high) = self.statement.matrix.shape[0], self.statement.rows.ends(self.domain)
        low = float(self.domain[0]) if self.free_floor else low
        high = float(self.domain[1]) if self.free_cap else high
        return np.broadcast_to(low, n), np.broadcast_to(high, n)

    def _first_rows(self, scaled: ScaledRows, size: int) -> tuple[Index, Array]:
        """The working rows, and the side of its range at which each other row rests: 0 for none."""
        statement, (low, high) = self.statement, self._ends
        sample = spread_out(scaled.everything, size)
        rows = statement.rows.subset(sample)
        rows = rows.scaled(rows.base.sum() / statement.rows.base.sum())
        rough = replace(
            self, statement=replace(statement, matrix=statement.matrix.rows(sample), rows=rows)
        )
        found = rough._on(
            np.arange(len(sample)), np.zeros(len(sample)), scaled.scales, _PRICES_OF_A_MISS[0]
        )
        v = np.zeros(len(low)) if found is None else scaled.products(found.lam * scaled.scales)
        sides = np.where(np.abs(v) > _NOTHING, np.sign(v), 0.0)
        has_floor, has_cap = np.isfinite(low) | self.free_floor, np.isfinite(high) | self.free_cap
        sides[(sides > 0) & ~has_cap] = -1.0
        sides[(sides < 0) & ~has_floor] = np.where(has_cap, 1.0, 0.0)[(sides < 0) & ~has_floor]
        if low[sides == 0].max(initial=-np.inf) > high[sides == 0].min(initial=np.inf):
            sides[(sides == 0) & has_floor] = -1.0  # their ranges have no weight in common
        doubt = np.where(sides == 0, 0.0, -sides * v)
        return most_urgent(scaled.everything, doubt, 2 * size), sides

    def _on(self, working: Index, sides: Array, scales: Array, price: float) -> Optimum | None:
        statement, lead = self.statement, int(self.statement.normalize)
        X, unit = statement.with_lead, float(statement.rows.base.mean())
        units = unit * scales  # of each total, which then has the size of n
        floor, cap = cp.Variable(), cp.Variable()
        reached, constraints = self._totals(working, sides, floor, cap)
        s, miss = cp.Variable(X.shape[1]), cp.Variable(X.shape[1])
        held = slice(None) if self.scale is not None else statement.columns
        link = (s + miss)[held] == cp.multiply(1 / units, reached)[held]
        if lead:
            constraints.append(s[0] == statement.total_weight / units[0])
        scale = np.zeros(len(statement.names)) if self.scale is None else self.scale
        step = float(np.max(scale / units[lead:])) or 1.0  # so that a widening of 1 is moderate
        widening = cp.Variable(nonneg=True)
        if self.each_within is not None:
            widening = cp.Variable(len(scale), bounds=[0, self.each_within * step])
        by = cp.multiply(widening, scale / step)
        constraints += statement.target.within(s[lead:], units[lead:], by)
        width = self.free_cap * cap - self.free_floor * floor
        objective = cp.sum(widening) if self.scale is not None else X.shape[0] * width
        program = cp.Problem(cp.Minimize(objective + price * cp.norm1(miss)), [link, *constraints])
        # A free floor or cap is a constraint for each row, and then the simplex method crawls.
        solver = cp.HIGHS if self.scale is not None and program.is_lp() else cp.CLARABEL
        if not run_solver(program, solver, **_SETTINGS[solver]).startswith(cp.OPTIMAL):
            return None
        lam = np.zeros(X.shape[1])
        lam[held] = link.dual_value / units[held]
        return Optimum(
            widening=np.nan if self.scale is None else widening.value / step,
            floor=float(floor.value) if self.free_floor else np.nan,
            cap=float(cap.value) if self.free_cap else np.nan,
            lam=lam,
            miss=np.abs(miss.value).max(),
            totals=(s.value * units)[lead:],
        )

    def _totals(
        self, working: Index, sides: Array, floor: cp.Variable, cap: cp.Variable
    ) -> tuple[cp.Expression, list[cp.Constraint]]:
        """Σ d_i ω_i X_i. The rows that rest at no end share one weight."""
        X, base, (low, high) = self.statement.with_lead, self.statement.rows.base, self._ends
        resting = np.ones(len(base), dtype=bool)
        resting[working] = False
        between = resting & (sides == 0)
        least, most = low[between].max(initial=-np.inf), high[between].min(initial=np.inf)
        omega = cp.Variable(len(working), bounds=[low[working], high[working]])
        shared = cp.Variable(bounds=[least, most])
        totals = X.rows(working).weighted(base[working]).T @ omega + shared * X.adjoint(
            base * between
        )
        constraints = []
        for side, is_free, common, ends, others in (
            (-1, self.free_floor, floor, low, high),
            (1, self.free_cap, cap, high, low),
        ):
            there = resting & (sides == side)
            if not is_free:
                totals = totals + X.adjoint(base * np.where(there, ends, 0.0))
                continue
            totals = totals + common * X.adjoint(base * there)
            constraints += [side * (omega - common) <= 0, side * (shared - common) <= 0]
            if np.isfinite(ends[0]):
                constraints.append(side * (common - ends[0]) <= 0)
            if np.isfinite(nearest := np.max(side * others)):
                constraints.append(side * common >= nearest)
        return totals, constraints
