"""Write the user's data again with more columns: whole or not at all, and with text as text."""

import codecs
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from gelcvx.cli.cells import Notation
from gelcvx.cli.console import needs_extra, writing
from gelcvx.cli.options import ReadingFlags, format_of
from gelcvx.cli.reading import Table
from gelcvx.files import atomic_write

_SEPARATORS = {"csv": ",", "tsv": "\t"}
#: A spreadsheet runs a cell of a text file that starts so, unless it is only a number or a sign.
_FORMULA, _NUMBER = re.compile(r"\s*[-+=@]"), re.compile(r"\s*[-+][\d.,'%\s]*([eE][-+]?\d+)?")
#: As a number, such text would lose something: 007, +44, 12E3, TRUE, or digits past a float's.
_NOT_A_QUANTITY = re.compile(r"\s*(\+|-?0\d|-?\d{16}|\d+[eE]\d|[a-zA-Z])|.*[1-9]([.,]?\d){17}")
#: A worksheet holds so many rows, so many characters in a cell, and so many digits of a number.
_MOST_ROWS, _LONGEST_CELL, _DIGITS = 1_048_576, 32_767, 15


@dataclass(frozen=True)
class Output:
    """The file `path`, which gets the cells of the `table` that was read from `source`."""

    path: Path
    source: Path
    flags: ReadingFlags
    table: Table

    def __post_init__(self) -> None:
        """What cannot be written is refused before the weights are sought."""
        if (kind := format_of(self.path)) == "parquet":
            with needs_extra("files", "writing Parquet", "pyarrow"):
                import_module("pyarrow")
        elif self.path.suffix.lower() == ".xlsx":
            with needs_extra("files", "writing Excel", "openpyxl"):
                import_module("openpyxl")
            if len(self.table.rows) >= _MOST_ROWS:
                raise ValueError(f"a worksheet holds {_MOST_ROWS:,} rows; write CSV or Parquet")
        elif kind not in _SEPARATORS:
            raise ValueError(
                f"--output must end in .csv, .tsv, .xlsx or .parquet, not {self.path.name!r}"
            )

    def require_new(self, names: list[str]) -> None:
        if taken := [name for name in names if name in self.table.frame.columns]:
            raise ValueError(f"the data have a column {taken[0]!r}; name the new one with --column")

    def write(self, added: pd.DataFrame) -> list[str]:
        """Returns notes on anything that had to be written differently."""
        self.require_new(list(added.columns))
        kind = format_of(self.path)
        write = {"excel": self._as_workbook, "parquet": self._as_parquet}.get(
            str(kind), self._as_text
        )
        with writing(), atomic_write(self.path) as draft:
            return write(draft, added) + self._lost_labels()

    def _lost_labels(self) -> list[str]:
        if self._source_format != "stata":
            return []
        with pd.read_stata(self.source, iterator=True) as reader:
            has_labels = bool(reader.value_labels())
        return ["Stata's labelled values are written as their numbers."] if has_labels else []

    @property
    def _source_format(self) -> str | None:
        return self.flags.format or format_of(self.source)

    def _frame(
        self, added: pd.DataFrame, convert: Callable[[pd.Series], pd.Series]
    ) -> pd.DataFrame:
        cells = [pd.Series(cells, dtype=cells.dtype, name=name) for name, cells in self.table.cells]
        if self._source_format == "stata":  # its dates were read as the numbers that they are
            dated = pd.read_stata(self.source, convert_categoricals=False).iloc[self.table.rows - 1]
            dates = dated.reset_index(drop=True).select_dtypes("datetime")
            cells = [dates.get(column.name, column) for column in cells]
        frame = pd.concat([*map(convert, cells), added], axis=1)
        return frame.set_axis([*(str(name) for name, _ in self.table.cells), *added], axis=1)

    def _as_text(self, path: Path, added: pd.DataFrame) -> list[str]:
        """Text from a text file keeps its separator, its decimal mark and its encoding."""
        kind, flags, escaped = str(format_of(self.path)), self.flags, []
        sep = (flags.sep if self._source_format == kind else None) or _SEPARATORS[kind]
        with self.source.open("rb") as file:
            has_a_mark = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8

        def defused(cell: Any) -> Any:
            if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
                escaped.append(cell)
                return f"'{cell}"
            return cell

        frame = self._frame(added, lambda cells: _on_text(cells, defused)).rename(columns=defused)
        encoding = "utf-8-sig" if has_a_mark else flags.encoding or "utf-8"
        decimal = flags.decimal or "."
        frame.to_csv(
            path, sep=sep, decimal=decimal, encoding=encoding, index=False, lineterminator="\r\n"
        )
        if not escaped:
            return []
        return [
            f"{len(escaped):,} cells, such as {escaped[0][:40]!r}, were given a leading apostrophe "
            "so that a spreadsheet does not run them. XLSX and Parquet keep such text unchanged."
        ]

    def _typed(self, cells: pd.Series) -> pd.Series:
        """A column of a text file becomes numbers only if that loses nothing."""
        if self._source_format not in _SEPARATORS:
            return cells
        notation = Notation(replace(self.flags, na=()))
        numbers = {cell: notation.read(cell) for cell in cells.unique()}
        filled = {c.strip(): x for c, x in numbers.items() if c.strip() not in notation.marks}
        values = set(filled.values())
        if len(values) < len(filled) or values & {None, math.inf, -math.inf}:
            return cells
        if cells.name in self.flags.as_text or any(map(_NOT_A_QUANTITY.match, filled)):
            return cells
        return cells.map(numbers).astype(float).convert_dtypes()

    def _as_parquet(self, path: Path, added: pd.DataFrame) -> list[str]:
        def of_one_type(cells: pd.Series) -> pd.Series:
            """A worksheet's empty cells are "", and its columns can mix text with numbers."""
            if self._source_format != "excel":
                return self._typed(cells)
            cells = cells.mask(cells == "").convert_dtypes()
            return cells.astype("string") if cells.dtype == object else cells

        self._frame(added, of_one_type).to_parquet(path, engine="pyarrow", index=False)
        return []

    def _as_workbook(self, path: Path, added: pd.DataFrame) -> list[str]:
        from openpyxl.utils.exceptions import IllegalCharacterError

        frame = self._frame(added, lambda cells: self._typed(cells).astype(object).map(_in_a_cell))
        with pd.ExcelWriter(path, engine="openpyxl") as book:
            try:
                frame.to_excel(book, sheet_name="data", index=False)
            except IllegalCharacterError as error:
                raise ValueError(f"a workbook cannot hold control characters: {error!r}") from None
            for row in book.sheets["data"].iter_rows():
                for cell in row:
                    if cell.data_type in "fe":  # text that was taken for a formula or an error
                        cell.data_type = "s"
        return []


def _on_text(cells: pd.Series, change: Callable[[Any], Any]) -> pd.Series:
    if cells.dtype.kind not in "OU":
        return cells
    return pd.Series([change(cell) for cell in cells], dtype=object)


def _in_a_cell(cell: Any) -> Any:
    if isinstance(cell, str) and len(cell) > _LONGEST_CELL:
        raise ValueError(
            f"a worksheet's cell holds {_LONGEST_CELL:,} characters; write CSV or Parquet"
        )
    is_too_long = isinstance(cell, int) and float(f"{cell:.{_DIGITS}g}") != cell
    return str(cell) if is_too_long else cell
