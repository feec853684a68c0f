"""Committing on a second thread, so that parsing continues meanwhile. SQLite and zstd both release the GIL."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from moorage.indexes import projects
from moorage.store import sync_commits
from moorage.store.blocks import Packer
from moorage.store.database import Database
from moorage.store.sync_batch import Batch, Chunk, Written

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

# Batches start small, so that the database has work early, and double, because large ones index faster.
_FIRST_BATCH = 2 * 2**20
_LARGEST_BATCH = 16 * 2**20  # bounds memory, and what a killed sync has to read again


# The blocks that are still to be compressed: each one's chunk, and the arguments for `Packer.pack`.
_Unpacked = list[tuple[Chunk, int, bytes, bytes | None]]


class CommitThread:
    """Writes one batch while the next fills. Whichever thread is ahead compresses the blocks."""

    def __init__(self, database: Database, machine: str, tombstone_serial: int) -> None:
        self.batch = Batch(machine, tombstone_serial)
        self.written = Written()
        self._database = database
        self._full_at = _FIRST_BATCH
        self._unpacked: _Unpacked = []
        self._thread: ThreadPoolExecutor | None = None
        self._writing: Future[None] | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
            if self._thread is None and self._has_work():  # a sync of one batch has nothing to do meanwhile
                self._write(self.batch, self._unpacked)
            else:
                self.drain()
        finally:
            if self._thread:
                self._thread.shutdown()

    def use_keys(self, keys: range | None) -> None:
        """Give the entries that are added from now on their keys from this range."""
        if self.batch.chunks:
            self._start()
        self.batch.keys = keys

    def add_block(self, chunk: Chunk, number: int, data: bytes, blanked: bytes | None) -> None:
        self._unpacked.append((chunk, number, data, blanked))

    def flush_if_full(self, bytes_left: int) -> None:
        """Start writing the batch if it is full.

        Batches shrink again as `bytes_left` does, because nothing overlaps with the write of the last one.
        """
        if self.batch.weight >= min(self._full_at, max(bytes_left, _FIRST_BATCH)):
            self._full_at = min(self._full_at * 2, _LARGEST_BATCH)
            self._start()

    def drain(self) -> None:
        """Wait until everything that was added is in the store."""
        if self._has_work():
            self._start()
        self._wait()

    def _has_work(self) -> bool:
        return bool(self.batch.chunks or self.batch.seen or self.batch.problems)

    def _start(self) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._thread = self._thread or ThreadPoolExecutor(1, "moorage-sync")
        if self._writing:
            _pack(self._unpacked, until=self._writing.done)
        self._wait()
        self._writing = self._thread.submit(self._write, self.batch, self._unpacked)
        self.batch = Batch(self.batch.machine, self.batch.tombstone_serial, keys=self.batch.keys)
        self._unpacked = []

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, batch: Batch, unpacked: _Unpacked) -> None:
        _pack(unpacked, until=lambda: False)
        with self._database.write() as transaction:
            written = sync_commits.write(transaction, batch)
            projects.update_projects(transaction, list(written.sessions))
        self.written.sessions |= written.sessions
        self.written.entries += written.entries
        self.written.problems += written.problems


def _pack(unpacked: _Unpacked, until: Callable[[], bool]) -> None:
    packer = Packer()
    while unpacked and not until():
        chunk, number, data, blanked = unpacked.pop()
        chunk.blocks.append(packer.pack(number, data, blanked))
