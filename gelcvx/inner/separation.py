"""Decide exactly whether weights in an interval can meet linear constraints.

Floats suggest where to start, and active-set steps in rational arithmetic finish.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from flint import fmpq, fmpq_mat
from scipy.linalg import qr
from scipy.optimize import nnls

from gelcvx.arrays import Array, product_rounding
from gelcvx.divergences.symbolic import Number
from gelcvx.inner.rational import (
    End,
    independent_columns,
    to_column,
    to_end,
    to_matrix,
    to_rational,
)
from gelcvx.inner.scaling import find_basis
from gelcvx.inner.solvers import run_solver

_ZERO, _ONE = fmpq(0), fmpq(1)


@dataclass(frozen=True)
class Witness:
    """Feasible weights, or none if there are none, and a λ that pins the rows off the face."""

    omega: list[fmpq]
    lam: list[fmpq]
    face: list[int]


def hull_witness(X: Array, hint: Array | None = None) -> Witness:
    """λ'X_i < 0 off the face; on it λ'X_i = 0, and positive weights have Σ ω_i X_i = 0."""
    n, m = X.shape
    if hint is None or not _separates(X, hint):
        hint = _strict_separator(X)
    if hint is not None:
        return Witness([_ZERO] * n, _unit(to_matrix(hint).entries(), exactly=False), [])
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
    return Witness(omega, _unit(lam.entries()), rows)


def _strict_separator(X: Array) -> Array | None:
    """A λ proved to have every λ'X_i < 0, if floats can find one."""
    if not X.size:
        return None
    T = _whitener(X)
    Y = X @ T
    Y /= np.maximum(np.abs(Y).max(axis=1, keepdims=True), 1e-300)
    # The point of the hull nearest the origin, reversed, has the widest margin.
    mix = _nonnegative_fit(np.vstack([Y.T, np.ones(len(Y))]), np.r_[np.zeros(Y.shape[1]), 1.0])
    lam = -T @ (Y.T @ mix)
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
    T = _whitener(X)
    Y = X @ T
    start = 1 + _nonnegative_fit(Y.T, -Y.sum(axis=0))
    if np.abs(start @ Y).max() < 1e-6 and (w := _balanced(X, A, Y, start)):
        return w, None
    w, ray = _nearest(A, fmpq_mat(len(columns), 1), _ONE, None, start, Y, T)
    if ray is None:
        return w, None
    entries = dict(zip(columns, ray.entries(), strict=True))
    return w, to_column([entries.get(j, _ZERO) for j in range(m)])


def _spanning_columns(X: Array) -> list[int]:
    """Exactly independent columns. On a face the others only make every exact step dearer."""
    n, m = X.shape
    if not X.any():
        return []
    scaled = X / np.maximum(np.abs(X).max(axis=0), 1e-300)
    R, order = qr(scaled, mode="raw", pivoting=True)[1:]
    if n >= m and abs(R[m - 1, m - 1]) > 1e-8 * abs(R[0, 0]):
        return list(range(m))
    return sorted(order[independent_columns(to_matrix(X[:, order]))].tolist())


def _balanced(X: Array, A: fmpq_mat, Y: Array, start: Array) -> list[fmpq] | None:
    """`start` corrected on m rows to have Σ w_i X_i = 0, if that leaves it positive."""
    rows = _spanning_rows(Y, start, [])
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


def _unit(lam: list[fmpq], *, exactly: bool = True) -> list[fmpq]:
    """λ scaled so that its largest entry is 1 in size, or near 1 by a power of two."""
    size = max(map(abs, lam), default=_ZERO) or _ONE
    if not exactly:
        size = fmpq(2) ** (size.p.bit_length() - size.q.bit_length())
    return [x / size for x in lam]


def box_witness(X: Array, counts: Array, target: Array, domain: tuple[Number, Number]) -> Witness:
    """The same for Σ c_i ω_i X_i = target with ω in `domain`; off the face, ω is at an end."""
    n, m = X.shape
    low, high = map(to_end, domain)
    c = [fmpq(int(x)) for x in counts]
    A = fmpq_mat(n, m, [x * c[i // m] for i, x in enumerate(to_matrix(X).entries())])
    T = _whitener(X)
    Y = counts[:, None] * (X @ T)
    start = _box_guess(Y, T.T @ target, float(domain[0]), float(domain[1]))
    omega, ray = _nearest(A, to_matrix(target), low, high, start, Y, T)
    if ray is not None:
        return Witness([], _unit(ray.entries()), [])
    free = [i for i in range(n) if omega[i] not in (low, high)]
    if len(free) == n:
        return Witness(omega, [_ZERO] * m, free)
    # The directions in which ω can move form a cone, so the rest is a question about a hull.
    signs = np.array([-1.0 if w == high else 1.0 for w in omega])
    cone = hull_witness(np.vstack([signs[:, None] * X, -X[free]]))
    move = [int(sign) * d for sign, d in zip(signs, cone.omega, strict=False)]
    for i, back in zip(free, cone.omega[n:], strict=True):
        move[i] -= back
    move = [d / count for d, count in zip(move, c, strict=True)]
    length = fmpq(1, 2) ** (_longest_step(omega, move, low, high) ** -1).ceil().bit_length()
    omega = [w + length * d for w, d in zip(omega, move, strict=True)]
    return Witness(omega, cone.lam, [i for i in cone.face if i < n])


def _whitener(X: Array) -> Array:
    """An invertible matrix that makes the columns of X about orthonormal."""
    if X.shape[1] == 0:
        return np.empty((0, 0))
    basis = find_basis(X)
    sizes = np.abs(X).max(axis=0)
    rest = np.diag(1 / np.where(sizes > 1e-300, sizes, 1.0))[:, list(basis.redundant)]
    return np.hstack([basis.lift, rest])


def _separates(X: Array, lam: Array) -> bool:
    """Whether every λ'X_i is negative by more than rounding error could account for."""
    with np.errstate(all="ignore"):
        rounding = product_rounding(X, lam) + 1e-300
        return bool(np.all(X @ lam + rounding < 0))


def _add_without_crossing(A: fmpq_mat, lam: fmpq_mat, ray: fmpq_mat) -> fmpq_mat:
    """A multiple of λ, plus the ray: rows with λ'A_i < 0 keep their sign."""
    pairs = zip((A * lam).entries(), (A * ray).entries(), strict=True)
    needed = max((new // -old for old, new in ((o.p * w.q, w.p * o.q) for o, w in pairs) if old))
    return lam * (2 * max(needed, 0) + 2) + ray


def _box_guess(Y: Array, target: Array, low: float, high: float) -> Array:
    omega, miss = cp.Variable(len(Y), bounds=[low, high]), cp.Variable(len(target))
    problem = cp.Problem(cp.Minimize(cp.norm(miss)), [Y.T @ omega + miss == target])
    run_solver(problem, cp.CLARABEL)
    found = omega.value is not None and np.isfinite(omega.value).all()
    guess = np.clip(omega.value if found else np.ones(len(Y)), low, high)
    return np.where(guess < low + 1e-7, low, np.where(guess > high - 1e-7, high, guess))


def _longest_step(w: list[fmpq], d: list[fmpq], low: End, high: End) -> fmpq:
    ends = ((high if step > 0 else low, x, step) for x, step in zip(w, d, strict=True) if step)
    return min([_ONE, *((end - x) / step for end, x, step in ends if end is not None)])


def _nearest(
    A: fmpq_mat, target: fmpq_mat, low: End, high: End, start: Array, Y: Array, T: Array
) -> tuple[list[fmpq], fmpq_mat | None]:
    """Minimise |T'(target − A'w)| over w in [low, high] by Lawson–Hanson steps; Y ≈ AT.

    Returns w, and unless the minimum is 0 a λ with λ'A'w < λ'target for every w in the box.
    """
    n, m = A.nrows(), A.ncols()
    ends = {float(end): end for end in (low, high) if end is not None}
    w = [ends[x] if x in ends else to_rational(x) for x in start.tolist()]
    free = _spanning_rows(Y, start, list(ends))
    if free:  # rounding in Y can make dependent rows look independent
        vectors = fmpq_mat([[A[i, j] for i in free] for j in range(m)])
        free = [free[p] for p in independent_columns(vectors)]
    metric = to_matrix(T) * to_matrix(T.T)
    residual = target - (fmpq_mat(1, n, w) * A).transpose()
    sizes = np.maximum(np.abs(Y).max(axis=1, initial=0), 1e-300).tolist()
    while True:
        while free:
            B = fmpq_mat([[A[i, j] for j in range(m)] for i in free])
            if len(free) == m:
                d = B.transpose().solve(residual)
            else:
                d = (B * metric * B.transpose()).solve(B * metric * residual)
            length = _longest_step([w[i] for i in free], d.entries(), low, high)
            for i, step in zip(free, d.entries(), strict=True):
                w[i] += length * step
            residual -= B.transpose() * d * length
            free = [i for i in free if w[i] not in (low, high)]
            if length == 1:
                break
        if not any(residual.entries()):
            return w, None
        lam = fmpq_mat((metric * residual).numer_denom()[0])
        v = (A * lam).entries()
        movable = [i for i in range(n) if v[i] and w[i] != (high if v[i] > 0 else low)]
        if all((high if v[i] > 0 else low) is not None for i in movable):
            gain = sum(((high if v[i] > 0 else low) - w[i]) * v[i] for i in movable)
            if gain < (lam.transpose() * residual)[0, 0]:
                return w, lam
        free.append(max(movable, key=lambda i: abs(v[i]) / to_rational(sizes[i])))


def _spanning_rows(Y: Array, w: Array, ends: list[float]) -> list[int]:
    """Independent rows whose weights have the most room to move."""
    room = np.min([np.ones(len(w)), *(np.abs(w - end) for end in ends)], axis=0)
    rows = np.flatnonzero(room > 0)
    if not (len(rows) and Y.size):
        return []
    R, order = qr((Y[rows] * room[rows, None]).T, mode="r", pivoting=True)
    rank = np.sum(np.abs(R.diagonal()) > max(1e-7 * abs(R[0, 0]), 1e-9))
    return rows[order[:rank]].tolist()
