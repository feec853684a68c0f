"""The callers that wait for changes. One thread watches the feed for all of them, and wakes only those concerned."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from moorage.core.errors import MoorageError
from moorage.store import feed
from moorage.store.database import Database

Wake = Callable[[], object]

_LINGER_SECONDS = 2  # most followers come straight back
_PAUSE_SECONDS = 0.005  # so that a busy store is read once for many commits
_RETRY_SECONDS = 0.2


class Followers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._by_user: defaultdict[str | None, set[Wake]] = defaultdict(set)  # those under None follow everybody
        self._changed = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_closed = False

    @contextmanager
    def following(self, user: str | None, wake: Wake) -> Iterator[None]:
        """Call `wake` after each later change of that user's. Read the feed only after entering, to miss none."""
        with self._lock:
            self._by_user[user].add(wake)
            if self._thread is None and not self._is_closed:
                self._thread = threading.Thread(target=self._watch, name="moorage-followers", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._by_user[user].discard(wake)
                if not self._by_user[user]:
                    del self._by_user[user]

    def notify(self) -> None:
        """Say that the feed may have grown."""
        if self._thread:
            self._changed.set()

    def close(self) -> None:
        """Wake every follower, and stop watching."""
        with self._lock:
            self._is_closed, thread = True, self._thread
        self._changed.set()
        self._wake(None)
        if thread:
            thread.join()

    def _watch(self) -> None:
        cursor, needed_at = None, time.monotonic()
        while True:
            with self._lock:
                if self._by_user:
                    needed_at = time.monotonic()
                if self._is_closed or time.monotonic() > needed_at + _LINGER_SECONDS:
                    self._thread = None
                    return
            self._changed.clear()
            try:
                cursor = self._wake_those_concerned(cursor)
                time.sleep(_PAUSE_SECONDS)
                self._changed.wait(self._database.watch(self.notify))
            except MoorageError:
                self._wake(None)  # each of them then meets the error itself
                time.sleep(_RETRY_SECONDS)

    def _wake_those_concerned(self, cursor: int | None) -> int:
        self._database.publish_changes()
        with self._database.read() as transaction:
            end = feed.end(self._database, transaction)
            if end == cursor:
                return end
            users = None if cursor is None else feed.users_after(self._database, transaction, cursor)
        self._wake(users)
        return end

    def _wake(self, users: set[str | None] | None) -> None:
        """Wake the followers of these users' changes, or with None, all followers."""
        with self._lock:
            concerned = self._by_user.keys() if users is None else users | {None}
            followers = [wake for user in concerned for wake in self._by_user.get(user, ())]
        for wake in followers:
            wake()
