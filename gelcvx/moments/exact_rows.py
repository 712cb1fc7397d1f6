"""Rows that a linear IV model can fit exactly, because they have a dummy of their own.

Where their residuals are 0, the dummy's moment is 0 in every row. Q jumps down there, so no search
could find that θ. The search therefore sets those residuals to 0 by a restriction, and works with
the other rows. `gelcvx.outer.exact_fit` decides whether that gives the least T of the user's own U.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gelcvx.arrays import Array, Index
from gelcvx.checker.redundancy import REDUNDANCY
from gelcvx.moments.linear import LinearMoments
from gelcvx.numerics.rank import column_sizes, pivots
from gelcvx.numerics.whitening import CHUNK, Basis, find_basis


@dataclass(frozen=True, eq=False)
class ExactRows:
    """The rows of a model that their own dummies fit exactly. Most models have none.

    Attributes
    ----------
    pinned : Rows (R, r) such that Rθ = r sets their residuals to 0.
    directions : A basis, as columns, of the steps in θ that move no other residual.
    fewest : The fewest observations that share one residual.
    self_contained : Whether the dummies' moments imply these rows' part in all the other moments.
    """

    rows: Index
    pinned: Array
    directions: Array
    fewest: float = 1.0
    self_contained: bool = True

    @classmethod
    def none(cls, k: int) -> ExactRows:
        return cls(np.empty(0, dtype=np.intp), np.empty((0, k + 1)), np.empty((k, 0)))

    @classmethod
    def of(cls, rows: Index, Z: Array, W: Array, mass: Array) -> ExactRows:
        """`Z` is D and then y."""
        pinned, D = independent_rows(Z[rows]), Z[:, :-1]
        alike = np.unique(Z[rows], axis=0, return_inverse=True)[1].ravel()
        return cls(
            rows,
            pinned,
            own_directions(D, rows),
            fewest=float(np.bincount(alike, mass[rows]).min()),
            self_contained=_rank(W[rows]) == len(pinned),
        )

    def residuals(self, y: Array, D: Array, theta: Array) -> Array:
        """y − Dθ. In these rows, a residual that is only the rounding of θ is made 0."""
        residuals = y - D @ theta
        if len(rows := self.rows):
            terms = np.abs(y[rows]) + np.abs(D[rows]) @ np.abs(theta) + np.abs(residuals).mean()
            residuals[rows[np.abs(residuals[rows]) <= REDUNDANCY * terms]] = 0.0
        return residuals


def own_directions(D: Array, rows: Index) -> Array:
    """A basis, as columns, of the steps in θ that move no residual outside these rows.

    It has exact zeros for the regressors that take no part.
    """
    D = np.delete(D, rows, axis=0)
    basis, sizes = find_basis(D), np.abs(D).max(axis=0)
    directions = np.zeros((D.shape[1], len(basis.redundant)))
    for column, (j, coefficients) in zip(directions.T, basis.redundant.items(), strict=True):
        column[j], column[basis.kept] = -1.0, coefficients
    return directions / np.where(sizes > 0, sizes, 1.0)[:, None]


def _rank(X: Array) -> int:
    return len(find_basis(X).kept) if len(X) else 0


def lone_rows(X: Array, basis: Basis) -> Index:
    """The rows on which some combination of the columns is non-zero alone: leverage 1."""
    parts, lift, rank = [], basis.lift, len(basis.kept)
    for start in range(0, len(X), CHUNK):
        Y = lift.T @ X[start : start + CHUNK].T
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


def can_be_fitted(Z: Array) -> bool:
    """Whether some θ makes every residual 0. `Z` is D and then y."""
    return _rank(Z) == _rank(Z[:, :-1])


def independent_rows(Z: Array) -> Array:
    """A subset of the rows that spans them all."""
    order, _ = pivots((Z / column_sizes(Z)).T)
    return Z[np.sort(order[: _rank(Z)])]
