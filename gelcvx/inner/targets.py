"""What a problem asks of its totals s = Σ d_i ω_i X_i: the convex function h(s) of the primal.

A set of allowed totals has h = 0 on the set and +∞ off it. In the dual, h appears as

    −h*(−λ) = the least λ's + h(s) over all s.

A new kind of target is one subclass of `Target`. For exact verdicts it also needs its counterpart
in `gelcvx.checker.targets`, since the checker trusts nothing here.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np
import pandas as pd
from flint import fmpq

from gelcvx.arrays import Array, as_floats, require_positive
from gelcvx.display import nearest_hint
from gelcvx.expressions.from_cvxpy import Stated
from gelcvx.inner.matrices import Matrix
from gelcvx.numerics.box import least_squares_in_a_box
from gelcvx.numerics.rank import column_sizes
from gelcvx.numerics.rationals import End, to_end, to_rational, to_text

#: An exact interval for each total.
Box = list[tuple[End, End]]
#: Of the totals that the weights can reach, those nearest to the given ones, exactly.
Projection = Callable[[list[fmpq]], list[fmpq]]


class Target(ABC):
    """The function h. `resolved` must have been called before any other method."""

    #: The relative accuracy of `step`.
    precision: ClassVar[float] = 1e-13
    #: Whether `claim` has an answer.
    has_claim: ClassVar[bool] = True
    #: Whether h curves in every total, even where the multiplier is 0.
    is_strictly_convex: ClassVar[bool] = False

    @abstractmethod
    def resolved(self, names: Sequence[str]) -> Target:
        """The target with one checked number for each of these columns, in their order."""

    def beside(self, X: Matrix, base: Array) -> Target:
        """The same target, in a form that suits the size of these totals."""
        return self

    def require_attainable(self) -> None:  # noqa: B027
        """Raise if h is infinite everywhere, and `resolved` could not tell."""

    def split(self, m: int) -> tuple[Array, Target | None]:
        """The value of each total that must equal one, else NaN; and the target of the others."""
        return np.full(m, np.nan), self

    def widened(self, by: Array) -> Target:
        """The target that also allows totals within so much of it."""
        return self

    def within(self, s: cp.Expression, units: Array, by: cp.Expression) -> list[cp.Constraint]:
        """That the totals, which are `s` in these units, meet the target once it is widened."""
        return []

    def directions(self, m: int) -> Target:
        """The changes of the totals that can go on for ever at no cost. For most targets, none."""
        return Between(np.zeros(m), np.zeros(m))

    @abstractmethod
    def scaled(self, factor: float) -> Target:
        """The target of s/factor, with the cost h/factor."""

    @abstractmethod
    def cost(self, s: cp.Expression) -> Stated:
        """h(s), for the primal."""

    @abstractmethod
    def reward(self, lam: cp.Expression) -> Stated:
        """−h*(−λ), for the dual."""

    @abstractmethod
    def step(self, A: Array, b: Array, totals: Array) -> tuple[Array, float]:
        """Newton's step: the change Δ with the least ½‖AΔ − b‖² + h(totals + Δ), and that h."""

    @abstractmethod
    def nearest(self, s: Array, allowed: Array) -> tuple[Array, float]:
        """Totals at or next to s where h is finite, and h there. `allowed` is one such point."""

    @abstractmethod
    def reward_at(self, lam: Array, s: Array) -> float:
        """−h*(−λ) as a number. A method found that λ's + h(s) is least at this s."""

    def improved(self, A: Array, lam: Array, s: Array) -> tuple[Array, float]:
        """Better totals than s, if `reward_at` rests on s, and by how much Q is lower there.

        Moving the totals by Δ costs the rows λ'Δ + ½‖AΔ‖².
        """
        return s, 0.0

    def support(self, lam: Array, sizes: Array) -> float:
        """The least λ's over the totals where h is finite. Totals have about these `sizes`."""
        return self.reward_at(lam, lam)

    def admissible(self, lam: Array) -> Array:
        """λ, less any rounding error that would make the reward −∞."""
        return lam

    @property
    def least_cost(self) -> float:
        return 0.0

    @abstractmethod
    def exact_box(self, project: Projection) -> Box:
        """A box within the target, which the weights can reach if they can reach the target."""

    @abstractmethod
    def claim(self) -> dict[str, Any]:
        """The target as plain data, in the form that the checker reads."""

    @abstractmethod
    def describe(self) -> str: ...

    def exact_optimum(self, lam: Array, s: Array) -> dict[int, fmpq]:
        """Exact values for those totals that weights must hit, to be optimal for this λ."""
        return {}

    @property
    def is_exact(self) -> bool:
        """Whether `exact_box` has an answer."""
        return True


@dataclass(frozen=True, eq=False)
class Between(Target):
    """The target low ≤ s ≤ high, for tolerances and moment inequalities.

    Each end is a number, a vector, or a mapping from column names to numbers. None, or a name
    that a mapping leaves out, is no limit. A total whose ends are equal is fixed.
    """

    low: Any = None
    high: Any = None

    def resolved(self, names: Sequence[str]) -> Between:
        low = per_column(self.low, names, "the low end of Between", absent=-np.inf)
        high = per_column(self.high, names, "the high end of Between", absent=np.inf)
        if (empty := (low > high) | (low == np.inf) | (high == -np.inf)).any():
            j = empty.argmax()
            raise ValueError(f"Between allows no total for {names[j]}: {low[j]:g} to {high[j]:g}")
        return Between(low, high)

    def split(self, m: int) -> tuple[Array, Target | None]:
        free = self.low < self.high
        rest = Between(self.low[free], self.high[free]) if free.any() else None
        return np.where(free, np.nan, self.low), rest

    def widened(self, by: Array) -> Between:
        return Between(self.low - by, self.high + by)

    def within(self, s: cp.Expression, units: Array, by: cp.Expression) -> list[cp.Constraint]:
        room, constraints = cp.multiply(1 / units, by), []
        for sign, ends in ((-1, self.low), (1, self.high)):
            if len(j := np.flatnonzero(np.isfinite(ends))):
                constraints.append(sign * (s[j] - ends[j] / units[j]) <= room[j])
        return constraints

    def directions(self, m: int) -> Between:
        low, high = (np.where(np.isinf(end), end, 0.0) for end in (self.low, self.high))
        return Between(low, high)

    def scaled(self, factor: float) -> Between:
        return Between(self.low / factor, self.high / factor)

    def cost(self, s: cp.Expression) -> Stated:
        # Dividing by the size of the ends keeps the solver's tolerance relative.
        sizes, constraints = column_sizes(np.array([self._finite(-1), self._finite(1)])), []
        for sign, ends in ((-1, self.low), (1, self.high)):
            if len(limited := np.flatnonzero(np.isfinite(ends))):
                excess = cp.multiply(sign / sizes[limited], s[limited] - ends[limited])
                constraints.append(excess <= 0)
        return cp.Constant(0.0), constraints

    def reward(self, lam: cp.Expression) -> Stated:
        """Σ min(λ_j·low_j, λ_j·high_j). An infinite end allows λ_j one sign only."""
        low, high = self._finite(-1), self._finite(1)
        signs = [
            sign * lam[np.flatnonzero(np.isinf(ends))] >= 0
            for sign, ends in ((-1, self.low), (1, self.high))
            if np.isinf(ends).any()
        ]
        return cp.sum(cp.minimum(cp.multiply(low, lam), cp.multiply(high, lam))), signs

    def _finite(self, side: int) -> Array:
        """The ends on one side, with the other end, or else 0, in the place of an infinite one."""
        ends, others = (self.low, self.high) if side < 0 else (self.high, self.low)
        return np.where(np.isfinite(ends), ends, np.where(np.isfinite(others), others, 0.0))

    def step(self, A: Array, b: Array, totals: Array) -> tuple[Array, float]:
        sizes = column_sizes(A)
        low = (self.low - totals) * sizes
        # Far from a narrow box, rounding can make the two distances equal.
        high = np.maximum((self.high - totals) * sizes, np.nextafter(low, np.inf))
        return least_squares_in_a_box(A / sizes, b, low, high) / sizes, 0.0

    def nearest(self, s: Array, allowed: Array) -> tuple[Array, float]:
        return np.clip(s, self.low, self.high), 0.0

    def reward_at(self, lam: Array, s: Array) -> float:
        used = lam != 0
        return float(lam[used] @ np.where(lam > 0, self.low, self.high)[used])

    def admissible(self, lam: Array) -> Array:
        return np.where(np.isinf(np.where(lam > 0, self.low, self.high)), 0.0, lam)

    def exact_box(self, project: Projection) -> Box:
        return [(to_end(a), to_end(b)) for a, b in zip(self.low, self.high, strict=True)]

    def claim(self) -> dict[str, Any]:
        return {"kind": "between", "low": texts(self.low), "high": texts(self.high)}

    def describe(self) -> str:
        fixed = int(np.sum(self.low == self.high))
        if fixed == len(self.low):
            return "fixed totals" if self.low.any() else "totals of 0"
        return f"{len(self.low) - fixed} totals between limits, and {fixed} fixed"

    def exact_optimum(self, lam: Array, s: Array) -> dict[int, fmpq]:
        ends = np.where(lam > 0, self.low, self.high)
        return {j: to_rational(ends[j]) for j in np.flatnonzero(lam).tolist()}


@dataclass(frozen=True, eq=False)
class Ridge(Target):
    """The penalty h(s) = strength·‖s − centre‖²/2, in place of a constraint on the totals.

    `centre` is a number, a vector, or a mapping from column names to numbers.
    """

    centre: Any
    strength: float
    is_strictly_convex = True

    def resolved(self, names: Sequence[str]) -> Ridge:
        require_positive(self.strength, "the strength of Ridge")
        return Ridge(per_column(self.centre, names, "the centre of Ridge"), float(self.strength))

    def scaled(self, factor: float) -> Ridge:
        return Ridge(self.centre / factor, self.strength * factor)

    def cost(self, s: cp.Expression) -> Stated:
        return cp.sum_squares(np.sqrt(self.strength / 2) * (s - self.centre)), []

    def reward(self, lam: cp.Expression) -> Stated:
        return self.centre @ lam - cp.sum_squares(lam / np.sqrt(2 * self.strength)), []

    def step(self, A: Array, b: Array, totals: Array) -> tuple[Array, float]:
        root = np.sqrt(self.strength)
        stacked = np.vstack([A, root * np.eye(len(totals))])
        sizes, goal = column_sizes(stacked), np.concatenate([b, root * (self.centre - totals)])
        change = np.linalg.lstsq(stacked / sizes, goal)[0] / sizes
        return change, self.nearest(totals + change, totals)[1]

    def nearest(self, s: Array, allowed: Array) -> tuple[Array, float]:
        return s, float(self.strength * np.sum((s - self.centre) ** 2) / 2)

    def reward_at(self, lam: Array, s: Array) -> float:
        return float(lam @ self.centre - lam @ lam / (2 * self.strength))

    def support(self, lam: Array, sizes: Array) -> float:
        return -np.inf if lam.any() else 0.0

    def exact_box(self, project: Projection) -> Box:
        return [(None, None)] * len(self.centre)

    def claim(self) -> dict[str, Any]:
        return {"kind": "ridge", "centre": texts(self.centre), "strength": to_text(self.strength)}

    def describe(self) -> str:
        return f"a ridge penalty of strength {self.strength:.6g}"


def texts(values: Array) -> list[str | None]:
    return [to_text(x) for x in values.tolist()]


def per_column(
    values: Any, names: Sequence[str], argument: str, absent: float | None = None
) -> Array:
    """One number for each column. `absent` is for those that are left out, and may be infinite."""
    if values is None and absent is not None:
        return np.full(len(names), absent)
    if isinstance(values, Mapping) or _is_labelled(values, names):
        values = _by_name(values, names, argument, absent)
    if isinstance(values, list | tuple) and absent is not None:
        values = [absent if value is None else value for value in values]
    vector = as_floats(values, argument)
    if vector.shape not in ((), (len(names),)):
        raise ValueError(
            f"{argument} must have one number for each of the {len(names)} columns, not the shape "
            f"{vector.shape}"
        )
    vector = np.array(np.broadcast_to(vector, len(names)))
    if (bad := np.isnan(vector) if absent is not None else ~np.isfinite(vector)).any():
        raise ValueError(f"{argument} is {vector[bad.argmax()]} for {names[int(bad.argmax())]}")
    return vector


def _is_labelled(values: Any, names: Sequence[str]) -> bool:
    """A Series that is merely numbered from 0 has no labels, unless those are the columns'."""
    if not isinstance(values, pd.Series):
        return False
    numbered = values.index.equals(pd.RangeIndex(len(values)))
    return not numbered or set(map(str, values.index)) <= set(names)


def _by_name(values: Any, names: Sequence[str], argument: str, absent: float | None) -> list[Any]:
    """The levels of a categorical column may come as a mapping of their own."""
    pairs = []
    for key, value in values.items():
        if isinstance(value, Mapping | pd.Series):
            pairs += [(f"{key}={level}", x) for level, x in value.items()]
        else:
            pairs.append((str(key), value))
    given = dict(pairs)
    if len(given) < len(pairs) or len(set(names)) < len(names):
        raise ValueError(f"{argument} goes by name, but a name occurs twice")
    if unknown := [key for key in given if key not in names]:
        hint = nearest_hint(unknown[0], names)
        raise ValueError(f"{argument} names {unknown[0]!r}, which is not a column; {hint}")
    if absent is None and (missing := [name for name in names if name not in given]):
        raise ValueError(f"{argument} has no value for {missing[0]!r}")
    found = [given.get(name) for name in names]
    return [absent if value is None else value for value in found]
