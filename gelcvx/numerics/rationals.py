"""Move between floats, Python's fractions and FLINT's rational matrices, without rounding."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from flint import arb, fmpq, fmpq_mat, fmpz_mat

from gelcvx.arrays import Array
from gelcvx.checker.exact import digits

End: TypeAlias = fmpq | None  # an end of an interval; None is infinite


def inside(x: fmpq, low: End, high: End) -> bool:
    return not ((low is not None and x <= low) or (high is not None and x >= high))


def to_rational(value: float | Fraction) -> fmpq:
    return fmpq(*value.as_integer_ratio())


def to_matrix(array: Array) -> fmpq_mat:
    """The exact value of a float matrix; a vector becomes a column."""
    rows, columns = array.shape if array.ndim == 2 else (len(array), 1)
    exponents = np.frexp(array)[1]
    shift = 53 - int(exponents.min(initial=0))
    if shift + exponents.max(initial=0) > 256:
        return fmpq_mat(rows, columns, list(map(to_rational, array.ravel().tolist())))
    # One power of two makes every entry whole, and FLINT divides faster than Python builds ratios.
    whole = list(map(int, np.ldexp(array, shift).ravel().tolist()))
    return fmpq_mat(fmpz_mat(rows, columns, whole)) / 2**shift


def exact_products(A: Array, B: Array) -> fmpq_mat:
    """A'B. Each matrix is cut into whole numbers so short that BLAS multiplies them exactly."""
    bits, product = (53 - len(A).bit_length()) // 2, fmpq_mat(A.shape[1], B.shape[1])
    right = list(digits(B, bits))
    for level, digit in right if B is A else digits(A, bits):
        for other_level, other in right:
            product += to_matrix(digit.T @ other) * fmpq(2) ** (bits * (level + other_level))
    return product


def to_column(values: Sequence[fmpq]) -> fmpq_mat:
    return fmpq_mat(len(values), 1, values)


def to_end(end: float | Fraction) -> fmpq | None:
    """An end of an interval; None if it is infinite."""
    return None if end in (-math.inf, math.inf) else to_rational(end)


def to_text(value: float | Fraction) -> str | None:
    """A number as files hold it, at any length; None if it is infinite."""
    return None if (exact := to_end(value)) is None else str(exact)


def on_grid(x: arb, bits: int) -> fmpq:
    """A multiple of 2^-bits, within one step under the midpoint of a finite ball."""
    mantissa, exponent = x.mid().man_exp()
    shift = int(exponent) + bits
    whole = mantissa << shift if shift >= 0 else mantissa >> min(-shift, mantissa.bit_length())
    return fmpq(whole, 1 << bits)


def independent_columns(matrix: fmpq_mat) -> list[int]:
    """The earliest columns that span the others."""
    echelon, rank = matrix.rref()
    return [next(j for j in range(matrix.ncols()) if echelon[i, j]) for i in range(rank)]


def to_floats(matrix: fmpq_mat) -> Array:
    """Each entry rounded to the nearest float."""
    numerators, denominator = matrix.numer_denom()
    common = int(denominator)
    entries = [x / common for x in map(int, numerators.entries())]
    return np.array(entries).reshape(matrix.nrows(), matrix.ncols())


def to_fraction(value: fmpq) -> Fraction:
    return Fraction(int(value.p), int(value.q))


def to_fractions(values: Iterable[fmpq]) -> tuple[Fraction, ...]:
    return tuple(map(to_fraction, values))
