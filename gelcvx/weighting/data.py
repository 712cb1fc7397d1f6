"""The user's frame, read one column at a time. No row is dropped, so no cell may be missing."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gelcvx.arrays import Array, require_aligned
from gelcvx.frames import as_codes, as_column, as_frame, clean, column, is_known, require_known


class Groups(NamedTuple):
    """Each row's group, as a place in `labels`. Every group has a row."""

    codes: NDArray[Any]
    labels: pd.Index

    def label(self, code: int) -> str:
        return spelling(self.labels[code])

    def shared(self, values: NDArray[Any], complaint: str) -> NDArray[Any]:
        """The one value of each group. `complaint` has {} for a group whose values differ."""
        found = np.empty(len(self.labels), values.dtype)
        found[self.codes] = values
        if (differs := found[self.codes] != values).any():
            raise ValueError(complaint.format(self.label(self.codes[differs.argmax()])))
        return found


def spelling(level: object) -> str:
    """A level as text, so that 1, 1.0 and "1" are one level, as are two spellings of an accent."""
    if type(level) is str and level.isascii():
        return level.strip()
    if isinstance(level, float | np.floating) and float(level).is_integer():
        return str(int(level))
    return unicodedata.normalize("NFC", str(level).strip())


def key_of(level: object) -> str:
    """What two spellings of a level have in common. True is 1, as it is in Python."""
    text = spelling(level)
    return {"True": "1", "False": "0"}.get(text, text)


class Data:
    """A pandas, Polars or Arrow frame, or a mapping of columns.

    Each method takes the name of a column, or a vector with an entry for each row.
    """

    def __init__(self, frame: Any) -> None:
        self._other: Any = None
        is_pandas = isinstance(frame, pd.DataFrame | Mapping)
        other = None if is_pandas else nw.from_native(frame, pass_through=True)
        if isinstance(other, nw.DataFrame):
            self._other = other.clone()  # its columns are converted only when they are used
            frame = pd.DataFrame(index=pd.RangeIndex(len(other)))
        self._frame = as_frame(frame).copy(deep=False)
        self.index = self._frame.index
        self.names = self._frame.columns.tolist() if self._other is None else self._other.columns
        if not len(self.index):
            raise ValueError("the data have no rows")

    def __len__(self) -> int:
        return len(self.index)

    def whole(self) -> pd.DataFrame:
        return self._frame if self._other is None else as_frame(self._other)

    def series(self, source: Any, argument: str) -> pd.Series:
        if isinstance(source, str):
            if self._other is None:
                is_plain = self.names.count(source) == 1
                return self._frame[source] if is_plain else column(self._frame, source)
            if source not in self.names:
                column(pd.DataFrame(columns=self.names), source)  # raises, with the nearest name
            return as_frame(self._other.select(source))[source]
        if np.shape(source) != (len(self),):
            raise ValueError(
                f"{argument} must name a column, or have one entry for each of the {len(self)} "
                f"rows, not the shape {np.shape(source)}"
            )
        require_aligned({"the data": self._frame, argument: source})
        name = getattr(source, "name", None)
        return pd.Series(
            as_column(source), name=name if name and isinstance(name, str) else argument
        )

    def numbers(self, source: Any, argument: str, needed: NDArray[np.bool_] | None = None) -> Array:
        """Finite numbers, which may share memory with the frame. They are 0 where not `needed`."""
        is_an_array = type(source) is np.ndarray and source.shape == (len(self),)
        cells = source if is_an_array else self.series(source, argument).values
        is_plain = needed is None and type(cells) is np.ndarray and cells.dtype == np.float64
        if is_plain and np.isfinite(cells).all():
            return cells
        values = self.series(source, argument)
        needed = np.ones(len(self), dtype=bool) if needed is None else needed
        require_known(values, is_known(values) | ~needed)
        if isinstance(cells := clean(values, needed, is_value=True), pd.Categorical):
            raise TypeError(
                f"column {values.name!r} holds categories, but {argument} needs numbers"
            )
        numbers = np.zeros(len(self))
        numbers[needed] = cells
        if (infinite := np.isinf(numbers)).any():
            raise ValueError(f"column {values.name!r} is infinite in row {infinite.argmax()}")
        return numbers

    def holds_categories(self, source: Any, needed: NDArray[np.bool_]) -> bool:
        """Text that looks like numbers is refused, as it could be either."""
        values = self.series(source, "y")
        return isinstance(clean(values, needed & is_known(values), is_value=True), pd.Categorical)

    def per_row(self, source: Any, argument: str) -> Array:
        """`numbers`, where one number stands for every row."""
        if not isinstance(source, Real):
            return self.numbers(source, argument)
        if isinstance(source, bool) or not np.isfinite(float(source)):
            raise ValueError(f"{argument} must be a finite number or a column, not {source!r}")
        return np.full(len(self), float(source))

    def base_weights(self, source: Any) -> Array:
        base = np.array(self.per_row(1.0 if source is None else source, "base_weights"))
        if base.min() < 0:
            raise ValueError(f"the base weight of row {base.argmin()} is {base.min():g}, below 0")
        if not 0 < base.sum() < np.inf:
            raise ValueError(f"the base weights must have a positive sum, not {base.sum():g}")
        return base

    def groups(self, source: Any, argument: str, needed: NDArray[np.bool_] | None = None) -> Groups:
        """The distinct cells, in order. A row that is not `needed` may be missing, with code −1."""
        values = self.series(source, argument)
        if isinstance(values.dtype, pd.CategoricalDtype):
            codes, levels = values.array.codes, values.array.categories
        else:
            codes, levels = as_codes(values)
            places, levels = pd.factorize(levels, sort=True)
            codes = np.append(places, -1)[codes]
        if needed is not None:
            codes = np.where(needed, codes, -1)
        is_used = np.zeros(len(levels) + 1, dtype=bool)
        is_used[codes] = True
        is_level = np.append(np.ones(len(levels), dtype=bool), False)
        if levels.dtype.kind in "OU":
            is_level[:-1] = [bool(str(level).strip()) for level in levels.tolist()]
        if (is_used & ~is_level).any():
            require_known(values, is_level[codes] | (False if needed is None else ~needed))
        if not is_used[:-1].all():
            codes, levels = np.append(np.cumsum(is_used[:-1]) - 1, -1)[codes], levels[is_used[:-1]]
        return _with_one_spelling(Groups(codes, levels.rename(values.name)))

    def as_series(self, values: Array, name: str) -> Any:
        """A column for the user's frame: on its index, or of its own library."""
        if self._other is None:
            return pd.Series(values, self.index, name=name, copy=True)
        return nw.new_series(name, values.copy(), backend=self._other.implementation).to_native()


def _with_one_spelling(groups: Groups) -> Groups:
    """Text that differs only by padding, or by how an accent is stored, is one label."""
    if groups.labels.dtype.kind in "biufmM":
        return groups
    keys = list(map(key_of, groups.labels.tolist()))
    if len(set(keys)) == len(keys):
        return groups
    places = pd.factorize(np.array(keys, dtype=object))[0]
    first = np.unique(places, return_index=True)[1]
    return Groups(np.append(places, -1)[groups.codes], groups.labels[first])
