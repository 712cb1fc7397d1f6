"""From cells as people type them to numbers. A cell that could mean two things is not guessed."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.cli.options import ReadingFlags

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", ".")
_WORDS = {"true": 1.0, "false": 0.0}
_WORDS |= {s + word: float(s + word) for s in ("", "+", "-") for word in ("inf", "infinity")}
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}\.\d{3}")
_MARKED = re.compile(r"[-+−]?\d*([.,'’\s]\d+)+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Stray:
    """Why a column was left as text: its first cell that is not a number, and what to do."""

    row: int
    cell: str
    problem: str


class Notation:
    """How the user's flags say that numbers and missing values are written."""

    def __init__(self, flags: ReadingFlags) -> None:
        self.flags, point = flags, flags.decimal or "."
        if flags.thousands == point:
            other = "," if point == "." else "."
            raise ValueError(f"with --thousands '{point}', give --decimal '{other}' too")
        self._point, whole = point, r"\d+"
        self._group = r"\s" if flags.thousands == " " else re.escape(flags.thousands or "")
        if self._group:
            whole = rf"(?:\d{{1,3}}(?:{self._group}\d{{3}})+|\d+)"
        self._is_number = re.compile(
            rf"[-+−]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?"
        ).fullmatch
        marks = [mark.strip() for mark in flags.na]
        self.marks = {"", *marks, *(() if flags.no_default_na else MISSING)}
        #: --na -99 covers -99.0 too.
        self.codes = [x for x in map(self._number, marks) if x is not None]

    def _number(self, text: str) -> float | int | None:
        if not self._is_number(text):
            return _WORDS.get(text.lower())
        if len(text) > 15 and text.isdecimal() and len(text) < 40:
            return int(text)  # as floats, long identifiers would merge
        if self._group:
            text = re.sub(self._group, "", text)
        return float(text.replace(self._point, ".").replace("−", "-"))

    def read(self, cell: Any) -> float | int | None:
        """The cell's number, NaN if it is missing, or None if it is neither."""
        if isinstance(cell, str):
            text = cell.strip()
            value = math.nan if text in self.marks else self._number(text)
        else:
            value = float(cell) if isinstance(cell, Real | Decimal) else None
        return math.nan if value in self.codes else value

    def remedy(self, cell: str, row: int) -> str:
        if not _MARKED.fullmatch(cell):
            return (
                f"is not a plain number. Mend the cell; or if it means missing, give "
                f'--na "{cell}"; or if that row is not data, give --drop-row {row}'
            )
        marks = [mark if mark.strip() else "space" for mark in re.findall(r"[.,'’\s]", cell)]
        as_point = marks[-1] in ".," and marks.count(marks[-1]) == 1
        as_group = len(marks) > 1 or re.search(r"\d[^\d]\d{3}$", cell)
        flags = [f'--decimal "{marks[-1]}"'] * as_point + [f'--thousands "{marks[0]}"'] * bool(
            as_group
        )
        either = (" and " if len(marks) > 1 else " or ").join(flags)
        return f"is not a number as read. Say how numbers are written: {either or '--thousands'}"


def convert(
    columns: Sequence[Any], rows: np.ndarray, flags: ReadingFlags
) -> list[tuple[Any, Stray | None]]:
    """Each column as numbers; or as text, with the reason. `rows` numbers them as the file does."""
    notation = Notation(flags)
    found = [_column(cells, rows, notation) for cells in columns]
    if flags.decimal is not None:
        return found
    # 1.089 is 1089 in much of Europe. One cell such as 0.5 or 12.25 settles it for the file.
    doubtful: dict[int, Stray] = {}
    for j, cells in enumerate(columns):
        if found[j][1] is not None or not _holds_text(cells):
            continue
        for row, cell in zip(rows, cells, strict=True):
            if isinstance(cell, str) and "." in cell and cell.strip() not in notation.marks:
                if not _GROUPED.fullmatch(cell.strip()):
                    return found
                doubtful.setdefault(j, Stray(row, cell.strip(), _DOUBT))
    if flags.thousands is None:
        for j, stray in doubtful.items():
            found[j] = as_text(columns[j], notation), stray
    return found


_DOUBT = (
    'could have a decimal point or a thousands separator. Give --decimal ".", or else '
    '--decimal "," --thousands "."'
)


def _holds_text(cells: Any) -> bool:
    return cells.dtype.kind in "OU" and not isinstance(cells.dtype, pd.CategoricalDtype)


def _column(cells: Any, rows: np.ndarray, notation: Notation) -> tuple[Any, Stray | None]:
    if not _holds_text(cells):
        coded = cells.isin(notation.flags.na)
        for code in notation.codes if cells.dtype.kind in "iuf" else ():
            coded |= cells == code  # in the column's own precision, which Stata keeps single
        return cells.mask(coded) if coded.any() else cells, None
    try:
        codes, levels = pd.factorize(cells)
    except TypeError:  # lists or records, in Parquet
        return cells, None
    values: list[float] = []
    for level in levels:
        if (value := notation.read(level)) is None:
            row, cell = rows[np.argmax(codes == len(values))], str(level).strip()
            return as_text(cells, notation), Stray(row, cell, notation.remedy(cell, row))
        values.append(value)
    exact = int in set(map(type, values))
    return np.array([*values, math.nan], dtype=object if exact else float)[codes], None


def as_text(cells: Any, notation: Notation) -> Any:
    codes, levels = pd.factorize(cells)
    texts = [None if (x := notation.read(cell)) != x else str(cell).strip() for cell in levels]
    return np.array([*texts, None], dtype=object)[codes]
