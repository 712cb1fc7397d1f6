"""The bounds and restrictions that θ must meet."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.numerics.differences import derivatives
from gelcvx.outer.parameters import Bounds, as_box
from gelcvx.outer.restrictions import RestrictionFunction, Restrictions, linear_rows

#: The step for the derivative of a restriction, in the natural units of θ.
_STEP = 1e-6
#: A restriction has no slope if that is under `_FLAT` times its chord's over `_CHORD` units.
_FLAT, _CHORD = 1e-4, 1e-2


@dataclass(frozen=True, eq=False)
class Constraints:
    """lower ≤ θ ≤ upper, Rθ = r with ``linear`` = (R, r), and h(θ) = 0 for each of `functions`."""

    names: tuple[str, ...]
    linear: Array
    lower: Array
    upper: Array
    functions: tuple[RestrictionFunction, ...] = ()

    @classmethod
    def of(cls, names: tuple[str, ...], linear: Array, bounds: Bounds | None) -> Constraints:
        lower, upper = as_box(bounds, names)
        if (equal := lower == upper).any():
            name = names[equal.argmax()]
            raise ValueError(f"the bounds of {name!r} are equal; restrictions fix a value")
        return cls(names, linear, lower, upper)

    @cached_property
    def bounded(self) -> bool:
        return any(map(math.isfinite, self.lower.tolist() + self.upper.tolist()))

    @property
    def fixed(self) -> list[int]:
        """The parameters that a restriction sets to a value."""
        return [int(np.flatnonzero(R)[0]) for R in self.linear[:, :-1] if np.count_nonzero(R) == 1]

    def fixing(self, values: Mapping[int, float]) -> Constraints:
        rows = np.zeros((len(values), len(self.names) + 1))
        for row, (j, value) in zip(rows, values.items(), strict=True):
            row[j], row[-1] = 1.0, value
        linear = np.concatenate([self.linear, rows])
        return Constraints(self.names, linear, self.lower, self.upper, self.functions)

    def restricted(self, restrictions: Restrictions, theta: Array) -> Constraints:
        """These constraints and more. A function is tried at θ, where an error is the user's."""
        if callable(restrictions):
            function = RestrictionFunction.of(restrictions, pd.Index(self.names), theta)
            return replace(self, functions=(*self.functions, function))
        rows = linear_rows(restrictions, self.names)
        return replace(self, linear=np.vstack([self.linear, rows]))

    def residuals(self, theta: Array) -> Array:
        linear = self.linear[:, :-1] @ theta - self.linear[:, -1]
        return np.concatenate([linear, *(h(theta) for h in self.functions)])

    def jacobian(self, theta: Array, metric: Array) -> Array:
        """The derivative of the residuals along the columns of `metric`."""
        rows = [self.linear[:, :-1] @ metric]
        for h in self.functions:
            slopes = derivatives(h, theta, metric.T, _STEP)
            rows.append(slopes.reshape(metric.shape[1], h.size).T)
        return np.vstack(rows)

    def require_regular(self, theta: Array, metric: Array) -> None:
        """At a θ that meets them, each function must cross 0 with a slope.

        An inequality would restrict nothing, and a square would get a wrong test.
        """
        slopes = np.abs(self.jacobian(theta, metric)[len(self.linear) :]).max(axis=1)
        here = self.residuals(theta)
        changes = [self.residuals(theta + step) - here for step in _CHORD * metric.T]
        chords = np.nan_to_num(np.abs(changes)).max(axis=0)[len(self.linear) :] / _CHORD
        if np.any(slopes <= _FLAT * chords):
            raise ValueError(
                f"a restriction has no slope where it holds, at θ = {theta}. Write each equation "
                "as a smooth function that crosses 0, and not as a square or a sum of squares. An "
                "inequality can only be imposed through bounds."
            )

    def tidy(self, theta: Array) -> Array:
        """θ with its fixed values and bounds met exactly, rather than to rounding error."""
        theta = np.clip(theta, self.lower, self.upper) if self.bounded else theta.copy()
        for *coefficients, value in self.linear.tolist():
            if len(used := [j for j, a in enumerate(coefficients) if a]) == 1:
                theta[used[0]] = value / coefficients[used[0]]
        return theta
