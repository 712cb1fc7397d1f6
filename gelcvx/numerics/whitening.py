"""Find redundant columns, and a basis in which the others are well conditioned."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from gelcvx.arrays import Array
from gelcvx.checker.redundancy import REDUNDANCY, allowance, misses, without_noise
from gelcvx.numerics.rank import TINY, column_sizes, leading_columns

#: Rows handled at a time, so that no copy of a large matrix is needed.
CHUNK = 4096
#: Up to this condition number, whitening by Cholesky's method loses under six digits.
_WELL_CONDITIONED = 1e3
#: Between these norms, a column's sum of squares neither underflows nor overflows.
_SMALLEST, _LARGEST = 1e-140, 1e150
#: The relative size of one rounding.
_ROUNDING = 1e-16
#: A Gram matrix has half the digits of its factor, so a pivot under this may be 0.
_GRAM_PIVOT = 1e-6
#: The search keeps to this share of what the checker allows, so that rounding cannot part them.
_MARGIN = 0.9
#: A column's typical size is at least this share of its largest, so that nothing overflows.
_LEAST_TYPICAL = 1e-150

#: Each redundant column's coefficients on the kept ones.
Redundant = dict[int, list[float]]


@dataclass(frozen=True)
class Basis:
    """``U[:, kept] @ whitener`` has orthogonal columns of mean square 1.

    `redundant` maps each other column to its coefficients on the kept ones, with every column
    divided by its largest magnitude.
    """

    kept: list[int]
    whitener: Array
    redundant: Redundant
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
    if not m:
        return Basis([], np.empty((0, 0)), {}, 1.0)
    with np.errstate(all="ignore"):
        gram = U.T @ U
        norms = np.sqrt(gram.diagonal())
        R, failed = lapack.dpotrf(gram / norms / norms[:, None])
    # Cholesky costs a tenth of QR, and is accurate enough when U is far from collinear.
    if not failed and norms.min() > _SMALLEST and norms.max() < _LARGEST:
        inverse, _ = lapack.dtrtri(R)
        if (condition := np.abs(inverse).max()) < _WELL_CONDITIONED:
            return Basis(list(range(m)), inverse * (np.sqrt(n) / norms[:, None]), {}, condition)
    kept, redundant = _dense_redundancy(U)
    if not kept:
        return Basis([], np.empty((0, 0)), redundant, 1.0)
    whitener, condition = whiten_by_qr(U, kept)
    return Basis(kept, whitener, redundant, condition)


def invertible_whitener(U: Array) -> tuple[Array, int]:
    """A square matrix, of which so many first columns whiten U. The rest scale redundant ones."""
    basis, sizes = find_basis(U), np.maximum(column_sizes(U), TINY)
    return np.hstack([basis.lift, np.diag(1 / sizes)[:, list(basis.redundant)]]), len(basis.kept)


def whiten_by_qr(U: Array, columns: list[int]) -> tuple[Array, float]:
    """A whitener of those columns, and their condition number, which stops at about 1e16."""
    sizes = column_sizes(U)
    R = _triangle(U, sizes, columns, balance_rows=False)
    diagonal = np.maximum(np.abs(R.diagonal()), _ROUNDING * np.abs(R).max(axis=0))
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


def _triangle(U: Array, sizes: Array, columns: list[int], *, balance_rows: bool) -> Array:
    """R of the QR factorisation of the scaled columns, a chunk of rows at a time."""
    R: Array = np.zeros((len(columns), len(columns)))
    for start in range(0, len(U), CHUNK):
        chunk = (U[start : start + CHUNK] / sizes)[:, columns]
        if balance_rows:
            chunk /= column_sizes(chunk.T)[:, None]
        R = np.linalg.qr(np.vstack([R, chunk]), mode="r")  # type: ignore[assignment]
    return R


def _dense_redundancy(U: Array) -> tuple[list[int], Redundant]:
    # A few huge rows would make independent columns look collinear. So the columns are scaled by
    # their medians, which those rows cannot move, and then each row by its own size.
    sizes = column_sizes(U)
    medians = [np.median(np.abs(column[column != 0])) if column.any() else 1.0 for column in U.T]
    typical = np.maximum(medians, _LEAST_TYPICAL * sizes)
    R = _triangle(U, typical, list(range(U.shape[1])), balance_rows=True)
    row_sizes = np.zeros(len(U))
    for column, size in zip(U.T, sizes, strict=True):
        np.maximum(row_sizes, np.abs(column) / size, out=row_sizes)
    return _redundancy(U, sizes, row_sizes, R * (typical / sizes), REDUNDANCY)


def sparse_redundancy(U: Any) -> tuple[list[int], Redundant]:
    """The kept and the redundant columns of a sparse matrix, which is never made dense."""
    sizes = abs(U).max(axis=0).toarray().ravel()
    sizes[sizes == 0] = 1.0
    scaled = sparse.csc_array(U @ sparse.diags_array(1 / sizes))
    gram = (scaled.T @ scaled).toarray()
    norms = np.sqrt(gram.diagonal())
    divisors = np.where(norms > 0, norms, 1.0)
    values, vectors = np.linalg.eigh(gram / divisors / divisors[:, None])
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * norms
    row_sizes = abs(scaled).max(axis=1).toarray().ravel()
    return _redundancy(scaled, np.ones(len(sizes)), row_sizes, root, _GRAM_PIVOT)


def _redundancy(
    U: Any, sizes: Array, row_sizes: Array, R: Array, least_pivot: float
) -> tuple[list[int], Redundant]:
    """The columns to keep, and each other column's coefficients on them.

    R has the linear relations of ``U / sizes``, and only suggests. Each row has the last word.
    """
    m, largest = len(sizes), column_sizes(R)
    norms = largest * np.maximum(np.linalg.norm(R / largest, axis=0), TINY)
    R = R / norms
    earlier_first = np.linspace(1.0, 0.9, m)
    kept = sorted(leading_columns(R * earlier_first, least_pivot).tolist())

    def combination(j: int) -> list[float] | None:
        """Column j's coefficients, if the kept columns give it in every row."""
        column = U[:, [j]] @ np.ones(1) / sizes[j]
        if not column.any():
            return [0.0] * len(kept)
        for guess in reversed(without_noise(_least_squares(R[:, kept], R[:, j]))):
            used = [i for i, a in zip(kept, guess, strict=True) if a]
            coefficients = np.zeros(m)
            coefficients[used] = _least_squares(R[:, used], R[:, j]) * norms[j] / norms[used]
            claim = column, U[:, used] / sizes[used], coefficients[used]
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
    return np.asarray(np.linalg.lstsq(A, b, rcond=_ROUNDING)[0], dtype=float)


def orthonormalizer(A: Array) -> Array:
    """R⁻¹ for A = QR. LAPACK directly, since NumPy's wrappers cost ten times as much when small."""
    k = A.shape[1]
    if not k:
        return np.empty((0, 0))
    inverse, singular = lapack.dtrtri(lapack.dgeqrf(A)[0][:k])
    if singular:
        raise np.linalg.LinAlgError("the columns are dependent")
    return inverse * (np.arange(k)[:, None] <= np.arange(k))


def inverse_root(A: Array) -> Array:
    """L⁻¹ for A = LL'."""
    L, failed = lapack.dpotrf(A, lower=True)
    if failed:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return np.asarray(lapack.dtrtri(L, lower=True)[0])
