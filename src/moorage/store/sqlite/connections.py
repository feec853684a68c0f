"""One process's connections to a store: one for writes, and others to lend, so that readers never queue."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet

import apsw
from msgspec import Struct

from moorage.core.errors import Closed, StorageError
from moorage.core.pool_stats import PoolStats
from moorage.platform import forks, permissions
from moorage.store.database import migrated_under_us
from moorage.store.sqlite import connect, errors
from moorage.store.sqlite.busy import BusyHandler
from moorage.store.sqlite.transaction import SqliteTransaction

_BEGIN_WRITE = "BEGIN IMMEDIATE; PRAGMA user_version"
_PAGES_PER_CHECKPOINT = 1_000
_READER_SECONDS_AT_FORK = 5

_on_disk: "WeakSet[Connections]" = WeakSet()
_paused: "list[Connections]" = []
_fork_lock = threading.RLock()


class Connections:
    """Opens each connection when it is first needed. A store in memory has no path, and only the writer."""

    def __init__(self, name: str, path: Path | None, *, create: bool, checkpoint: Callable[[], bool]) -> None:
        """`checkpoint` is called when enough has been written. It returns False if it has to be called again."""
        self.name, self.path = name, path
        self.notes: list[str] = []
        self.required_format: int | None = None
        self.write_lock = threading.RLock()  # it keeps out this process's other writers, and its forks
        self.busy_handler = BusyHandler()  # the writer's
        self.writer: SqliteTransaction | None = None
        self.second_writer: SqliteTransaction | None = None  # purger.py cuts words out of the index on it
        self._readers_lock = threading.RLock()
        self._idle_readers: list[SqliteTransaction] = []
        self._busy_readers: set[SqliteTransaction] = set()
        self._checkpoint = checkpoint
        self._unchecked_pages = 0  # that this process has added to the log since its last checkpoint
        self._is_closed = False
        if path is not None:
            with _fork_lock:
                connect.ensure_file(path, name, create=create)
                _on_disk.add(self)

    def connect_to_write(self) -> SqliteTransaction:
        self._check_open()
        writer = connect.connect_to_write(self.path, self.busy_handler)
        if self.path is not None:
            if not connect.use_write_ahead_log(writer):
                self.notes.append(
                    f"{self.name} is on a file system without SQLite's write-ahead log: it is as safe, "
                    "but readers wait for writers. A local disk is better."
                )
            writer.value("PRAGMA user_version")  # which creates the log of a new store
            permissions.match_store_file(self.path)
        return writer

    @contextmanager
    def between_transactions(self) -> Iterator[SqliteTransaction]:
        """Lend the writer, outside any transaction."""
        with self.write_lock, errors.translating(self.name):
            self.writer = self.writer or self.connect_to_write()
            yield self.writer

    def borrow_reader(self) -> SqliteTransaction:
        with self._readers_lock:
            if self._idle_readers:
                reader = self._idle_readers.pop()
            else:
                self._check_open()
                reader = connect.connect_to_read(self.path)
            self._busy_readers.add(reader)
            return reader

    def return_reader(self, reader: SqliteTransaction) -> None:
        if self._is_closed or reader.unlocked_at:
            reader.connection.close()
        else:
            self._idle_readers.append(reader)
        self._busy_readers.discard(reader)
        if reader.unlocked_at and self.path and reader.unlocked_at != self.path.stat().st_mtime_ns:
            raise StorageError(f"the store {self.name} was written while it was read without a lock", hint="Try again.")

    def count_pages(self, writer: SqliteTransaction) -> None:
        """Count the pages that a connection has added to the log, and make a checkpoint if they are enough."""
        self._unchecked_pages += writer.pages_written()
        if self._unchecked_pages > _PAGES_PER_CHECKPOINT:
            self._make_checkpoint()

    def stats(self) -> PoolStats:
        is_writing = bool(self.writer and self.writer.connection.in_transaction)
        idle = len(self._idle_readers) + int(self.writer is not None and not is_writing)
        return PoolStats(limit=None, in_use=len(self._busy_readers) + int(is_writing), idle=idle)

    def close_second_writer(self) -> None:
        with self.write_lock:
            if self.second_writer:
                self.second_writer.connection.close()
                self.second_writer = None

    def close(self) -> None:
        with self.write_lock, self._readers_lock:
            self._checkpoint_before_closing()
            self._is_closed = True
            self._disconnect()

    def _check_open(self) -> None:
        if self._is_closed:
            raise Closed(f"the store {self.name} is closed")

    def _make_checkpoint(self) -> None:
        with self.write_lock:
            if self._checkpoint():
                self._unchecked_pages = 0

    def _checkpoint_before_closing(self) -> None:
        """Leave SQLite nothing to copy when its last connection closes, because it would not zero any gaps."""
        writer = self.writer
        if writer and not writer.connection.in_transaction and self._unchecked_pages + writer.pages_written():
            self._make_checkpoint()

    def _disconnect(self) -> None:
        self.close_second_writer()
        while self._idle_readers:
            self._idle_readers.pop().connection.close()
        if self.writer:
            self.writer.connection.close()
            self.writer = None


class TransactionScope(Struct, gc=False):
    """One transaction on a borrowed connection. It avoids helpers, since each call adds 1% to an append's cost."""

    connections: Connections
    writes: bool
    transaction: SqliteTransaction | None = None

    def __enter__(self) -> SqliteTransaction:
        connections = self.connections
        if self.writes:
            connections.write_lock.acquire()
        try:
            if self.writes:
                self.transaction = connections.writer = connections.writer or connections.connect_to_write()
                [(version,)] = self.transaction.cursor_execute(_BEGIN_WRITE)
                if connections.required_format not in (None, version):
                    raise migrated_under_us(connections.name, version)
            else:
                self.transaction = connections.borrow_reader()
                self.transaction.cursor_execute("BEGIN")
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self.transaction

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        connections, transaction = self.connections, self.transaction
        try:
            if transaction and error is None:
                transaction.cursor_execute("COMMIT")
                if self.writes:
                    connections.count_pages(transaction)
        except apsw.Error as failure:
            errors.translate(connections.name, failure)
            raise
        finally:
            try:
                if transaction and transaction.connection.in_transaction:
                    transaction.cursor_execute("ROLLBACK")
            finally:
                if self.writes:
                    connections.write_lock.release()
                elif transaction:
                    connections.return_reader(transaction)
        if error is not None:
            errors.translate(connections.name, error)


def _before_fork() -> None:
    """Close every connection. A child would believe that it held its parent's locks, and could corrupt the file."""
    _fork_lock.acquire()
    for connections in list(_on_disk):
        connections.write_lock.acquire()
        connections._readers_lock.acquire()
        _paused.append(connections)
        connections._checkpoint_before_closing()
        deadline = time.monotonic() + _READER_SECONDS_AT_FORK
        while connections._busy_readers and time.monotonic() < deadline:
            time.sleep(0.001)
        connections._disconnect()


def _after_fork() -> None:
    while _paused:
        connections = _paused.pop()
        connections._readers_lock.release()
        connections.write_lock.release()
    _fork_lock.release()


forks.register(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
