"""Decide exactly whether positive weights can give the rows a total of 0.

Floats suggest where to start, and active-set steps in rational arithmetic finish.
"""

from dataclasses import dataclass

import numpy as np
from flint import fmpq, fmpq_mat
from scipy.optimize import nnls

from gelcvx.arrays import Array, product_rounding
from gelcvx.checker import exact
from gelcvx.inner.feasibility import active_set
from gelcvx.inner.feasibility.active_set import Ranges
from gelcvx.numerics.rank import NEGLIGIBLE, TINY, column_sizes, pivots
from gelcvx.numerics.rationals import to_column, to_matrix, to_rational
from gelcvx.numerics.whitening import invertible_whitener

_ZERO, _ONE = fmpq(0), fmpq(1)
#: Float weights whose whitened totals are under this are worth an exact correction.
_NEARLY_BALANCED = 1e-6
#: Columns are surely independent if the last pivot is more than this share of the first.
_SURELY_INDEPENDENT = 1e-8


@dataclass(frozen=True)
class Witness:
    """Feasible weights, or none if there are none, and a λ that pins the rows off the face."""

    omega: list[fmpq]
    lam: list[fmpq]
    face: list[int]


def hull_witness(X: Array, hint: Array | None = None) -> Witness:
    """λ'X_i < 0 off the face; on it λ'X_i = 0, and positive weights have Σ ω_i X_i = 0.

    `hint` is a float λ that may be nearly such a one.
    """
    n, m = X.shape
    separator = hint if hint is not None and _separates(X, hint) else None
    if separator is None and hint is not None and (found := _on_the_face_of(X, hint)):
        return found
    if separator is not None or (separator := _strict_separator(X)) is not None:
        lam = unit_length(to_matrix(separator).entries(), exactly=False)
        return Witness([_ZERO] * n, lam, [])
    rows, whole, lam, omega = list(range(n)), to_matrix(X), fmpq_mat(m, 1), [_ZERO] * n
    while rows:
        w, ray = _weights_or_ray(X[rows], whole if len(rows) == n else to_matrix(X[rows]))
        if ray is None:
            for i, weight in zip(rows, w, strict=True):
                omega[i] = weight
            break
        v = (whole * ray).entries()
        lam = ray if len(rows) == n else _add_without_crossing(whole, lam, ray)
        rows = [i for i in rows if not v[i]]
    return Witness(omega, unit_length(lam.entries()), rows)


@np.errstate(all="ignore")
def _on_the_face_of(X: Array, hint: Array) -> Witness | None:
    """Take the rows where the hint is about 0 for the face, and make it exactly 0 there."""
    sizes = column_sizes(X)
    noise = NEGLIGIBLE * np.abs(hint * sizes).max() * np.abs(X / sizes).sum(axis=1)
    face = np.flatnonzero(np.abs(X @ hint) <= noise).tolist()
    if not (face and np.isfinite(hint).all()):
        return None
    lam = [_ZERO] * X.shape[1]
    for j, null in exact.null_space(X[face]).items() if hint.any() else ():
        lam = [x + to_rational(hint[j]) * y for x, y in zip(lam, null, strict=True)]
    if np.any(np.delete(exact.signs(X, lam), face) >= 0):
        return None
    weights, ray = _weights_or_ray(X[face], to_matrix(X[face]))
    on_the_face = dict(zip(face, weights, strict=True))
    omega = [on_the_face.get(i, _ZERO) for i in range(len(X))]
    return Witness(omega, unit_length(lam), face) if ray is None else None


def nearest_to_the_origin(Y: Array) -> Array:
    """Weights that give a multiple of the point of the rows' hull that is nearest the origin."""
    return _nonnegative_fit(np.vstack([Y.T, np.ones(len(Y))]), np.r_[np.zeros(Y.shape[1]), 1.0])


def _strict_separator(X: Array) -> Array | None:
    """A λ proved to have every λ'X_i < 0, if floats can find one."""
    if not X.size:
        return None
    T = invertible_whitener(X)[0]
    Y = X @ T
    Y /= column_sizes(Y.T)[:, None]
    # The point of the hull nearest the origin, reversed, has the widest margin.
    lam = -T @ (Y.T @ nearest_to_the_origin(Y))
    return lam if _separates(X, lam) else None


def _weights_or_ray(X: Array, A: fmpq_mat) -> tuple[list[fmpq], fmpq_mat | None]:
    """Positive weights with Σ w_i X_i = 0, or else a λ with Xλ ≤ 0 and Xλ ≠ 0. A is X, exactly."""
    n, m = X.shape
    columns = _spanning_columns(X)
    if not columns:
        return [_ONE] * n, None
    if len(columns) < m:
        X = X[:, columns]
        A = to_matrix(X)
    T = invertible_whitener(X)[0]
    Y = X @ T
    start = 1 + _nonnegative_fit(Y.T, -Y.sum(axis=0))
    if np.abs(start @ Y).max() < _NEARLY_BALANCED and (w := _balanced(X, A, Y, start)):
        return w, None
    at_least_one = Ranges([_ONE] * n, [None] * n)
    w, ray = active_set.nearest(A, fmpq_mat(len(columns), 1), at_least_one, start, Y, T)
    if ray is None:
        return w, None
    entries = dict(zip(columns, ray.entries(), strict=True))
    return w, to_column([entries.get(j, _ZERO) for j in range(m)])


def _spanning_columns(X: Array) -> list[int]:
    """Exactly independent columns. On a face the others only make every exact step dearer."""
    n, m = X.shape
    if not X.any():
        return []
    order, sizes = pivots(X / column_sizes(X))
    if n >= m and sizes[-1] > _SURELY_INDEPENDENT * sizes[0]:
        return list(range(m))
    return sorted(np.delete(order, list(exact.null_space(X[:, order]))).tolist())


def _balanced(X: Array, A: fmpq_mat, Y: Array, start: Array) -> list[fmpq] | None:
    """`start` corrected on m rows to have Σ w_i X_i = 0, if that leaves it positive."""
    rows = active_set.spanning_rows(Y, start)
    w, B = to_matrix(start).entries(), to_matrix(X[rows].T)
    if B.rank() < X.shape[1]:
        return None
    for i, excess in zip(rows, B.solve(A.transpose() * to_column(w)).entries(), strict=True):
        w[i] -= excess
    return w if all(w[i] > 0 for i in rows) else None


def _nonnegative_fit(A: Array, b: Array) -> Array:
    try:
        return nnls(A, b, maxiter=50 * (len(A) + 10))[0]
    except RuntimeError:  # it is only a starting point
        return np.zeros(A.shape[1])


def unit_length(lam: list[fmpq], *, exactly: bool = True) -> list[fmpq]:
    """λ scaled so that its largest entry is 1 in size, or near 1 by a power of two."""
    size = max(map(abs, lam), default=_ZERO) or _ONE
    if not exactly:
        size = fmpq(2) ** (size.p.bit_length() - size.q.bit_length())
    return [x / size for x in lam]


def _separates(X: Array, lam: Array) -> bool:
    """Whether every λ'X_i is negative by more than rounding error could account for."""
    with np.errstate(all="ignore"):
        rounding = product_rounding(X, lam) + TINY
        return bool(np.all(X @ lam + rounding < 0))


def _add_without_crossing(A: fmpq_mat, lam: fmpq_mat, ray: fmpq_mat) -> fmpq_mat:
    """A multiple of λ, plus the ray: rows with λ'A_i < 0 keep their sign."""
    pairs = zip((A * lam).entries(), (A * ray).entries(), strict=True)
    needed = max((new // -old for old, new in ((o.p * w.q, w.p * o.q) for o, w in pairs) if old))
    return lam * (2 * max(needed, 0) + 2) + ray
