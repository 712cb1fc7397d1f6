"""From a user's array, frame or sparse matrix to the `Matrix` that suits it."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from gelcvx.arrays import as_floats, named_matrix, require_finite
from gelcvx.frames import as_frame
from gelcvx.inner.coded import Coded
from gelcvx.inner.matrices import Dense, Matrix, Sparse

#: Every method holds a few m × m matrices, which past this many columns take gigabytes each.
MOST_COLUMNS = 10_000


def read_matrix(X: Any, argument: str) -> tuple[Matrix, tuple[str, ...]]:
    """A copy of a user's matrix, and the names of its columns."""
    matrix: Matrix
    if sparse.issparse(X):
        matrix = _sparse(X, argument)
        names = tuple(f"U{j}" for j in range(matrix.shape[1]))
    elif (frame := _frame_with_categories(X)) is not None:
        matrix, names = _indicators(frame, argument)
    else:
        values, names = named_matrix(X, argument, stem="U")
        matrix = Dense(values.copy(order="K"))
    require_few_columns(matrix.shape[1], argument)
    return matrix, names


def is_plain_matrix(X: Any) -> bool:
    """Whether X is dense numbers, which need no `read_matrix`."""
    return type(X) is np.ndarray or not (
        sparse.issparse(X) or _frame_with_categories(X) is not None
    )


def _sparse(X: Any, argument: str) -> Sparse:
    if X.dtype.kind not in "biuf":
        raise TypeError(f"{argument} must hold real numbers, not {X.dtype}")
    values = sparse.csr_array(X.reshape(-1, 1) if X.ndim == 1 else X, dtype=float, copy=True)
    if not min(values.shape):
        raise ValueError(f"{argument} is empty: its shape is {values.shape}")
    values.sum_duplicates()
    if (bad := ~np.isfinite(values.data)).any():
        cell = bad.argmax()
        row = np.searchsorted(values.indptr, cell, side="right") - 1
        raise ValueError(
            f"{argument} has {values.data[cell]} in row {row}, column {values.indices[cell]}"
        )
    return Sparse(values)


def _frame_with_categories(X: Any) -> pd.DataFrame | None:
    """X as a pandas frame, if some column has a categorical type."""
    if isinstance(X, np.ndarray):
        return None
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if isinstance(X, pd.DataFrame):
        return X if any(isinstance(dtype, pd.CategoricalDtype) for dtype in X.dtypes) else None
    frame = nw.from_native(X, pass_through=True, eager_only=True)
    dtypes = frame.schema.dtypes() if isinstance(frame, nw.DataFrame) else []
    return as_frame(X) if any(dtype in (nw.Categorical, nw.Enum) for dtype in dtypes) else None


def _indicators(frame: pd.DataFrame, argument: str) -> tuple[Coded, tuple[str, ...]]:
    """One column named "column=level" for each level of each categorical. Numbers stay as given."""
    columns: list[Any] = []
    names: list[str] = []
    if not len(frame):
        raise ValueError(f"{argument} is empty: its shape is {frame.shape}")
    for label, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes, levels = column.array.codes, column.cat.categories
            if codes.min() < 0:
                raise ValueError(f"{argument} has no category in row {codes.argmin()} of {label!r}")
            columns.append((codes, len(levels)))
            names += [f"{label}={level}" for level in levels]
        else:
            columns.append(values := as_floats(column, f"column {label!r} of {argument}"))
            require_finite(values[:, None], f"column {label!r} of {argument}")
            names.append(str(label))
    require_few_columns(len(names), argument)
    return Coded.of(columns), tuple(names)


def require_few_columns(count: int, argument: str) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(f"{argument} has {count:,} columns; the limit is {MOST_COLUMNS:,}")
