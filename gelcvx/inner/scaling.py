"""Find redundant columns, and a basis in which the others are well conditioned."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from gelcvx.arrays import Array
from gelcvx.checker.redundancy import REDUNDANCY, allowance, misses, without_noise

_CHUNK = 16384
#: The search keeps to this share of what the checker allows, so that rounding cannot part them.
_MARGIN = 0.9
#: A column's typical size is at least this share of its largest, so that nothing overflows.
_LEAST_TYPICAL = 1e-150


@dataclass(frozen=True)
class Basis:
    """``U[:, kept] @ whitener`` has orthogonal columns of mean square 1.

    `redundant` maps each other column to its coefficients on the kept ones, with every column
    divided by its largest magnitude.
    """

    kept: list[int]
    whitener: Array
    redundant: dict[int, list[float]]
    condition: float

    @property
    def lift(self) -> Array:
        """The whitener with a row of zeros for each redundant column."""
        full = np.zeros((len(self.kept) + len(self.redundant), len(self.kept)))
        full[self.kept] = self.whitener
        return full


def find_basis(U: Array) -> Basis:
    """Drop the columns that others give to rounding error, and whiten the rest."""
    n, m = U.shape
    with np.errstate(all="ignore"):
        gram = U.T @ U
        norms = np.sqrt(gram.diagonal())
        R, failed = lapack.dpotrf(gram / norms / norms[:, None])
    # Cholesky costs a tenth of QR, and is accurate enough when U is far from collinear.
    if not failed and norms.min() > 1e-140 and norms.max() < 1e150:
        inverse, _ = lapack.dtrtri(R)
        if (condition := np.abs(inverse).max()) < 1e3:
            return Basis(list(range(m)), inverse * (np.sqrt(n) / norms[:, None]), {}, condition)
    kept, redundant = _independent(U)
    if not kept:
        return Basis([], np.empty((0, 0)), redundant, 1.0)
    whitener, condition = whiten_by_qr(U, kept)
    return Basis(kept, whitener, redundant, condition)


def whiten_by_qr(U: Array, columns: list[int]) -> tuple[Array, float]:
    """A whitener of those columns, and their condition number, which stops at about 1e16."""
    sizes = _sizes(U)
    R = _triangle(U, sizes, columns, balance_rows=False)
    diagonal = np.maximum(np.abs(R.diagonal()), 1e-16 * np.abs(R).max(axis=0))
    np.fill_diagonal(R, np.copysign(diagonal, R.diagonal()))
    inverse = solve_triangular(R, np.eye(len(columns)))
    with np.errstate(all="ignore"):
        whitener = inverse * (np.sqrt(len(U)) / sizes[columns, None])
    if not np.isfinite(whitener).all():
        j = min(columns, key=sizes.__getitem__)
        raise ValueError(
            f"column {j} is at most {sizes[j]:.1e} in size, so its multiplier would overflow. "
            "Rescale it: that does not change Q."
        )
    return whitener, float(np.abs(inverse).max() * np.abs(R).max())


def _sizes(U: Array) -> Array:
    sizes = np.maximum(U.max(axis=0), -U.min(axis=0))
    return np.where(sizes == 0, 1.0, sizes)


def _triangle(U: Array, sizes: Array, columns: list[int], *, balance_rows: bool) -> Array:
    """R of the QR factorisation of the scaled columns, a chunk of rows at a time."""
    R: Array = np.zeros((len(columns), len(columns)))
    for start in range(0, len(U), _CHUNK):
        chunk = (U[start : start + _CHUNK] / sizes)[:, columns]
        if balance_rows:
            chunk /= np.maximum(np.abs(chunk).max(axis=1, keepdims=True), 1e-300)
        R = np.linalg.qr(np.vstack([R, chunk]), mode="r")  # type: ignore[assignment]
    return R


def _typical_sizes(U: Array, sizes: Array) -> Array:
    """The median magnitude of each column's nonzero entries, which a few huge rows cannot move."""
    medians = [np.median(np.abs(column[column != 0])) if column.any() else 1.0 for column in U.T]
    return np.maximum(medians, _LEAST_TYPICAL * sizes)


def _independent(U: Array) -> tuple[list[int], dict[int, list[float]]]:
    """The columns to keep, and each other column's coefficients on them."""
    # Rows are balanced first: one huge row would make independent columns look collinear.
    m, sizes = U.shape[1], _sizes(U)
    typical = _typical_sizes(U, sizes)
    R = _triangle(U, typical, list(range(m)), balance_rows=True)
    norms = np.maximum(np.linalg.norm(R, axis=0), 1e-300)
    R = R / norms
    earlier_first = np.linspace(1.0, 0.9, m)
    pivoted, order = qr(R * earlier_first, mode="r", pivoting=True)
    kept = sorted(order[: np.sum(np.abs(pivoted.diagonal()) > REDUNDANCY)].tolist())
    # R's columns stand for U's divided by typical·norms; a claim's are divided by `sizes`.
    stretch = sizes / typical / norms
    row_sizes = np.zeros(len(U))
    for column, size in zip(U.T, sizes, strict=True):
        np.maximum(row_sizes, np.abs(column) / size, out=row_sizes)

    def combination(j: int) -> list[float] | None:
        """Column j's coefficients, if the kept columns give it in every row."""
        if not U[:, j].any():
            return [0.0] * len(kept)
        for guess in reversed(without_noise(_least_squares(R[:, kept], R[:, j]))):
            used = [i for i, a in zip(kept, guess, strict=True) if a]
            coefficients = np.zeros(m)
            coefficients[used] = _least_squares(R[:, used], R[:, j]) * stretch[used] / stretch[j]
            claim = U[:, j] / sizes[j], U[:, used] / sizes[used], coefficients[used]
            allowed = np.minimum(allowance(*claim), REDUNDANCY * row_sizes)
            if np.all(misses(*claim) <= _MARGIN * allowed):
                return coefficients[kept].tolist()
        return None

    while True:
        redundant = {}
        for j in (j for j in range(m) if j not in kept):
            if (coefficients := combination(j)) is None:
                kept = sorted([*kept, j])
                break
            redundant[j] = coefficients
        else:
            return kept, redundant


def _least_squares(A: Array, b: Array) -> Array:
    return np.asarray(np.linalg.lstsq(A, b, rcond=1e-16)[0], dtype=float)


def orthonormalizer(A: Array) -> Array:
    """R⁻¹ for A = QR. LAPACK directly, since NumPy's wrappers cost ten times as much when small."""
    k = A.shape[1]
    if not k:
        return np.empty((0, 0))
    inverse, singular = lapack.dtrtri(lapack.dgeqrf(A)[0][:k])
    if singular:
        raise np.linalg.LinAlgError("the columns are dependent")
    return inverse * (np.arange(k)[:, None] <= np.arange(k))
