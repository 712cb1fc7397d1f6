"""Read exact numbers, and the linear constraints that a claim is about.

Write X_i for U_i, with a leading 1 if `normalize`, and c_i for the count of row i. The
constraints are Σ c_i ω_i X_i = t, where t is 0, after Σ c_i if `normalize`.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq, fmpq_mat

from gelcvx.arrays import Array
from gelcvx.checker.redundancy import REDUNDANCY, is_combination, misses

Claim = Mapping[str, Any]
End: TypeAlias = fmpq | None  # None is infinite


class Refusal(ValueError):
    """The certificate does not prove its claim about these data."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


def numbers(texts: Sequence[str | int], count: int, what: str) -> list[fmpq]:
    """FLINT reads "p/q" at any length; Python's own int stops at 4,300 digits."""
    require(isinstance(texts, list) and len(texts) == count, f"there must be {count} {what}")
    return [fmpq(text) for text in texts]


def interval(texts: Sequence[str | None]) -> tuple[End, End]:
    low, high = (None if text is None else fmpq(text) for text in texts)
    require(low is None or high is None or low < high, "a domain is empty")
    return low, high


def inside(x: fmpq, low: End, high: End) -> bool:
    return (low is None or low < x) and (high is None or x < high)


def rational_matrix(U: Array) -> fmpq_mat:
    return fmpq_mat(*U.shape, [fmpq(*x.as_integer_ratio()) for x in U.ravel().tolist()])


def times(A: fmpq_mat, x: Sequence[fmpq]) -> list[fmpq]:
    return (A * fmpq_mat(len(x), 1, x)).entries()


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


class ClaimedConstraints:
    """The constraints of a claim, with its multipliers λ and the products v_i = λ'X_i."""

    def __init__(self, claim: Claim, U: Array) -> None:
        n, m = U.shape
        require(claim["shape"] == [n, m], f"the data are {n} × {m}, not {claim['shape']}")
        require(isinstance(claim["normalize"], bool), "normalize must be true or false")
        self.lead = lead = int(claim["normalize"])
        counts = claim["frequency_weights"]
        self.counts = numbers([1] * n if counts is None else counts, n, "frequency weights")
        require(min(self.counts) > 0, "a frequency weight is not positive")
        self.kept = [*range(lead), *(lead + j for j in kept_columns(claim["redundant"], U))]
        self.U, self.redundant = U, claim["redundant"]
        self.X = rational_matrix(np.hstack([np.ones((n, lead)), U]))
        self.target = [sum(self.counts)] * lead + [fmpq(0)] * m
        lam = numbers(claim["multipliers"], lead + m, "multipliers")
        require(all(j in self.kept for j, x in enumerate(lam) if x), "λ uses a dropped column")
        self.v = times(self.X, lam)
        self.lam_target = lam[0] * self.target[0]

    def require_met(self, omega: Sequence[fmpq]) -> bool:
        """Require ω to meet the kept constraints. Return whether it meets the dropped ones too."""
        mass = [c * w for c, w in zip(self.counts, omega, strict=True)]
        sums = (fmpq_mat(1, len(mass), mass) * self.X).entries()
        met = all(sums[j] == self.target[j] for j in self.kept)
        require(met, "the weights do not meet the moment constraint")
        unmet = [j - self.lead for j, total in enumerate(sums) if total != self.target[j]]
        require_rounding_error(self.redundant, self.U, unmet)
        return not unmet


def describe_constraints(claim: Claim) -> str:
    counts = claim["frequency_weights"]
    c, total = ("", "n") if counts is None else ("c_i ", f"Σ c_i = {sum(map(fmpq, counts))}")
    text = f"Σ {c}ω_i U_i = 0" + f" and Σ {c}ω_i = {total}" * claim["normalize"]
    return text if counts is None else f"{text} (c: the frequency weights in the file)"


def describe_dropped(claim: Claim, names: Sequence[str], harmless: bool) -> list[str]:
    dropped = ", ".join(names[int(j)] for j in claim["redundant"])
    if harmless or not dropped:
        return []
    return [f"This leaves out {dropped}, which the other columns give to 2^-40 in every row."]
