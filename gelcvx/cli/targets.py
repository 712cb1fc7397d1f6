"""Read the table of targets that `gelcvx calibrate` takes."""

import re
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from gelcvx.cli.cells import Notation
from gelcvx.cli.inputs import composed
from gelcvx.cli.options import ReadingFlags
from gelcvx.cli.reading import Table, read_table
from gelcvx.weighting.data import spelling
from gelcvx.weighting.targets import CROSS, joined

_COLUMNS = ("variable", "level", "total", "mean", "tolerance")
#: A heading this similar to one of those is taken for a misspelling.
_SIMILAR = 0.7
_SHAPE = "It needs the columns variable, level and total or mean, and may have tolerance"
_FLAG = re.compile(
    "--({})\\b".format("|".join(f.name.replace("_", "-") for f in fields(ReadingFlags)))
)


@dataclass
class TargetTable:
    """The arguments of `calibrate` that the table gives."""

    totals: dict[str, Any] = field(default_factory=dict)
    means: dict[str, Any] = field(default_factory=dict)
    tolerance: dict[str, float] = field(default_factory=dict)

    @property
    def numeric(self) -> list[str]:
        given = self.totals | self.means
        return [name for name, target in given.items() if not isinstance(target, dict)]

    @property
    def categorical(self) -> list[str]:
        margins = (self.totals | self.means).keys() - self.numeric
        return [part for name in margins for part in (name, *name.split(CROSS))]

    def add(self, kind: str, variable: str, level: tuple[Any, ...], value: float) -> str:
        """Returns the name of the target's column."""
        given = self.totals if kind == "total" else self.means
        name = f"{variable}={joined(level)}" if level else variable
        if not level and variable not in given:
            given[variable] = value
        elif (
            level
            and isinstance(levels := given.setdefault(variable, {}), dict)
            and level not in levels
        ):
            levels[level] = value
        else:
            raise ValueError(f"{name} has a target already")
        return name


def read_targets(path: Path, flags: ReadingFlags, data: pd.DataFrame) -> TargetTable:
    try:
        table = read_table(path, flags)
        if table.sheets:
            click.echo(f"Reading targets from {table.sheets[0]!r}; see --targets-sheet.", err=True)
        return _as_targets(table, Notation(flags), data)
    except ValueError as error:
        cause = _FLAG.sub(r"--targets-\1", str(error))
        raise ValueError(f"in the table of targets, {cause}") from None


def _as_targets(table: Table, notation: Notation, data: pd.DataFrame) -> TargetTable:
    headings = {name.lower(): name for name in table.frame.columns}
    if "variable" not in headings:
        table.numbers("variable")  # raises, with any flag that would find it
    if len(headings) < table.frame.shape[1] or not headings.keys() & {"total", "mean"}:
        raise ValueError(f"the header is {', '.join(table.frame.columns)}. {_SHAPE}")
    # Other columns, such as a source, are passed over; but a misspelt one must not be.
    for key in headings.keys() - _COLUMNS:
        absent = [name for name in _COLUMNS if name not in headings]
        shortened = [name for name in absent if key and name.startswith(key)]
        if near := shortened or get_close_matches(key, absent, n=1, cutoff=_SIMILAR):
            raise ValueError(
                f"the column {headings[key]!r} is not known; did you mean {near[0]!r}?"
            )
    # Names and levels are taken as they are written: NA may be a level.
    written = {key: list(cells) for key, (_, cells) in zip(headings, table.cells, strict=True)}
    numbers = {key: table.numbers(headings[key]) for key in _COLUMNS[2:] if key in headings}
    found = TargetTable()
    for i, row in enumerate(table.rows):
        variable, level = (_text(written[key][i]) if key in written else "" for key in _COLUMNS[:2])
        given = {
            key: float(column[i]) for key, column in numbers.items() if not np.isnan(column[i])
        }
        tolerance = given.pop("tolerance", None)
        if not variable or len(given) != 1:
            raise ValueError(f"row {row} must have a variable, and either a total or a mean")
        kind, value = given.popitem()
        try:
            name = found.add(kind, variable, _level(level, variable, data, notation), value)
        except ValueError as error:
            raise ValueError(f"in row {row}, {error}") from None
        if tolerance is not None:
            found.tolerance[name] = tolerance
    return found


def _text(cell: Any) -> str:
    return "" if pd.isna(cell) else composed(spelling(cell))


def _is_numeric(data: pd.DataFrame, name: str) -> bool:
    return list(data.columns).count(name) == 1 and data[name].dtype.kind in "biuf"


def _level(text: str, variable: str, data: pd.DataFrame, notation: Notation) -> tuple[Any, ...]:
    """The level of each crossed variable, read as the cells of its column were. Empty for none."""
    sources = [variable] if variable in data.columns else variable.split(CROSS)
    parts = text.split(CROSS) if len(sources) > 1 else [text]
    if not text or (_is_numeric(data, variable) and text in notation.marks):
        return ()
    if len(parts) != len(sources):
        return (text,)
    numbers = [
        notation.read(x) if _is_numeric(data, of) else None
        for x, of in zip(parts, sources, strict=True)
    ]
    return tuple(
        part if number is None else number for part, number in zip(parts, numbers, strict=True)
    )
