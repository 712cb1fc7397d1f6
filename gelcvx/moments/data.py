"""The data of a user's moment function: the model's own copy, and the rows that are missing.

The data can be anything. What is understood here is an array, a frame or a Series, and any nesting
of dicts, tuples and lists around them.
"""

from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from itertools import count
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gelcvx.arrays import Index

Mask = NDArray[np.bool_]
#: Takes the gaps of one column, and returns the row from which each cell is to be taken.
Refill = Callable[[Mask], Index]

_NARROW_INTEGERS = (nw.Int8, nw.Int16, nw.Int32, nw.UInt8, nw.UInt16, nw.UInt32)


def own_copy(data: Any) -> Any:
    """A copy that later edits cannot reach, with every number in 64 bits.

    Numerical derivatives would be noise in float32, and narrow integers wrap around. Integers
    stay integers, because they may be used as indices.
    """
    if _is_container(data):
        return _rebuilt(data, own_copy)
    if isinstance(data, pd.DataFrame):
        frame = data.copy()
        for j, dtype in enumerate(data.dtypes):
            if _wide(dtype) is not dtype:
                frame.isetitem(j, data.iloc[:, j].astype(_wide(dtype)))
        return frame
    if isinstance(data, pd.Series):
        return data.astype(_wide(data.dtype)).copy()
    if isinstance(data, np.ndarray | np.number):
        return data.astype(_wide(data.dtype))
    table = nw.from_native(data, pass_through=True, eager_only=True, allow_series=True)
    if isinstance(table, nw.Series):
        return _widened(table).to_native()
    if isinstance(table, nw.DataFrame):
        return table.with_columns(map(_widened, table.iter_columns())).to_native()
    try:
        return deepcopy(data)
    except TypeError:  # an open file, say; a fit notices if the function's value changes
        return data


def _wide(dtype: Any) -> Any:
    """The 64-bit type of the same family, or `dtype` itself."""
    if dtype.kind not in "fiu" or getattr(dtype, "itemsize", 8) >= 8:
        return dtype
    name = "float64" if dtype.kind == "f" else "int64"
    if isinstance(dtype, pd.ArrowDtype):
        return f"{name}[pyarrow]"
    return name if isinstance(dtype, np.dtype) else name.capitalize()


def _widened(column: Any) -> Any:
    if column.dtype.is_float():
        return column.cast(nw.Float64)
    return column.cast(nw.Int64) if column.dtype in _NARROW_INTEGERS else column[:]


def _is_container(data: Any) -> bool:
    return isinstance(data, Mapping | tuple | list)


def _rebuilt(container: Any, change: Callable[[Any], Any]) -> Any:
    """A container of the same kind, with `change` applied to each part."""
    if isinstance(container, Mapping):
        new = copy(container) if isinstance(container, dict) else {}
        for key, part in container.items():
            new[key] = change(part)
        return new
    # A named tuple is built from an iterable by its _make.
    return getattr(container, "_make", type(container))(map(change, container))


def rows_with_missing_values(data: Any, failed: Mask, failures: Callable[[Any], Mask]) -> Mask:
    """The rows that `failed` and that have a gap in a column which the function uses.

    A column is used if some row fails with its gaps in place, and not once they are filled.
    `failures` gives the rows in which the function is NaN on other data.
    """
    n, gaps = len(failed), []

    def record(column: Mask) -> Index:
        gaps.append(column)
        return np.arange(n)

    def failing_with_gaps_in(kept: list[int]) -> Mask:
        numbers = count()

        def fill(column: Mask) -> Index:
            donor = np.argmin(2 * column + failed)  # a known value, from a sound row if possible
            return np.arange(n) if next(numbers) in kept else np.where(column, donor, np.arange(n))

        return failures(_refilled(data, n, fill))

    def used(columns: list[int]) -> list[int]:
        """Halving the list keeps a wide frame, of which little is used, to a few calls."""
        if not (columns and (failing_with_gaps_in(columns) & ~fail_anyway).any()):
            return []
        half = len(columns) // 2
        return used(columns[:half]) + used(columns[half:]) if half else columns

    _refilled(data, n, record)
    suspects = [j for j, column in enumerate(gaps) if (column & failed).any()]
    fail_anyway = failing_with_gaps_in([]) if suspects else failed
    return failed & np.any([np.zeros(n, dtype=bool), *(gaps[j] for j in used(suspects))], axis=0)


def _refilled(data: Any, n: int, refill: Refill) -> Any:
    """The data, after `refill` has acted on each column of n rows that has a gap."""
    if isinstance(data, list) and len(data) == n:
        return _refilled(np.array(data, dtype=object), n, refill).tolist()
    if _is_container(data):
        return _rebuilt(data, lambda part: _refilled(part, n, refill))
    if getattr(data, "shape", ())[:1] != (n,):
        return data
    if isinstance(data, pd.DataFrame):
        frame = data.copy()
        for j in np.flatnonzero(data.isna().any()):
            frame.isetitem(j, _refilled(data.iloc[:, j], n, refill))
        return frame
    if isinstance(data, pd.Series):
        gaps = data.isna().to_numpy()
        return data.take(refill(gaps)).set_axis(data.index) if gaps.any() else data
    if isinstance(data, np.ndarray) and data.dtype.names:
        records = data.copy()
        for name in data.dtype.names:
            records[name] = _refilled(data[name], n, refill)
        return records
    if isinstance(data, np.ndarray):
        columns = data.reshape(n, -1).copy()
        gaps = pd.isna(np.ma.getdata(columns)) | np.ma.getmaskarray(columns)
        for j in np.flatnonzero(gaps.any(axis=0)):
            columns[:, j] = columns[refill(gaps[:, j]), j]
        return columns.reshape(data.shape)
    table = nw.from_native(data, pass_through=True, eager_only=True, allow_series=True)
    if isinstance(table, nw.DataFrame):
        return table.with_columns(
            _refilled_series(s, refill) for s in table.iter_columns()
        ).to_native()
    return _refilled_series(table, refill).to_native() if isinstance(table, nw.Series) else data


def _refilled_series(column: Any, refill: Refill) -> Any:
    gaps = (column.fill_nan(None) if column.dtype.is_float() else column).is_null().to_numpy()
    return column[refill(gaps)] if gaps.any() else column
