"""The few operations that differ between a dense matrix and one of SciPy's sparse ones."""

from typing import Any

import numpy as np

from gelcvx.arrays import Array, as_matrix

#: A float array, or compressed sparse rows.
Matrix = Any


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def as_data(U: Any) -> Matrix:
    if not is_sparse(U):
        return as_matrix(U, "U")
    rows = _sparse().csr_array(U.reshape(-1, 1) if U.ndim == 1 else U, dtype=float, copy=True)
    rows.sum_duplicates()
    return rows


def _sparse() -> Any:
    from scipy import sparse  # dense data need no SciPy

    return sparse


def dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else X


def with_ones(X: Matrix) -> Matrix:
    """A column of ones, and then X."""
    ones = np.ones((X.shape[0], 1))
    return _sparse().hstack([ones, X], format="csr") if is_sparse(X) else np.hstack([ones, X])


def with_row(X: Matrix, row: Array) -> Matrix:
    return _sparse().vstack([X, row[None]], format="csr") if is_sparse(X) else np.vstack([X, row])


def largest(X: Matrix, axis: int) -> Array:
    """The largest magnitude in each column (axis 0) or row (axis 1)."""
    return dense(abs(X).max(axis=axis)).ravel()


def divided(X: Matrix, sizes: Array) -> Matrix:
    """Each column over its size."""
    if not is_sparse(X):
        return X / sizes
    quotient = X.copy()
    quotient.data /= sizes[quotient.indices]
    return quotient


def in_order(X: Matrix, offset: float, coefficients: Array) -> Array:
    """offset + Σ c_j X_ij, rounded at each operation from left to right, and so on any machine."""
    result, columns = np.full(X.shape[0], offset), X.tocsc() if is_sparse(X) else X
    for j in np.flatnonzero(coefficients):
        if is_sparse(X):
            cells = slice(columns.indptr[j], columns.indptr[j + 1])
            result[columns.indices[cells]] += coefficients[j] * columns.data[cells]
        else:
            result += coefficients[j] * columns[:, j]
    return result
