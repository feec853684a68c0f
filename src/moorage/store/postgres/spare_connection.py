"""Keeping the last connection out of the pool for a few seconds, while only one caller at a time needs one.

To take it from the pool and put it back each time would slow down a series of appends.
"""

import threading
from collections.abc import Callable

from moorage.store.postgres.pipeline import PipelinedConnection

_KEPT_SECONDS = 5  # it then goes back to the pool, which closes connections that are idle or old


class SpareConnection:
    """Each `enter` has to be followed by one `leave`, even if the caller has got no connection at all."""

    def __init__(self, put_in_pool: Callable[[PipelinedConnection], None]) -> None:
        self._put_in_pool = put_in_pool
        self._lock = threading.RLock()
        self._callers = 0  # how many have a connection, or are waiting for one
        self._timer: threading.Timer | None = None
        self._is_overdue = self._is_closed = False
        self.connection: PipelinedConnection | None = None

    def enter(self) -> PipelinedConnection | None:
        """Count one more caller, and return the spare connection if there is one."""
        with self._lock:
            self._callers += 1
            connection, self.connection = self.connection, None
        return connection

    def leave(self, connection: PipelinedConnection | None) -> bool:
        """Count one caller less, and return whether its connection is kept. It is not if another might be waiting."""
        with self._lock:
            self._callers -= 1
            is_overdue, self._is_overdue = self._is_overdue, False
            if connection is None or self._callers or is_overdue or self._is_closed:
                return False
            if self._timer is None and not self._start_timer():
                return False
            self.connection = connection
            return True

    def close(self) -> None:
        with self._lock:
            connection, self.connection, self._is_closed = self.connection, None, True
            if self._timer:
                self._timer.cancel()
        if connection:
            connection.close()

    def _start_timer(self) -> bool:
        timer = threading.Timer(_KEPT_SECONDS, self._expire)
        timer.name, timer.daemon = "moorage-spare-connection", True
        try:
            timer.start()
        except RuntimeError:  # Python is shutting down
            return False
        self._timer = timer
        return True

    def _expire(self) -> None:
        with self._lock:
            connection, self.connection, self._timer = self.connection, None, None
            self._is_overdue = connection is None  # if it is in use, it goes back when that ends
        if connection:
            self._put_in_pool(connection)
