"""Evaluate a formula on a data frame, through formulaic."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS
from numpy.typing import NDArray

from gelcvx.arrays import Array
from gelcvx.display import abridged
from gelcvx.moments.frames import clean, column, few_levels, is_known, row_label
from gelcvx.moments.syntax import Parsed, parse


@dataclass(frozen=True)
class Matrices:
    """y, D and W for every row of the frame; they are 0 in the rows that are not `complete`."""

    y: Array
    D: Array
    W: Array
    names: tuple[str, ...]
    instruments: tuple[str, ...]
    complete: NDArray[np.bool_]


def build_matrices(formula: str, frame: pd.DataFrame, present: NDArray[np.bool_]) -> Matrices:
    """Evaluate the formula on the rows that are `present` and have every variable that it uses.

    Errors give a row by its position in `frame`, from 0, and by its label if that differs.
    """
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string, not {type(formula).__name__}")
    parsed = parse(formula)
    used = {name: column(frame, name) for name in _columns_used(parsed, frame)}
    known = {name: is_known(values) for name, values in used.items()}
    complete = reduce(np.logical_and, known.values(), present)
    if not complete.any():
        cause = next((f"{k!r} is empty" for k in known if not known[k].any()), "none is complete")
        raise ValueError(f"no row of the data can be used: {cause}")
    # Rows go before any transform runs: center(x) would spread one NaN over all of them.
    rows = {name: clean(used[name], complete, name in parsed.values) for name in used}
    n = int(complete.sum())
    with np.errstate(all="ignore"):
        found = _materialize(parsed, rows, n, formula)
    (_, response), (_, names), (_, instruments) = found
    if response != tuple(map(_label, parsed.parts.y)):
        shown = abridged(response, 4)
        raise ValueError(f"the response must be one numeric column, not {shown}")
    y, D, W = (_spread(matrix, labels, complete, frame.index) for matrix, labels in found)
    return Matrices(y[:, 0], D, W, names, instruments, complete)


def _columns_used(parsed: Parsed, frame: pd.DataFrame) -> list[str]:
    lookups = {f.expr for key in "yDW" for t in getattr(parsed.parts, key) for f in t.factors}
    used = [
        name
        for name in parsed.names
        if name in frame.columns or name in lookups or name not in _BUILT_IN
    ]
    for name in parsed.functions.intersection(used).intersection(TRANSFORMS):
        raise ValueError(f"the column {name!r} hides the function {name}(); rename the column")
    return used


def _categories(data: Any, *args: Any, levels: Iterable[Any] | None = None, **options: Any) -> Any:
    """formulaic's C, which would merge NaN and unlisted values into the base level."""
    values = pd.Series(data)
    if values.dtype.kind == "f" and ((values % 1 == 0) & (values.abs() < 2**53)).all():
        values = values.astype(np.int64)  # one missing cell must not rename [T.2] to [T.2.0]
    found = few_levels(pd.Categorical(values), values.name or "the expression")
    if (found.codes < 0).any():
        raise ValueError("it is NaN in some rows")
    if levels is not None:
        levels = list(levels)
        for value in (value for value in found.categories if value not in levels):
            raise ValueError(f"{value!r} is not among its levels")
    return TRANSFORMS["C"](pd.Series(found), *args, levels=levels, **options)


def _no_lag(*args: Any, **options: Any) -> None:
    raise ValueError("it would reach across dropped rows; add the lag to the data with shift()")


# formulaic's own exp10(x) is x¹⁰.
_CONTEXT = {"C": _categories, "lag": _no_lag, "exp10": lambda x: 10.0**x}
_BUILT_IN = {*TRANSFORMS, "float", "int", "str", "bool"}
_Matrices = list[tuple[Array, tuple[str, ...]]]


def _label(term: Any) -> str:
    return ":".join(factor.expr for factor in term.factors) if term.degree else "Intercept"


def _materialize(parsed: Parsed, rows: dict[str, Any], n: int, formula: str) -> _Matrices:
    data = pd.DataFrame(rows, index=pd.RangeIndex(n))
    try:
        made = parsed.parts.get_model_matrix(
            data, na_action="ignore", context=_CONTEXT, output="numpy"
        )
        return [
            (np.asarray(m).astype(np.float64, casting="same_kind"), m.model_spec.column_names)
            for m in (made.y, made.D, made.W)
        ]
    except FormulaicError as error:
        cause = str(error)
    except (ValueError, TypeError, IndexError):
        cause = "each term must give one real number for each row, or categories inside C()"
    raise ValueError(f"the formula {formula!r} cannot be used: {cause}")


def _spread(
    matrix: Array, names: tuple[str, ...], complete: NDArray[np.bool_], index: pd.Index
) -> Array:
    if not (finite := np.isfinite(matrix)).all():
        i, j = np.argwhere(~finite)[0]
        raise ValueError(f"{names[j]} is {matrix[i, j]} in {row_label(i, complete, index)}")
    if complete.all():
        return matrix
    full = np.zeros((len(complete), matrix.shape[1]), order="F")
    full[complete] = matrix
    return full
