"""The error of a weighted sum Σ w_i y_i, to first order, from regressions of y on the targets.

With residuals e and coefficients B, the sum is Σ w_i e_i + B's. Totals s that miss their targets by
δ give it the bias B'δ, and the estimate less that bias has the error of Σ w_i e_i alone.

The estimate itself varies as if only the targets that bind were there, which takes a regression on
those. Its mean square error adds the square of the bias, less the part that is only the chance
miss of slack targets. By Stein's lemma that is unbiased, though chance decides which targets bind.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import pinvh

from gelcvx.arrays import Array
from gelcvx.inner.matrices import Dense, Matrix
from gelcvx.weighting.estimate import Figure
from gelcvx.weighting.request import Request
from gelcvx.weighting.reweighting import Reweighting

#: Normal equations lose too many digits past this condition number, so the columns are whitened.
_ILL_CONDITIONED = 1e11
#: That makes a sparse matrix dense, for which it may have so many cells.
_MOST_DENSE_CELLS = 100_000_000


class Error(NamedTuple):
    """The bias; and each row's part in the error of the estimate, and of the estimate less that."""

    bias: Any
    scores: Any
    corrected: Any

    def less(self, other: Error) -> Error:
        return Error(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))

    def figure(self, estimate: float, variance: Callable[[Array], float], df: float) -> Figure:
        """`variance` gives that of a sum of scores."""
        corrected, excess = variance(self.corrected), self.bias**2
        if not np.array_equal(self.scores, self.corrected):
            lasting = max(self.bias**2 - variance(self.scores - self.corrected), 0.0)
            excess = variance(self.scores) + lasting - corrected
        return Figure(estimate, self.bias, corrected, excess, df)


class Regressions:
    """The two regressions, with these weights. They are one if every target binds."""

    def __init__(self, found: Reweighting, weights: Array) -> None:
        self._misses, binds = found.misses, found.binds
        self._every = _Regression(found.request, weights, np.ones(len(binds), dtype=bool))
        self._binding = self._every if binds.all() else _Regression(found.request, weights, binds)

    def error(self, y: Array, as_scores: Callable[[Array, Array], Array]) -> Error:
        """`as_scores` takes the coefficients and the residuals."""
        coefficients, residuals = self._every.fit(y)
        scores = corrected = as_scores(coefficients, residuals)
        if self._binding is not self._every:
            scores = as_scores(*self._binding.fit(y))
        return Error(float(coefficients @ self._misses), scores, corrected)


class _Regression:
    """Weighted least squares on some columns of a request, over the rows that have weight."""

    def __init__(self, request: Request, weights: Array, used: Any) -> None:
        self._kept, self._weights = request.kept, weights[request.kept]
        self._T = np.zeros((len(used), 0))
        X, columns = request.problem.statement.matrix, np.flatnonzero(used)
        # Weights of very different sizes could hide a redundant column, so it goes before them.
        if len(columns):
            columns = columns[X.columns(columns.tolist()).redundancy()[0]]
        if len(self._weights) <= len(columns):
            raise ValueError(
                f"{len(self._weights)} rows have weight, for {len(columns)} independent targets, "
                "so no residuals are left from which to estimate a variance"
            )
        if len(columns):
            self._Y, T, self._inverse = _prepared(X.columns(columns.tolist()), self._weights)
            self._T = np.zeros((len(used), T.shape[1]))
            self._T[columns] = T

    def fit(self, y: Array) -> tuple[Array, Array]:
        """The coefficients, and the residuals, which are 0 in the rows that have no weight."""
        left, coefficients, residuals = y[self._kept], np.zeros(self._T.shape[1]), np.zeros(len(y))
        # The second pass removes the rounding error of the normal equations.
        for _ in range(2 if len(coefficients) else 0):
            change = self._inverse @ self._Y.adjoint(self._weights * left)
            left, coefficients = left - self._Y.apply(change), coefficients + change
        residuals[self._kept] = left
        return self._T @ coefficients, residuals


def _prepared(X: Matrix, weights: Array) -> tuple[Matrix, Array, Array]:
    """Y = X·T, T, and the inverse of Y's Gram matrix."""
    Y, T, spanning = X.preconditioned(weights)
    gram = Y.columns(spanning).gram(weights)
    inverse, rank = pinvh(gram, rtol=1 / _ILL_CONDITIONED, return_rank=True)
    if rank == len(gram) or isinstance(X, Dense):
        return Y.columns(spanning), T[:, spanning], inverse
    if math.prod(X.shape) > _MOST_DENSE_CELLS:
        raise ValueError(
            "the targets' columns are too nearly collinear for a standard error. If one of them "
            "varies little beside its mean, subtract a constant from it and from its target"
        )
    return _prepared(Dense(X.values.toarray()), weights)
