"""Figures by which to judge weights."""

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.inner.matrices import Dense, Matrix

#: A column is constant if its variance is under this share of its mean square.
_CONSTANT = 1e-14
#: A report shows at most so many rows of its table.
_SHOWN = 24


def effective_sample_size(weights: Array) -> float:
    """Kish's (Σ w)² / Σ w²."""
    shares = weights / np.abs(weights).max()
    return float(shares.sum() ** 2 / (shares @ shares))


def standard_deviations(X: Matrix, weights: Array) -> Array:
    """Of each column. With equal weights the divisor is n − 1. A constant column has 0."""
    shares = weights / weights.sum()
    means = X.adjoint(shares)
    if isinstance(X, Dense):
        cells = X.values[weights > 0]
        variances = np.where(np.ptp(cells, axis=0) > 0, shares @ (X.values - means) ** 2, 0.0)
    else:
        squares = X.gram(shares).diagonal()
        variances = np.where(squares - means**2 > _CONSTANT * squares, squares - means**2, 0.0)
    return np.sqrt(variances / ((1 - shares @ shares) or 1.0))


def span(values: Array) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def as_text(table: pd.DataFrame) -> str:
    if not table["tolerance"].any():
        table = table.drop(columns=["tolerance", "binds"])
    return table.to_string(float_format="{:.7g}".format, max_rows=_SHOWN, min_rows=_SHOWN)
