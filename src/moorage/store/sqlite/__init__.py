"""The SQLite backend."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from moorage.core.errors import StorageError
from moorage.core.pool_stats import PoolStats
from moorage.platform import locks
from moorage.store.database import SHORT_WAIT_SECONDS, Job, SessionLocks, Transaction
from moorage.store.sqlite import checkpoints, errors
from moorage.store.sqlite.checkpoints import Checkpoints
from moorage.store.sqlite.connect import MEMORY, WRITER_MEMORY
from moorage.store.sqlite.connections import Connections, TransactionScope
from moorage.store.sqlite.session_locks import FileSessionLocks, open_lock_file

_APPLICATION_ID = 0x4D6F6F72  # "Moor"
_POLL_SECONDS = 0.02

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


class SqliteDatabase:
    """A store in one SQLite file, or in memory."""

    feed_order = "key"
    can_lose_commit_result = False
    scrubs = True
    member: str | None = None

    def __init__(self, target: str, *, create: bool) -> None:
        self.name = target
        self._path = None if target == MEMORY else Path(os.path.realpath(target))
        self.identity: object = str(self._path) if self._path else object()
        self._session_locks = FileSessionLocks(f"{self._path}-lines" if self._path else None)
        self.session_locks: SessionLocks = self._session_locks
        self._checkpoints: Checkpoints | None = None
        self._connections = Connections(target, self._path, create=create, checkpoint=self._checkpoint)
        self.notes = self._connections.notes
        if self._path is not None:
            self._checkpoints = Checkpoints(self._path, self._connections)

    def read(self) -> TransactionScope:
        return TransactionScope(self._connections, self._path is None)

    def write(self) -> TransactionScope:
        return TransactionScope(self._connections, True)

    def require_format(self, version: int) -> None:
        self._connections.required_format = version

    def commit_at_once(self, request: object) -> None:
        """Leave every request to a transaction, since there are no round trips to save."""

    def pool_stats(self) -> PoolStats:
        return self._connections.stats()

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
        self._connections.busy_handler.limits.append(SHORT_WAIT_SECONDS)
        try:
            yield
        finally:
            self._connections.busy_handler.limits.pop()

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
        with self._connections.between_transactions():
            return self._checkpoints is None or self._checkpoints.is_possible()

    def rewrite(self) -> None:
        from moorage.store.sqlite import index_purge

        with self._connections.between_transactions() as writer:
            try:
                writer.rows("PRAGMA cache_size = -4096; PRAGMA temp_store = FILE")  # each page is needed only once
                with self.write():
                    index_purge.abandon_queued(writer)
                    writer.execute("INSERT INTO search(search) VALUES ('optimize'); DELETE FROM search_leftovers")
                writer.execute("VACUUM")
            finally:
                writer.rows(WRITER_MEMORY)

    def purge_index(self) -> None:
        from moorage.store.sqlite.purger import IndexPurger

        with errors.translating(self.name):
            IndexPurger(self._connections).purge()

    def empty_log(self, seconds: float) -> bool:
        with errors.translating(self.name):
            return self._checkpoints is None or self._checkpoints.empty_log(seconds)

    def publish_changes(self) -> None:
        """Do nothing: commits land one at a time, so their keys are already in order."""

    def watch(self, on_change: Callable[[], None]) -> float:
        return _POLL_SECONDS

    def format_version(self, transaction: Transaction) -> int:
        if transaction.value("PRAGMA application_id") == _APPLICATION_ID:
            return int(transaction.value("PRAGMA user_version"))
        if transaction.value("SELECT count(*) FROM sqlite_schema"):
            raise StorageError(f"{self.name} is another program's database", hint=errors.NOT_A_STORE_HINT)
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
        self._connections.close()
        self._session_locks.close()

    def _checkpoint(self) -> bool:
        return self._checkpoints is None or self._checkpoints.make_if_free()
