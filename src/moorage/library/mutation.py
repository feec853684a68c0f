"""Mutations, which hold a session's lock while the caller reads, decides and writes."""

from contextlib import suppress
from typing import Self, TypeVar

import msgspec

from moorage.core.errors import Closed
from moorage.core.library_types import Commit
from moorage.library import arguments
from moorage.library.committer import Read, Target
from moorage.library.operations import SessionOperations, StateOperations
from moorage.library.session_lock import SessionLock
from moorage.store import library_commits, library_sessions
from moorage.store.library_commits import Request, Write
from moorage.store.library_writes import Append, Bill, Put
from moorage.store.state import Space

T = TypeVar("T")


class _RollBack(Exception):
    """Rolls back the transaction in which staged writes were applied for a read."""


class StateMutation(StateOperations[None]):
    """A mutation of values and lists. Writes are staged and land together or not at all, and reads see them.

    They commit when the block ends cleanly, or earlier with `commit()`; an exception drops them. There is one attempt.
    The lock is held until the block ends, after which the handle cannot be used.
    """

    def __init__(self, target: Target, key: str | None, timeout: float | None) -> None:
        self._core, self._target, self._key, self._timeout = target.core, target, key, timeout
        self._lock: SessionLock | None = None
        self._staged: list[Write] = []
        self._latest: dict[tuple[bool, Space | None, bytes | None], Write] = {}  # keyed by which reads it affects
        self._begun = self._attempted = False
        self._shared: Target | None = None  # set once something is staged for it
        self.result: Commit | None = None  # set once its commit has landed

    def __enter__(self) -> Self:
        if self._lock is None:
            lock = self._admit()
            try:
                lock.wait_in_queue()
                lock.wait_for_other_processes()
            except BaseException:
                self._release()
                raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.finish(commit=error is None)

    def commit(self, *, key: str | None = None) -> Commit:
        """Write what is staged. This uses up the one attempt even if it fails, but reading can continue."""
        self._use_attempt()
        if self._shared is None:
            return self._commit(key, None)
        shared = self._shared
        return shared.with_lock(lambda lock: self._commit(key, (shared, lock)), timeout=self._timeout)

    def finish(self, *, commit: bool = True) -> None:
        """End a mutation that `begin()` started. Commit, unless told not to or already done, and release the lock."""
        try:
            if commit and self._lock and not self._attempted:
                self.commit()
        finally:
            self._release()

    def _admit(self) -> SessionLock:
        """Register this mutation with the store, and return its lock, which is not yet acquired."""
        if self._begun:
            raise Closed("this mutation is over", hint="Start another.")
        lock = self._target.new_lock(self._timeout)
        lock.note_task()
        self._core.__enter__()
        self._begun, self._lock = True, lock
        self._core.mutations.add(lock)
        return lock

    def _release(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            try:
                lock.release()
            finally:
                self._core.mutations.discard(lock)
                self._core.__exit__()

    def _require_lock(self, *, to_write: bool) -> SessionLock:
        if self._lock is None:
            state = "is over" if self._begun else "has not begun"
            raise Closed(f"this mutation {state}", hint="Use it inside its `with` block.")
        if to_write and self._attempted:
            raise Closed("this mutation has made its one attempt to commit", hint="Start another.")
        return self._lock

    def _use_attempt(self) -> None:
        self._require_lock(to_write=True)
        self._attempted = True

    def _commit(self, key: str | None, shared: tuple[Target, SessionLock] | None) -> Commit:
        key = self._key if key is None else key
        lock = self._require_lock(to_write=False)
        with lock:
            self.result = self._target.commit(lock, self._staged, key, shared, is_one_call=False)
        return self.result

    def _write(self, writes: list[Write], key: str | None) -> None:
        self._require_lock(to_write=True)
        if key is not None and writes:
            writes[0].key, writes[0].call_size = arguments.name(key, "a key"), len(writes)
        self._staged += writes
        for write in writes:
            if isinstance(write, Put):
                self._latest[write.shared, write.space, write.name] = write
                self._latest[write.shared, write.space, None] = write
            elif not isinstance(write, Bill):
                self._latest[False, None, None] = write

    def _staged_put(self, name: bytes, shared: bool = False) -> Put | None:
        self._require_lock(to_write=False)
        write = None if self._attempted else self._latest.get((shared, "value", name))
        return write if isinstance(write, Put) and write.key is None else None

    def _read(
        self, work: Read[T], space: Space | None = None, name: bytes | None = None, shared: Target | None = None
    ) -> T:
        database, session = self._core.database, (shared or self._target).key
        with self._require_lock(to_write=False):
            if self._attempted or (shared is not None, space, name) not in self._latest:
                with database.read() as transaction:
                    return work(transaction, library_sessions.load(transaction, session))
            # Apply the staged writes, read, and roll back, so that reads see exactly what a commit would produce.
            request = Request(
                self._target.key, list(map(_copy_for_dry_run, self._staged)), self._core.now(), is_dry_run=True
            )
            request.key = None if self._key is None else arguments.name(self._key, "a key")
            request.fence = self._target.fence
            request.shared_session = self._shared.key if self._shared else 0
            with suppress(_RollBack), database.write() as transaction:
                library_commits.commit(transaction, request, self._core.lease_now)
                result = work(transaction, library_sessions.load(transaction, session))
                raise _RollBack
            return result


class Mutation(StateMutation, SessionOperations[None]):
    """A locked session, with the session's methods. Writes are staged, and land together or not at all."""

    def __init__(self, target: Target, shared: Target, key: str | None, timeout: float | None) -> None:
        super().__init__(target, key, timeout)
        self._store_wide = shared

    @property
    def shared(self) -> "StagedShared":
        """The store-wide values and lists. Writes to them land in this mutation's commit."""
        return StagedShared(self)


class StagedShared(StateOperations[None]):
    def __init__(self, mutation: Mutation) -> None:
        self._mutation = mutation

    def _write(self, writes: list[Write], key: str | None) -> None:
        for write in writes:
            write.shared = True
        self._mutation._write(writes, key)
        self._mutation._shared = self._mutation._store_wide

    def _staged_put(self, name: bytes) -> Put | None:
        return self._mutation._staged_put(name, shared=True)

    def _read(self, work: Read[T], space: Space | None = None, name: bytes | None = None) -> T:
        return self._mutation._read(work, space, name, self._mutation._store_wide)


def _copy_for_dry_run(write: Write) -> Write:
    """Copy a write for a dry run, so that the caller's entry does not get a seq that was never committed."""
    if isinstance(write, Append):
        return msgspec.structs.replace(write, entry=msgspec.structs.replace(write.entry))
    return write
