"""When a column counts as a combination of the others, to rounding error.

Floats seldom give such a column exactly, and in exact arithmetic its rounding error would act as
one more constraint. This module is the definition that a certificate relies on when it leaves a
column out. Every column is first divided by its largest magnitude.
"""

import numpy as np

from gelcvx.arrays import Array, product_rounding
from gelcvx.checker.matrices import dense

#: The share of a row's size by which a redundant column may miss: about 4,000 roundings.
REDUNDANCY = 2.0**-40
#: Terms can be small by cancellation, as in a sum over a cluster, and then carry the rounding
#: error of a typical row. That is believed of terms up to this many times smaller than typical.
CANCELLATION = 2.0**20
#: Four roundings of a typical row: what 0.1·3 − 0.3 leaves where 3 − 3 leaves nothing.
RESIDUE = 2.0**-50
#: Least squares leaves coefficients of about these sizes where the true ones are 0.
NOISE_LEVELS = (2.0**-40, 2.0**-20)


def misses(column: Array, others: Array, coefficients: Array) -> Array:
    """In each row, a bound on |column − others·coefficients|."""
    with np.errstate(all="ignore"):  # an overflow fails every later comparison
        return np.abs(column - others @ coefficients) + product_rounding(others, coefficients)


def allowance(column: Array, others: Array, coefficients: Array) -> Array:
    """How far the combination may miss in each row, judged by the sizes of its terms.

    The row's largest entry would be the wrong measure: one huge value makes its whole column
    look like nothing in the other rows.
    """
    combined = np.abs(others) @ np.abs(coefficients)
    terms = np.abs(column) + combined
    typical = np.median(terms[column != 0]) if column.any() else 0.0
    one_side_is_zero = (column == 0) | (combined == 0)
    residue = np.where(one_side_is_zero, RESIDUE * typical, 0.0)
    return REDUNDANCY * np.clip(typical, terms, CANCELLATION * terms) + residue


def without_noise(coefficients: Array) -> list[Array]:
    """The coefficients as they are, and then with ever more of the tiny ones set to 0."""
    sizes = np.abs(coefficients)
    levels = (0.0, *NOISE_LEVELS)
    return [np.where(sizes > level * sizes.max(initial=0), coefficients, 0.0) for level in levels]


def is_combination(column: Array, others: Array, coefficients: Array) -> bool:
    """Whether `others` give `column` in every row. `coefficients` need only be near the truth."""
    for cleaned in without_noise(coefficients):
        used = np.flatnonzero(cleaned)
        terms, trial = others[:, used], cleaned[used]
        if _gives(column, terms, trial):
            return True
        if _gives(column, terms, _refitted(column, dense(terms), trial)):
            return True
    return False


def _gives(column: Array, others: Array, coefficients: Array) -> bool:
    allowed = allowance(column, others, coefficients)
    return bool(np.all(misses(column, others, coefficients) <= allowed))


def _refitted(column: Array, others: Array, coefficients: Array) -> Array:
    """The coefficients after one step of least squares on each row's relative error."""
    terms = others * coefficients
    sizes = np.abs(column) + np.abs(terms).sum(axis=1)
    rows = sizes > 0
    errors = (column - terms.sum(axis=1))[rows] / sizes[rows]
    return coefficients * (1 + np.linalg.lstsq(terms[rows] / sizes[rows, None], errors)[0])
