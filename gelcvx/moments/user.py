"""A user's moment function, wrapped so that every call is checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gelcvx.arrays import (
    Array,
    as_floats,
    as_matrix,
    column_labels,
    column_names,
    require_finite,
    row_labels,
)
from gelcvx.moments.data import own_copy, rows_with_missing_values

Function = Callable[[Array, Any], ArrayLike]
#: How a function says that θ is outside its domain. `math.sqrt` and LAPACK raise ValueErrors.
DOMAIN_ERRORS = (ArithmeticError, ValueError)


@dataclass(frozen=True, eq=False)
class UserFunction:
    """``function(θ, data)`` and its optional Jacobian, on the `rows` that the model uses.

    Attributes
    ----------
    columns, index : The labels of the function's value; `index` is None if it has none.
    complete : The rows that have no missing value.
    box : The lower and upper bounds of a fit. Beyond them the value is NaN, with no call.
    linear : A promise that there is no second derivative.
    """

    function: Function
    given_jacobian: Function | None
    data: Any
    shape: tuple[int, int]
    columns: tuple[str, ...]
    complete: NDArray[np.bool_]
    index: Any = None
    rows: NDArray[np.bool_] | None = None
    box: tuple[Array, Array] | None = None
    linear: bool = False

    @classmethod
    def of(
        cls, function: Function, jacobian: Function | None, data: Any, start: Array
    ) -> UserFunction:
        """Call the function at the start. An error there is the user's to see."""
        if not callable(function) or not (jacobian is None or callable(jacobian)):
            raise TypeError("function and jacobian must be functions of (theta, data)")
        data = own_copy(data)
        with np.errstate(all="ignore"):
            value = function(start.copy(), data)
        U = np.array(as_matrix(value, "the function's value"))
        columns, complete = column_names(value, U.shape[1], "U"), np.ones(len(U), dtype=bool)
        user = cls(
            function, jacobian, data, (len(U), U.shape[1]), columns, complete, row_labels(value)
        )
        if np.isfinite(U).all():
            return user

        def failures(other_data: Any) -> NDArray[np.bool_]:
            return np.asarray(np.isnan(replace(user, data=other_data)(start)).any(axis=1))

        complete = ~rows_with_missing_values(data, np.asarray(np.isnan(U).any(axis=1)), failures)
        require_finite(np.where(complete[:, None], U, 0), "the function's value at start", columns)
        return replace(user, complete=complete)

    def on(self, used: NDArray[np.bool_]) -> UserFunction:
        return self if used.all() else replace(self, rows=used)

    def __call__(self, theta: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.borrowed(theta).copy(order="K")

    def borrowed(self, theta: Array) -> Array:
        """The value without a copy, for a caller that has silenced NumPy's warnings itself.

        The function may write to the same array when it is next called.
        """
        return self._checked(self.function, "function", theta, self.shape)

    def jacobian(self, theta: Array) -> Array:
        assert self.given_jacobian is not None
        shape = (*self.shape, len(theta))
        with np.errstate(all="ignore"):
            return self._checked(self.given_jacobian, "jacobian", theta, shape).copy(order="K")

    def _checked(self, call: Function, name: str, theta: Array, shape: tuple[int, ...]) -> Array:
        given = self._attempt(call, theta)
        if given is None:
            value = np.full(shape, np.nan)
        elif type(given) is np.ndarray and given.dtype == np.float64:
            value = given
        else:
            self._require_same_labels(given, name, theta)
            value = as_floats(_real_part(given), f"the {name}'s value")
        if value.shape != shape:
            if value.squeeze().shape != tuple(size for size in shape if size != 1):
                raise ValueError(f"{name} must return shape {shape}, not {value.shape}, at {theta}")
            value = value.reshape(shape)
        return value if self.rows is None else value[self.rows]

    def _attempt(self, call: Function, theta: Array) -> Any:
        """The function's value; None if θ is outside the bounds or the function's own domain."""
        if self.box is not None and not np.all((self.box[0] <= theta) & (theta <= self.box[1])):
            return None
        try:
            return call(theta.copy(), self.data)
        except DOMAIN_ERRORS:
            return None

    def _require_same_labels(self, value: Any, name: str, theta: Array) -> None:
        """Rows and columns are matched by position from one call to the next."""
        if name != "function":
            return
        labels, index = column_labels(value), row_labels(value)
        if labels is not None and tuple(map(str, labels)) != self.columns:
            raise ValueError(
                f"function returned the columns {', '.join(map(str, labels))} at {theta}, but "
                f"{', '.join(self.columns)} at the start; they must not change"
            )
        if not (index is None or self.index is None or index.equals(self.index)):
            raise ValueError(
                f"function returned its rows in another order at {theta} than at the start; "
                "their index must not change"
            )


def _real_part(value: Any) -> Any:
    """Python gives a complex number for a root of a negative one, where NumPy gives NaN."""
    if not np.iscomplexobj(value):
        return value
    cells = np.asarray(value)
    return np.where(cells.imag == 0, cells.real, np.nan)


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
