"""Reading an agent's own SQLite database, without a write to it or beside it."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from moorage.agents.base import Record
from moorage.formats.values import log_of

Query = Callable[..., list[Record]]


@contextmanager
def reading(path: Path) -> Iterator[Query]:
    """One view of it, with what is still in its log. Raises ValueError if it cannot be read."""
    # Opened the usual way, a database that nobody has open would be left with a new log and index of the log.
    is_at_rest, before = not log_of(path).exists(), path.stat().st_mtime_ns
    address = f"{path.absolute().as_uri()}?mode=ro{'&immutable=1' * is_at_rest}"
    try:
        with closing(sqlite3.connect(address, uri=True, isolation_level=None)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.execute("BEGIN")

            def query(sql: str, *given: object) -> list[Record]:
                cursor = connection.execute(sql, given)
                rows = [
                    {column[0]: _plain(cell) for column, cell in zip(cursor.description, row, strict=True)}
                    for row in cursor
                ]
                if is_at_rest and path.stat().st_mtime_ns != before:
                    raise FileNotFoundError  # its agent has started meanwhile; the next sync reads it
                return rows

            yield query
    except sqlite3.Error as error:
        raise ValueError(f"a database that cannot be read ({error})") from None


def tables(query: Query) -> set[str]:
    return {row["name"] for row in query("SELECT name FROM sqlite_master WHERE type = 'table'")}


def _plain(cell: Any) -> Any:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else cell
