"""Read, decide, write: a session's write line, held for as long as that takes."""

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


class _Rehearsed(Exception):
    """Rolls back the transaction in which staged writes were tried out."""


class StateMutation(StateOperations[None]):
    """Writes are staged, and land together or not at all. Reads see what has been staged.

    They commit when the scope ends cleanly, or earlier with `commit()`; an exception drops them. There is one attempt.
    The line is held until the scope ends, and after that the handle is dead.
    """

    def __init__(self, target: Target, key: str | None, timeout: float | None) -> None:
        self._core, self._target, self._key, self._timeout = target.core, target, key, timeout
        self._hold: SessionLock | None = None
        self._staged: list[Write] = []
        self._latest: dict[tuple[bool, Space | None, bytes | None], Write] = {}  # by what it would change for a read
        self._begun = self._spent = False
        self._shared: Target | None = None  # set once something is staged for it
        self.result: Commit | None = None  # of its commit, once that has landed

    def __enter__(self) -> Self:
        if self._hold is None:
            hold = self._admit()
            try:
                hold.wait_for_turn()
                hold.wait_for_others()
            except BaseException:
                self._release()
                raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.finish(commit=error is None)

    def commit(self, *, key: str | None = None) -> Commit:
        """Write what is staged. This is the one attempt, spent even if it fails; reading can go on."""
        self._spend()
        if self._shared is None:
            return self._commit(key, None)
        shared = self._shared
        return shared.with_lock(lambda hold: self._commit(key, (shared, hold)), timeout=self._timeout)

    def finish(self, *, commit: bool = True) -> None:
        """End a mutation that `begin()` started: commit, unless told not to or that is done, and free the line."""
        try:
            if commit and self._hold and not self._spent:
                self.commit()
        finally:
            self._release()

    def _admit(self) -> SessionLock:
        if self._begun:
            raise Closed("this mutation is over", hint="Start another.")
        hold = self._target.hold(self._timeout)
        hold.note_task()
        self._core.__enter__()
        self._begun, self._hold = True, hold
        self._core.mutations.add(hold)
        return hold

    def _release(self) -> None:
        hold, self._hold = self._hold, None
        if hold:
            try:
                hold.release()
            finally:
                self._core.mutations.discard(hold)
                self._core.__exit__()

    def _held(self, *, to_write: bool) -> SessionLock:
        if self._hold is None:
            state = "is over" if self._begun else "has not begun"
            raise Closed(f"this mutation {state}", hint="Use it inside its `with` block.")
        if to_write and self._spent:
            raise Closed("this mutation has made its one attempt to commit", hint="Start another.")
        return self._hold

    def _spend(self) -> None:
        self._held(to_write=True)
        self._spent = True

    def _commit(self, key: str | None, shared: tuple[Target, SessionLock] | None) -> Commit:
        key = self._key if key is None else key
        hold = self._held(to_write=False)
        with hold:
            self.result = self._target.commit(hold, self._staged, key, shared, is_one_call=False)
        return self.result

    def _write(self, writes: list[Write], key: str | None) -> None:
        self._held(to_write=True)
        if key is not None and writes:
            writes[0].key, writes[0].call_size = arguments.name(key, "a key"), len(writes)
        self._staged += writes
        for write in writes:
            if isinstance(write, Put):
                self._latest[write.shared, write.space, write.name] = self._latest[write.shared, write.space, None] = (
                    write
                )
            elif not isinstance(write, Bill):
                self._latest[False, None, None] = write

    def _unwritten(self, name: bytes, shared: bool = False) -> Put | None:
        self._held(to_write=False)
        write = None if self._spent else self._latest.get((shared, "value", name))
        return write if isinstance(write, Put) and write.key is None else None

    def _read(
        self, work: Read[T], space: Space | None = None, name: bytes | None = None, shared: Target | None = None
    ) -> T:
        database, session = self._core.database, (shared or self._target).key
        with self._held(to_write=False):
            if self._spent or (shared is not None, space, name) not in self._latest:
                with database.read() as transaction:
                    return work(transaction, library_sessions.load(transaction, session))
            # What is staged is written, read from and rolled back, so that reads see just what a commit would make.
            request = Request(self._target.key, list(map(_stand_in, self._staged)), self._core.now(), rehearsal=True)
            request.key = None if self._key is None else arguments.name(self._key, "a key")
            request.fence, request.shared_session = self._target.fence, self._shared.key if self._shared else 0
            with suppress(_Rehearsed), database.write() as transaction:
                library_commits.commit(transaction, request, self._core.lease_now)
                result = work(transaction, library_sessions.load(transaction, session))
                raise _Rehearsed
            return result


class Mutation(StateMutation, SessionOperations[None]):
    """A session's write line, with the session's verbs. Writes are staged, and land together or not at all."""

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

    def _unwritten(self, name: bytes) -> Put | None:
        return self._mutation._unwritten(name, shared=True)

    def _read(self, work: Read[T], space: Space | None = None, name: bytes | None = None) -> T:
        return self._mutation._read(work, space, name, self._mutation._store_wide)


def _stand_in(write: Write) -> Write:
    """A copy to rehearse with, so that the caller's entry does not get a seq that was never committed."""
    if isinstance(write, Append):
        return msgspec.structs.replace(write, entry=msgspec.structs.replace(write.entry))
    return write
