"""What every handle on one open store shares: the database, the settings, and the count of work in progress."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

from moorage.core import times
from moorage.core.errors import Closed, Deadlock, StorageError
from moorage.core.library_types import Commit
from moorage.library.arguments import identifier
from moorage.library.ids import minted_at
from moorage.library.session_lock import SessionLock
from moorage.store import library_commits
from moorage.store.database import Database, Transaction
from moorage.store.library_commits import Request
from moorage.store.library_sessions import Head

if TYPE_CHECKING:
    from moorage.query.prices import PriceBook

T = TypeVar("T")
Committing = Callable[[], tuple[Commit, Head]]

# A cleaner's guesses that a session was abandoned.
AUTOMATIC_ENDS = frozenset(
    {
        *("tui_shutdown", "ws_disconnect", "idle_timeout", "lru_evict"),
        *("ws_orphan_reap", "agent_close", "startup_orphan_reap", "superseded_by_resume"),
    }
)

_open: "WeakSet[StoreState]" = WeakSet()


class StoreState:
    def __init__(
        self,
        database: Database,
        timeout: float,
        clock: Callable[[], float] | None,
        ids: Callable[[], str] | None,
        automatic_ends: Iterable[str],
    ) -> None:
        self.database = database
        self.timeout = timeout
        self.automatic_ends = AUTOMATIC_ENDS | set(automatic_ends)
        self._clock, self._ids, self.mints_ids = clock, ids, ids is None
        self.intercept: Callable[[str | None, Request, Committing], tuple[Commit, Head]] | None = (
            None  # for moorage.testing
        )
        self.on_close: Callable[[], None] | None = None  # likewise
        self.closing = False
        self.reset()
        _open.add(self)

    def reset(self) -> None:
        """Also after a fork, where the parent's work in progress will never finish."""
        self._lock = threading.Lock()
        self._idle = threading.Condition(self._lock)
        self._finishing = threading.Lock()
        self._working = 0
        self.mutations: set[SessionLock] = set()
        self.leases: set[Callable[[Transaction], None]] = set()  # each gives one up
        self.watchers: set[Callable[[], object]] = set()

    def now(self) -> int:
        return times.now() if self._clock is None else round(self._clock() * 1000)

    def lease_now(self, transaction: Transaction) -> int:
        """Machines' clocks differ, so leases go by the server's, unless a clock was given."""
        return transaction.now() if self._clock is None else self.now()

    def new_id(self) -> str:
        return minted_at(self.now()) if self._ids is None else identifier(self._ids(), "an id from `ids`")

    @cached_property
    def prices(self) -> "PriceBook":
        from moorage.platform import config
        from moorage.query.prices import PriceBook

        return PriceBook(config.load())

    def __enter__(self) -> None:
        """Admit one piece of work, which `close` will wait for."""
        with self._lock:
            if self.closing:
                raise Closed(f"the store {self.database.name} is closed", hint="Open it again.")
            self._working += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._working -= 1
            if self.closing:
                self._idle.notify_all()

    def read(self, work: Callable[[Transaction], T]) -> T:
        with self, self.database.read() as transaction:
            return work(transaction)

    def write(self, work: Callable[[Transaction], T]) -> T:
        """A write that takes no seq, and so no line."""
        with self, self.database.write() as transaction:
            result = work(transaction)
        self.ring()
        return result

    def commit(self, request: Request) -> tuple[Commit, Head]:
        """The caller has been admitted, and has the line."""
        with self.database.write() as transaction:
            result = library_commits.commit(transaction, request, self.lease_now)
        if self.watchers:
            self.ring()
        return result

    def ring(self) -> None:
        for watcher in self.watchers.copy():
            watcher()

    def refuse_work(self, is_callers: Callable[[SessionLock], bool]) -> None:
        with self._lock:
            if any(map(is_callers, self.mutations.copy())):
                hint = "End that mutation first."
                raise Deadlock("close() would wait for a mutation that its own caller has open", hint=hint)
            self.closing = True
        self.ring()

    def finish(self) -> None:
        if self.on_close:
            self.on_close()
        with self._lock:
            self._idle.wait_for(lambda: not self._working)
        with self._finishing:
            held, self.leases = self.leases, set()
            with suppress(StorageError):  # they run out by themselves
                for give_up in held:
                    with self.database.write() as transaction:
                        give_up(transaction)
            self.database.close()


def _after_fork() -> None:
    for core in list(_open):
        core.reset()


os.register_at_fork(after_in_child=_after_fork)
