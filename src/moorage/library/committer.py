"""Getting a commit onto a session's write line."""

import secrets
from collections.abc import Callable
from typing import TypeVar

from moorage.core.errors import OutcomeUnknown
from moorage.core.library_types import Commit, moment
from moorage.library import arguments
from moorage.library.session_lock import SessionLock
from moorage.library.store_state import StoreState
from moorage.store import library_sessions
from moorage.store.database import Transaction
from moorage.store.library_commits import Request, SessionLocked, Write
from moorage.store.library_sessions import Head, SessionInfo
from moorage.store.library_writes import Describe

T = TypeVar("T")
Read = Callable[[Transaction, Head], T]


class Target:
    """A session's row, as one handle reads and writes it."""

    is_resolved = True

    def __init__(self, core: StoreState, card: SessionInfo) -> None:
        self.core = core
        self.card = card  # kept up with this handle's own commits
        self.id: str | None = card.id
        self.name = f"session {card.id}"
        self.fence: int | None = None

    @property
    def key(self) -> int:
        return self.card.key

    def resolve(self) -> None:
        """Do whatever `key` needs the database for."""

    def refresh(self, transaction: Transaction) -> None:
        fresh = library_sessions.card(transaction, self.key)
        for name in SessionInfo.__struct_fields__:  # in place, because a leased handle shares its session's card
            setattr(self.card, name, getattr(fresh, name))

    def hold(self, timeout: float | None = None) -> SessionLock:
        patience = self.core.timeout if timeout is None else arguments.seconds(timeout, "timeout")
        return SessionLock(self.core.database, self.key, self.name, patience)

    def read(self, work: Read[T]) -> T:
        with self.core, self.core.database.read() as transaction:
            return work(transaction, library_sessions.load(transaction, self.key))

    def with_lock(self, work: Callable[..., T], *given: object, timeout: float | None = None) -> T:
        """Call `work` with a hold and those arguments, in its turn on the line. The caller has been admitted."""
        hold = self.hold(timeout)
        try:
            hold.wait_for_turn()
            try:
                return work(hold, *given)
            except SessionLocked:
                hold.wait_for_others()
                return work(hold, *given)
        finally:
            hold.release()

    def claim(self, hold: SessionLock) -> int | None:
        """The token to check the row against. Raises SessionLocked if another process is seen to have the line."""
        if self.core.database.session_locks.in_row:
            return hold.token
        if hold.token is None and not hold.try_acquire(fair=False):
            raise SessionLocked
        return None

    def commit(
        self,
        hold: SessionLock,
        writes: list[Write],
        key: str | None,
        shared: "tuple[Target, SessionLock] | None" = None,
        *,
        is_one_call: bool = True,
    ) -> Commit:
        """It must be `hold`'s turn."""
        core = self.core
        if not writes:
            return Commit([], moment(core.now()))
        is_made_up = key is None and core.database.loses_answers  # so that even this commit can be retried
        key = secrets.token_hex(12) if is_made_up else key
        receipt = None if key is None else arguments.name(key, "a key")
        request = Request(
            hold.session, writes, core.now(), receipt, is_made_up, is_one_call, self.fence, self.claim(hold)
        )
        if shared:
            request.shared_session, request.shared_line = shared[0].key, shared[0].claim(shared[1])
        try:
            result, head = (
                core.intercept(self.id, request, lambda: core.commit(request))
                if core.intercept
                else core.commit(request)
            )
        except OutcomeUnknown as error:
            error.key, error.hint = key, f"Repeat the call with key={key!r}: it is written only if it did not land."
            raise
        card = self.card
        card.id, card.end_reason, card.title = head.id, head.end_reason, card.title or head.prompt
        for write in () if result.repeated else writes:
            card.updated_at = request.at if write.is_activity else card.updated_at
            if type(write) is Describe:
                card.title = write.columns.get("user_title", card.title)
                card.metadata = write.columns.get("metadata", card.metadata)
        return result


class SharedTarget(Target):
    """The row of the store-wide state, which is made when it is first written to."""

    def __init__(self, core: StoreState, user: str | None) -> None:
        super().__init__(core, SessionInfo(0, "(shared)", "", user, None, 0, 0, None, None, None, None, None, None))
        self.id, self.name, self.is_resolved = None, "the store-wide state", False

    @property
    def key(self) -> int:
        self.resolve()
        return self.card.key

    def read(self, work: Read[T]) -> T:
        with self.core, self.core.database.read() as transaction:
            key = self.card.key or library_sessions.find_internal(transaction, self.card.id, self.card.owner or "")
            return work(transaction, library_sessions.load(transaction, key) if key else library_sessions.UNWRITTEN)

    def resolve(self) -> None:
        if not self.is_resolved:
            card, database = self.card, self.core.database
            with database.read() as transaction:
                key = library_sessions.find_internal(transaction, card.id, card.owner or "")
            if key is None:
                with database.write() as transaction:
                    key = library_sessions.internal(transaction, card.id, card.owner or "", card.owner)
            card.key, self.is_resolved = key, True
