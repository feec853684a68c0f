"""The handles on one session: plain, leased, and compacting."""

from collections.abc import Callable
from copy import copy
from datetime import datetime
from typing import Any, Self, TypeVar

from moorage.core.library_types import Commit, Entry, SeqPage, Usage, to_datetime
from moorage.core.model import STATED, Totals
from moorage.library import arguments
from moorage.library.arguments import EVERYTHING
from moorage.library.committer import Read, Target
from moorage.library.compaction import Compactor
from moorage.library.lease import Lease
from moorage.library.mutation import Mutation, StateMutation
from moorage.library.operations import SessionOperations, StateOperations
from moorage.library.session_lock import SessionLock
from moorage.library.store_state import StoreState
from moorage.query import cost
from moorage.store import forks, ledger, library_sessions, library_writes, payloads, schema, tree
from moorage.store.database import SHARING, Transaction
from moorage.store.library_commits import Write
from moorage.store.library_sessions import Head, SessionInfo
from moorage.store.state import Space

T = TypeVar("T")


class DirectOperations(StateOperations[Commit]):
    """A base for handles that act at once: each write is a commit of its own, and reads never wait."""

    _target: Target
    _queued_lock: SessionLock | None = None

    def _read(self, work: Read[T], space: Space | None = None, name: bytes | None = None) -> T:
        return self._target.read(work)

    def _write(self, writes: list[Write], key: str | None) -> Commit:
        target = self._target
        if self._queued_lock:
            return target.commit(self._queued_lock, writes, key)
        with target.core:
            return target.with_lock(target.commit, writes, key)

    def _with_queued_lock(self, lock: SessionLock) -> Self:
        """Return a copy of this handle that commits under a lock which a task has already queued for."""
        bound = object.__new__(type(self))  # `copy.copy` takes ten times as long
        bound.__dict__.update(self.__dict__, _queued_lock=lock)
        return bound


class Shared(DirectOperations):
    """The store-wide values and lists, which belong to no session."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def mutation(self, *, key: str | None = None, timeout: float | None = None) -> StateMutation:
        """Return a mutation of the store-wide state, which has a lock of its own, as a session does."""
        return StateMutation(self._target, key, timeout)


class SessionProperties:
    """A session's properties. All but its id are fixed when it is created."""

    _info: SessionInfo
    format_version = schema.FORMAT_VERSION

    @property
    def id(self) -> str:
        return self._info.id

    @property
    def agent(self) -> str:
        """The agent of a synced session, or else "library"."""
        return self._info.agent

    @property
    def user(self) -> str | None:
        return self._info.owner

    @property
    def folder(self) -> str | None:
        return self._info.cwd

    @property
    def created_at(self) -> datetime:
        return to_datetime(self._info.created_at)

    @property
    def parent_id(self) -> str | None:
        return self._info.parent_id

    @property
    def parent_kind(self) -> str | None:
        """How the session relates to its parent: "fork", "continuation", "subagent", or None."""
        return self._info.parent_kind

    def __repr__(self) -> str:
        return f"<moorage.{type(self).__name__} {self.id!r}>"


class Session(DirectOperations, SessionOperations[Commit], SessionProperties):
    """One conversation. It can be shared between threads, and several handles can be open on it."""

    def __init__(self, core: StoreState, info: SessionInfo, shared: Target) -> None:
        self._core, self._info, self._shared = core, info, shared
        self._target = Target(core, info)

    @property
    def title(self) -> str | None:
        """The title that the session was given, or else its first prompt."""
        return self._refresh().title

    @property
    def metadata(self) -> dict[str, object]:
        return metadata_of(self._refresh())

    @property
    def end_reason(self) -> str | None:
        return self._refresh().end_reason

    @property
    def ended_at(self) -> datetime | None:
        """When the session ended. It is None if it has not, or if it did in a store of format 1."""
        return ended_at_of(self._refresh())

    @property
    def end_is_automatic(self) -> bool:
        """Whether its end is only a guess of clean-up code, which the next write takes back."""
        return bool(self._refresh().end_automatic)

    @property
    def updated_at(self) -> datetime:
        return to_datetime(self._refresh().updated_at)

    def mutation(self, *, key: str | None = None, timeout: float | None = None) -> Mutation:
        """Return a mutation, which locks the session for a `with` block: read, decide and write, with no update lost.

        Other writers, in any task, thread or process, wait for it. `key` makes a retry of its commit harmless.
        """
        return Mutation(self._target, self._shared, key, timeout)

    def mutate(self, work: Callable[[Mutation], T], *, key: str | None = None, timeout: float | None = None) -> T:
        """Call `work` in a mutation, and return what it returns."""
        with self.mutation(key=key, timeout=timeout) as mutation:
            return work(mutation)

    def begin(self, *, key: str | None = None, timeout: float | None = None) -> Mutation:
        """Start a mutation that lasts until its `finish()` is called."""
        return self.mutation(key=key, timeout=timeout).__enter__()

    def lease(self, owner: str, ttl: float = 60) -> "LeasedSession":
        """Become the only writer for `ttl` seconds, or until the `with` block ends. Write through the result."""
        return LeasedSession(self, owner, ttl)

    def compaction(self, keep: int = 20, *, branch: str = tree.MAIN, ttl: float = 300) -> "Compaction":
        """Return a compaction for a `with` block. Summarise its `messages`, all but the last `keep`, and commit."""
        return Compaction(self, keep, branch, ttl)

    def fork(self, at: Entry | str | None = None, *, id: str | None = None, branch: str = tree.MAIN) -> "Session":
        """Create a session whose `main` is the history up to `at`, or else up to the branch's tip.

        It starts with this one's values, lists, labels and metadata, and with no usage.
        """
        core = self._core
        child_id = arguments.identifier(core.new_id() if id is None else id, "a session's id")
        arguments.identifier(branch, "a branch's name")

        def work(transaction: Transaction) -> SessionInfo:
            transaction.lock(SHARING, shared=True)
            head = library_sessions.load(transaction, self._info.key, lock=True)
            blob_refs = payloads.BlobReferences()
            library_writes.check_has_tree(head)
            if at is None:
                top = tree.tip(transaction, head, branch)
            else:
                top = tree.seq_of(transaction, head, arguments.entry_id(at))
            child = forks.fork(transaction, head, child_id, "fork", (0, top), core.now(), blob_refs)
            blob_refs.apply(transaction)
            return library_sessions.load_info(transaction, child)

        return Session(core, core.write(work), self._shared)

    def take_id(self, id: str, *, key: str | None = None) -> Commit:
        """Swap a provisional id for the real one. All else stays as it is, and the provisional id still finds it."""
        return self._write([library_writes.TakeId(arguments.identifier(id, "a session's id"))], key)

    def latest(self) -> "Session":
        """Return the session that this one's rotations have led to, or itself if there were none."""
        info = self._core.read(lambda transaction: library_sessions.latest(transaction, self._info.key))
        return self if info.key == self._info.key else Session(self._core, info, self._shared)

    def usage(self) -> Totals:
        """Return the session's tokens, and what they cost at API prices."""
        return self._read(
            lambda transaction, head: cost.by_session(transaction, self._core.prices, [head.key])[head.key]
        )

    def usage_rows(self, *, after: int | None = None, limit: int | None = None) -> SeqPage[Usage]:
        """Return each usage that was written through the library after the seq `after`, oldest first."""
        start, max_count = arguments.whole_number(after, "after", 0), arguments.whole_number(limit, "limit", EVERYTHING)

        def work(transaction: Transaction, head: Head) -> SeqPage[Usage]:
            rows = ledger.written(transaction, head.key, start, max_count)
            usages = [
                Usage(
                    model=reply.model,
                    provider=reply.provider,
                    cost_micros=reply.stated_micros if reply.variant == STATED else None,
                    **{name: getattr(reply, name) for name in ledger.COUNTS[:5]},
                )
                for reply in rows
            ]
            return SeqPage(usages, [reply.seq or 0 for reply in rows], after)

        return self._read(work)

    def _refresh(self) -> SessionInfo:
        self._core.read(self._target.refresh)
        return self._info

    def _successor(self) -> "Session":
        with self._core.database.read() as transaction:
            self._target.refresh(transaction)
            return Session(
                self._core,
                library_sessions.load_info(transaction, self._info.successor or self._info.key),
                self._shared,
            )


class LeaseProperties:
    """A leased session's properties that describe its lease."""

    _lease: Lease

    @property
    def owner(self) -> str:
        return self._lease.owner

    @property
    def fence(self) -> int:
        """The fencing number, which is higher than that of any earlier lease on this session."""
        return self._lease.fence

    @property
    def expires_at(self) -> datetime:
        return to_datetime(self._lease.until)


class LeasedSession(Session, LeaseProperties):
    """A session under a lease. Other handles' writes are refused while it lasts, and its own once it is displaced."""

    def __init__(self, session: Session, owner: str, ttl: float) -> None:
        super().__init__(session._core, session._info, session._shared)
        self._lease = Lease(self._target, "writer", owner, ttl)
        self._core.write(self._lease.take)
        self._target.fence = self._lease.fence

    def renew(self, ttl: float | None = None) -> None:
        """Make the lease last `ttl` seconds from now. By default, that is as long as it was first taken for."""
        self._lease.renew(ttl)

    def release(self) -> None:
        self._lease.release()

    def _successor(self) -> "LeasedSession":
        child, leased = super()._successor(), copy(self)
        leased._info, leased._target, leased._queued_lock = child._info, child._target, None
        leased._target.fence = self._lease.fence
        self._lease.sessions.append(child._info.key)
        return leased

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def ended_at_of(info: SessionInfo) -> datetime | None:
    return None if info.ended_at is None else to_datetime(info.ended_at)


def metadata_of(info: SessionInfo) -> dict[str, Any]:
    metadata: dict[str, Any] = payloads.unpack(payloads.Packed(info.metadata)) if info.metadata else {}
    return metadata


class Compaction(Compactor):
    """A compaction under way. Its lease keeps out other compactions, but the session still accepts messages."""

    def __init__(self, session: Session, keep: int, branch: str, ttl: float) -> None:
        super().__init__(session._target, keep, branch, ttl)
        self._session = session

    def commit(self, summary: object, *, rotate: bool = False, usage: object = None) -> Session:
        """Replace `messages` with `summary`, and return the session to continue in.

        A string becomes a user message; anything else is the message itself. With `rotate`, this session ends as
        "compression" and a child continues from the summary. `usage` is what the summary cost.
        """
        return self._commit(self._session._write, summary, rotate, usage)

    def _commit(
        self, write: Callable[[list[Write], str], object], summary: object, rotate: bool, usage: object
    ) -> Session:
        self._write_summary(write, summary, rotate, usage)
        return self._session._successor() if rotate else self._session
