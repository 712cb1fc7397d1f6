"""Saved studies: one SQLite file, to which each batch of replications is added whole or not at all.

The file has two tables. `study` holds one row, with the settings as JSON and the number of
replications asked for. `results` holds the rows of `Study.results`, with NULL for NaN.
A file of an older format is read through `migration`, and is upgraded only when it is extended.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from gelcvx.files import PathLike
from gelcvx.studies.migration import from_format_1
from gelcvx.studies.study import COLUMNS, KEYS, NUMBERS, Row, Study

FORMAT = 2
_APPLICATION = int.from_bytes(b"GELs")
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
    "CREATE TABLE study (settings TEXT NOT NULL, replications INTEGER NOT NULL)",
    "CREATE TABLE results (n INTEGER, replication INTEGER, estimator TEXT, parameter TEXT, "
    f"{', '.join(f'{name} REAL' for name in NUMBERS)}, status TEXT, message TEXT, "
    f"PRIMARY KEY ({', '.join(KEYS)})) WITHOUT ROWID",
)

# Two runs of one study may share the file; they compute the same rows.
_INSERT = f"INSERT OR IGNORE INTO results VALUES ({', '.join('?' * len(COLUMNS))})"


class Store:
    """An open save."""

    def __init__(self, connection: sqlite3.Connection, path: PathLike) -> None:
        self._connection, self._path = connection, path

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        try:
            with self._connection as connection:
                connection.execute(f"BEGIN {kind}")
                yield connection
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR"):
                raise ValueError(f"{self._path} is not a whole saved study: {error}") from None
            raise OSError(f"cannot use the save {self._path}: {error}") from None

    def start(self, settings: Mapping[str, Any], replications: int) -> None:
        """Make the tables, if the file is new."""
        with self._transaction() as connection:
            if not connection.execute("SELECT * FROM sqlite_master").fetchall():
                _create(connection, settings, replications)

    def read(self) -> Study:
        with self._transaction("DEFERRED") as connection:
            return self._read(connection)

    def _read(self, connection: sqlite3.Connection) -> Study:
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
            raise ValueError(f"{self._path} is not a saved study")
        if (version := _version(connection)) not in (1, FORMAT):
            raise ValueError(
                f"{self._path} has format {version}, but this gelcvx reads up to {FORMAT}"
            )
        ((text, replications),) = connection.execute("SELECT * FROM study")
        cursor, settings = connection.execute("SELECT * FROM results"), json.loads(text)
        results = pd.DataFrame(cursor.fetchall(), columns=[name for name, *_ in cursor.description])
        if version == 1:
            results, settings = from_format_1(results, settings)
        rows = results[list(COLUMNS)].itertuples(index=False, name=None)
        return Study.of(rows, settings, replications)

    def extend(self, replications: int) -> None:
        """Make room for so many replications, in the current format."""
        with self._transaction() as connection:
            if _version(connection) != FORMAT:
                saved = self._read(connection)
                connection.execute("DROP TABLE study")
                connection.execute("DROP TABLE results")
                _create(connection, saved.settings, saved.replications)
                connection.executemany(_INSERT, saved.results.itertuples(index=False, name=None))
            connection.execute(
                "UPDATE study SET replications = :count WHERE replications < :count",
                {"count": replications},
            )

    def add(self, rows: Iterable[Row]) -> None:
        with self._transaction() as connection:
            connection.executemany(_INSERT, rows)


def _create(connection: sqlite3.Connection, settings: Mapping[str, Any], replications: int) -> None:
    for statement in _SCHEMA:
        connection.execute(statement)
    connection.execute("INSERT INTO study VALUES (?, ?)", (json.dumps(settings), replications))


def _version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


@contextmanager
def open_store(path: PathLike, *, create: bool) -> Iterator[Store]:
    target = Path(path).resolve()
    if not target.parent.is_dir() or not (create or target.exists()):
        raise FileNotFoundError(f"there is no {target.parent if create else target}")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file")
    # Even a reader asks to write, so that SQLite can undo a batch that a kill cut short.
    address = f"{target.as_uri()}?mode={'rwc' if create else 'rw'}"
    with closing(
        sqlite3.connect(address, timeout=60, isolation_level=None, uri=True)
    ) as connection:
        yield Store(connection, path)


def load_study(path: PathLike) -> Study:
    """Open what ``monte_carlo(..., save=path)`` has saved so far. It needs no design, and runs
    no code from the file."""
    with open_store(path, create=False) as store:
        return store.read()
