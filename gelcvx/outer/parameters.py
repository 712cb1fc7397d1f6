"""Values and bounds for the parameters, matched by name wherever they carry names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array, as_floats
from gelcvx.display import nearest_hint

#: {"educ": (0, 1)}, or one (low, high) for each parameter. None is an infinite end.
Bounds = Mapping[str, tuple[float | None, float | None]] | Sequence[Any]


def position(name: str, names: Sequence[str]) -> int:
    """Where a parameter stands; a misspelt name gets the nearest one."""
    if name not in names:
        raise ValueError(f"{name!r} is not a parameter; {nearest_hint(name, names)}")
    return names.index(name)


def positions(labels: Any, names: Sequence[str], argument: str) -> list[int]:
    """Where each label's parameter stands. No parameter may be named twice."""
    found = [position(str(label), names) for label in labels]
    if len(set(found)) < len(found):
        repeated = max(found, key=found.count)
        raise ValueError(f"{argument} names {names[repeated]!r} more than once")
    return found


def is_labelled(labels: Any, names: Sequence[str]) -> bool:
    """Whether an index names parameters. Whole numbers do so only if the names are numbers too."""
    if pd.api.types.is_integer_dtype(pd.Index(labels)):
        return set(map(str, labels)) <= set(names)
    return True


def as_theta(values: Any, names: Sequence[str], argument: str = "theta") -> Array:
    """θ as a vector. A mapping, or a Series with labels, is matched by name."""
    labelled = isinstance(values, pd.Series) and is_labelled(values.index, names)
    if labelled or isinstance(values, Mapping):
        places = positions(values.keys(), names, argument)
        given = dict(zip(places, (value for _, value in values.items()), strict=True))
        if absent := [name for j, name in enumerate(names) if j not in given]:
            raise ValueError(f"{argument} has no value for {absent[0]!r}")
        values = [given[j] for j in range(len(names))]
    theta = np.array(as_floats(values, argument), ndmin=1)
    if theta.shape != (len(names),) or not np.isfinite(theta).all():
        raise ValueError(
            f"{argument} must be {len(names)} finite numbers ({', '.join(names)}), not {theta}"
        )
    return theta


def as_box(bounds: Bounds | None, names: Sequence[str]) -> tuple[Array, Array]:
    """The lower and the upper bound of every parameter."""
    lower, upper = np.full(len(names), -np.inf), np.full(len(names), np.inf)
    for j, pair in _pairs({} if bounds is None else bounds, names):
        if (ends := as_floats(pair, f"the bounds of {names[j]!r}")).shape != (2,):
            raise ValueError(f"the bounds of {names[j]!r} must be a pair (low, high), not {pair!r}")
        low, high = pair
        lower[j] = -np.inf if low is None else ends[0]
        upper[j] = np.inf if high is None else ends[1]
        if not lower[j] <= upper[j]:
            raise ValueError(f"the bounds of {names[j]!r} must be (low, high), not {pair}")
    return lower, upper


def _pairs(bounds: Any, names: Sequence[str]) -> list[tuple[int, Any]]:
    """Each bounded parameter's position, with its pair."""
    if isinstance(bounds, pd.DataFrame):  # one row for each parameter, as from wald_intervals()
        bounds = pd.Series(bounds.to_numpy().tolist(), bounds.index)
    labelled = isinstance(bounds, pd.Series) and is_labelled(bounds.index, names)
    if labelled or isinstance(bounds, Mapping):
        places = positions(bounds.keys(), names, "bounds")
        return list(zip(places, (pair for _, pair in bounds.items()), strict=True))
    pairs = list(bounds) if np.iterable(bounds) else []
    if len(names) == 1 and len(pairs) == 2:
        pairs = [pairs]
    if len(pairs) != len(names):
        raise ValueError(f"bounds must give (low, high) for each of {', '.join(names)}")
    return list(enumerate(pairs))
