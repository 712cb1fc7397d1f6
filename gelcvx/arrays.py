"""The array type, and the checks of users' arrays and numbers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Index = NDArray[np.intp]

#: Stands for an absent per-row vector, such as counts when every row counts once.
NONE: Array = np.empty(0)
#: One floating-point operation errs by at most half this share of its result.
ROUNDING = 2.0**-52


def as_floats(values: ArrayLike, argument: str) -> Array:
    """Return `values` as float64, without a copy when it is that already."""
    if type(values) is np.ndarray and values.dtype == np.float64:
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, as_floats(values.data, argument))
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{argument} has rows of different lengths") from None
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    floats = np.empty(array.shape)
    for position, cell in np.ndenumerate(np.asarray(values, dtype=object)):
        floats[position] = _cell(cell, argument, position, array.dtype)
    return floats


def _cell(cell: Any, argument: str, position: tuple[int, ...], dtype: np.dtype[Any]) -> float:
    if cell is None or type(cell).__name__ == "NAType":
        return np.nan
    if dtype.kind != "O" and dtype.kind not in "US":
        raise TypeError(f"{argument} must hold real numbers, not {dtype}")
    if not isinstance(cell, str | bytes | complex | np.complexfloating):
        try:
            return float(cell)
        except OverflowError:
            return np.inf if cell > 0 else -np.inf
        except (TypeError, ValueError):
            pass
    place = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), position, strict=False))
    raise TypeError(f"{argument} must hold numbers, but {place or 'it'} is {cell!r}")


def as_matrix(values: ArrayLike, argument: str) -> Array:
    """Return `values` as an n × m matrix; a vector is one column. NaN is not looked for."""
    matrix = as_floats(values, argument)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2:
        raise ValueError(f"{argument} must be a matrix or a vector, not of shape {matrix.shape}")
    if matrix.size == 0:
        raise ValueError(f"{argument} is empty: its shape is {matrix.shape}")
    return matrix


def column_labels(values: object) -> Any:
    """The column labels that `values` carries, or None."""
    # An Arrow table's `columns` are its data.
    attribute = "column_names" if hasattr(type(values), "column_names") else "columns"
    return getattr(values, attribute, None)


def column_names(values: object, count: int, stem: str) -> tuple[str, ...]:
    """The column labels that `values` carries, or `stem` with a number."""
    labels = column_labels(values)
    if labels is None and count == 1 and getattr(values, "name", None):
        labels = [values.name]  # type: ignore[attr-defined]
    if labels is None:
        return tuple(f"{stem}{j}" for j in range(count))
    return tuple(map(str, labels))


def row_labels(values: object) -> Any:
    """The index of a pandas object, or None. The index of a list is a method."""
    index = getattr(values, "index", None)
    return index if hasattr(index, "equals") else None


def shared_index(*values: object, n: int | None = None) -> Any:
    """The index of the first pandas object among these aligned ones that has n rows, or None."""
    indexes = (index for _, index in _indexes(("", value) for value in values))
    return next((index for index in indexes if n in (None, len(index))), None)


def require_aligned(arguments: Mapping[str, Any], n: int | None = None) -> None:
    """Rows are matched by position, so pandas objects must agree on their order.

    Dicts, tuples and lists are searched too. If `n` is given, only objects of n rows count.
    """
    first_of_length: dict[int, tuple[str, Any]] = {}
    for name, index in _indexes(arguments.items()):
        other, other_index = first_of_length.setdefault(len(index), (name, index))
        if n in (None, len(index)) and not index.equals(other_index):
            raise ValueError(
                f"{other} and {name} have different indexes; align them, or pass arrays to match "
                "the rows by position"
            )


def _indexes(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for name, value in named:
        if isinstance(value, Mapping):
            yield from _indexes((f"{name}[{key!r}]", part) for key, part in value.items())
        elif isinstance(value, tuple | list):
            parts = ((j, part) for j, part in enumerate(value) if hasattr(part, "__len__"))
            yield from _indexes((f"{name}[{j}]", part) for j, part in parts)
        elif (index := row_labels(value)) is not None:
            yield name, index


def require_finite(
    matrix: Array, argument: str, names: Sequence[str] = (), *, allow_nan: bool = False
) -> None:
    """Raise a ValueError that names the first cell that is not a finite number."""
    if np.isfinite(matrix).all():
        return
    bad = np.isinf(matrix) if allow_nan else ~np.isfinite(matrix)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        label = f" ({names[column]})" if names else ""
        raise ValueError(
            f"{argument} has {matrix[row, column]} in row {row}, column {column}{label}"
        )


def named_matrix(
    values: ArrayLike, argument: str = "U", stem: str | None = None
) -> tuple[Array, tuple[str, ...]]:
    """A finite matrix and the names of its columns, which by default are `stem` and a number."""
    matrix = as_matrix(values, argument)
    names = column_names(values, matrix.shape[1], stem or argument)
    require_finite(matrix, argument, names)
    return matrix, names


def iv_matrices(y: ArrayLike, D: ArrayLike, W: ArrayLike) -> list[tuple[Array, tuple[str, ...]]]:
    """`named_matrix` of the response, the regressors and the instruments, whose shapes agree."""
    named = [named_matrix(y, "y"), named_matrix(D, "D"), named_matrix(W, "W")]
    require_aligned({"y": y, "D": D, "W": W})
    n, width = named[0][0].shape
    if width != 1:
        raise ValueError(f"y must be one column, not {width}")
    for argument, (matrix, _) in zip("yDW", named, strict=True):
        if len(matrix) != n:
            raise ValueError(
                f"y, D and W must have the same number of rows, but {argument} has {len(matrix)} "
                f"rows and y has {n}"
            )
    return named


def as_counts(values: ArrayLike | None, n: int, U: object = None) -> Array:
    """Frequency weights for the rows of U, as a vector of n positive whole numbers, or NONE."""
    if values is None:
        return NONE
    if row_labels(values) is not None:
        require_aligned({"U": U, "frequency_weights": values})
    counts = as_floats(values, "frequency_weights")
    if counts.shape != (n,):
        raise ValueError(f"frequency_weights must have shape ({n},), not {counts.shape}")
    bad = ~((counts >= 1) & (counts == np.floor(counts)) & np.isfinite(counts))
    if bad.any():
        row = int(np.argmax(bad))
        raise ValueError(
            f"frequency_weights must be positive whole numbers, but row {row} is {counts[row]}"
        )
    return counts.copy()  # results keep it, and must not change when the caller's array does


def product_rounding(X: Array, coefficients: Array) -> Array:
    """A bound on the rounding error in each entry of ``X @ coefficients``."""
    operations = np.count_nonzero(coefficients) + 2
    return ROUNDING * operations * (np.abs(X) @ np.abs(coefficients))


def require_count(value: object, argument: str, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{argument} must be a whole number of at least {least}, not {value!r}")


def require_positive(value: object, argument: str, *, allow_inf: bool = False) -> None:
    if not (isinstance(value, Real) and float(value) > 0 and (allow_inf or value < np.inf)):
        kind = "positive" if allow_inf else "positive and finite"
        raise ValueError(f"{argument} must be {kind}, not {value!r}")


def require_between(value: object, argument: str, low: float, high: float) -> None:
    """Both ends are excluded."""
    if not (isinstance(value, Real) and low < float(value) < high):
        raise ValueError(f"{argument} must be between {low:g} and {high:g}, not {value!r}")


def require_level(level: object) -> None:
    """A confidence level."""
    require_between(level, "level, such as 0.95,", 0, 1)
