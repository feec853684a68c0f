"""The state that every handle on one open store shares: the database, the settings, and the work in progress."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

from moorage.core import times
from moorage.core.errors import Closed, Deadlock, MoorageError, StorageError
from moorage.core.library_types import Commit
from moorage.indexes import words
from moorage.library.arguments import identifier
from moorage.library.followers import Followers
from moorage.library.ids import minted_at
from moorage.library.session_lock import SessionLock
from moorage.library.telemetry import Observer, log
from moorage.library.turn_queue import TurnQueue
from moorage.platform import forks
from moorage.store import feed_limit, library_commits
from moorage.store.database import Database, Transaction
from moorage.store.library_commits import Request
from moorage.store.library_sessions import Head

if TYPE_CHECKING:
    from moorage.query.prices.book import PriceBook

T = TypeVar("T")
Committing = Callable[[], tuple[Commit, Head]]

# End reasons that are only a cleaner's guess that the session was abandoned.
AUTOMATIC_ENDS = frozenset(
    {
        *("tui_shutdown", "ws_disconnect", "idle_timeout", "lru_evict"),
        *("ws_orphan_reap", "agent_close", "startup_orphan_reap", "superseded_by_resume"),
    }
)

_COMMITS_BETWEEN_PRUNINGS = 1_000
_SECONDS_BETWEEN_INDEXINGS = 0.2

_open: "WeakSet[StoreState]" = WeakSet()


class StoreState:
    """The state behind one open store, which handles call their `core`. Enter it around each piece of work."""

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
        self._clock = clock
        self._ids = ids
        self.generates_ids = ids is None
        # These two are hooks for moorage.testing.
        self.intercept: Callable[[str | None, Request, Committing], tuple[Commit, Head]] | None = None
        self.on_close: Callable[[], None] | None = None
        self.closing = False
        self._observer = Observer(database)
        self.observing = self._observer.observing
        self._commits = 0  # since the feed was last pruned
        self.reset()
        _open.add(self)

    def reset(self) -> None:
        """Forget all work in progress. A forked child does so too, as its parent's work never finishes there."""
        self._lock = threading.Lock()
        self._idle = threading.Condition(self._lock)
        self._finishing = threading.Lock()
        self._upkeep = threading.Lock()
        self._working = 0
        self.mutations: set[SessionLock] = set()
        self.leases: set[Callable[[Transaction], None]] = set()  # each releases one lease
        self.followers = Followers(self.database)
        self.turns = TurnQueue(self.database)

    def now(self) -> int:
        return times.now() if self._clock is None else round(self._clock() * 1000)

    def lease_now(self, transaction: Transaction) -> int:
        """Return the time for leases. Machines' clocks differ, so it is the server's, unless a clock was given."""
        return transaction.now() if self._clock is None else self.now()

    def new_id(self) -> str:
        return minted_at(self.now()) if self._ids is None else identifier(self._ids(), "an id from `ids`")

    @cached_property
    def prices(self) -> "PriceBook":
        from moorage.platform import config
        from moorage.query.prices.book import PriceBook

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
        with self, self.observing("read"), self.database.read() as transaction:
            return work(transaction)

    def write(self, work: Callable[[Transaction], T]) -> T:
        """Call `work` in a write transaction. It takes no seq, and so needs no session lock."""
        with self, self.observing("write"), self.database.write() as transaction:
            result = work(transaction)
        self.after_commit()
        return result

    def commit(self, request: Request) -> tuple[Commit, Head]:
        """Commit a request. The caller has entered this state, and holds the session lock."""
        with self.observing("commit"):
            result: tuple[Commit, Head] | None = self.database.commit_at_once(request)
            if result is None:
                with self.database.write() as transaction:
                    result = library_commits.commit(transaction, request, self.lease_now)
        self.after_commit()
        return result

    def after_commit(self, commits: int = 1) -> None:
        self.followers.notify()
        self._commits += commits
        is_due = self._commits >= _COMMITS_BETWEEN_PRUNINGS or self.database.member
        if is_due and self._upkeep.acquire(blocking=False):
            threading.Thread(target=self._do_upkeep, name="moorage-upkeep", daemon=True).start()

    def _do_upkeep(self) -> None:
        """Prune the change feed, and release `_upkeep`, which the caller has acquired.

        A team's member cannot prune it, but indexes their new entries, which a teammate's search could not do.
        """
        self._commits = 0
        try:
            while self.database.member:
                words.catch_up(self.database)
                if not self._commits:
                    return
                self._commits = 0
                time.sleep(_SECONDS_BETWEEN_INDEXINGS)
            feed_limit.prune(self.database)
        except MoorageError as error:
            log.info("Upkeep has to wait: %s", error.message)
        finally:
            self._upkeep.release()

    def begin_close(self, is_owned_by_thread: Callable[[SessionLock], bool]) -> None:
        """Start closing. Raise Deadlock if the caller itself has a mutation open."""
        with self._lock:
            if any(map(is_owned_by_thread, self.mutations.copy())):
                hint = "End that mutation first."
                raise Deadlock("close() would wait for a mutation that its own caller has open", hint=hint)
            self.closing = True

    def finish(self) -> None:
        """Wait for the work in progress, release the leases, and close the database."""
        self.followers.close()
        self.turns.close()
        if self.on_close:
            self.on_close()
        with self._lock:
            self._idle.wait_for(lambda: not self._working)
        with self._finishing:
            self._upkeep.acquire()
            if self._commits:
                with self.database.waiting_briefly():
                    self._do_upkeep()
            else:
                self._upkeep.release()
            leases, self.leases = self.leases, set()
            with suppress(StorageError):  # they run out by themselves
                self.turns.leave_all()
                for release in leases:
                    with self.database.write() as transaction:
                        release(transaction)
            self._observer.close()
            self.database.close()


def _after_fork() -> None:
    for core in list(_open):
        core.reset()


forks.register(after_in_child=_after_fork)
