"""Session locks between processes, as a token in the session's row.

A lock pins no connection, so any number can be held on a small pool. To let others see that its holder has died:

- Connected directly, a process holds one advisory lock for as long as it lives. A free lock is proof of death.
- Behind a pooler no lock outlasts a transaction, so a session lock expires unless it is renewed.

Either way a commit checks the token, so a holder that was wrongly given up for dead fails, and overwrites nothing.
"""

import os
import secrets
import threading
from contextlib import suppress

from moorage.core.errors import Closed, StorageError
from moorage.store.postgres.connections import Connections
from moorage.store.postgres.pipeline import PipelinedConnection
from moorage.store.postgres.transaction import NOW, PostgresTransaction

_LIFETIME = 10_000  # ms
_RENEW_SECONDS = 1
_ABANDONED = (
    f"CASE WHEN lock_holder IS NULL THEN lock_until < {NOW} ELSE pg_try_advisory_xact_lock_shared(lock_holder) END"
)


class RowSessionLocks:
    in_row = True

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._held: dict[int, int] = {}  # the session of each token
        self._unconfirmed: dict[int, int] = {}  # tokens whose release, or acquisition, was not confirmed
        self._liveness_connection: PipelinedConnection | None = None
        self._holder: int | None = None
        self._maintenance_thread: threading.Thread | None = None
        self._stopping = threading.Event()

    def try_acquire(self, session: int, *, fair: bool) -> int | None:
        holder, token = self._prove_alive(), secrets.randbits(62) + 1
        try:
            # Not flushed: if the server crashes and forgets the lock, its holder's commit fails, which is safe.
            with PostgresTransaction(self._connections, writes=True, durable=False) as transaction:
                taken = transaction.value(
                    f"UPDATE sessions SET lock_token = ?, lock_holder = ?, lock_until = {NOW} + {_LIFETIME}"
                    f" WHERE key = ? AND (lock_token IS NULL OR {_ABANDONED}) RETURNING 1",
                    *(token, holder, session),
                )
                # Anybody can lock an erased session. They find out that it is gone when they use it.
                taken = taken or not transaction.value("SELECT 1 FROM sessions WHERE key = ?", session)
        except BaseException:
            self._unconfirmed[token] = session
            raise
        if taken:
            self._held[token] = session
        return token if taken else None

    def release(self, session: int, token: int | None) -> None:
        if token is not None and self._process == os.getpid():
            self._held.pop(token, None)
            try:
                self._free(session, token)
            except (StorageError, Closed):
                self._unconfirmed[token] = session

    def close(self) -> None:
        if self._process == os.getpid():
            self._stopping.set()
            if self._maintenance_thread:
                self._maintenance_thread.join()
            if self._liveness_connection:
                self._liveness_connection.close()

    def reset_after_fork(self) -> None:
        self._connections.reset_after_fork()
        self._reset()

    def _free(self, session: int, token: int) -> None:
        with PostgresTransaction(self._connections, writes=True, durable=False) as transaction:
            transaction.execute(
                "UPDATE sessions SET lock_token = NULL WHERE key = ? AND lock_token = ?", session, token
            )

    def _prove_alive(self) -> int | None:
        """Hold the advisory lock that shows this process is alive. Return its key, or None behind a pooler."""
        with self._lock:
            if self._maintenance_thread is None:
                self._maintenance_thread = threading.Thread(
                    target=self._maintain, name="moorage-session-locks", daemon=True
                )
                self._maintenance_thread.start()
            if self._connections.direct and (self._liveness_connection is None or self._liveness_connection.has_died()):
                if self._liveness_connection:
                    self._liveness_connection.close()
                self._liveness_connection, self._holder = None, secrets.randbits(62)
                with self._connections.translating_errors():
                    alive = self._connections.connect()
                    alive.execute(
                        "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout';"
                        f" SELECT pg_advisory_lock({self._holder:d})".encode()
                    )
                self._liveness_connection = alive
            return self._holder

    def _maintain(self) -> None:
        """Retry unconfirmed releases and, behind a pooler, renew the locks that are held."""
        while not self._stopping.wait(_RENEW_SECONDS):
            with suppress(StorageError, Closed):
                for token, session in self._unconfirmed.copy().items():
                    self._free(session, token)
                    del self._unconfirmed[token]
                held = self._held.copy()
                if held and not self._connections.direct:
                    with PostgresTransaction(self._connections, writes=True, durable=False) as transaction:
                        transaction.execute(
                            f"UPDATE sessions SET lock_until = {NOW} + {_LIFETIME} WHERE key IN (SELECT key"
                            " FROM sessions WHERE key = ANY(?) AND lock_token = ANY(?) FOR UPDATE SKIP LOCKED)",
                            *(list(held.values()), list(held)),
                        )
