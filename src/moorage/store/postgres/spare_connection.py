"""Keeping one connection out of the pool between the transactions of a caller that is alone.

Going through the pool would be a fifth of the Python in an append.
"""

import threading

from moorage.store.postgres.pipeline import PipelinedConnection


class SpareConnection:
    """Each `take` has to be followed by one `offer`, even if the caller then gets no connection at all."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._callers = 0  # who have a connection, or are waiting for one
        self._is_closed = False
        self.connection: PipelinedConnection | None = None

    def take(self) -> PipelinedConnection | None:
        with self._lock:
            self._callers += 1
            connection, self.connection = self.connection, None
        return connection

    def offer(self, connection: PipelinedConnection | None) -> bool:
        """Return whether the connection is kept. It is not while anyone might be waiting for it in the pool."""
        with self._lock:
            self._callers -= 1
            if self._callers or self._is_closed:
                return False
            self.connection = connection
            return connection is not None

    def close(self) -> None:
        with self._lock:
            connection, self.connection, self._is_closed = self.connection, None, True
        if connection:
            connection.close()
