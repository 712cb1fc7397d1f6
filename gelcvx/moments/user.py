"""A user's moment function, wrapped so that every call is checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gelcvx.arrays import Array, as_floats, as_matrix, column_names, require_finite

Function = Callable[[Array, Any], ArrayLike]


@dataclass(frozen=True, eq=False)
class UserFunction:
    """``function(θ, data)`` and its optional Jacobian, on the `rows` that the model uses.

    `complete` marks the rows that have no missing value. `linear` promises no second derivative.
    """

    function: Function
    given_jacobian: Function | None
    data: Any
    shape: tuple[int, int]
    columns: tuple[str, ...]
    complete: NDArray[np.bool_]
    rows: NDArray[np.bool_] | None = None
    linear: bool = False

    @classmethod
    def of(
        cls, function: Function, jacobian: Function | None, data: Any, start: Array
    ) -> UserFunction:
        if not callable(function) or not (jacobian is None or callable(jacobian)):
            raise TypeError("function and jacobian must be functions of (theta, data)")
        with np.errstate(all="ignore"):
            value = function(start.copy(), data)
        U = as_matrix(value, "the function's value")
        columns, complete = column_names(value, U.shape[1], "U"), np.ones(len(U), dtype=bool)
        if not np.isfinite(U).all():
            complete = ~(np.isnan(U).any(axis=1) & _has_gaps(data, len(U)))
            require_finite(
                np.where(complete[:, None], U, 0), "the function's value at start", columns
            )
        return cls(function, jacobian, data, (len(U), U.shape[1]), columns, complete)

    def on(self, used: NDArray[np.bool_]) -> UserFunction:
        return self if used.all() else replace(self, rows=used)

    def __call__(self, theta: Array) -> Array:
        return self._checked(self.function, "function", theta, self.shape)

    def jacobian(self, theta: Array) -> Array:
        assert self.given_jacobian is not None
        return self._checked(self.given_jacobian, "jacobian", theta, (*self.shape, len(theta)))

    def _checked(self, call: Function, name: str, theta: Array, shape: tuple[int, ...]) -> Array:
        try:
            with np.errstate(all="ignore"):
                value = as_floats(call(theta.copy(), self.data), f"the {name}'s value")
        except (ArithmeticError, np.linalg.LinAlgError):
            value = np.full(shape, np.nan)
        if value.shape != shape:
            if value.squeeze().shape != tuple(size for size in shape if size != 1):
                raise ValueError(f"{name} must return shape {shape}, not {value.shape}, at {theta}")
            value = value.reshape(shape)
        return value if self.rows is None else value[self.rows]


def _has_gaps(data: Any, n: int) -> NDArray[np.bool_]:
    """The rows in which `data`, or any of its parts that has n rows, has a missing value."""
    parts = data.values() if isinstance(data, Mapping) else data if type(data) is tuple else [data]
    gaps = np.zeros(n, dtype=bool)
    for part in map(np.asarray, parts):
        if part.shape[:1] == (n,):
            gaps |= pd.isna(part).reshape(n, -1).any(axis=1)
    return gaps


def _deviations(means: Array, free: list[int], theta: Array, values: Array) -> Array:
    centre = means.copy()
    centre[free] = theta
    return values - centre


def _slopes(free: list[int], theta: Array, values: Array) -> Array:
    return np.broadcast_to(-np.eye(values.shape[1])[:, free], (*values.shape, len(free)))


def mean_function(
    values: Array, columns: tuple[str, ...], known: Mapping[str, float]
) -> tuple[UserFunction, Array, list[str]]:
    """The moments x − mean, with the start and the names of the means that are not `known`."""
    complete = np.asarray(~np.isnan(values).any(axis=1))
    if not complete.any():
        raise ValueError("every row of data has a missing value")
    means = values[complete].mean(axis=0)
    for name, value in known.items():
        if name not in columns or not np.isfinite(value):
            raise ValueError(
                f"known must give numbers for some of {columns}, not {name!r}: {value}"
            )
        means[columns.index(name)] = value
    free = [j for j, name in enumerate(columns) if name not in known]
    if not free:
        raise ValueError("every mean is known; use mean(data).solve(targets) for the weights")
    function, jacobian = partial(_deviations, means, free), partial(_slopes, free)
    shape = len(values), len(columns)
    user = UserFunction(function, jacobian, values, shape, columns, complete, linear=True)
    return user, means[free], [columns[j] for j in free]
