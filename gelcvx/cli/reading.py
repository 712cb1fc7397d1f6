"""Read a data file as the flags describe it, or say which flag it needs. Nothing is sniffed."""

import csv
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.cli.cells import Notation, Stray, as_text, convert
from gelcvx.cli.console import needs_extra
from gelcvx.cli.options import FORMATS, ReadingFlags, format_of
from gelcvx.frames import StrayTextError, UnknownColumnError, column

Grid = Sequence[Sequence[Any]]
_TEXT_ONLY, _GRID_ONLY = ("sep", "encoding"), ("skip_rows", "no_header")
_UNUSED = {
    "csv": ("sheet",),
    "tsv": ("sheet",),
    "excel": _TEXT_ONLY,
    "stata": (*_TEXT_ONLY, *_GRID_ONLY, "sheet"),
    "parquet": (*_TEXT_ONLY, *_GRID_ONLY, "sheet"),
}


@dataclass(frozen=True)
class Table:
    """A file's columns, and what an error needs in order to point into the file.

    Attributes
    ----------
    rows : The number of each row in the file, from 1, as a spreadsheet shows it.
    strays : For each column that was left as text, the reason.
    cells : Each column's heading and cells, as they are in the file.
    top : The first rows of a text file or a worksheet, as they are.
    sheets : The workbook's sheets, if it has several and none was chosen.
    """

    frame: pd.DataFrame
    rows: np.ndarray
    strays: dict[str, Stray]
    cells: Sequence[tuple[Any, Any]]
    top: Grid = ()
    sheets: Sequence[str] = ()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Restate the library's errors in terms of the file's rows and the flags."""
        try:
            yield
        except StrayTextError as error:
            as_categories = f". If the column is categories, write C({error.name})"
            raise ValueError(self._stray(error.name) + as_categories) from None
        except UnknownColumnError as error:
            raise ValueError(self._unknown(error)) from None
        except (ValueError, TypeError) as error:
            raise ValueError(re.sub(r"(?<=[a-z;] row )\d+", self._row, str(error))) from None

    def _row(self, found: re.Match[str]) -> str:
        position = int(found[0])
        return f"{self.rows[position]} of the file" if position < len(self.rows) else found[0]

    def _stray(self, name: str) -> str:
        stray = self.strays[name]
        return (
            f"{stray.cell!r}, in column {name!r} and row {stray.row} of the file, {stray.problem}"
        )

    def _unknown(self, error: UnknownColumnError) -> str:
        absent = f"the header has no column {error.name!r}."
        for skip, row in enumerate(self.top):
            if error.name in map(_name, row):
                return f"{absent} Row {skip + 1} has: if it is the header, give --skip-rows {skip}"
        return absent + self._unsplit if self._unsplit else f"{error}{_sheet_hint(self.sheets)}"

    @property
    def _unsplit(self) -> str:
        return _separator_hint(self.top) if self.frame.shape[1] == 1 else ""

    def numbers(self, name: str) -> Array:
        """A column that must be numeric. It may have NaN."""
        with self.explaining():
            values = column(self.frame, name)
        return self._floats(name, values)

    def _floats(self, name: str, values: pd.Series) -> Array:
        if name in self.strays:
            one = f"the file has one column, and it is not numbers.{self._unsplit}"
            raise ValueError(one if self._unsplit else self._stray(name))
        if values.dtype.kind not in "biufO" or isinstance(values.dtype, pd.CategoricalDtype):
            raise ValueError(f"column {name!r} holds {values.dtype}, not numbers")
        return values.to_numpy(np.float64, na_value=np.nan)

    def matrix(self, names: Sequence[str]) -> Array:
        """Those columns, which must be finite. The whole header may have repeated names."""
        if list(names) == list(self.frame.columns):
            values = np.column_stack([self._floats(*item) for item in self.frame.items()])
        else:
            values = np.column_stack([self.numbers(name) for name in names])
        for i, j in np.argwhere(~np.isfinite(values))[:1]:
            state = "missing" if np.isnan(values[i, j]) else "infinite"
            raise ValueError(
                f"column {names[j]!r} is {state} in row {self.rows[i]} of the file; to leave the "
                f"row out, give --drop-row {self.rows[i]}"
            )
        return values

    def require_distinct(self, names: Collection[str | None]) -> None:
        """Columns of codes, in which two cells such as 1.1 and 1.10 must not become one number."""
        for name, (_, cells), (_, values) in zip(
            self.frame, self.cells, self.frame.items(), strict=True
        ):
            if name in names and values.dtype.kind == "f" and cells.dtype.kind == "O":
                spellings = pd.DataFrame({"value": values.to_numpy(), "cell": np.asarray(cells)})
                spellings = spellings.dropna().drop_duplicates().astype({"cell": str})
                spellings = spellings.assign(cell=spellings["cell"].str.strip()).drop_duplicates()
                if (again := spellings["value"].duplicated()).any():
                    same = spellings["cell"][
                        spellings["value"] == spellings["value"][again].iloc[0]
                    ]
                    raise ValueError(
                        f"column {name!r} has both {same.iloc[0]} and {same.iloc[1]}. If those are "
                        f"different codes, give --as-text {shlex.quote(name)}; if not, write them "
                        "alike"
                    )

    def refuse_totals(self) -> None:
        """A last row that sums every column would pass for one more observation."""
        numeric = self.frame.select_dtypes("number").loc[:, lambda x: x.iloc[-1].notna()]
        if len(numeric) <= 10 or not numeric.shape[1]:
            return
        values = numeric.to_numpy(np.float64, na_value=np.nan)
        with np.errstate(all="ignore"):
            sums = np.isclose(np.nansum(values[:-1], axis=0), values[-1], rtol=1e-4, atol=0)
        # A rare dummy can match by chance, so a match needs many terms to count.
        sums &= (np.abs(values[:-1]) > 0).sum(axis=0) >= 10
        if sums.sum() >= min(2, len(sums)):
            raise ValueError(
                f"row {self.rows[-1]} of the file holds the totals of the rows above it; leave it "
                f"out with --drop-row {self.rows[-1]}"
            )


def read_table(path: Path, flags: ReadingFlags) -> Table:
    """Read a CSV, TSV, Excel, Stata or Parquet file."""
    if (kind := flags.format or format_of(path)) is None:
        raise ValueError(
            f"the name {path} does not show its format: give --format ({', '.join(FORMATS)})"
        )
    flags.refuse(_UNUSED[kind], f"to {kind} files")
    if kind in ("csv", "tsv"):
        return _from_grid(_read_text(path, flags, "," if kind == "csv" else "\t"), flags)
    if kind == "excel":
        return _read_excel(path, flags)
    with _opening(path, kind):
        if kind == "stata":
            # Labelled numbers and dates stay numbers, as they do in Stata's own estimators.
            frame = pd.read_stata(path, convert_categoricals=False, convert_dates=False)
        else:
            with needs_extra("files", "reading Parquet", "pyarrow"):
                # As floats, long whole numbers beside a gap would be rounded.
                import pyarrow.parquet

                frame = pyarrow.parquet.read_table(path).to_pandas(integer_object_nulls=True)
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    rows = np.array(_kept(len(frame), flags), dtype=int)
    frame = frame.iloc[rows - 1].reset_index(drop=True)
    return _table(list(frame.columns), [values for _, values in frame.items()], rows, flags)


@contextmanager
def _opening(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each reader has its own exceptions for a damaged file
        raise ValueError(
            f"{path} cannot be read as {kind} ({error}). If it has another format, give --format"
        ) from None


def _read_text(path: Path, flags: ReadingFlags, sep: str) -> Grid:
    """Every field as text. pandas would pad short rows and rename repeated columns unasked."""
    sep, encoding = flags.sep or sep, flags.encoding or "utf-8"
    grid: list[tuple[str, ...]] = []
    try:
        # utf-8-sig is UTF-8 with or without a byte-order mark.
        codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
        with path.open(encoding=codec, newline="") as file:
            grid += (() for _ in zip(range(flags.skip_rows), file, strict=False))
            lines = map(str.strip, file) if sep == " " else file
            for row in csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=True):
                grid.append(tuple(row))  # the garbage collector soon stops visiting tuples
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not known; try cp1252 or utf-16") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text. Give --encoding: cp1252 for a CSV file from Western "
            "Windows, or utf-16 for Excel's Unicode text. If it is not text, give --format"
        ) from None
    except csv.Error as error:
        raise ValueError(
            f"row {len(grid) + 1} of the file cannot be split at {sep!r} ({error}). Check its "
            "quotes, or give the separator with --sep"
        ) from None
    if any("\0" in cell for row in grid[: flags.skip_rows + 2] for cell in row):
        raise ValueError(f"{path} has zero bytes, as UTF-16 does: try --encoding utf-16-le")
    return grid


def _read_excel(path: Path, flags: ReadingFlags) -> Table:
    with _opening(path, "excel"), needs_extra("files", "reading Excel", "python-calamine"):
        book = pd.ExcelFile(path, engine="calamine")
    with book:
        sheets = list(map(str, book.sheet_names))
        if flags.sheet not in (None, *sheets):
            raise ValueError(f"--sheet must be one of {', '.join(sheets)}, not {flags.sheet!r}")
        with _opening(path, "excel"):
            cells = pd.read_excel(
                book, flags.sheet or 0, header=None, dtype=object, na_filter=False
            )
    others = sheets if flags.sheet is None and len(sheets) > 1 else []
    try:
        return _from_grid(cells.to_numpy().tolist(), flags, others)
    except ValueError as error:
        raise ValueError(f"{error}{_sheet_hint(others)}") from None


def _sheet_hint(sheets: Sequence[str]) -> str:
    return f"\nFor another worksheet, give --sheet: they are {', '.join(sheets)}." * bool(sheets)


def _kept(count: int, flags: ReadingFlags) -> list[int]:
    for row in (row for row in flags.drop_row if row > count):
        raise ValueError(f"--drop-row {row} is past the end: the file has {count} rows")
    dropped = set(flags.drop_row)
    return [row for row in range(flags.skip_rows + 1, count + 1) if row not in dropped]


def _name(cell: Any) -> str:
    """A column's name without padding, and with accents composed as a keyboard types them."""
    return unicodedata.normalize("NFC", " ".join(str(cell).split()))


def _width(row: Sequence[Any]) -> int:
    """The number of cells up to the last that is filled."""
    width = len(row)
    while width and not str(row[width - 1]).strip():
        width -= 1
    return width


def _from_grid(grid: Grid, flags: ReadingFlags, sheets: Sequence[str] = ()) -> Table:
    """Split the rows that are not empty into the header and the data."""
    rows = [row for row in _kept(len(grid), flags) if _width(grid[row - 1])]
    if not rows:
        raise ValueError("the file is empty" + " below the rows skipped" * bool(flags.skip_rows))
    top, first = grid[: rows[0] + 30], grid[rows[0] - 1]
    _require_rectangle(grid, rows, top)
    if flags.no_header:
        header = [f"U{j}" for j in range(len(first))]
    else:
        _require_names(first, rows[0], flags)
        header, rows = list(first), rows[1:]
    cells = np.array([grid[row - 1] for row in rows], dtype=object, ndmin=2).T
    header += [""] * (len(cells) - len(header))
    # A separator at the end of each row, or a margin in a worksheet, makes an empty column.
    kept = [
        j for j, x in enumerate(cells) if _width(x) or (_name(header[j]) and not flags.no_header)
    ]
    names, columns = [header[j] for j in kept], [cells[j] for j in kept]
    return _table(names, columns, np.array(rows), flags, top, sheets)


def _require_rectangle(grid: Grid, rows: list[int], top: Grid) -> None:
    """A row with a field too few or too many has its values under the wrong names."""
    lengths = [len(grid[row - 1]) for row in rows]
    usual = int(np.bincount(lengths[1:] or lengths).argmax())
    # Some programs end every row but the header with a separator, or the header alone.
    longer = usual > lengths[0] and any(_width(grid[row - 1]) > lengths[0] for row in rows)
    if longer or _width(grid[rows[0] - 1]) > usual:
        start = rows[1 + lengths[1:].index(usual)]
        raise ValueError(
            f"row {rows[0]} of the file has {lengths[0]} field(s), but most rows have {usual}."
            f"{_separator_hint(top)} If the header is row {start}, give --skip-rows {start - 1}. "
            "Every column needs a name in the header."
        )
    for row, length in zip(rows[1:], lengths[1:], strict=True):
        if length != usual:
            raise ValueError(
                f"row {row} of the file has {length} field(s), but most rows have {usual}."
                f"{_separator_hint(top)} Mend that row, or leave it out with --drop-row {row}"
            )


def _require_names(header: Sequence[Any], row: int, flags: ReadingFlags) -> None:
    read = Notation(flags).read
    if all(read(cell) is not None for cell in header):
        raise ValueError(
            f"row {row} of the file holds numbers, not names. If it is data, give --no-header; "
            f"if the columns are only numbered, give --no-header --skip-rows {row}"
        )


def _separator_hint(top: Grid) -> str:
    """Name a mark that seems to part the fields. Only the user's flag makes it so."""
    lines = [row[0] for row in top if len(row) == 1 and isinstance(row[0], str)]
    for mark, word in ((";", '";"'), ("\t", "tab"), ("|", '"|"'), (",", '","')):
        # A title can stand above the header. A comma further down may be a decimal one.
        if any(mark in line for line in (lines[:1] if mark == "," else lines)):
            skip = " --skip-rows 1" * lines[0].startswith("sep=")
            return f" If {mark!r} parts the fields, give --sep {word}{skip}."
    several = len(lines) > 2 and all(len(line.split()) > 1 for line in lines)
    return " If spaces part the fields, give --sep space." * several


def _table(
    header: Sequence[Any],
    columns: Sequence[Any],
    rows: np.ndarray,
    flags: ReadingFlags,
    top: Grid = (),
    sheets: Sequence[str] = (),
) -> Table:
    if not (len(rows) and len(columns)):
        raise ValueError("the file has no rows of data below its header")
    names, found = list(map(_name, header)), convert(columns, rows, flags)
    for name in map(_name, flags.as_text):
        if name not in names:
            raise ValueError(f"--as-text names {name!r}, which is not a column")
        j = names.index(name)
        text = as_text(columns[j], Notation(flags))
        found[j] = text, Stray(rows[0], str(text[0]), "is text, because of --as-text")
    frame = pd.DataFrame(dict(enumerate(values for values, _ in found))).set_axis(names, axis=1)
    strays = {name: stray for name, (_, stray) in zip(names, found, strict=True) if stray}
    return Table(frame, rows, strays, list(zip(header, columns, strict=True)), top, sheets)
