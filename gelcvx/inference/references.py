"""The distributions with which a test statistic is compared."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc, fdtri

from gelcvx.arrays import Array

#: A test that no data could make reject at this level is given no p-value.
USUAL_LEVEL = 0.05
#: A draw this near the statistic is a tie, whatever rounding has done to the two.
_TIE = 1e-9


class Reference(Protocol):
    @property
    def label(self) -> str:
        """Its name, as results show it."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the result must know."""

    def pvalue(self, statistic: float) -> float: ...
    def critical_value(self, level: float) -> float:
        """The largest statistic that the test of size 1 − `level` does not reject."""


@dataclass(frozen=True)
class ChiSquared:
    """Wilks' limit (Theorem 2), times a Bartlett `factor` if there is one."""

    df: int
    factor: float = 1.0
    label: str = "χ²"
    notes: tuple[str, ...] = ()

    def pvalue(self, statistic: float) -> float:
        return float(chdtrc(self.df, statistic / self.factor)) if self.df else np.nan

    def critical_value(self, level: float) -> float:
        return self.factor * float(chdtri(self.df, 1 - level))


@dataclass(frozen=True)
class ScaledF:
    """`scale` times an F variable. With one numerator degree of freedom that is a squared t."""

    numerator: int
    denominator: float
    scale: float
    notes: tuple[str, ...] = ()

    @classmethod
    def hotelling(cls, restrictions: int, df: float) -> ScaledF:
        """The law of a Wald statistic whose covariance has `df` degrees of freedom."""
        denominator = df - restrictions + 1
        return cls(restrictions, denominator, restrictions * df / denominator)

    @property
    def label(self) -> str:
        if self.numerator == 1 and self.scale == 1:
            return f"t({self.denominator:.4g})"
        return f"{self.scale:.4g}·F({self.numerator}, {self.denominator:.4g})"

    def pvalue(self, statistic: float) -> float:
        return float(fdtrc(self.numerator, self.denominator, statistic / self.scale))

    def critical_value(self, level: float) -> float:
        return float(self.scale * fdtri(self.numerator, self.denominator, level))


@dataclass(frozen=True, eq=False)
class Simulated:
    """Draws of the statistic under the null. No p-value is below `floor`."""

    draws: Array
    label: str
    floor: float = 0.0
    notes: tuple[str, ...] = ()

    def pvalue(self, statistic: float) -> float:
        reached = np.count_nonzero(self.draws >= statistic * (1 - _TIE))
        return max(float((1 + reached) / (1 + len(self.draws))), self.floor)

    def critical_value(self, level: float) -> float:
        rank = int(np.ceil(level * (len(self.draws) + 1) - _TIE))
        if rank > len(self.draws):
            raise ValueError(
                f"{len(self.draws)} draws are too few for level {level}; lower the level, or use a "
                "Wald interval or a Bootstrap with more replications"
            )
        return np.inf if self.floor > 1 - level else float(np.sort(self.draws)[rank - 1])


@dataclass(frozen=True)
class Multiple:
    """`factor` times a variable with another reference."""

    factor: float
    reference: Reference

    @property
    def label(self) -> str:
        return f"{self.factor:.3g} × {self.reference.label}"

    @property
    def notes(self) -> tuple[str, ...]:
        return self.reference.notes

    def pvalue(self, statistic: float) -> float:
        return self.reference.pvalue(statistic / self.factor)

    def critical_value(self, level: float) -> float:
        return self.factor * self.reference.critical_value(level)


@dataclass(frozen=True)
class Unavailable:
    """No valid reference is known. There is then no p-value, and nothing is ever rejected."""

    reason: str
    label: str = "none"

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"there is no p-value: {self.reason}",)

    def pvalue(self, statistic: float) -> float:
        return np.nan

    def critical_value(self, level: float) -> float:
        return np.inf


def stricter(first: Reference, second: Reference) -> Reference:
    """The one with the larger critical value at the usual level."""
    return max(first, second, key=lambda reference: reference.critical_value(1 - USUAL_LEVEL))
