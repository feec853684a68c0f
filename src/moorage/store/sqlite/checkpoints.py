"""Checkpoints that leave no stray copy of a row in the store's main file, so that an erasure need not look for any.

Moorage makes its own checkpoints, under the write lock, and then zeroes the gaps of the pages that they copied. A small
file records the main file's size and time afterwards. If those differ later, something else has written to it, and the
next erasure checks every page.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import apsw

from moorage.core.errors import Closed, StorageError
from moorage.platform import descriptors, permissions
from moorage.store.sqlite.busy import BusyHandler
from moorage.store.sqlite.connections import Connections
from moorage.store.sqlite.page_gaps import DatabaseFile, logged_pages

SUFFIX = "-clean"

# What is known of the pages that are not in the log.
_CLEAN, _BEING_CHECKED, _UNKNOWN = b"c", b"b", b"u"
_PAGES_PER_LOCK = 5_000
_PAUSE_SECONDS = 0.01
_READER_SECONDS = 0.05  # writers wait too, while a checkpoint waits for readers


class Checkpoints:
    def __init__(self, path: Path, connections: Connections) -> None:
        self._path, self._connections = path, connections

    def is_possible(self) -> bool:
        with self._connection() as connection, DatabaseFile(self._path) as file:
            return file.is_understood and connection.pragma("journal_mode") == "wal"

    def make_if_free(self) -> bool:
        """Make a checkpoint, unless another process is writing. A failure loses nothing, since the log has it all."""
        busy_handler = self._connections.busy_handler
        with self._connections.write_lock:
            busy_handler.may_wait = False
            try:
                with self._without_other_writers():
                    self._checkpoint()
            except (apsw.Error, OSError, StorageError, Closed):
                return False
            finally:
                busy_handler.may_wait = True
        return True

    def empty_log(self, seconds: float) -> bool:
        """Leave no deleted row in the main file or the log. Return False if a reader prevents that for so long."""
        if not self.is_possible():  # then the file has just been rewritten
            return self._retry(seconds, self._truncate)
        return self._retry(seconds, lambda: self._check_every_page(seconds) and self._checkpoint_and_truncate())

    def _checkpoint_and_truncate(self) -> bool:
        with self._connections.write_lock, self._connection() as pin:
            try:
                with self._without_other_writers():
                    if not self._checkpoint() or self._state() != _CLEAN:
                        return False
                    # While this reads, the truncation cannot copy pages that another writer has added meanwhile.
                    pin.execute("BEGIN; PRAGMA user_version").fetchall()
                return self._truncate()
            finally:
                if pin.in_transaction:
                    pin.execute("ROLLBACK")

    def _truncate(self) -> bool:
        with self._connection() as connection:
            try:
                connection.wal_checkpoint("main", apsw.SQLITE_CHECKPOINT_TRUNCATE)
            except apsw.BusyError:
                return False
        return True

    def _check_every_page(self, seconds: float) -> bool:
        """Zero every page's gap, unless they are known to be clean. Return False if a reader prevents that."""
        with self._without_other_writers():
            if self._state() == _CLEAN:
                return True
            self._record(_BEING_CHECKED)
        with DatabaseFile(self._path) as file:
            dirty = iter(list(file.with_dirty_gaps()))
        while pages := list(islice(dirty, _PAGES_PER_LOCK)):
            if not self._retry(seconds, lambda: self._zero(pages)):
                return False
            time.sleep(_PAUSE_SECONDS)
        with self._without_other_writers():
            if self._state() == _BEING_CHECKED:
                self._record(_CLEAN)
        return True

    def _zero(self, pages: list[int]) -> bool:
        with self._without_other_writers():
            return self._checkpoint(pages)

    def _checkpoint(self, more_pages: list[int] | None = None) -> bool:
        """Copy the log to the main file. Return whether readers allowed all of it, and the gaps have been zeroed."""
        with self._keeping_state(), self._connection() as connection:
            try:
                frames, copied = connection.wal_checkpoint("main", apsw.SQLITE_CHECKPOINT_PASSIVE)
            except apsw.BusyError:
                return False
            # Until all is copied, the log still lists these pages, and another program's checkpoint could write them.
            if copied < frames:
                return False
            with DatabaseFile(self._path) as file:
                if file.is_understood:
                    logged = logged_pages(Path(f"{self._path}-wal"), frames, file.page_size) if frames > 0 else ()
                    file.zero_gaps(sorted({*logged, *(more_pages or ())}))
        return True

    @contextmanager
    def _without_other_writers(self) -> Iterator[None]:
        with self._connections.between_transactions() as writer:
            writer.cursor_execute("BEGIN IMMEDIATE")
            try:
                yield
            finally:
                writer.cursor_execute("ROLLBACK")

    @contextmanager
    def _connection(self) -> Iterator[apsw.Connection]:
        """Lend a connection that is in no transaction."""
        reader = self._connections.borrow_reader()
        try:
            reader.connection.set_busy_handler(BusyHandler(_READER_SECONDS))
            reader.rows("PRAGMA checkpoint_fullfsync = ON")
            yield reader.connection
        finally:
            reader.connection.set_busy_handler(BusyHandler())
            self._connections.return_reader(reader)

    @contextmanager
    def _keeping_state(self) -> Iterator[None]:
        """Carry what is known of the main file past a change to it. After an error, nothing is known."""
        state = self._state()
        yield
        self._record(state)

    def _state(self) -> bytes:
        with suppress(FileNotFoundError):
            recorded = Path(f"{self._path}{SUFFIX}").read_bytes()
            if recorded[1:] == self._signature():
                return recorded[:1]
        with DatabaseFile(self._path) as file:
            return _CLEAN if file.pages <= 1 else _UNKNOWN

    def _record(self, state: bytes) -> None:
        file = Path(f"{self._path}{SUFFIX}")
        is_new = not file.exists()
        handle = descriptors.open_private(file, is_new=False)
        try:
            if is_new:
                with suppress(OSError):
                    permissions.copy(self._path, file)  # whoever may write the store has to write this too
            os.write(handle, state + self._signature())
        finally:
            os.close(handle)

    def _signature(self) -> bytes:
        status = self._path.stat()
        return b"%20d %20d %20d" % (status.st_ino, status.st_size, status.st_mtime_ns)

    def _retry(self, seconds: float, attempt: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + seconds
        while not attempt():
            if time.monotonic() >= deadline:
                return False
            time.sleep(_PAUSE_SECONDS)
        return True
