"""The problem that a claim is about.

Write X_i for U_i, with a leading 1 if `normalize`, and d_i for the base weight of row i. The totals
are s = Σ d_i ω_i X_i. The leading one must be Σ d_i, and the others must be allowed by the target.
Each ω_i must be within its bounds. A claim with no "problem" has whole-number base weights, the
target 0 and no bounds.
"""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from flint import arb, fmpq, fmpq_mat

from gelcvx.arrays import Array
from gelcvx.checker.reading import Claim, End, ends, numbers, rational_matrix, require, times
from gelcvx.checker.redundancy import REDUNDANCY, is_combination, misses
from gelcvx.checker.targets import ClaimedTarget, read_target


def kept_columns(redundant: Mapping[str, Sequence[float]], U: Array) -> list[int]:
    """Check that each redundant column is the stated combination, to a share of each row's size."""
    dropped = [int(j) for j in redundant]
    require(all(0 <= j < U.shape[1] for j in dropped), "a redundant column does not exist")
    kept = [j for j in range(U.shape[1]) if j not in dropped]
    if dropped:
        scaled = _scaled(U)
        allowed = REDUNDANCY * np.abs(scaled).max(axis=1)
        for j, coefficients in zip(dropped, redundant.values(), strict=True):
            a = np.array(coefficients, dtype=float)
            require(a.shape == (len(kept),), f"column {j} has the wrong number of coefficients")
            errors = misses(scaled[:, j], scaled[:, kept], a)
            require(np.all(errors <= allowed), f"column {j} is not redundant")
    return kept


def require_rounding_error(
    redundant: Mapping[str, Sequence[float]], U: Array, unmet: Collection[int]
) -> None:
    """Weights may leave a column's constraint unmet only if rounding error is all that it adds."""
    if not unmet:
        return
    scaled = _scaled(U)
    others = np.delete(scaled, [int(j) for j in redundant], axis=1)
    for j, coefficients in redundant.items():
        if int(j) in unmet:
            a = np.array(coefficients, dtype=float)
            require(is_combination(scaled[:, int(j)], others, a), f"column {j} is not redundant")


def _scaled(U: Array) -> Array:
    """The columns to which a claim's coefficients refer."""
    sizes = np.abs(U).max(axis=0)
    return U / np.where(sizes > 0, sizes, 1.0)


class ClaimedProblem:
    """The problem of a claim, with its multipliers λ and the products v_i = λ'X_i."""

    def __init__(self, claim: Claim, U: Array) -> None:
        n, m = U.shape
        require(claim["shape"] == [n, m], f"the data are {n} × {m}, not {claim['shape']}")
        require(isinstance(claim["normalize"], bool), "normalize must be true or false")
        self.lead = lead = int(claim["normalize"])
        self.base, self.lower, self.upper, self.target = _read_problem(claim)
        self.X = rational_matrix(np.hstack([np.ones((n, lead)), U]))
        self.redundant = claim["redundant"]
        self.equalities, self.places = self._equalities(U)
        kept = kept_columns(self.redundant, self.equalities)
        self.dropped = {j: place for j, place in enumerate(self.places) if j not in kept}
        require(None not in self.dropped.values(), "Σ d_i ω_i = Σ d_i cannot be left out")
        self.lam = numbers(claim["multipliers"], lead + m, "multipliers")
        unused = not any(self.lam[lead + place] for place in self.dropped.values())
        require(unused, "λ uses a dropped column")
        self.v = times(self.X, self.lam)

    def _equalities(self, U: Array) -> tuple[Array, list]:
        """The matrix whose columns may be redundant, and where each of them stands in U.

        It has the columns whose totals are fixed. If those are not all 0, it has their targets
        over Σ d_i as one more row, and with `normalize` a first column of ones.
        """
        places = [j for j, value in enumerate(self.target.fixed) if value is not None]
        if not any(self.target.fixed[j] for j in places):
            return U[:, places], places
        total = math.fsum(map(float, self.base))
        means = [1.0] * self.lead + [float(x) / total for x in self.target.fixed if x is not None]
        columns = np.hstack([np.ones((len(U), self.lead)), U[:, places]])
        return np.vstack([columns, means]), [None] * self.lead + places

    def ranges(self, low: End, high: End) -> list[tuple[End, End]]:
        """Each row's bounds, or else the ends of the domain. A bound must lie in that domain."""
        for bound in (x for x in (*self.lower, *self.upper) if x is not None):
            inside = (low is None or low <= bound) and (high is None or bound <= high)
            require(inside, "a bound is outside the domain of the weights")
        pairs = zip(self.lower, self.upper, strict=True)
        return [(low if a is None else a, high if b is None else b) for a, b in pairs]

    def _of_the_lead(self) -> fmpq:
        return self.lam[0] * sum(self.base) if self.lead else fmpq(0)

    def compare_support(self, x: fmpq) -> int:
        """The sign of (the least λ's over the allowed totals) − x."""
        return self.target.compare_support(self.lam[self.lead :], x - self._of_the_lead())

    def reward(self) -> arb:
        """The least λ's + h(s)."""
        return self.target.reward(self.lam[self.lead :]) + self._of_the_lead()

    def allows_zero(self) -> bool:
        """Whether ω = 0 meets the bounds and the target."""
        within = all(a is None or a <= 0 for a in self.lower)
        within &= all(b is None or b >= 0 for b in self.upper)
        return within and not self.lead and self.target.allows([fmpq(0)] * len(self.target.fixed))

    def require_met(self, omega: Sequence[fmpq]) -> tuple[fmpq, bool]:
        """Require ω to meet every constraint that was kept.

        Returns h at its totals, and whether it meets the dropped constraints too.
        """
        for w, a, b in zip(omega, self.lower, self.upper, strict=True):
            require((a is None or a <= w) and (b is None or w <= b), "a weight is out of bounds")
        mass = [d * w for d, w in zip(self.base, omega, strict=True)]
        sums = (fmpq_mat(1, len(mass), mass) * self.X).entries()
        s, fixed = sums[self.lead :], self.target.fixed
        unmet = [j for j, place in self.dropped.items() if s[place] != fixed[place]]
        for place in self.dropped.values():
            s[place] = fixed[place]
        met = self.target.allows(s) and (not self.lead or sums[0] == sum(self.base))
        require(met, "the weights do not meet the moment constraint")
        require_rounding_error(self.redundant, self.equalities, unmet)
        return self.target.cost(s), not unmet


def _read_problem(claim: Claim) -> tuple[list[fmpq], list[End], list[End], ClaimedTarget]:
    """The base weights, the lower and the upper bounds, and the target."""
    (n, m), counts, problem = claim["shape"], claim["frequency_weights"], claim.get("problem")
    if problem is None:
        origin = {"kind": "between", "low": ["0"] * m, "high": ["0"] * m}
        problem = {
            "base_weights": [1] * n if counts is None else counts,
            "bounds": None,
            "target": origin,
        }
    else:
        require(counts is None, "a claim cannot have both frequency and base weights")
    base = numbers(problem["base_weights"], n, "frequency or base weights")
    require(min(base) > 0, "a frequency weight or base weight is not positive")
    lower, upper = (ends(side, n) for side in problem["bounds"] or [[None] * n] * 2)
    return base, lower, upper, read_target(problem["target"], m)


def describe_constraints(claim: Claim, names: Sequence[str]) -> str:
    if "problem" in claim:
        return _describe_problem(claim, names)
    counts = claim["frequency_weights"]
    c, total = ("", "n") if counts is None else ("c_i ", f"Σ c_i = {sum(map(fmpq, counts))}")
    text = f"Σ {c}ω_i U_i = 0"
    if claim["normalize"]:
        text += f" and Σ {c}ω_i = {total}"
    return text if counts is None else f"{text} (c: the frequency weights in the file)"


def _describe_problem(claim: Claim, names: Sequence[str]) -> str:
    base, lower, upper, target = _read_problem(claim)
    parts = [f"{target.describe(names)}, for the totals s = Σ d_i ω_i U_i"]
    if claim["normalize"]:
        parts.append("Σ d_i ω_i = Σ d_i")
    if len(sides := set(zip(lower, upper, strict=True))) > 1:
        parts.append("each ω_i within its bounds in the file")
    elif (side := sides.pop()) != (None, None):
        low, high = "-inf" if side[0] is None else side[0], "inf" if side[1] is None else side[1]
        parts.append(f"{low} ≤ ω_i ≤ {high}")
    weights = f"d_i = {base[0]}" if len(set(base)) == 1 else "d: the base weights in the file"
    return f"{'; '.join(parts)} ({weights})"


def describe_dropped(claim: Claim, names: Sequence[str], harmless: bool) -> list[str]:
    if harmless or not claim["redundant"]:
        return []
    if "problem" in claim:
        fixed = _read_problem(claim)[3].fixed
        lead = ["1"] * (claim["normalize"] and any(fixed))
        names = lead + [name for name, x in zip(names, fixed, strict=True) if x is not None]
    dropped = ", ".join(names[int(j)] for j in claim["redundant"])
    return [f"This leaves out {dropped}, which the other columns give to 2^-40 in every row."]
