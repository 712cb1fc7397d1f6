"""Compiled products over rows. Matrices are transposed, m × n, so that loops run along rows."""

import numpy as np

from gelcvx.arrays import Array
from gelcvx.compiled import BLOCK, INT, MATRIX, OUT_MATRIX, OUT_VECTOR, VECTOR, compiled

#: A Cholesky pivot under this share of its diagonal entry is too near rounding error to trust.
LEAST_PIVOT = 1e-11
#: Such a pivot is replaced by this share, which damps the step along it.
_RAISED_PIVOT = 1e-8
#: Beyond these, a diagonal entry has underflowed or is about to overflow.
_SMALLEST, _LARGEST = 1e-280, 1e300


@compiled(MATRIX, OUT_MATRIX)
def _transpose(U: Array, out: Array) -> None:
    for start in range(0, len(U), BLOCK):
        block = U[start : start + BLOCK]
        for j in range(len(out)):
            row = out[j, start:]
            for i in range(len(block)):
                row[i] = block[i, j]


def transposed(U: Array) -> Array:
    """U' in C order; not a copy when U is stored by columns, as a DataFrame's values are."""
    return U.T if U.flags.f_contiguous else copy_transposed(U, np.empty(U.shape[::-1]))


def copy_transposed(U: Array, out: Array) -> Array:
    """Fill `out` with U'. By blocks, that is several times as fast as NumPy's copy."""
    if U.flags.c_contiguous:
        _transpose(U, out)
    else:
        out[:] = U.T
    return out


@compiled(MATRIX, INT, INT, VECTOR, VECTOR, OUT_VECTOR)
def combine_rows(XT: Array, start: int, size: int, lam: Array, scale: Array, out: Array) -> None:
    """out_i = scale_i·λ'X_i on one block."""
    for i in range(size):
        out[i] = 0.0
    last = len(XT) - 1
    for j in range(0, last + 1, 2):
        first, second = XT[j, start:], XT[min(j + 1, last), start:]
        a, b = lam[j], lam[j + 1] if j < last else 0.0
        for i in range(size):
            out[i] += a * first[i] + b * second[i]
    if len(scale):
        factors = scale[start:]
        for i in range(size):
            out[i] *= factors[i]


@compiled(MATRIX, INT, INT, VECTOR, OUT_VECTOR, reorder=True)
def add_sum(XT: Array, start: int, size: int, w: Array, out: Array) -> None:
    """out += Σ w_i X_i on one block."""
    last = len(XT) - 1
    for j in range(0, last + 1, 2):
        first, second = XT[j, start:], XT[min(j + 1, last), start:]
        a = b = 0.0
        for i in range(size):
            a += w[i] * first[i]
            b += w[i] * second[i]
        out[j] += a
        if j < last:
            out[j + 1] += b


@compiled(MATRIX, MATRIX, INT, INT, VECTOR, INT, OUT_MATRIX, reorder=True)
def add_products(
    AT: Array, BT: Array, start: int, size: int, w: Array, lower: int, out: Array
) -> None:
    """out += Σ w_i A_i B_i' on one block; with `lower`, only the lower triangle is complete."""
    p, q = len(AT) - 1, len(BT) - 1
    for j in range(0, p + 1, 3):  # 3 × 3 tiles keep nine sums in registers
        a0, a1, a2 = AT[j, start:], AT[min(j + 1, p), start:], AT[min(j + 2, p), start:]
        for k in range(0, (j if lower else q) + 1, 3):
            b0, b1, b2 = BT[k, start:], BT[min(k + 1, q), start:], BT[min(k + 2, q), start:]
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = 0.0
            for i in range(size):
                x, y, z = w[i] * a0[i], w[i] * a1[i], w[i] * a2[i]
                s0, s1, s2 = s0 + x * b0[i], s1 + x * b1[i], s2 + x * b2[i]
                s3, s4, s5 = s3 + y * b0[i], s4 + y * b1[i], s5 + y * b2[i]
                s6, s7, s8 = s6 + z * b0[i], s7 + z * b1[i], s8 + z * b2[i]
            sums = (s0, s1, s2, s3, s4, s5, s6, s7, s8)
            for row in range(min(3, p + 1 - j)):
                for column in range(min(3, q + 1 - k)):
                    out[j + row, k + column] += sums[3 * row + column]


@compiled(OUT_MATRIX)
def mirror(H: Array) -> None:
    """Copy the lower triangle to the upper."""
    for j in range(len(H)):
        for k in range(j):
            H[k, j] = H[j, k]


@compiled(MATRIX, MATRIX, VECTOR, INT, OUT_MATRIX)
def _products(AT: Array, BT: Array, w: Array, symmetric: int, out: Array) -> None:
    for start in range(0, len(w), BLOCK):
        add_products(AT, BT, start, min(BLOCK, len(w) - start), w[start:], symmetric, out)
    if symmetric:
        mirror(out)


def products(AT: Array, BT: Array, w: Array) -> Array:
    """Σ w_i A_i B_i', with no temporary the size of the data."""
    out = np.zeros((len(AT), len(BT)))
    _products(AT, BT, w, int(AT is BT), out)
    return out


@compiled(OUT_MATRIX, reorder=True)
def cholesky(H: Array) -> bool:
    """Overwrite H's lower triangle with its factor. If a pivot had to be raised, return False."""
    sound = True
    for j in range(len(H)):
        diagonal, row = H[j, j], H[j]
        for k in range(j + 1):
            entry, other = row[k], H[k]
            for i in range(k):
                entry -= row[i] * other[i]
            if k < j:
                row[k] = entry / other[k]
            elif entry > LEAST_PIVOT * diagonal and _SMALLEST < diagonal < _LARGEST:
                row[j] = np.sqrt(entry)
            else:
                sound = False
                row[j] = np.sqrt(_RAISED_PIVOT * diagonal if diagonal > _SMALLEST else 1.0)
    return sound


@compiled(MATRIX, OUT_VECTOR)
def solve_lower(L: Array, x: Array) -> float:
    """Overwrite x with L⁻¹x, and return its squared length."""
    norm = 0.0
    for j in range(len(x)):
        entry = x[j]
        for k in range(j):
            entry -= L[j, k] * x[k]
        x[j] = entry / L[j, j]
        norm += x[j] * x[j]
    return norm


@compiled(MATRIX, OUT_VECTOR)
def solve_upper(L: Array, x: Array) -> None:
    """Overwrite x with L'⁻¹x."""
    for j in range(len(x) - 1, -1, -1):
        entry = x[j] = x[j] / L[j, j]
        for k in range(j):
            x[k] -= L[j, k] * entry


@compiled(MATRIX, OUT_VECTOR)
def cholesky_solve(L: Array, x: Array) -> float:
    """Overwrite x with (LL')⁻¹x, and return x'(LL')⁻¹x."""
    norm = solve_lower(L, x)
    solve_upper(L, x)
    return float(norm)
