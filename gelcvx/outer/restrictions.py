"""Restrictions on θ, read from the forms in which users write them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from gelcvx.arrays import Array, as_floats, column_labels
from gelcvx.moments.user import DOMAIN_ERRORS
from gelcvx.outer.equations import read_equations
from gelcvx.outer.parameters import is_labelled, positions

#: {"educ": 0.1}, "educ + exper = 1, expersq = 0", a pair (R, r), or a function that is 0 under
#: the hypothesis and takes the parameters as a Series.
Restrictions = Mapping[str, float] | str | Sequence[Any] | Callable[[pd.Series], Any]


def linear_rows(restrictions: Any, names: Sequence[str]) -> Array:
    """The rows (R, r) of Rθ = r."""
    if isinstance(restrictions, Mapping | pd.Series):
        rows = _fixed_values(restrictions, names)
    elif isinstance(restrictions, str):
        rows = read_equations(restrictions, names)
    elif _is_list_of_text(restrictions):
        rows = np.vstack([read_equations(text, names) for text in restrictions])
    elif isinstance(restrictions, tuple) and len(restrictions) == 2:
        rows = _matrix_equation(*restrictions, names)
    else:
        rows = _matrix_equation(restrictions, None, names)
    if not (len(rows) and np.isfinite(rows).all()):
        raise ValueError(f"restrictions must be one or more finite equations: {restrictions!r}")
    return rows


def _is_list_of_text(given: Any) -> bool:
    return isinstance(given, list | tuple) and bool(given) and all(type(x) is str for x in given)


def _fixed_values(values: Any, names: Sequence[str]) -> Array:
    rows = np.zeros((len(values), len(names) + 1))
    places = positions(values.keys(), names, "restrictions")
    for row, j, (_, value) in zip(rows, places, values.items(), strict=True):
        if _has_truth_value(value) or (number := as_floats(value, names[j])).size != 1:
            raise ValueError(f"restrictions must give one number for {names[j]!r}, not {value!r}")
        row[j], row[-1] = 1.0, number.item()
    return rows


def _matrix_equation(R: Any, r: Any, names: Sequence[str]) -> Array:
    """Labels are honoured: R's columns name parameters, and its index names the entries of r."""
    R = [R] if isinstance(R, Mapping | pd.Series) else R
    if isinstance(R, list | tuple) and any(isinstance(row, Mapping | pd.Series) for row in R):
        R = _labelled_rows(R, names)
    if isinstance(r, pd.DataFrame) and r.shape[1] == 1:
        r = r.iloc[:, 0]
    if isinstance(r, pd.Series) and len(r) > 1:
        r = _in_order(r, R.index if isinstance(R, pd.DataFrame) else pd.RangeIndex(len(r)))
    matrix, labels = np.array(as_floats(R, "R"), ndmin=2), column_labels(R)
    if labels is not None and is_labelled(labels, names):
        given, matrix = matrix, np.zeros((len(matrix), len(names)))
        matrix[:, positions(labels, names, "R")] = given
    if matrix.ndim != 2 or matrix.shape[1] != len(names):
        raise ValueError(
            f"the restrictions {R!r} must be a dict, text, a function, or a pair (R, r) in which "
            f"R has one column for each of {', '.join(names)}"
        )
    values = as_floats(0.0 if r is None else r, "r")
    if values.ndim and values.size != len(matrix):
        raise ValueError(f"R has {len(matrix)} rows, but r has {values.size} values")
    return np.column_stack([matrix, np.broadcast_to(values.ravel(), len(matrix))])


def _labelled_rows(rows: Sequence[Any], names: Sequence[str]) -> Array:
    matrix = np.zeros((len(rows), len(names)))
    for full, row in zip(matrix, rows, strict=True):
        numbered = isinstance(row, pd.Series) and not is_labelled(row.index, names)
        if isinstance(row, Mapping | pd.Series) and not numbered:
            full[positions(row.keys(), names, "R")] = as_floats([x for _, x in row.items()], "R")
        elif (values := as_floats(row, "R")).shape == full.shape:
            full[:] = values
        else:
            raise ValueError(f"each row of R needs labels, or one number for each of {names}")
    return matrix


def _in_order(r: pd.Series, index: pd.Index) -> pd.Series:
    if r.index.equals(index):
        return r
    if index.is_unique and r.index.is_unique and set(r.index) == set(index):
        return r.loc[index]
    if r.index.equals(pd.RangeIndex(len(r))):  # merely numbered
        return r
    raise ValueError("R and r have different indexes; align them, or pass r as an array")


@dataclass(frozen=True, eq=False)
class RestrictionFunction:
    """A user's h, with h(θ) = 0 under the restrictions. It is NaN outside its own domain.

    `size` is the number of its values, and `tried_at` a θ at which it could be called.
    """

    function: Callable[[pd.Series], Any]
    names: pd.Index
    size: int
    tried_at: Array

    @classmethod
    def of(cls, function: Callable[[pd.Series], Any], names: pd.Index, theta: Array) -> Self:
        size = len(_value(function, names, theta))
        if not size:
            raise ValueError("the function of the restrictions returned no values")
        return cls(function, names, size, theta)

    def __call__(self, theta: Array) -> Array:
        try:
            return _value(self.function, self.names, theta)
        except DOMAIN_ERRORS:
            return np.full(self.size, np.nan)

    def depends_on(self, directions: Array) -> bool:
        """Whether a long step in θ along one of these columns changes the value."""
        theta = self.tried_at
        for direction in directions.T:
            moved = direction != 0
            step = direction * max(np.abs(theta[moved] / direction[moved]).max(), 1.0)
            if not np.allclose(self(theta + step), self(theta), rtol=1e-9, atol=0):
                return True
        return False


def _value(function: Callable[[pd.Series], Any], names: pd.Index, theta: Array) -> Array:
    with np.errstate(all="ignore"):
        value = function(pd.Series(theta, names, copy=True))
    if value is None or _has_truth_value(value):
        raise TypeError(
            f"a restriction must return numbers that are 0 when it holds, not {value!r}: "
            "write p['a'] - 1, not p['a'] == 1"
        )
    return as_floats(value, "the restriction's value").flatten()


def _has_truth_value(value: Any) -> bool:
    return any(isinstance(x, bool | np.bool_) for x in np.asarray(value, dtype=object).flat)
