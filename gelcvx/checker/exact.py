"""Exact signs and sums over many rows, at nearly the speed of floats.

A float product with a bound on its rounding error settles almost every sign. For the rest, and for
sums, the floats are cut into digits: whole numbers so short that their products and the sums of
those are exact in floats, in any order.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from flint import fmpq, fmpq_mat, fmpz, fmpz_mat, nmod_mat
from numpy.typing import NDArray

from gelcvx.arrays import ROUNDING, Array
from gelcvx.checker.matrices import Matrix, dense, is_sparse

Signs = NDArray[np.int8]
#: Whole numbers up to 2 to this power are floats.
_EXACT_BITS = 52
#: Rows are taken 2 to this power at a time.
_CHUNK_BITS = 13
_CHUNK = 1 << _CHUNK_BITS
#: An entry of λ is counted as at least this large, so that its underflow is in the error bound,
_LEAST_MULTIPLIER = 2.0**-900
#: and so is that of each product.
_UNDERFLOW = 2.0**-1000
#: A matrix whose rank is full modulo a prime has full rank.
_PRIME = 2**61 - 1


def digits(values: Array, bits: int) -> Iterator[tuple[int, Array]]:
    """Pairs (k, D), with each |D| under 2^bits, such that values = Σ D·2^(k·bits)."""
    rest = values.copy()
    while size := max(rest.max(initial=0), -rest.min(initial=0)):
        level = (math.frexp(size)[1] - 1) // bits
        digit = np.trunc(np.ldexp(rest, -bits * level))
        rest -= np.ldexp(digit, bits * level)
        yield level, digit


def _digit_matrices(X: Matrix, bits: int) -> Iterator[tuple[int, Matrix]]:
    if not is_sparse(X):
        yield from digits(X, bits)
        return
    for level, digit in digits(X.data, bits):
        yield level, type(X)((digit, X.indices, X.indptr), shape=X.shape)


def totals(X: Matrix, *factors: Array) -> list[fmpq]:
    """Σ_i (the product of the factors' entries i)·X_i."""
    if not (used := np.all([factor != 0 for factor in factors], axis=0)).all():
        X, factors = X[used], tuple(factor[used] for factor in factors)
    factors = tuple(factor for factor in factors if np.any(factor != 1))
    bits = (_EXACT_BITS - _CHUNK_BITS) // (1 + len(factors))
    zeros = np.zeros(X.shape[1], dtype=object)
    sums: dict[int, NDArray[np.object_]] = defaultdict(zeros.copy)
    for start in range(0, X.shape[0], _CHUNK):
        rows = X[start : start + _CHUNK]
        choices = list(product(*(list(digits(f[start : start + _CHUNK], bits)) for f in factors)))
        ones = np.ones(rows.shape[0])
        masses = np.array([math.prod((d for _, d in choice), start=ones) for choice in choices])
        for level, digit in _digit_matrices(rows, bits):
            parts = (masses @ digit).astype(np.int64).astype(object)
            for choice, part in zip(choices, parts, strict=True):
                sums[level + sum(k for k, _ in choice)] += part
    lowest = min(sums, default=0)
    whole = sum((part << bits * (k - lowest) for k, part in sums.items()), zeros)
    return [fmpq(x) * fmpq(2) ** (bits * lowest) for x in whole.tolist()]


def whole_numbers(lam: Sequence[fmpq]) -> list[int]:
    """The least whole multiple of λ."""
    numerators = fmpq_mat(1, len(lam), list(lam)).numer_denom()[0].entries()
    common = fmpz(0)
    for x in numerators:
        common = common.gcd(x)
    return [int(x // (common or 1)) for x in numerators]


def as_direction(lam: Sequence[fmpq]) -> Array:
    """The floats of a multiple of λ whose largest entry is about 1."""
    whole = whole_numbers(lam)
    unit = 1 << max((x.bit_length() for x in whole), default=0)
    return np.array([x / unit for x in whole])


@np.errstate(all="ignore")
def signs(X: Matrix, lam: Sequence[fmpq]) -> Signs:
    """The sign of λ'X_i in every row."""
    used = [j for j, x in enumerate(lam) if x]
    if not used:
        return np.zeros(X.shape[0], dtype=np.int8)
    if len(used) < len(lam):
        X, lam = X[:, used], [lam[j] for j in used]
    near, whole, found = as_direction(lam), whole_numbers(lam), np.empty(X.shape[0], dtype=np.int8)
    # Against these two vectors, |X_i| bounds the error of the product and shows a row of zeros.
    probes = np.column_stack([np.abs(near) + _LEAST_MULTIPLIER, np.ones(len(used))])
    for start in range(0, X.shape[0], _CHUNK):
        rows = X[start : start + _CHUNK]
        v, (terms, size) = rows @ near, (abs(rows) @ probes).T
        is_sure = (np.abs(v) > (len(used) + 2) * ROUNDING * terms + _UNDERFLOW) | (size == 0)
        part = (v > 0).astype(np.int8) - (v < 0)
        if len(doubtful := np.flatnonzero(~is_sure)):
            part[doubtful] = _exact_signs(rows[doubtful], whole)
        found[start : start + _CHUNK] = part
    return found


def _exact_signs(X: Matrix, whole: list[int]) -> Signs:
    """Long multiplication, in every row at once."""
    bits = (_EXACT_BITS - len(whole).bit_length()) // 2
    mask, count = (1 << bits) - 1, max(x.bit_length() for x in whole) // bits + 1
    limbs = np.array([[abs(x) >> k * bits & mask for k in range(count)] for x in whole], float)
    limbs[[x < 0 for x in whole]] *= -1
    places: dict[int, NDArray[np.int64] | int] = defaultdict(int)
    for level, digit in _digit_matrices(X, bits):
        for k, part in enumerate((digit @ limbs).T.astype(np.int64)):
            places[level + k] += part
    carry, has_a_remainder = np.zeros(X.shape[0], dtype=np.int64), np.zeros(X.shape[0], dtype=bool)
    for place in range(min(places), max(places) + 1):
        carry += places[place]
        has_a_remainder |= (carry & mask) != 0
        carry >>= bits
    return np.where(carry == 0, has_a_remainder, np.sign(carry)).astype(np.int8)


def whole_rows(X: Matrix) -> fmpz_mat:
    """Each row times a power of two that makes it whole."""
    mantissas, exponents = np.frexp(dense(X))
    numbers = np.ldexp(mantissas, _EXACT_BITS + 1).astype(np.int64)
    trailing = np.where(numbers, np.frexp(numbers & -numbers)[1] - 1, 0)
    exponents = np.where(numbers, exponents + trailing, np.iinfo(np.int32).max)
    shifts = np.where(numbers, exponents - exponents.min(axis=1, keepdims=True), 0)
    entries = (numbers >> trailing).astype(object) << shifts.astype(object)
    return fmpz_mat(*X.shape, entries.ravel().tolist())


def null_space(X: Matrix) -> dict[int, list[fmpq]]:
    """A basis of {λ: Xλ = 0}. For each column that earlier ones give, the λ that has 1 there."""
    m = X.shape[1]
    rows = whole_rows(X) if X.shape[0] and m else fmpz_mat(1, m)
    if nmod_mat(rows, _PRIME).rank() == m:
        return {}
    echelon, scale, rank = rows.rref()
    pivots: list[int] = []
    basis = {}
    for j in range(m):
        if len(pivots) < rank and echelon[len(pivots), j]:
            pivots.append(j)
            continue
        basis[j] = [fmpq(int(k == j)) for k in range(m)]
        for i, pivot in enumerate(pivots):
            basis[j][pivot] = fmpq(-echelon[i, j], scale)
    return basis
