"""Move between floats, Python's fractions and FLINT's rational matrices, without rounding."""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np
from flint import fmpq, fmpq_mat

from gelcvx.arrays import Array


def to_rational(value: float | Fraction) -> fmpq:
    return fmpq(*value.as_integer_ratio())


def to_matrix(array: Array) -> fmpq_mat:
    """The exact value of a float matrix; a vector becomes a column."""
    rows, columns = array.shape if array.ndim == 2 else (len(array), 1)
    return fmpq_mat(rows, columns, list(map(to_rational, array.ravel().tolist())))


def to_floats(matrix: fmpq_mat) -> Array:
    """Each entry rounded to the nearest float."""
    entries = [int(x.p) / int(x.q) for x in matrix.entries()]
    return np.array(entries).reshape(matrix.nrows(), matrix.ncols())


def to_fractions(values: Iterable[fmpq]) -> tuple[Fraction, ...]:
    return tuple(Fraction(int(x.p), int(x.q)) for x in values)
