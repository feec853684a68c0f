"""This process's tickets for turns. One thread renews them all, and wakes each waiter whose turn has come."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.store import turns
from moorage.store.database import Database

_POLL_SECONDS = 0.01
_RETRY_SECONDS = 0.2
_LINGER_SECONDS = 2  # so that a run of short turns does not start a thread for each
_RENEWALS_PER_LIFETIME = 4


class Claim(Struct):
    """A turn's right to write."""

    store: object  # the database's identity
    ticket: int
    caller: object  # the task or thread that began the turn
    is_repeat: bool = False
    has_erased: bool = False  # it has erased its own session
    is_over: bool = False
    has_finished: bool = False


class Ticket(Struct):
    key: int
    name: str
    lifetime_ms: int
    wake: Callable[[], object] | None  # None once its turn has started
    renewed_at: float

    @property
    def renew_at(self) -> float:
        return self.renewed_at + self.lifetime_ms / 1000 / _RENEWALS_PER_LIFETIME


class TurnQueue:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.under_way: dict[str, Claim] = {}  # the turns whose blocks are running, by their queues' names
        self._lock = threading.Lock()
        self._tickets: dict[int, Ticket] = {}
        self._changed = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def add(self, ticket: Ticket) -> None:
        with self._lock:
            self._tickets[ticket.key] = ticket
            if self._thread is None and not self._is_closed:
                self._thread = threading.Thread(target=self._maintain, name="moorage-turns", daemon=True)
                self._thread.start()
        self._changed.set()

    def remove(self, ticket: Ticket) -> None:
        with self._lock:
            self._tickets.pop(ticket.key, None)
        self._changed.set()

    def close(self) -> None:
        """Wake every waiter, and stop renewing."""
        with self._lock:
            self._is_closed, thread, tickets = True, self._thread, list(self._tickets.values())
        self._changed.set()
        for wake in filter(None, (ticket.wake for ticket in tickets)):
            wake()
        if thread:
            thread.join()

    def leave_all(self) -> None:
        """Give up every ticket, so that other workers need not wait for them to expire."""
        with self._lock:
            keys, self._tickets = list(self._tickets), {}
        for key in keys:
            with self._database.write() as transaction:
                turns.leave(transaction, key)

    def _maintain(self) -> None:
        needed_at = time.monotonic()
        while True:
            self._changed.clear()
            with self._lock:
                if tickets := list(self._tickets.values()):
                    needed_at = time.monotonic()
                if self._is_closed or time.monotonic() >= needed_at + _LINGER_SECONDS:
                    self._thread = None
                    return
            pause = _RETRY_SECONDS
            with suppress(MoorageError):  # the store cannot be reached just now
                self._renew([ticket for ticket in tickets if ticket.renew_at <= time.monotonic()])
                waiting = [ticket for ticket in tickets if ticket.wake]
                self._wake_the_first(waiting)
                next_renewal = min((ticket.renew_at - time.monotonic() for ticket in tickets), default=_LINGER_SECONDS)
                pause = _POLL_SECONDS if waiting else next_renewal
            self._changed.wait(pause)

    def _renew(self, tickets: list[Ticket]) -> None:
        by_lifetime = defaultdict(list)
        for ticket in tickets:
            by_lifetime[ticket.lifetime_ms].append(ticket.key)
        for lifetime_ms, keys in by_lifetime.items():
            with self._database.write() as transaction:
                turns.renew(transaction, keys, lifetime_ms)
        for ticket in tickets:
            ticket.renewed_at = time.monotonic()

    def _wake_the_first(self, waiting: list[Ticket]) -> None:
        if not waiting:
            return
        with self._database.read() as transaction:
            first = turns.first_tickets(transaction, list({ticket.name for ticket in waiting}))
        for ticket in waiting:
            if (wake := ticket.wake) and first.get(ticket.name, ticket.key) >= ticket.key:
                wake()
