"""The problem that a claim is about.

Write X_i for U_i, with a leading 1 if `normalize`, and d_i for the base weight of row i. The totals
are s = Σ d_i ω_i X_i. The leading one must be Σ d_i, and the others must be allowed by the target.
Each ω_i must be within its bounds. A claim with no "problem" has whole-number base weights, the
target 0 and no bounds.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
from flint import arb, fmpq, fmpq_mat

from gelcvx.arrays import Array
from gelcvx.checker import exact
from gelcvx.checker.matrices import Matrix, dense, divided, largest, with_ones, with_row
from gelcvx.checker.reading import (
    Claim,
    End,
    inside,
    numbers,
    rational,
    rational_matrix,
    require,
    times,
    unpacked,
)
from gelcvx.checker.redundancy import REDUNDANCY, is_combination, misses
from gelcvx.checker.rows import RangedRows
from gelcvx.checker.targets import ClaimedTarget, read_target


def kept_columns(redundant: Mapping[str, Sequence[float]], U: Matrix) -> list[int]:
    """Check that each redundant column is the stated combination, to a share of each row's size."""
    dropped = [int(j) for j in redundant]
    require(all(0 <= j < U.shape[1] for j in dropped), "a redundant column does not exist")
    kept = [j for j in range(U.shape[1]) if j not in dropped]
    if dropped:
        scaled = _scaled(U)
        allowed, others = REDUNDANCY * largest(scaled, axis=1), scaled[:, kept]
        for j, coefficients in zip(dropped, redundant.values(), strict=True):
            a = np.array(coefficients, dtype=float)
            require(a.shape == (len(kept),), f"column {j} has the wrong number of coefficients")
            errors = misses(dense(scaled[:, [j]])[:, 0], others, a)
            require(np.all(errors <= allowed), f"column {j} is not redundant")
    return kept


def require_rounding_error(
    redundant: Mapping[str, Sequence[float]], U: Matrix, unmet: Collection[int]
) -> None:
    """Weights may leave a column's constraint unmet only if rounding error is all that it adds."""
    if not unmet:
        return
    scaled, dropped = _scaled(U), [int(j) for j in redundant]
    others = scaled[:, [j for j in range(U.shape[1]) if j not in dropped]]
    for j, coefficients in zip(dropped, redundant.values(), strict=True):
        if j in unmet:
            column, a = dense(scaled[:, [j]])[:, 0], np.array(coefficients, dtype=float)
            require(is_combination(column, others, a), f"column {j} is not redundant")


def _scaled(U: Matrix) -> Matrix:
    """The columns to which a claim's coefficients refer."""
    sizes = largest(U, axis=0)
    return divided(U, np.where(sizes > 0, sizes, 1.0))


class ClaimedProblem:
    """The problem of a claim, with its multipliers λ. Rationals for each row come on demand."""

    def __init__(self, claim: Claim, U: Matrix) -> None:
        n, m = U.shape
        require(claim["shape"] == [n, m], f"the data are {n} × {m}, not {claim['shape']}")
        require(isinstance(claim["normalize"], bool), "normalize must be true or false")
        self.lead = lead = int(claim["normalize"])
        self.base_weights, self.bounds, self.target = _read_problem(claim)
        self.U, self.matrix = U, with_ones(U) if lead else U
        self.redundant, self.dropped = claim["redundant"], {}
        require(isinstance(self.redundant, dict), "the redundant columns must be a mapping")
        if self.redundant:
            equalities, places = self._equalities
            kept = kept_columns(self.redundant, equalities)
            self.dropped = {j: place for j, place in enumerate(places) if j not in kept}
        require(None not in self.dropped.values(), "Σ d_i ω_i = Σ d_i cannot be left out")
        self.lam = numbers(claim["multipliers"], lead + m, "multipliers")
        unused = not any(self.lam[lead + place] for place in self.dropped.values())
        require(unused, "λ uses a dropped column")

    @cached_property
    def _equalities(self) -> tuple[Matrix, list]:
        """The matrix whose columns may be redundant, and where each of them stands in U.

        It has the columns whose totals are fixed. If those are not all 0, it has their targets
        over Σ d_i as one more row, and with `normalize` a first column of ones.
        """
        places = [j for j, value in enumerate(self.target.fixed) if value is not None]
        columns = self.U[:, places]
        if not any(self.target.fixed[j] for j in places):
            return columns, places
        total = math.fsum(self.base_weights.tolist())
        means = [1.0] * self.lead + [float(x) / total for x in self.target.fixed if x is not None]
        columns = with_ones(columns) if self.lead else columns
        return with_row(columns, np.array(means)), [None] * self.lead + places

    @cached_property
    def total_weight(self) -> fmpq:
        return exact.totals(np.ones((len(self.base_weights), 1)), self.base_weights)[0]

    @cached_property
    def base(self) -> list[fmpq]:
        return list(map(rational, self.base_weights.tolist()))

    @cached_property
    def X(self) -> fmpq_mat:
        return rational_matrix(dense(self.matrix))

    @cached_property
    def v(self) -> list[fmpq]:
        """λ'X_i."""
        return times(self.X, self.lam)

    def bound(self, side: int, i: int) -> End:
        """Row i's lower (0) or upper (1) bound."""
        return None if np.isinf(bound := self.bounds[side][i]) else rational(bound)

    def rows(self, domain: tuple[End, End]) -> RangedRows:
        for bounds in self.bounds:
            if len(finite := bounds[np.isfinite(bounds)]):
                within = all(inside(rational(x), *domain) for x in (finite.min(), finite.max()))
                require(within, "a bound is outside the domain of the weights")
        return RangedRows(self.matrix, self.base_weights, self.bounds, domain)

    def _of_the_lead(self) -> fmpq:
        return self.lam[0] * self.total_weight if self.lead else fmpq(0)

    def compare_support(self, x: fmpq) -> int:
        """The sign of (the least λ's over the allowed totals) − x."""
        return self.target.compare_support(self.lam[self.lead :], x - self._of_the_lead())

    def reward(self) -> arb:
        """The least λ's + h(s)."""
        return self.target.reward(self.lam[self.lead :]) + self._of_the_lead()

    def allows_zero(self) -> bool:
        """Whether ω = 0 meets the bounds and the target."""
        within = bool(np.all(self.bounds[0] <= 0) and np.all(self.bounds[1] >= 0))
        return within and not self.lead and self.target.allows([fmpq(0)] * len(self.target.fixed))

    def held_columns(self, sums: Sequence[fmpq]) -> list[int]:
        """The columns whose totals cannot move from these."""
        free = [False] * self.lead + self.target.free_totals(sums[self.lead :])
        return [j for j, is_free in enumerate(free) if not is_free]

    def require_redundant(self, unmet: Collection[int]) -> None:
        if unmet:
            require_rounding_error(self.redundant, self._equalities[0], unmet)

    def _with_dropped_met(self, sums: Sequence[fmpq]) -> list[fmpq]:
        places = set(self.dropped.values())
        return [self.target.fixed[j] if j in places else x for j, x in enumerate(sums[self.lead :])]

    def require_totals(self, sums: Sequence[fmpq]) -> bool:
        """Require them to meet every constraint that was kept. Returns whether they meet all."""
        s = self._with_dropped_met(sums)
        met = self.target.allows(s) and (not self.lead or sums[0] == self.total_weight)
        require(met, "the weights do not meet the moment constraint")
        unmet = [j for j, place in self.dropped.items() if s[place] != sums[self.lead + place]]
        self.require_redundant(unmet)
        return not unmet

    def require_met(self, omega: Sequence[fmpq]) -> tuple[fmpq, bool]:
        """The same for a weight in every row. Returns h at their totals too."""
        for side, sign in enumerate((-1, 1)):
            for i in np.flatnonzero(np.isfinite(self.bounds[side])).tolist():
                require(sign * (omega[i] - self.bound(side, i)) <= 0, "a weight is out of bounds")
        mass = [d * w for d, w in zip(self.base, omega, strict=True)]
        sums = (fmpq_mat(1, len(mass), mass) * self.X).entries()
        complete = self.require_totals(sums)
        return self.target.cost(self._with_dropped_met(sums)), complete


def _read_problem(claim: Claim) -> tuple[Array, tuple[Array, Array], ClaimedTarget]:
    """The base weights, the lower and the upper bounds, and the target."""
    (n, m), counts, problem = claim["shape"], claim["frequency_weights"], claim.get("problem")
    lower, upper = np.broadcast_to(-np.inf, n), np.broadcast_to(np.inf, n)
    if problem is None:
        target = {"kind": "between", "low": ["0"] * m, "high": ["0"] * m}
        base = np.ones(n) if counts is None else _frequency_weights(counts, n)
    else:
        require(counts is None, "a claim cannot have both frequency and base weights")
        target, base = problem["target"], unpacked(problem["base_weights"], n, "base weights")
        if problem["bounds"] is not None:
            lower, upper = (unpacked(side, n, "bounds") for side in problem["bounds"])
    require(np.all((base > 0) & (base < np.inf)), "a frequency or base weight is not positive")
    require(np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)), "the bounds cross")
    return base, (lower, upper), read_target(target, m)


def _frequency_weights(counts: Sequence[int], n: int) -> Array:
    require(isinstance(counts, list) and len(counts) == n, f"there must be {n} frequency weights")
    base = np.array(counts, dtype=float)
    require(base.shape == (n,) and base.tolist() == counts, "a frequency weight is no float")
    return base


def describe_constraints(claim: Claim, names: Sequence[str]) -> str:
    if "problem" in claim:
        return _describe_problem(claim, names)
    counts = claim["frequency_weights"]
    c, total = ("", "n") if counts is None else ("c_i ", f"Σ c_i = {sum(counts)}")
    text = f"Σ {c}ω_i U_i = 0"
    if claim["normalize"]:
        text += f" and Σ {c}ω_i = {total}"
    return text if counts is None else f"{text} (c: the frequency weights in the file)"


def _describe_problem(claim: Claim, names: Sequence[str]) -> str:
    base, (lower, upper), target = _read_problem(claim)
    parts = [f"{target.describe(names)}, for the totals s = Σ d_i ω_i U_i"]
    if claim["normalize"]:
        parts.append("Σ d_i ω_i = Σ d_i")
    if np.any(lower != lower[0]) or np.any(upper != upper[0]):
        parts.append("each ω_i within its bounds in the file")
    elif np.isfinite([lower[0], upper[0]]).any():
        parts.append(f"{float(lower[0])!r} ≤ ω_i ≤ {float(upper[0])!r}")
    weights = "d: the base weights in the file"
    if np.all(base == base[0]):
        weights = f"d_i = {float(base[0])!r}"
    return f"{'; '.join(parts)} ({weights})"


def describe_dropped(claim: Claim, names: Sequence[str], harmless: bool) -> list[str]:
    if harmless or not claim["redundant"]:
        return []
    if "problem" in claim:
        fixed = _read_problem(claim)[2].fixed
        lead = ["1"] * (claim["normalize"] and any(fixed))
        names = lead + [name for name, x in zip(names, fixed, strict=True) if x is not None]
    dropped = ", ".join(names[int(j)] for j in claim["redundant"])
    return [f"This leaves out {dropped}, which the other columns give to 2^-40 in every row."]
