"""Committing batches on a second thread, so that reading goes on while the database works."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from moorage.store import imports
from moorage.store.batch import Batch, Written
from moorage.store.database import Database

_SMALLEST_BATCH = 2 * 2**20  # worth a commit of its own when the database has nothing else to do
_LARGEST_BATCH = 32 * 2**20  # bounds memory, and what a killed sync has to read again
_SWITCH_SECONDS = (
    0.0001  # how long the writer waits for the GIL after each statement; Python's default is 50 times this
)


class Writer:
    """At most one batch is being written while the next fills, and they land in order."""

    def __init__(self, database: Database, machine: str) -> None:
        self.batch = Batch(machine)
        self.written = Written()
        self._database = database
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            yield
            self.drain()
        finally:
            if self._thread:
                self._thread.join()
            sys.setswitchinterval(usual)

    def offer(self) -> None:
        """Start on the batch if the time is right."""
        idle = self._thread is None or not self._thread.is_alive()
        if self.batch.weight >= (_SMALLEST_BATCH if idle else _LARGEST_BATCH):
            self._wait()
            self._thread = threading.Thread(target=self._write, args=(self._take(),), name="moorage-sync")
            self._thread.start()

    def drain(self) -> None:
        """Return when all that was added is in the store."""
        self._wait()
        batch = self._take()
        if batch.stretches or batch.seen or batch.problems:
            self._write(batch)
            self._wait()

    def _take(self) -> Batch:
        batch, self.batch = self.batch, Batch(self.batch.machine)
        return batch

    def _wait(self) -> None:
        if self._thread:
            self._thread.join()
            self._thread = None
        if self._error:
            raise self._error

    def _write(self, batch: Batch) -> None:
        try:
            with self._database.write() as transaction:
                written = imports.write(transaction, batch)
        except BaseException as error:
            self._error = error
        else:
            self.written.sessions |= written.sessions
            self.written.entries += written.entries
            self.written.problems += written.problems
