"""The columns that weights must balance, with their targets and tolerances in the user's units."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.display import nearest_hint
from gelcvx.inner.matrices import Matrix
from gelcvx.inner.targets import Between
from gelcvx.weighting.data import spelling

#: The names of crossed variables, and of their levels, are joined by this.
CROSS = ":"


@dataclass(frozen=True, eq=False)
class Targets:
    """Σ w_i X_ij must be within tolerance_j·units_j of values_j·units_j.

    Attributes
    ----------
    variables : The variable that each column belongs to. It is None for a column that the method
        adds, such as the constant, which takes no tolerance from the user.
    has_a_constant : Whether the first column is 1, whose total is the size of the population.
    units : 1 for a total, and the size of the population for a mean.
    """

    matrix: Matrix
    names: tuple[str, ...]
    variables: tuple[str | None, ...]
    values: Array
    units: Array
    tolerance: Array
    is_a_mean: Any
    has_a_constant: bool

    @property
    def totals(self) -> Array:
        return self.values * self.units

    @property
    def box(self) -> Between:
        low, high = self.values - self.tolerance, self.values + self.tolerance
        return Between(low * self.units, high * self.units)

    @property
    def is_adjustable(self) -> Any:
        return np.array([variable is not None for variable in self.variables])

    @property
    def population(self) -> float:
        """What the weights must sum to; NaN if that is not fixed."""
        return float(self.values[0]) if self.has_a_constant and not self.tolerance[0] else np.nan

    def fixed_at(self, totals: Array) -> Targets:
        return replace(self, values=totals / self.units, tolerance=np.zeros(len(totals)))

    def with_tolerance(self, tolerance: Any, scale: Array) -> Targets:
        """One number is a multiple of each column's `scale`. A mapping is in the columns' units."""
        if tolerance is None:
            return self
        if not isinstance(tolerance, Mapping | pd.Series):
            multiple = _as_tolerance(tolerance, "tolerance")
            widths = np.full(len(scale), np.inf) if multiple == np.inf else multiple * scale
            return replace(self, tolerance=np.where(self.is_adjustable, widths, self.tolerance))
        names, variables = (
            [spelling(x) for x in labels] for labels in (self.names, self.variables)
        )
        known = {x for labels in (names, variables) for x in compress(labels, self.is_adjustable)}
        given = dict(_flattened(tolerance))
        for key in given:
            if key not in known:
                hint = nearest_hint(key, sorted(known))
                raise ValueError(f"tolerance names {key!r}, which has no target; {hint}")
        # A level's own tolerance goes before that of its variable.
        own = [
            given.get(name, given.get(of, 0.0)) for name, of in zip(names, variables, strict=True)
        ]
        return replace(self, tolerance=np.where(self.is_adjustable, own, self.tolerance))


def parts_of(key: object) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def joined(key: object) -> str:
    """The name of a variable or of a level, crossed or not."""
    return CROSS.join(map(spelling, parts_of(key)))


def _flattened(tolerance: Any, stem: str = "") -> Iterator[tuple[str, float]]:
    """Nested levels get the names of their columns, such as "region=West"."""
    for key, value in tolerance.items():
        name = stem + joined(key)
        if isinstance(value, Mapping | pd.Series):
            yield from _flattened(value, name + (CROSS if stem else "="))
        else:
            yield name, _as_tolerance(value, f"the tolerance of {name}")


def _as_tolerance(value: Any, argument: str) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and float(value) >= 0):
        raise ValueError(f"{argument} must be a number of at least 0, not {value!r}")
    return float(value)
