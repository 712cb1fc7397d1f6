"""Numerical rank: which rows or columns to keep, and what is left over."""

import numpy as np
from scipy.linalg import lapack, qr

from gelcvx.arrays import Array, Index

#: A singular value under this, of a matrix whose rows are scaled to about 1, counts as 0.
NEGLIGIBLE = 1e-9
#: Stands in for a size of 0 in a divisor.
TINY = 1e-300


def pivots(A: Array) -> tuple[Index, Array]:
    """The columns in the order of pivoted QR, and how much each adds to those before it."""
    _, R, order = qr(A, mode="raw", pivoting=True, check_finite=False)
    return order, np.abs(R.diagonal())


def leading_columns(A: Array, least: float, share: float = 0.0) -> Index:
    """The columns that each add more than `least`, and more than a `share` of the first."""
    if not A.size:
        return np.empty(0, dtype=np.intp)
    order, sizes = pivots(A)
    return order[: np.count_nonzero(sizes > max(least, share * sizes[0]))]


def column_sizes(A: Array) -> Array:
    """The largest magnitude in each column, or 1 for a column of zeros."""
    sizes = np.maximum(A.max(axis=0, initial=0), -A.min(axis=0, initial=0))
    return np.where(sizes == 0, 1.0, sizes)


def singular_directions(A: Array) -> tuple[Array, Array]:
    """The singular values, descending, and a whole basis of right singular vectors as rows."""
    # NumPy's wrapper costs several times the factorisation of a small matrix.
    _, singular, turn, failed = lapack.dgesdd(A)
    if failed:
        raise np.linalg.LinAlgError("SVD did not converge")
    return singular, turn


def null_space(C: Array) -> Array:
    """An orthonormal basis of {s: Cs = 0}, whatever the scale of the rows."""
    if not C.size:
        return np.eye(C.shape[1])
    singular, turn = singular_directions(C / np.abs(C).max(axis=1, initial=TINY, keepdims=True))
    return np.ascontiguousarray(turn[np.count_nonzero(singular > NEGLIGIBLE) :].T)
