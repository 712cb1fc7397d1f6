"""The functions that a formula can call, where they differ from formulaic's own."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from gelcvx.arrays import Array
from gelcvx.frames import few_levels

#: The functions and methods that give each row what it would get if the rows were repeated.
COUNTING = frozenset(
    {name for name, function in vars(np).items() if isinstance(function, np.ufunc)}
    | {"I", "C", "Q", "exp10", "where", "clip", "round", "astype", "isin", "between"}
    | {"Treatment", "Sum", "Helmert", "Diff", "Poly", "treatment"}
    | {"center", "scale", "standardize"}
)


def transforms(counts: Array) -> dict[str, Any]:
    """`counts` are the frequency weights of the rows, or NONE."""
    # formulaic's own exp10(x) is x¹⁰.
    own: dict[str, Any] = {"C": _categories, "lag": _no_lag, "exp10": lambda x: 10.0**x}
    if len(counts):
        own["scale"] = partial(_scale, counts)
        own["center"] = lambda data: _scale(counts, data, scale=False)
        own["standardize"] = lambda x, center=True, rescale=True, ddof=0: _scale(
            counts, x, center, rescale, ddof
        )
    return own


def _scale(counts: Array, data: Any, center: Any = True, scale: Any = True, ddof: float = 1) -> Any:
    """formulaic's scale, with each row counted as often as it occurs."""
    if center is True:
        center = np.average(data, axis=0, weights=counts)
    data = TRANSFORMS["scale"](data, center=center, scale=False)
    if scale is True:
        scale = np.sqrt(counts @ np.square(data) / (counts.sum() - ddof))
    return TRANSFORMS["scale"](data, center=False, scale=scale)


def _categories(data: Any, *args: Any, levels: Iterable[Any] | None = None, **options: Any) -> Any:
    """formulaic's C, which would merge NaN and unlisted values into the base level."""
    values = pd.Series(data)
    if values.dtype.kind == "f" and ((values % 1 == 0) & (values.abs() < 2**53)).all():
        values = values.astype(np.int64)  # one missing cell must not rename [T.2] to [T.2.0]
    found = few_levels(pd.Categorical(values), values.name or "the expression")
    if (found.codes < 0).any():
        raise ValueError("it is NaN in some rows")
    if levels is not None:
        levels = list(levels)
        if unlisted := [value for value in found.categories if value not in levels]:
            raise ValueError(f"{unlisted[0]!r} is not among its levels")
    return TRANSFORMS["C"](pd.Series(found), *args, levels=levels, **options)


def _no_lag(*args: Any, **options: Any) -> None:
    raise ValueError("it would reach across dropped rows; add the lag to the data with shift()")
