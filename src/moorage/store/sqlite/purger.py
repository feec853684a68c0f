"""Working through the steps of `index_purge.py`, with pauses in which other writers can go."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from moorage.store.database import Transaction
from moorage.store.sqlite import index_purge
from moorage.store.sqlite.transaction import SqliteTransaction

_PAUSE_SECONDS = 0.005  # a waiting writer tries more often than that


class IndexPurger:
    def __init__(
        self,
        write: Callable[[], AbstractContextManager[Transaction]],
        thread_lock: AbstractContextManager[object],
        connect: Callable[[], SqliteTransaction],
        after_commit: Callable[[SqliteTransaction], None],
    ) -> None:
        self._write, self._thread_lock, self._connect, self._after_commit = write, thread_lock, connect, after_commit
        self._cutter: SqliteTransaction | None = None  # a second connection, on which words can be cut out

    def purge(self, *, can_connect_twice: bool) -> None:
        with self._write() as transaction:
            has_queue = index_purge.has_queue(transaction)
        if has_queue and not (can_connect_twice and self._cut_queued_words()):
            with self._write() as transaction:
                index_purge.abandon_queued(transaction)
        self._merge_if_needed()

    def disconnect(self) -> None:
        """Close the second connection, which is opened again if needed. The caller holds the thread lock."""
        if self._cutter:
            self._cutter.connection.close()
            self._cutter = None

    def _cut_queued_words(self) -> bool:
        """Return whether all could be cut out."""
        try:
            while self._cut_some():
                pass
        except index_purge.CannotCut:
            return False
        finally:
            with self._thread_lock:
                self.disconnect()
        return True

    def _cut_some(self) -> bool:
        with self._thread_lock:
            try:
                if self._cutter is None:
                    self._cutter = self._connect()
                    index_purge.allow_cutting(self._cutter.connection)
                    self._cutter.execute("PRAGMA synchronous = NORMAL")  # what a power cut undoes is still queued
                self._cutter.execute("BEGIN IMMEDIATE")
                has_more = index_purge.cut_some(self._cutter)
                self._cutter.execute("COMMIT")
            except BaseException:
                self.disconnect()  # which rolls back
                raise
        time.sleep(_PAUSE_SECONDS)
        with self._thread_lock:
            if self._cutter:
                self._after_commit(self._cutter)
        time.sleep(_PAUSE_SECONDS)
        return has_more

    def _merge_if_needed(self) -> None:
        is_merging = False
        while True:
            with self._write() as transaction:
                if not index_purge.needs_merge(transaction):
                    return
                if not index_purge.has_tombstones(transaction):
                    transaction.execute("DELETE FROM search_leftovers")
                    return
                is_merging = transaction.compact_index(begins_full_merge=not is_merging)
            time.sleep(_PAUSE_SECONDS)
