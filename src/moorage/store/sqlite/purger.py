"""Working through the steps of `index_purge.py`, with pauses in which other writers can go."""

import time

from moorage.store.sqlite import index_purge
from moorage.store.sqlite.connections import Connections, TransactionScope

_PAUSE_SECONDS = 0.005  # a waiting writer tries more often than that


class IndexPurger:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def purge(self) -> None:
        with self._write() as transaction:
            has_queue = index_purge.has_queue(transaction)
        can_connect_twice = self._connections.path is not None
        if has_queue and not (can_connect_twice and self._cut_queued_words()):
            with self._write() as transaction:
                index_purge.abandon_queued(transaction)
        self._merge_if_needed()

    def _write(self) -> TransactionScope:
        return TransactionScope(self._connections, writes=True)

    def _cut_queued_words(self) -> bool:
        """Return whether all could be cut out."""
        try:
            while self._cut_some():
                pass
        except index_purge.CannotCut:
            return False
        finally:
            self._connections.close_second_writer()
        return True

    def _cut_some(self) -> bool:
        connections = self._connections
        with connections.write_lock:
            try:
                cutter = connections.second_writer  # a fork between two steps closes it
                if cutter is None:
                    cutter = connections.second_writer = connections.connect_to_write()
                    index_purge.allow_cutting(cutter.connection)
                    cutter.execute("PRAGMA synchronous = NORMAL")  # what a power cut undoes is still queued
                cutter.execute("BEGIN IMMEDIATE")
                has_more = index_purge.cut_some(cutter)
                cutter.execute("COMMIT")
            except BaseException:
                connections.close_second_writer()  # which rolls back
                raise
        time.sleep(_PAUSE_SECONDS)
        with connections.write_lock:
            if connections.second_writer:
                connections.count_pages(connections.second_writer)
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
