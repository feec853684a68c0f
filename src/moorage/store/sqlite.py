"""The SQLite side of the seam."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import apsw
import msgspec

from moorage.errors import NotFound, StorageError
from moorage.files import make_folder
from moorage.store.database import Matching, Row, Term

MEMORY = ":memory:"
_APPLICATION_ID = 0x4D6F6F72  # "Moor"
_BUSY_SECONDS = 60
_ROWS_PER_STATEMENT = (256, 64, 16, 4, 1)  # few and short, so that apsw keeps them prepared

# Text is folded before it gets here (see words.py), so the plainest and fastest tokenizer will do.
_SEARCH_TABLE = """
CREATE VIRTUAL TABLE search USING fts5(words, content='', contentless_delete=1, tokenize='ascii');
INSERT INTO search(search, rank) VALUES ('hashsize', 33554432), ('automerge', 16), ('crisismerge', 64);
"""
_DIALECT = {"KEY": "INTEGER PRIMARY KEY", "BYTES": "BLOB", "CLUSTERED": "WITHOUT ROWID", "SEARCH": _SEARCH_TABLE}

_HINTS: dict[type[apsw.Error], str] = {
    apsw.FullError: "Free some disk space and try again; all that was kept before is intact.",
    apsw.BusyError: f"Another process held it for over {_BUSY_SECONDS} s. Try again when that has finished.",
    apsw.ReadOnlyError: "Make the file and its folder writable; to only read, pass --no-sync.",
    apsw.CantOpenError: "Check that you may read and write that file and its folder.",
    apsw.NotADBError: "That file is not a Moorage store, and was left as it was. Name another.",
    apsw.CorruptError: "The file is damaged. Move it aside, keep it, and sync again.",
    apsw.IOError: "Check the disk and its free space; all that was kept before is intact.",
}


class SqliteTransaction:
    def __init__(self, connection: apsw.Connection) -> None:
        self.connection = connection

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        if "ANY(?)" in sql:
            sql = _with_lists(sql)
            parameters = tuple(msgspec.json.encode(p).decode() if isinstance(p, list) else p for p in parameters)
        return self.connection.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def run(self, sql: str, *parameters: Any) -> None:
        self.rows(sql, *parameters)

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "") -> None:
        # One statement for many rows runs without the GIL, which lets a sync parse while it writes.
        done = 0
        for size in _ROWS_PER_STATEMENT:
            while len(rows) - done >= size:
                sql = _insert_sql(table, tuple(columns), size, conflict)
                self.connection.execute(sql, tuple(chain.from_iterable(rows[done : done + size])))
                done += size

    def reserve_keys(self, table: str, count: int) -> int:
        return int(self.value(f"SELECT coalesce(max(key), 0) + 1 FROM {table}"))

    def index(self, keys: Sequence[int], words: Sequence[str]) -> None:
        if not keys:
            return
        # A single statement, because FTS5 writes out a new segment for each.
        spread = [""] * (keys[-1] - keys[0] + 1)
        for key, text in zip(keys, words, strict=True):
            spread[key - keys[0]] = text
        self.connection.execute(
            "INSERT INTO search(rowid, words) SELECT ? + rowid - 1, value FROM carray(?) WHERE value != ''",
            (keys[0], apsw.carray(tuple(spread))),
        )

    def matching(self, terms: Sequence[Term]) -> Matching:
        # Folded words hold no quote, so nothing that was typed is read as FTS5 syntax.
        query = " ".join(f'"{" ".join(term.words)}"{"*" * term.prefix}' for term in terms)
        return Matching("search CROSS JOIN entries e ON e.key = search.rowid", "search MATCH ?", query, "-bm25(search)")


class SqliteDatabase:
    """One connection writes, and each reader borrows another, so that reads never queue behind a write."""

    def __init__(self, target: str, *, create: bool) -> None:
        self.name = target
        self.notes: list[str] = []
        self._path = None if target == MEMORY else Path(os.path.realpath(target))
        self._write_lock = threading.RLock()
        self._idle_readers: list[apsw.Connection] = []
        self._prepared_to_write = False
        self._closed = False
        if self._path is not None:
            self._make_file(self._path, create)
        with self._translating():
            self._writer = self._connect()

    @contextmanager
    def read(self) -> Iterator[SqliteTransaction]:
        with self._translating(), self._reader() as connection, _transaction(connection, "BEGIN") as transaction:
            yield transaction

    @contextmanager
    def write(self) -> Iterator[SqliteTransaction]:
        with self._translating(), self._write_lock:
            if not self._prepared_to_write:
                self._prepare_to_write()
            with _transaction(self._writer, "BEGIN IMMEDIATE") as transaction:
                yield transaction

    @contextmanager
    def syncing(self, on_wait: Callable[[], None]) -> Iterator[None]:
        if self._path is None:
            yield
            return
        try:
            lock = os.open(f"{self._path}-sync", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StorageError(
                f"cannot write beside the store {self.name}: {error.strerror}", hint=_HINTS[apsw.ReadOnlyError]
            ) from None
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)

    def format_version(self, transaction: Any) -> int:
        if transaction.value("PRAGMA application_id") == _APPLICATION_ID:
            return int(transaction.value("PRAGMA user_version"))
        if transaction.value("SELECT count(*) FROM sqlite_schema"):
            raise StorageError(f"{self.name} is another program's database", hint=_HINTS[apsw.NotADBError])
        return 0

    def migrate(self, transaction: Any, script: str, version: int) -> None:
        transaction.run(script.format_map(_DIALECT))
        transaction.run(f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {version}")

    def files(self) -> list[Path]:
        suffixes = ("", "-wal", "-shm", "-journal", "-sync")
        return [Path(f"{self._path}{suffix}") for suffix in suffixes] if self._path else []

    def close(self) -> None:
        with self._write_lock:
            self._closed = True
            while self._idle_readers:
                self._idle_readers.pop().close()
            self._writer.close()

    def _make_file(self, path: Path, create: bool) -> None:
        if path.is_dir():
            raise StorageError(f"{self.name} is a folder", hint=f"Name a file, such as {Path(self.name, 'store.db')}.")
        if path.exists():
            return
        if not create:
            raise NotFound(f"there is no store at {self.name}", hint="`moorage sync` with that store makes one.")
        try:
            make_folder(path.parent)
            with suppress(FileExistsError):  # SQLite gives its other files the mode of this one
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            raise StorageError(
                f"cannot create the store {self.name}: {error.strerror}", hint=_HINTS[apsw.CantOpenError]
            ) from None

    def _connect(self) -> apsw.Connection:
        connection = apsw.Connection(str(self._path or MEMORY), apsw.SQLITE_OPEN_READWRITE, statementcachesize=256)
        connection.set_busy_timeout(_BUSY_SECONDS * 1000)
        return connection

    def _prepare_to_write(self) -> None:
        # fullfsync matters on macOS, where a plain fsync leaves the data in the drive's cache.
        self._writer.execute(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -32768;"
            "PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY"
        ).fetchall()
        if self._path is not None and not self._use_wal():
            self.notes.append(
                f"{self.name} is on a file system without SQLite's write-ahead log: it is as safe, "
                "but readers wait for writers. A local disk is better."
            )
        self._prepared_to_write = True

    def _use_wal(self) -> bool:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                return bool(self._writer.execute("PRAGMA journal_mode = WAL").get == "wal")
            except apsw.BusyError:  # SQLite does not wait here when two first opens meet
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def _reader(self) -> Iterator[apsw.Connection]:
        if self._path is None:
            with self._write_lock:
                yield self._writer
            return
        try:
            connection = self._idle_readers.pop()
        except IndexError:
            connection = self._connect()
        try:
            yield connection
        finally:
            if self._closed:
                connection.close()
            else:
                self._idle_readers.append(connection)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        if self._closed:
            raise StorageError(f"the store {self.name} is closed")
        try:
            yield
        except tuple(_HINTS) as error:
            raise StorageError(f"cannot use the store {self.name}: {error}", hint=_HINTS[type(error)]) from error


@contextmanager
def _transaction(connection: apsw.Connection, begin: str) -> Iterator[SqliteTransaction]:
    connection.execute(begin)
    try:
        yield SqliteTransaction(connection)
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


@lru_cache(maxsize=256)
def _with_lists(sql: str) -> str:
    return sql.replace("= ANY(?)", "IN (SELECT value FROM json_each(?))")


@lru_cache(maxsize=128)
def _insert_sql(table: str, columns: tuple[str, ...], count: int, conflict: str) -> str:
    row = f"({','.join('?' * len(columns))})"
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES {','.join([row] * count)} {conflict}"
