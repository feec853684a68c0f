"""A handle on one session."""

from collections.abc import Callable
from copy import copy
from datetime import datetime
from typing import Any, Self, TypeVar

from moorage.core.library_types import Commit, Entry, SeqPage, Usage, moment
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
from moorage.store.database import Transaction
from moorage.store.library_commits import Write
from moorage.store.library_sessions import Head, SessionInfo
from moorage.store.state import Space

T = TypeVar("T")


class Direct(StateOperations[Commit]):
    """Verbs that act at once: each write is a commit of its own, and reads never wait."""

    _target: Target
    _turn: SessionLock | None = None

    def _read(self, work: Read[T], space: Space | None = None, name: bytes | None = None) -> T:
        return self._target.read(work)

    def _write(self, writes: list[Write], key: str | None) -> Commit:
        target = self._target
        if self._turn:
            return target.commit(self._turn, writes, key)
        with target.core:
            return target.with_lock(target.commit, writes, key)

    def _in_turn(self, hold: SessionLock) -> Self:
        """This handle, for a task that has queued for the line itself."""
        bound = copy(self)
        bound._turn = hold
        return bound


class Shared(Direct):
    """Values and lists that belong to no session."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def mutation(self, *, key: str | None = None, timeout: float | None = None) -> StateMutation:
        """Their write line, as a session has one."""
        return StateMutation(self._target, key, timeout)


class Described:
    """What a session tells about itself. All of this but its id is fixed when it is made."""

    _card: SessionInfo
    format_version = schema.FORMAT_VERSION

    @property
    def id(self) -> str:
        return self._card.id

    @property
    def agent(self) -> str:
        """That of a synced session, or else "library"."""
        return self._card.agent

    @property
    def user(self) -> str | None:
        return self._card.owner

    @property
    def folder(self) -> str | None:
        return self._card.cwd

    @property
    def created_at(self) -> datetime:
        return moment(self._card.created_at)

    @property
    def parent_id(self) -> str | None:
        return self._card.parent_id

    @property
    def parent_kind(self) -> str | None:
        """One of "fork", "continuation" and "subagent", or None."""
        return self._card.parent_kind

    def __repr__(self) -> str:
        return f"<moorage.{type(self).__name__} {self.id!r}>"


class Session(Direct, SessionOperations[Commit], Described):
    """One conversation. It can be shared between threads, and several handles can be open on it."""

    def __init__(self, core: StoreState, card: SessionInfo, shared: Target) -> None:
        self._core, self._card, self._shared = core, card, shared
        self._target = Target(core, card)

    @property
    def title(self) -> str | None:
        """The one that it was given, or else its first prompt."""
        return self._refresh().title

    @property
    def metadata(self) -> dict[str, Any]:
        return metadata_of(self._refresh())

    @property
    def end_reason(self) -> str | None:
        return self._refresh().end_reason

    @property
    def updated_at(self) -> datetime:
        return moment(self._refresh().updated_at)

    def mutation(self, *, key: str | None = None, timeout: float | None = None) -> Mutation:
        """The session's one write line, for a `with` block: read, decide and write, with no update lost.

        Other writers, in any task, thread or process, wait for it. `key` makes a retry of its commit harmless.
        """
        return Mutation(self._target, self._shared, key, timeout)

    def mutate(self, work: Callable[[Mutation], T], *, key: str | None = None, timeout: float | None = None) -> T:
        """Call `work` in a mutation, and return what it returns."""
        with self.mutation(key=key, timeout=timeout) as mutation:
            return work(mutation)

    def begin(self, *, key: str | None = None, timeout: float | None = None) -> Mutation:
        """A mutation that lasts until its `finish()`."""
        return self.mutation(key=key, timeout=timeout).__enter__()

    def lease(self, owner: str, ttl: float = 60) -> "LeasedSession":
        """Be the session's only writer for `ttl` seconds, or until the `with` block ends. Write through the result."""
        return LeasedSession(self, owner, ttl)

    def compaction(self, keep: int = 20, *, branch: str = tree.MAIN, ttl: float = 300) -> "Compaction":
        """For a `with` block: summarise its `messages`, all of the context but the last `keep`, and commit."""
        return Compaction(self, keep, branch, ttl)

    def fork(self, at: Entry | str | None = None, *, id: str | None = None, branch: str = tree.MAIN) -> "Session":
        """A new session whose `main` is the history up to `at`, or else the branch's tip.

        It starts with this one's values, lists, labels and metadata, and with no usage.
        """
        core, child_id = self._core, arguments.identifier(self._core.new_id() if id is None else id, "a session's id")
        arguments.identifier(branch, "a branch's name")

        def work(transaction: Transaction) -> SessionInfo:
            transaction.lock(forks.SHARING, shared=True)
            head, blob_refs = library_sessions.load(transaction, self._card.key, lock=True), payloads.BlobReferences()
            library_writes.check_has_tree(head)
            top = (
                tree.tip(transaction, head, branch)
                if at is None
                else tree.seq_of(transaction, head, arguments.entry_id(at))
            )
            child = forks.fork(transaction, head, child_id, "fork", (0, top), core.now(), blob_refs)
            blob_refs.apply(transaction)
            return library_sessions.card(transaction, child)

        return Session(core, core.write(work), self._shared)

    def take_id(self, id: str, *, key: str | None = None) -> Commit:
        """Swap a provisional id for the real one. All else stays as it is, and the provisional id still finds it."""
        return self._write([library_writes.TakeId(arguments.identifier(id, "a session's id"))], key)

    def latest(self) -> "Session":
        """The session that this one's rotations have led to: itself, if there were none."""
        card = self._core.read(lambda transaction: library_sessions.latest(transaction, self._card.key))
        return self if card.key == self._card.key else Session(self._core, card, self._shared)

    def usage(self) -> Totals:
        """Its tokens, and what they cost at API prices."""
        return self._read(
            lambda transaction, head: cost.by_session(transaction, self._core.prices, [head.key])[head.key]
        )

    def usage_rows(self, *, after: int | None = None, limit: int | None = None) -> SeqPage[Usage]:
        """Each usage that was written through the library, oldest first, from beyond the seq `after`."""
        start, most = arguments.whole(after, "after", 0), arguments.whole(limit, "limit", EVERYTHING)

        def work(transaction: Transaction, head: Head) -> SeqPage[Usage]:
            rows = ledger.written(transaction, head.key, start, most)
            found = [
                Usage(
                    model=reply.model,
                    provider=reply.provider,
                    cost_micros=reply.stated_micros if reply.variant == STATED else None,
                    **{name: getattr(reply, name) for name in ledger.COUNTS[:5]},
                )
                for reply in rows
            ]
            return SeqPage(found, [reply.seq or 0 for reply in rows], after)

        return self._read(work)

    def _refresh(self) -> SessionInfo:
        self._core.read(self._target.refresh)
        return self._card

    def _successor(self) -> "Session":
        with self._core.database.read() as transaction:
            self._target.refresh(transaction)
            return Session(
                self._core, library_sessions.card(transaction, self._card.successor or self._card.key), self._shared
            )


class Leased:
    """What a leased session tells about its lease."""

    _lease: Lease

    @property
    def owner(self) -> str:
        return self._lease.owner

    @property
    def fence(self) -> int:
        """Higher than that of any earlier lease on this session."""
        return self._lease.fence

    @property
    def expires_at(self) -> datetime:
        return moment(self._lease.until)


class LeasedSession(Session, Leased):
    """A session under a lease. While that lasts, other handles' writes are refused; once it is displaced, these are."""

    def __init__(self, session: Session, owner: str, ttl: float) -> None:
        super().__init__(session._core, session._card, session._shared)
        self._lease = Lease(self._target, "writer", owner, ttl)
        self._core.write(self._lease.take)
        self._target.fence = self._lease.fence

    def renew(self, ttl: float | None = None) -> None:
        """Make it last `ttl` seconds from now; by default, as long as it was first taken for."""
        self._lease.renew(ttl)

    def release(self) -> None:
        self._lease.release()

    def _successor(self) -> "LeasedSession":
        child, leased = super()._successor(), copy(self)
        leased._card, leased._target, leased._turn = child._card, child._target, None
        leased._target.fence = self._lease.fence
        self._lease.sessions.append(child._card.key)
        return leased

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def metadata_of(card: SessionInfo) -> dict[str, Any]:
    found: dict[str, Any] = payloads.unpack(payloads.Packed(card.metadata)) if card.metadata else {}
    return found


class Compaction(Compactor):
    """Holds a lease that keeps other compactions out, and no lock: the session takes messages meanwhile."""

    def __init__(self, session: Session, keep: int, branch: str, ttl: float) -> None:
        super().__init__(session._target, keep, branch, ttl)
        self._session = session

    def commit(self, summary: Any, *, rotate: bool = False, usage: Any = None) -> Session:
        """Put `summary` in the place of `messages`, and return the session to go on in.

        A string becomes a user message; anything else is the message itself. With `rotate`, this session ends as
        "compression" and a child goes on from the summary. `usage` is what the summary cost.
        """
        return self._commit(self._session._write, summary, rotate, usage)

    def _commit(self, write: Callable[[list[Write], str], object], summary: Any, rotate: bool, usage: Any) -> Session:
        self._write_summary(write, summary, rotate, usage)
        return self._session._successor() if rotate else self._session
