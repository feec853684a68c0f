"""The SQLite backend."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args
from weakref import WeakSet

import apsw
from msgspec import Struct

from moorage.core.errors import Closed, Damaged, NotFound, StorageError
from moorage.core.pool_stats import PoolStats
from moorage.platform import descriptors, forks, locks, permissions
from moorage.platform.files import make_folder
from moorage.store.database import NO_STORE_HINT, SHORT_WAIT_SECONDS, Job, SessionLocks, Transaction, migrated_under_us
from moorage.store.sqlite import checkpoints, index_purge
from moorage.store.sqlite.busy import BusyHandler
from moorage.store.sqlite.checkpoints import Checkpoints
from moorage.store.sqlite.purger import IndexPurger
from moorage.store.sqlite.session_locks import FileSessionLocks, open_lock_file
from moorage.store.sqlite.transaction import SqliteTransaction

MEMORY = ":memory:"
_APPLICATION_ID = 0x4D6F6F72  # "Moor"
_POLL_SECONDS = 0.02
_CHECKPOINT_SECONDS = 0.05  # writers wait too, while a checkpoint waits for readers
_PAGES_PER_CHECKPOINT = 1_000
_BEGIN_WRITE = "BEGIN IMMEDIATE; PRAGMA user_version"
_WRITER_MEMORY = "PRAGMA cache_size = -32768; PRAGMA temp_store = MEMORY"

# Text is folded before it gets here (see words.py), so the plainest and fastest tokenizer will do.
_SEARCH_TABLE = """
CREATE VIRTUAL TABLE search USING fts5(words, content='', contentless_delete=1, tokenize='ascii');
INSERT INTO search(search, rank) VALUES ('hashsize', 33554432), ('automerge', 16), ('crisismerge', 64);
"""
_LISTING_INDEXES = """
CREATE INDEX sessions_by_update ON sessions (coalesce(updated_at, created_at, modified_at)) WHERE kept_by != 'library';
CREATE INDEX internal_sessions ON sessions (key) WHERE kept_by = 'store';
"""
_DIALECT = {
    "KEY": "INTEGER PRIMARY KEY",
    "LASTING_KEY": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "BYTES": "BLOB",
    "CLUSTERED": "WITHOUT ROWID",
    "SEARCH": _SEARCH_TABLE,
    "FEED": "",
    "LISTING": _LISTING_INDEXES,
}

_HINTS: dict[type[BaseException], str] = {
    apsw.FullError: "Free some disk space and try again; all that was kept before is intact.",
    apsw.BusyError: "Another process, such as a suspended sync, is holding it. Try again when that has finished.",
    apsw.ReadOnlyError: "Make the file and its folder writable; to only read, pass --no-sync.",
    apsw.CantOpenError: "Check that you may read and write that file and its folder.",
    apsw.NotADBError: "That file is not a Moorage store, and was left as it was. Name another.",
    apsw.IOError: "Check the disk and its free space; all that was kept before is intact.",
}

_on_disk: "WeakSet[SqliteDatabase]" = WeakSet()
_opening = threading.RLock()


class SqliteDatabase:
    """A SQLite store. It has one connection for writes, and lends others to readers so that they never queue."""

    feed_order = "key"
    can_lose_commit_result = False
    scrubs = True
    member: str | None = None

    def __init__(self, target: str, *, create: bool) -> None:
        self.name = target
        self.notes: list[str] = []
        self._path = None if target == MEMORY else Path(os.path.realpath(target))
        self.identity: object = str(self._path) if self._path else object()
        self._session_locks = FileSessionLocks(f"{self._path}-lines" if self._path else None)
        self.session_locks: SessionLocks = self._session_locks
        self._write_lock = threading.RLock()
        self._writer: SqliteTransaction | None = None
        self._purger = IndexPurger(self.write, self._write_lock, self._connect_to_write, self._count_pages)
        self._readers_lock = threading.RLock()
        self._idle_readers: list[SqliteTransaction] = []
        self._busy_readers: set[SqliteTransaction] = set()
        self._closed = False
        self._required_format: int | None = None
        self._busy_handler = BusyHandler()  # the writer's
        self._checkpoints: Checkpoints | None = None
        self._unchecked_pages = 0  # that this process has added to the log since its last checkpoint
        if self._path is not None:
            self._checkpoints = Checkpoints(
                self._path, self._write_lock, self._without_other_writers, self._connection_for_checkpoints
            )
            with _opening:
                self._make_file(self._path, create)
                _on_disk.add(self)

    def read(self) -> "_TransactionScope":
        return _TransactionScope(self, self._path is None)

    def write(self) -> "_TransactionScope":
        return _TransactionScope(self, True)

    def require_format(self, version: int) -> None:
        self._required_format = version

    def commit_at_once(self, request: object) -> None:
        """Leave every request to a transaction, since there are no round trips to save."""

    def pool_stats(self) -> PoolStats:
        is_writing = bool(self._writer and self._writer.connection.in_transaction)
        idle = len(self._idle_readers) + int(self._writer is not None and not is_writing)
        return PoolStats(limit=None, in_use=len(self._busy_readers) + int(is_writing), idle=idle)

    @contextmanager
    def job_lock(self, job: Job, on_wait: Callable[[], None], machine: str | None = None) -> Iterator[None]:
        if self._path is None:
            yield
            return
        lock = open_lock_file(f"{self._path}-{job}")
        try:
            while not locks.try_lock(lock):
                on_wait()
                time.sleep(_POLL_SECONDS)
            yield
        finally:
            locks.unlock(lock)  # a child that was forked meanwhile shares it, so closing would not
            locks.close(lock)

    @contextmanager
    def waiting_briefly(self) -> Iterator[None]:
        self._busy_handler.limits.append(SHORT_WAIT_SECONDS)
        try:
            yield
        finally:
            self._busy_handler.limits.pop()

    def size(self, transaction: Transaction) -> int:
        sql = "SELECT (page_count - freelist_count) * page_size"
        return int(transaction.value(f"{sql} FROM pragma_page_count, pragma_freelist_count, pragma_page_size"))

    def faults(self) -> list[str]:
        with self.read() as transaction:
            return [
                line
                for (report,) in transaction.rows("PRAGMA integrity_check(20)")
                for line in report.split("\n")
                if line != "ok" and "***" not in line
            ]

    def snapshot(self, path: str) -> bool:
        with self.read() as transaction:
            transaction.cursor_execute("COMMIT")  # VACUUM INTO takes its own snapshot
            transaction.rows("PRAGMA secure_delete = ON; VACUUM INTO ?; BEGIN", path)
        return True

    def can_scrub_in_place(self) -> bool:
        with self._between_transactions():
            return self._checkpoints is None or self._checkpoints.is_possible()

    def rewrite(self) -> None:
        with self._between_transactions() as writer:
            try:
                writer.rows("PRAGMA cache_size = -4096; PRAGMA temp_store = FILE")  # each page is needed only once
                with self.write():
                    index_purge.abandon_queued(writer)
                    writer.execute("INSERT INTO search(search) VALUES ('optimize'); DELETE FROM search_leftovers")
                writer.execute("VACUUM")
            finally:
                writer.rows(_WRITER_MEMORY)

    def purge_index(self) -> None:
        with self._translating_errors():
            self._purger.purge(can_connect_twice=self._path is not None)

    def empty_log(self, seconds: float) -> bool:
        with self._translating_errors():
            return self._checkpoints is None or self._checkpoints.empty_log(seconds)

    def publish_changes(self) -> None:
        """Do nothing: commits land one at a time, so their keys are already in order."""

    def watch(self, on_change: Callable[[], None]) -> float:
        return _POLL_SECONDS

    def format_version(self, transaction: Transaction) -> int:
        if transaction.value("PRAGMA application_id") == _APPLICATION_ID:
            return int(transaction.value("PRAGMA user_version"))
        if transaction.value("SELECT count(*) FROM sqlite_schema"):
            raise StorageError(f"{self.name} is another program's database", hint=_HINTS[apsw.NotADBError])
        return 0

    def migrate(self, transaction: Transaction, script: str, version: int) -> None:
        transaction.rows(script.format_map(_DIALECT))
        transaction.rows(f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {version}")

    def after_migration(self, transaction: Transaction) -> None:
        pass

    def files(self) -> list[Path]:
        suffixes = (
            "",
            "-wal",
            "-shm",
            "-journal",
            "-lines",
            "-salvaged",
            checkpoints.SUFFIX,
            *(f"-{job}" for job in get_args(Job)),
        )
        return [Path(f"{self._path}{suffix}") for suffix in suffixes] if self._path else []

    def close(self) -> None:
        with self._write_lock, self._readers_lock:
            self._checkpoint_before_closing()
            self._closed = True
            self._disconnect()
        self._session_locks.close()

    def _count_pages(self, writer: SqliteTransaction) -> None:
        """Count the pages that a connection has added to the log, and make a checkpoint if they are enough."""
        self._unchecked_pages += writer.pages_written()
        if self._unchecked_pages > _PAGES_PER_CHECKPOINT:
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Make a checkpoint if no other process is writing. A failure loses nothing, since the log still has it all."""
        with self._write_lock, suppress(apsw.Error, OSError, StorageError, Closed):
            self._busy_handler.may_wait = False
            try:
                if self._checkpoints:
                    self._checkpoints.make()
                self._unchecked_pages = 0
            finally:
                self._busy_handler.may_wait = True

    @contextmanager
    def _without_other_writers(self) -> Iterator[None]:
        with self._between_transactions() as writer:
            writer.cursor_execute("BEGIN IMMEDIATE")
            try:
                yield
            finally:
                writer.cursor_execute("ROLLBACK")

    @contextmanager
    def _connection_for_checkpoints(self) -> Iterator[apsw.Connection]:
        reader = self._borrow_reader()
        try:
            reader.connection.set_busy_handler(BusyHandler(_CHECKPOINT_SECONDS))
            reader.rows("PRAGMA checkpoint_fullfsync = ON")
            yield reader.connection
        finally:
            reader.connection.set_busy_handler(BusyHandler())
            self._return_reader(reader)

    @contextmanager
    def _between_transactions(self) -> Iterator[SqliteTransaction]:
        with self._write_lock, self._translating_errors():
            self._writer = self._writer or self._connect_to_write()
            yield self._writer

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except apsw.Error as error:
            self._translate_error(error)
            raise

    def _translate_error(self, error: BaseException) -> None:
        if isinstance(error, apsw.CorruptError):
            raise Damaged(f"the store {self.name} is damaged: {error}") from error
        if isinstance(error, apsw.NotADBError):
            advice = f"{_HINTS[apsw.NotADBError]} If it was one, `moorage doctor --repair` saves all that it can."
            raise Damaged(f"cannot use the store {self.name}: {error}", hint=advice) from error
        if hint := _HINTS.get(type(error)):
            raise StorageError(f"cannot use the store {self.name}: {error}", hint=hint) from error

    def _make_file(self, path: Path, create: bool) -> None:
        if path.is_dir():
            raise StorageError(f"{self.name} is a folder", hint=f"Name a file, such as {Path(self.name, 'store.db')}.")
        if path.exists():
            return
        if not create:
            raise NotFound(f"there is no store at {self.name}", hint=NO_STORE_HINT)
        try:
            make_folder(path.parent)
            with suppress(FileExistsError):
                os.close(descriptors.open_private(path, is_new=True))
        except OSError as error:
            raise StorageError(
                f"cannot create the store {self.name}: {error.strerror}", hint=_HINTS[apsw.CantOpenError]
            ) from None

    def _connect(self) -> SqliteTransaction:
        if self._closed:
            raise Closed(f"the store {self.name} is closed")
        connection = apsw.Connection(str(self._path or MEMORY), apsw.SQLITE_OPEN_READWRITE, statementcachesize=256)
        connection.set_busy_handler(BusyHandler())
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)  # the only ones are those of format1_fence.py
        return SqliteTransaction(connection)

    def _checkpoint_before_closing(self) -> None:
        """Leave SQLite nothing to copy when its last connection closes, because it would not zero any gaps."""
        writer = self._writer
        if writer and not writer.connection.in_transaction and self._unchecked_pages + writer.pages_written():
            self._checkpoint()

    def _disconnect(self) -> None:
        self._purger.disconnect()
        while self._idle_readers:
            self._idle_readers.pop().connection.close()
        if self._writer:
            self._writer.connection.close()
            self._writer = None

    def _borrow_reader(self) -> SqliteTransaction:
        with self._readers_lock:
            reader = self._idle_readers.pop() if self._idle_readers else self._connect_to_read()
            self._busy_readers.add(reader)
            return reader

    def _return_reader(self, reader: SqliteTransaction) -> None:
        if self._closed or reader.unlocked_at:
            reader.connection.close()
        else:
            self._idle_readers.append(reader)
        self._busy_readers.discard(reader)
        if reader.unlocked_at and self._path and reader.unlocked_at != self._path.stat().st_mtime_ns:
            raise StorageError(f"the store {self.name} was written while it was read without a lock", hint="Try again.")

    def _connect_to_read(self) -> SqliteTransaction:
        """Open a connection for reading.

        On a full or read-only disk, SQLite cannot create its lock files. If there is no write-ahead log, the main file
        is complete, so it is then read without locks.
        """
        reader = self._connect()
        try:
            reader.value("PRAGMA user_version")
            return reader
        except apsw.Error as error:
            reader.connection.close()
            if self._path is None or not isinstance(error, apsw.CantOpenError | apsw.IOError | apsw.ReadOnlyError):
                raise
            log = Path(f"{self._path}-wal")
            if log.exists() and log.stat().st_size:
                raise
        modified, flags = self._path.stat().st_mtime_ns, apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        return SqliteTransaction(apsw.Connection(f"{self._path.as_uri()}?immutable=1", flags), modified)

    def _connect_to_write(self) -> SqliteTransaction:
        writer = self._connect()
        writer.connection.set_busy_handler(self._busy_handler)
        # fullfsync matters on macOS, where a plain fsync leaves the data in the drive's cache.
        # An append writes several pages, so small ones make it a tenth quicker.
        writer.rows(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA page_size = 2048;"
            "PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 0;"
            f"PRAGMA journal_size_limit = 67108864; {_WRITER_MEMORY}"
        )
        if self._path is not None and not _use_wal(writer):
            self.notes.append(
                f"{self.name} is on a file system without SQLite's write-ahead log: it is as safe, "
                "but readers wait for writers. A local disk is better."
            )
        if self._path is not None:
            writer.value("PRAGMA user_version")  # which creates the log of a new store
            permissions.match_store_file(self._path)
        return writer


class _TransactionScope(Struct, gc=False):
    """One transaction on a borrowed connection. It avoids helpers, since each call adds 1% to an append's cost."""

    database: SqliteDatabase
    writes: bool
    transaction: SqliteTransaction | None = None

    def __enter__(self) -> SqliteTransaction:
        database = self.database
        if self.writes:
            database._write_lock.acquire()
        try:
            if self.writes:
                self.transaction = database._writer = database._writer or database._connect_to_write()
            else:
                self.transaction = database._borrow_reader()
            if self.writes:
                [(version,)] = self.transaction.cursor_execute(_BEGIN_WRITE)
                if database._required_format not in (None, version):
                    raise migrated_under_us(database.name, version)
            else:
                self.transaction.cursor_execute("BEGIN")
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self.transaction

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        transaction = self.transaction
        try:
            if transaction and error is None:
                transaction.cursor_execute("COMMIT")
                if self.writes:
                    self.database._count_pages(transaction)
        except apsw.Error as failure:
            self.database._translate_error(failure)
            raise
        finally:
            try:
                if transaction and transaction.connection.in_transaction:
                    transaction.cursor_execute("ROLLBACK")
            finally:
                if self.writes:
                    self.database._write_lock.release()
                elif transaction:
                    self.database._return_reader(transaction)
        if error is not None:
            self.database._translate_error(error)


def _use_wal(writer: SqliteTransaction) -> bool:
    busy_handler, attempts = BusyHandler(), 0
    while True:
        try:
            return bool(writer.value("PRAGMA journal_mode = WAL") == "wal")
        except apsw.BusyError:  # SQLite does not wait here when two first opens meet
            if not busy_handler(attempts):
                raise
            attempts += 1


_paused: list[SqliteDatabase] = []


def _before_fork() -> None:
    """Close every connection. A child would believe that it held its parent's locks, and could corrupt the file."""
    _opening.acquire()
    for database in list(_on_disk):
        database._write_lock.acquire()
        database._readers_lock.acquire()
        _paused.append(database)
        database._checkpoint_before_closing()
        deadline = time.monotonic() + 5
        while database._busy_readers and time.monotonic() < deadline:
            time.sleep(0.001)
        database._disconnect()


def _after_fork() -> None:
    while _paused:
        database = _paused.pop()
        database._readers_lock.release()
        database._write_lock.release()
    _opening.release()


forks.register(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
