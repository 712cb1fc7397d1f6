"""Whether a save belongs to this study.

Code cannot be compared, so two things stand in for it: the constants that a function carries, and
what it does when saved replications are run again.
"""

import json
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from numbers import Real
from types import CellType, FunctionType
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.divergences.divergence import Divergence
from gelcvx.parallel import Key, run_batches
from gelcvx.studies.designs import Design
from gelcvx.studies.replication import Replication
from gelcvx.studies.study import NUMBERS, Study

_REPLAYS = 6
_PROBES = np.array([-8, -2, -0.5, 0.25, 0.75, 1.5, 8])


def describe(value: Any) -> Any:
    """An argument as plain data that is the same in every process."""
    if isinstance(value, Divergence):
        return [value.name, *(f"{level:.8g}" for level in value.G(_PROBES))]
    if isinstance(value, Mapping | pd.Series):
        return {str(key): describe(part) for key, part in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [describe(part) for part in (value if np.iterable(value) else value.flat)]
    if isinstance(value, Real):
        return repr(float(value))
    return value if value is None or isinstance(value, str) else _constants(value, depth=4)


def _constants(function: Any, depth: int) -> dict[str, Any]:
    """The immutable values that a function holds as defaults, in its closure or by `partial`."""
    held: dict[str, Any] = {}
    if isinstance(function, Design):
        held = {"draw": function.draw}
    elif isinstance(function, partial):
        held = {"function": function.func, "arguments": function.args, **function.keywords}
    elif isinstance(function, FunctionType):
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        held = {"defaults": function.__defaults__, **(function.__kwdefaults__ or {})}
        # An empty cell, which is equal to a new one, has no contents to read.
        held |= {name: cell.cell_contents for name, cell in cells if cell != CellType()}
    found = {
        name: _constants(value, depth - 1) if callable(value) and depth else _immutable(value)
        for name, value in held.items()
    }
    return {name: value for name, value in found.items() if value}


def _immutable(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_immutable(part) for part in value]
    return describe(value) if isinstance(value, Real | str | Divergence) else None


def difference(saved: Study, settings: Mapping[str, Any], task: Replication) -> str | None:
    """What shows that the save is of another study, or None."""
    for name, value in settings.items():
        # Compared as text, because the order of the estimators and parameters matters too.
        old, new = json.dumps(saved.settings.get(name)), json.dumps(value)
        if name != "label" and old != new:
            return f"it has {name} {old}, not {new}"
    results = saved.results
    replayed = ChainMap(*run_batches(task, settings["seed"], _telling(results), n_jobs=1))
    for (n, r), rows in replayed.items():
        before = results[(results["n"] == n) & (results["replication"] == r)]
        if not _agree(before, Study.of(rows, settings, 1).results):
            return (
                f"replication {r} at n = {n} now gives other results, so the design, an estimator "
                "or gelcvx itself has changed"
            )
    return None


def _telling(results: pd.DataFrame) -> list[Key]:
    """Some saved replications of each size, with the extreme and failed ones of each estimator."""
    rows: list[int] = []
    for _, part in results.groupby("n"):
        rows += list(part.index[:: -(-len(part) // _REPLAYS)])
    extremes = results.dropna(subset="estimate").groupby("estimator")["estimate"]
    rows += [*extremes.idxmin(), *extremes.idxmax()]
    rows += list(results.drop_duplicates(["estimator", "status"]).index)
    return sorted(set(map(tuple, results.loc[rows, ["n", "replication"]].to_numpy().tolist())))


def _agree(before: pd.DataFrame, after: pd.DataFrame) -> bool:
    """Equal but for the rounding of another machine."""
    if before["status"].tolist() != after["status"].tolist():
        return False
    old, new = before[list(NUMBERS)].to_numpy(), after[list(NUMBERS)].to_numpy()
    # Estimates and their errors have the data's units; the statistics have none.
    floor = np.ones_like(old)
    floor[:, :2] = np.nan_to_num(old[:, 1:2])
    return np.allclose(old, new, rtol=1e-6, atol=1e-6 * floor, equal_nan=True)
