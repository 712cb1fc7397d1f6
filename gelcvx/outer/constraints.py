"""Bounds and restrictions on θ, read from the forms that users write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from gelcvx.arrays import Array, as_floats

#: {"educ": 0.1}, "educ + exper = 1, expersq = 0", a pair (R, r), or a function that is 0 under
#: the hypothesis and takes the parameters as a Series.
Restrictions = Mapping[str, float] | str | Sequence[Any] | Callable[[pd.Series], Any]
#: {"educ": (0, 1)}, or one (low, high) for each parameter. None is an infinite end.
Bounds = Mapping[str, tuple[float | None, float | None]] | Sequence[Any]


def position(name: str, names: Sequence[str]) -> int:
    """Where a parameter stands; a misspelt name gets the nearest one."""
    if name not in names:
        near = get_close_matches(str(name), names, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"they are {', '.join(names)}"
        raise ValueError(f"{name!r} is not a parameter; {hint}")
    return names.index(name)


def as_theta(values: Any, names: Sequence[str], argument: str = "theta") -> Array:
    """θ as a vector. A mapping, or a Series with labels, is matched by name."""
    labelled = isinstance(values, pd.Series) and not pd.api.types.is_integer_dtype(values.index)
    if labelled or isinstance(values, Mapping):
        given = {position(name, names): value for name, value in values.items()}
        if absent := [name for j, name in enumerate(names) if j not in given]:
            raise ValueError(f"{argument} has no value for {absent[0]!r}")
        values = [given[j] for j in range(len(names))]
    theta = np.array(as_floats(values, argument), ndmin=1)
    if theta.shape != (len(names),) or not np.isfinite(theta).all():
        raise ValueError(
            f"{argument} must be {len(names)} finite numbers ({', '.join(names)}), not {theta}"
        )
    return theta


def as_box(bounds: Bounds | None, names: Sequence[str]) -> tuple[Array, Array]:
    """The lower and the upper bound of every parameter."""
    lower, upper = np.full(len(names), -np.inf), np.full(len(names), np.inf)
    given: Any = {} if bounds is None else bounds
    if not isinstance(given, Mapping):
        pairs = list(given) if np.iterable(given) else []
        pairs = [pairs] if len(names) == 1 and len(pairs) == 2 else pairs
        if len(pairs) != len(names):
            raise ValueError(f"bounds must give (low, high) for each of {', '.join(names)}")
        given = dict(zip(names, pairs, strict=True))
    for name, pair in given.items():
        if (ends := as_floats(pair, f"the bounds of {name!r}")).shape != (2,):
            raise ValueError(f"the bounds of {name!r} must be a pair (low, high), not {pair!r}")
        j, (low, high) = position(name, names), pair
        lower[j], upper[j] = (
            -np.inf if low is None else ends[0],
            np.inf if high is None else ends[1],
        )
        if not lower[j] <= upper[j]:
            raise ValueError(f"the bounds of {name!r} must be (low, high), not {pair}")
    return lower, upper


@dataclass(frozen=True, eq=False)
class Constraints:
    """lower ≤ θ ≤ upper, Rθ = r with ``linear`` = (R, r), and h(θ) = 0 for each of `functions`."""

    names: tuple[str, ...]
    linear: Array
    lower: Array
    upper: Array
    functions: tuple[Callable[[Array], Array], ...] = ()

    @classmethod
    def of(cls, names: tuple[str, ...], linear: Array, bounds: Bounds | None) -> Constraints:
        lower, upper = as_box(bounds, names)
        for j in np.flatnonzero(lower == upper)[:1]:
            raise ValueError(f"the bounds of {names[j]!r} are equal; restrictions fix a value")
        return cls(names, linear, lower, upper)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    @property
    def fixed(self) -> list[int]:
        """The parameters that a restriction sets to a value."""
        return [int(np.flatnonzero(R)[0]) for R in self.linear[:, :-1] if np.count_nonzero(R) == 1]

    def fixing(self, values: Mapping[int, float]) -> Constraints:
        rows = np.zeros((len(values), len(self.names) + 1))
        rows[range(len(values)), list(values)], rows[:, -1] = 1.0, list(values.values())
        return replace(self, linear=np.vstack([self.linear, rows]))

    def restricted(self, restrictions: Restrictions) -> Constraints:
        if isinstance(restrictions, Mapping | pd.Series):
            values = {position(name, self.names): x for name, x in restrictions.items()}
            new = self.fixing({j: _number(x, self.names[j]) for j, x in values.items()})
        elif callable(restrictions):
            function = partial(_call, restrictions, pd.Index(self.names))
            return replace(self, functions=(*self.functions, function))
        else:
            try:
                parsed = LinearConstraints.from_spec(restrictions, variable_names=self.names)
            except KeyError as error:
                position(error.args[0], self.names)
                raise
            except (FormulaicError, RuntimeError, ValueError, IndexError, TypeError) as error:
                raise ValueError(
                    f"restrictions {restrictions!r} are not linear equations ({error}); give a "
                    "nonlinear one as a function of the parameters"
                ) from None
            rows = np.column_stack([parsed.constraint_matrix, parsed.constraint_values])
            new = replace(self, linear=np.vstack([self.linear, rows]))
        if len(new.linear) == len(self.linear) or not np.isfinite(new.linear).all():
            raise ValueError(f"restrictions must be one or more finite equations: {restrictions!r}")
        return new

    def residuals(self, theta: Array) -> Array:
        linear = self.linear[:, :-1] @ theta - self.linear[:, -1]
        return np.concatenate([linear, *(h(theta) for h in self.functions)])

    def jacobian(self, theta: Array, metric: Array) -> Array:
        """The derivative of the residuals along the columns of `metric`."""
        rows = [self.linear[:, :-1] @ metric]
        for h in self.functions:
            steps = 1e-6 * metric.T
            rows.append(np.array([h(theta + step) - h(theta - step) for step in steps]).T / 2e-6)
        return np.vstack(rows)

    def tidy(self, theta: Array) -> Array:
        """θ with its fixed values and bounds met exactly, rather than to rounding error."""
        theta = np.clip(theta, self.lower, self.upper)
        for row in self.linear:
            if len(used := np.flatnonzero(row[:-1])) == 1:
                theta[used] = row[-1] / row[used]
        return theta


def _number(value: Any, name: str) -> float:
    if (number := as_floats(value, name)).size != 1:
        raise ValueError(f"restrictions must give one number for {name!r}, not {value!r}")
    return number.item()


def _call(function: Callable[[pd.Series], Any], names: pd.Index, theta: Array) -> Array:
    return as_floats(function(pd.Series(theta, names)), "the restriction's value").ravel()
