"""Reading an agent's own SQLite database, without writing to it or beside it."""

import re
import sqlite3
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from operator import methodcaller
from pathlib import Path
from typing import Any

from moorage.formats import database_copies
from moorage.formats.documents import wal_path
from moorage.formats.values import Record
from moorage.platform import paths

BLOB = "$base64"  # the only key of the object that stands for a BLOB which is not UTF-8 text


class Query:
    """Executes statements on one consistent snapshot of a database."""

    def __init__(self, connection: sqlite3.Connection, path: Path, unchanged_since: int | None) -> None:
        self._connection = connection
        self._path = path
        self._unchanged_since = unchanged_since

    def __call__(self, sql: str, *parameters: object) -> list[Record]:
        """Return each row as a record, by column name."""
        columns, rows = self.tuples(sql, *parameters)
        return [as_record(columns, row) for row in rows]

    def tuples(self, sql: str, *parameters: object) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Return the column names and the plain rows, which is several times faster than making records."""
        cursor = self._connection.execute(sql, parameters)
        rows = cursor.fetchall()
        if self._unchanged_since not in (None, self._path.stat().st_mtime_ns):
            raise FileNotFoundError  # its agent has started meanwhile, so it is left to the next sync
        return [column[0] for column in cursor.description], rows

    def table_names(self) -> set[str]:
        return {row["name"] for row in self("SELECT name FROM sqlite_master WHERE type = 'table'")}


@contextmanager
def open_read_only(path: Path) -> Iterator[Query]:
    """Open a database, with whatever is still in its write-ahead log. Raise ValueError if it cannot be read."""
    # If nobody has the database open, opening it the usual way would leave new -wal and -shm files beside it.
    is_at_rest = not wal_path(path).exists()
    if not is_at_rest and paths.is_across_wsl(path):
        with database_copies.copied(path) as copy, _opened(copy, is_at_rest=False) as query:
            yield query
    else:
        with _opened(path, is_at_rest=is_at_rest) as query:
            yield query


@contextmanager
def _opened(path: Path, *, is_at_rest: bool) -> Iterator[Query]:
    unchanged_since = path.stat().st_mtime_ns if is_at_rest else None
    # SQLite takes no server's name in an address, but does take a path that starts with one.
    address = re.sub("^file://(?!/)", "file:////", path.absolute().as_uri())
    address += "?mode=ro&immutable=1" if is_at_rest else "?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True, isolation_level=None)) as connection:
            connection.text_factory = methodcaller("decode", "utf-8", "replace")
            connection.execute("BEGIN")
            yield Query(connection, path, unchanged_since)
    except sqlite3.Error as error:
        raise ValueError(f"a database that cannot be read ({error})") from None


def as_record(columns: Sequence[str], row: Sequence[Any]) -> Record:
    return {
        name: _blob_as_json(cell) if isinstance(cell, bytes) else cell for name, cell in zip(columns, row, strict=True)
    }


def _blob_as_json(cell: bytes) -> str | Record:
    """Return a BLOB in a form that JSON can hold without losing a byte."""
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return {BLOB: b64encode(cell).decode()}
