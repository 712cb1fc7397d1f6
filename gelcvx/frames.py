"""Take columns from users' data frames, as numbers or as categories."""

import re
from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gelcvx.arrays import Index, require_aligned
from gelcvx.display import abridged

#: A categorical with more levels than this is nearly always a number or an identifier misread.
MOST_LEVELS = 2000
_STARTS_AS_NUMBER = re.compile(r"[\s'\"(<>≤≥~≈+\-−–$€£¥]*[.,]?\d")


class _ColumnError(ValueError):
    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class UnknownColumnError(_ColumnError):
    """The data have no column called `name`."""


class StrayTextError(_ColumnError):
    """The column `name` holds text where numbers seem to be meant."""


class MissingValueError(_ColumnError):
    """The column `name` has a gap, where no row may be dropped."""


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame with text labels, from a pandas, Polars or Arrow frame or a mapping."""
    if isinstance(data, Mapping):
        data = _from_columns(data)
    elif not isinstance(data, pd.DataFrame):
        frame = nw.from_native(data, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            hint = "; call its collect() first" if isinstance(frame, nw.LazyFrame) else ""
            raise TypeError(f"data must be a data frame, not {type(data).__name__}{hint}")
        data = pd.DataFrame({name: _to_pandas(frame[name]) for name in frame.columns}, copy=False)
    return data if data.columns.inferred_type == "string" else data.rename(columns=str)


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """pandas would align Series by label and set arrays beside them in the order of their union."""
    require_aligned({"data": columns})
    lengths = {len(values) for values in columns.values() if isinstance(values, pd.Series)}
    if len(lengths) > 1:
        raise ValueError("the columns of data have different lengths; join them in one frame")
    return pd.DataFrame({name: as_column(values) for name, values in columns.items()})


def as_column(values: Any) -> Any:
    """One column in a form that pandas takes as it is, so that no integer passes through floats."""
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "iu":
        values = values.tolist()
    if isinstance(values, list | tuple) and pd.api.types.infer_dtype(values) == "integer":
        return pd.array(list(values))
    series = nw.from_native(values, pass_through=True, allow_series=True)
    return _to_pandas(series) if isinstance(series, nw.Series) else values


def _to_pandas(values: Any) -> Any:
    """One column, without the help of PyArrow, which Polars' own conversion needs."""
    if values.dtype in (nw.Categorical, nw.Enum):
        text = values.cast(nw.String)
        is_ordered = values.dtype == nw.Enum
        levels = list(values.dtype.categories if is_ordered else sorted(text.drop_nulls().unique()))
        codes = np.full(len(text), -1)
        if levels:
            known = text.drop_nulls().replace_strict(
                levels, range(len(levels)), return_dtype=nw.Int32
            )
            codes[~text.is_null().to_numpy()] = known.to_numpy()
        return pd.Categorical.from_codes(codes, levels)
    if values.dtype.is_integer() and values.null_count():
        return pd.array(values.to_list())  # floats would merge long identifiers
    return pd.Series(values.to_list()) if values.dtype.is_nested() else values.to_numpy()


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """One column; a misspelt name gets the nearest one."""
    labels = frame.columns.tolist()
    if (count := labels.count(name)) > 1:
        raise ValueError(f"the data have {count} columns named {name!r}")
    if not count:
        folded = {str(label).lower(): str(label) for label in labels if label != ""}
        # A formula splits "log wage" and "log.wage" into words, unless they are in backticks.
        near = [key for key in folded if name.lower() in (key, re.split(r"\W", key)[0])]
        near = sorted(near, key=len) or get_close_matches(name.lower(), folded, n=1)
        shown = abridged(list(map(repr, folded.values())), 12)
        hint = f"did you mean {folded[near[0]]!r}?" if near else f"the columns are {shown}."
        if near and not near[0].isidentifier():
            hint += " In a formula, such a name goes between backticks."
        raise UnknownColumnError(f"the data have no column {name!r}; {hint}", name)
    return frame[name]


def is_known(values: pd.Series) -> NDArray[np.bool_]:
    """False where a cell is missing. Blank text is, or it would be a category of its own."""
    if values.dtype.kind == "f":  # an Arrow float can be NaN without being null
        return ~np.isnan(values.to_numpy(np.float64, na_value=np.nan))
    if values.dtype.kind not in "OU":
        return ~np.asarray(values.array.isna())
    try:
        codes, levels = pd.factorize(values)
    except (TypeError, NotImplementedError):
        raise TypeError(f"column {values.name!r} holds containers, not numbers or text") from None
    filled = [not isinstance(level, str) or bool(level.strip()) for level in levels.tolist()]
    return np.array([*filled, False])[codes]


def require_known(values: pd.Series, known: NDArray[np.bool_] | None = None) -> None:
    """Name the first row that is not `known`, which by default is the first missing cell."""
    known = is_known(values) if known is None else known
    if not known.all():
        row = row_label(known.argmin(), np.ones(len(known), dtype=bool), values.index)
        count = len(known) - np.count_nonzero(known)
        others = f" and {count - 1:,} more" if count > 1 else ""
        raise MissingValueError(
            f"column {values.name!r} has a missing value in {row}{others}. Fill it in, or leave "
            "the row out",
            str(values.name),
        )


def as_codes(ids: pd.Series) -> tuple[Index, pd.Index]:
    """Each cell's place among the distinct ones, or −1 if it is missing; and those cells."""
    known = is_known(ids)
    if ids.dtype.kind == "f" and known.any():
        largest = np.abs(np.asarray(ids[known].array)).max()
        if np.spacing(largest) > 1:
            raise ValueError(
                f"{ids.name} holds {ids.dtype} ids as large as {largest:.6g}, where neighbouring "
                "ids are rounded to one. Read them as integers ('Int64') or as text."
            )
    codes, levels = pd.factorize(ids)
    return np.where(known, codes, -1), levels


def clean(values: pd.Series, complete: NDArray[np.bool_], is_value: bool) -> Any:
    """The complete rows of a column: an array for numbers, and a Categorical for text."""
    if values.dtype.kind in "biuf":
        cells = np.asarray(values.array if complete.all() else values.array[complete])
        # Integers would overflow in I(x**9), and True + True would be True.
        return cells.astype(np.float64, copy=False) if is_value else cells
    if isinstance(values.dtype, pd.CategoricalDtype):
        return few_levels(values.array[complete].remove_unused_categories(), values.name)
    if not is_value:
        return values.array[complete]
    if values.dtype.kind not in "OU":
        raise TypeError(f"column {values.name!r} holds {values.dtype}, not numbers or text")
    codes, levels = pd.factorize(values.array[complete])
    if not any(isinstance(level, str) for level in levels):
        try:
            return np.array(levels, dtype=np.float64)[codes]
        except (TypeError, ValueError):
            kind = next(type(x).__name__ for x in levels if not isinstance(x, Real | Decimal))
            raise TypeError(f"column {values.name!r} holds {kind}, not numbers or text") from None
    if any(_STARTS_AS_NUMBER.match(str(level)) for level in levels):
        stray = np.flatnonzero(pd.isna(pd.to_numeric(np.array(levels, object), errors="coerce")))
        cause = "they are stored as text"
        if len(stray):
            row = row_label(np.argmax(codes == stray[0]), complete, values.index)
            cause = f"{levels[stray[0]]!r} in {row} is not a number"
        raise StrayTextError(
            f"column {values.name!r} looks like numbers, but {cause}. Convert the column, or "
            f"write C({values.name}) if it is meant as categories.",
            values.name,
        )
    return few_levels(pd.Categorical([str(level) for level in levels])[codes], values.name)


def few_levels(values: pd.Categorical, name: object) -> pd.Categorical:
    if (count := len(values.categories)) > MOST_LEVELS:
        raise ValueError(f"{name!r} has {count} categories; the limit is {MOST_LEVELS}")
    return values


def row_label(among_complete: Any, complete: NDArray[np.bool_], index: pd.Index) -> str:
    row = int(np.flatnonzero(complete)[among_complete])
    label = index[row : row + 1].tolist()[0]
    return f"row {row}" + f" (index {label!r})" * (repr(label) != repr(row))
