"""Targets: the session rows that handles read, and that they commit to under the session lock."""

import secrets
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from moorage.core.errors import NotFound, OutcomeUnknown
from moorage.core.library_types import Commit, to_datetime
from moorage.library import arguments
from moorage.library.session_lock import SessionLock
from moorage.library.store_state import StoreState
from moorage.store import library_sessions
from moorage.store.database import Transaction
from moorage.store.library_commits import ENTRY_KEY, Request, SessionLocked, Write
from moorage.store.library_sessions import Head, SessionInfo
from moorage.store.library_writes import Append, SetDetails

T = TypeVar("T")
Read = Callable[[Transaction, Head], T]

# It is set on a thread that works for a task, and that must not wait for a session lock. It lists those it may use.
lent_locks: ContextVar[list[SessionLock] | None] = ContextVar("lent_locks", default=None)


class LockNeeded(Exception):
    """A session's lock is taken. The task is to wait for it, and then repeat the work."""

    def __init__(self, target: "Target") -> None:
        self.target = target


class Target:
    """A session's row, as one handle reads and writes it."""

    is_resolved = True

    def __init__(self, core: StoreState, info: SessionInfo) -> None:
        self.core = core
        self.info = info  # updated by this handle's own commits
        self.id: str | None = info.id
        self.name = f"session {info.id}"
        self.fence: int | None = None

    @property
    def key(self) -> int:
        return self.info.key

    def resolve(self) -> None:
        """Do any database work that `key` needs. An async caller does this on a thread beforehand."""

    def forget_key(self) -> None:
        """Find or make the row again next time, if it is one that is made on demand. Its user may have been erased."""

    def refresh(self, transaction: Transaction) -> None:
        fresh = library_sessions.load_info(transaction, self.key)
        # In place, because a leased handle shares this object with its session.
        for name in SessionInfo.__struct_fields__:
            setattr(self.info, name, getattr(fresh, name))

    def new_lock(self, timeout: float | None = None) -> SessionLock:
        seconds = self.core.timeout if timeout is None else arguments.seconds(timeout, "timeout")
        return SessionLock(self.core.database, self.key, self.name, seconds)

    def read(self, work: Read[T]) -> T:
        with self.core, self.core.observing("read"), self.core.database.read() as transaction:
            return work(transaction, library_sessions.load(transaction, self.key))

    def with_lock(self, work: Callable[..., T], *args: object, timeout: float | None = None) -> T:
        """Call `work` with the session lock and `args`. The caller has entered the store's state.

        Most commits meet no other process, so this waits for one only after `work` has raised SessionLocked.
        """
        if (lent := lent_locks.get()) is not None:
            return self._without_waiting(lent, work, *args)
        lock = self.new_lock(timeout)
        try:
            lock.wait_in_queue()
            try:
                return work(lock, *args)
            except SessionLocked:
                lock.wait_for_other_processes()
                return work(lock, *args)
        finally:
            lock.release()

    def _without_waiting(self, lent: list[SessionLock], work: Callable[..., T], *args: object) -> T:
        for lock in lent:
            if lock.session == self.key:
                with lock:
                    return work(lock, *args)
        lock = self.new_lock()
        if not lock.join_if_free():
            raise LockNeeded(self)
        try:
            return work(lock, *args)
        except SessionLocked:
            raise LockNeeded(self) from None
        finally:
            lock.release()

    def claim(self, lock: SessionLock) -> int | None:
        """Return the token to check the row against. Raise SessionLocked if another process has the lock."""
        if self.core.database.session_locks.in_row:
            return lock.token
        if lock.token is None and not lock.try_acquire(fair=False):
            raise SessionLocked
        return None

    def commit(
        self,
        lock: SessionLock,
        writes: list[Write],
        key: str | None,
        shared: "tuple[Target, SessionLock] | None" = None,
        *,
        is_one_call: bool = True,
    ) -> Commit:
        """Commit the writes. `lock` must be first in this process's queue for the session."""
        core = self.core
        if not writes:
            return Commit([], to_datetime(core.now()))
        is_generated = key is None and core.database.can_lose_commit_result  # so that even this commit can be retried
        key = _new_key(writes) if is_generated else key
        receipt = None if key is None else arguments.name(key, "a key")
        request = Request(
            lock.session, writes, core.now(), receipt, is_generated, is_one_call, self.fence, self.claim(lock)
        )
        request.needs_title = self.info.title is None
        if shared:
            request.shared_session, request.shared_lock_token = shared[0].key, shared[0].claim(shared[1])
        try:
            if core.intercept:
                result, head = core.intercept(self.id, request, lambda: core.commit(request))
            else:
                result, head = core.commit(request)
        except NotFound:
            for target in (self, shared[0]) if shared else (self,):
                target.forget_key()
            raise
        except OutcomeUnknown as error:
            error.key, error.hint = key, f"Repeat the call with key={key!r}: it is written only if it did not land."
            raise
        info = self.info
        info.id, info.end_reason = head.id, head.end_reason
        info.ended_at, info.end_automatic = head.ended_at, head.end_automatic
        info.title = info.title or head.prompt
        for write in () if result.repeated else writes:
            if write.is_activity:
                info.updated_at = request.at
            if type(write) is SetDetails:
                info.title = write.columns.get("user_title", info.title)
                info.metadata = write.columns.get("metadata", info.metadata)
        return result


def _new_key(writes: list[Write]) -> str:
    write = writes[0]
    if len(writes) == 1 and type(write) is Append and write.id_is_generated:
        return ENTRY_KEY + write.entry.id
    return secrets.token_hex(12)


class SharedTarget(Target):
    """The row of the store-wide state, which is made when it is first written to."""

    def __init__(self, core: StoreState, user: str | None) -> None:
        super().__init__(
            core, SessionInfo(0, library_sessions.SHARED, "", user, None, 0, 0, None, None, None, None, None, None)
        )
        self.id = None
        self.name = "the store-wide state"
        self.is_resolved = False

    @property
    def key(self) -> int:
        self.resolve()
        return self.info.key

    def read(self, work: Read[T]) -> T:
        with self.core, self.core.observing("read"), self.core.database.read() as transaction:
            key = library_sessions.find_internal(transaction, self.info.id, self.info.owner or "")
            return work(transaction, library_sessions.load(transaction, key) if key else library_sessions.UNWRITTEN)

    def forget_key(self) -> None:
        self.is_resolved = False

    def resolve(self) -> None:
        if not self.is_resolved:
            info, database = self.info, self.core.database
            with database.read() as transaction:
                key = library_sessions.find_internal(transaction, info.id, info.owner or "")
            if key is None:
                with database.write() as transaction:
                    key = library_sessions.internal(transaction, info.id, info.owner or "", info.owner)
            info.key, self.is_resolved = key, True
