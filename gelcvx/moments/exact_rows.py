"""Rows that a linear IV model fits exactly, because they have a dummy of their own.

The dummy's moment is then zero in every row. Q jumps down at that θ, so no search could find it:
the residuals are set to zero by a restriction instead, and the rows leave the moments.
"""

import numpy as np
from scipy.linalg import qr

from gelcvx.arrays import Array, Index
from gelcvx.inner.scaling import Basis, find_basis
from gelcvx.moments.linear import LinearMoments

_CHUNK = 16384


def _rank(X: Array) -> int:
    return len(find_basis(X).kept) if len(X) else 0


def lone_rows(X: Array, basis: Basis) -> Index:
    """The rows on which some combination of the columns is non-zero alone: leverage 1."""
    parts, lift, rank = [], basis.lift, len(basis.kept)
    for start in range(0, len(X), _CHUNK):
        Y = lift.T @ X[start : start + _CHUNK].T
        parts.append(start + np.flatnonzero(np.einsum("ij,ij->j", Y, Y) > (1 - 1e-6) * len(X)))
    # An outlier comes near leverage 1 too; only a lone row takes the rank with it.
    found = np.concatenate(parts)
    if not len(found) or _rank(np.delete(X, found, axis=0)) == rank - len(found):
        return found
    return found[[_rank(np.delete(X, i, axis=0)) < rank for i in found]]


def tied_rows(moments: LinearMoments, x: Array) -> Index:
    """The rows with no residual at the direction x, on which some instruments are non-zero alone.

    At 2SLS, the usual case is a category in which the response never varies.
    """
    residuals = np.abs(x @ moments.ZT)
    if residuals.min() > (tiny := 1e-9 * (x @ x) ** 0.5):
        return np.empty(0, dtype=np.intp)
    zero = np.flatnonzero(residuals <= tiny)
    W = moments.WT.T
    Y = W[zero] @ find_basis(W).lift / np.sqrt(len(W))
    shares, directions = np.linalg.eigh(Y.T @ Y)
    return zero[np.linalg.norm(Y @ directions[:, shares > 1 - 1e-9], axis=1) > 1e-7]


def independent_rows(Z: Array) -> Array:
    """A subset of the rows that spans them all."""
    sizes = np.maximum(np.abs(Z).max(axis=0), 1e-300)
    _, order = qr((Z / sizes).T, mode="r", pivoting=True)
    return Z[np.sort(order[: _rank(Z)])]
