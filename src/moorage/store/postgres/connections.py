"""Connections to a PostgreSQL server: the URL, the pool, and what a lost connection means."""

import os
import re
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg import Connection, errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolTimeout

from moorage.core.errors import Closed, InvalidInput, OutcomeUnknown, StorageError
from moorage.store.database import Row
from moorage.store.postgres.transaction import PostgresTransaction

_POOL_SECONDS = 30
_LOCK_SECONDS = 60
_SCHEMA_PARAMETER = re.compile(r"(?<=[?&])schema=([^&]*)&?")
# With a bare @ or / in a password, libpq takes the rest of it for the host or database, and errors name those.
_STRAY_AT = re.compile(r"[^/]*//(?:[^/@]*@)?+[^?]*@")
_SCHEMA_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,62}")
# So that a server which has vanished is noticed in half a minute, not in hours.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 3}
# And so that the server notices a machine that is switched off, and frees its locks.
_KEEPALIVES = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"

_HINTS: dict[type[psycopg.Error], str] = {
    errors.DiskFull: "Free some space on the server and try again; all that was kept before is intact.",
    errors.InsufficientPrivilege: "Grant that role the right to create and use the schema, or name another schema.",
    errors.DuplicateTable: "That schema holds another program's tables. Name another, with ?schema=NAME.",
    errors.ReadOnlySqlTransaction: "Connect to the primary server.",
    errors.LockNotAvailable: "Nothing was written. Another process is holding a lock; try again when it has finished.",
    psycopg.OperationalError: "Nothing was written. Check that the server is up and the URL right, and try again.",
}


class Connections:
    def __init__(self, url: str, schema: str | None, pool_size: int) -> None:
        schema_parameter = _SCHEMA_PARAMETER.search(url)
        url_settings = _settings_in(url)
        search_path = re.search(r"search_path=([\w-]+)", str(url_settings.get("options", "")))
        self.schema = (
            schema or (schema_parameter and schema_parameter[1]) or (search_path and search_path[1]) or "moorage"
        )
        if not _SCHEMA_NAME.fullmatch(self.schema):
            raise InvalidInput(f"{self.schema!r} cannot name a schema", hint="Use up to 63 letters, digits, _ and -.")
        address = f"{url_settings.get('host', '')}:{url_settings.get('port', 5432)}/{url_settings.get('dbname', '')}"
        self.name = f"postgresql://{address}?schema={self.schema}"
        self._settings: dict[str, Any] = {
            **_DEFAULTS,
            "application_name": "moorage",
            **url_settings,
            "client_encoding": "UTF8",
        }
        self._pool_size = pool_size
        self.lock_limits: list[float] = [_LOCK_SECONDS]  # in seconds; the last one applies
        self._pool: ConnectionPool[Connection[Row]] | None = None
        self._opened: WeakSet[Connection[Row]] = WeakSet()
        self._starting = threading.Lock()
        self.closed = self.direct = False
        with self.translating_errors(), self.connect() as first:
            [(backend, synchronous_commit)] = first.execute(
                "SELECT pg_backend_pid(), current_setting('synchronous_commit')"
            )
            # A pooler hands out a made-up process id. Behind one, nothing may outlive a transaction.
            self.direct = backend == first.info.backend_pid
        self._set_search_path = f'SET LOCAL search_path = "{self.schema}"'
        self._set_durable = "; SET LOCAL synchronous_commit = on" if synchronous_commit == "off" else ""

    def connect(self) -> Connection[Row]:
        """Open a connection outside the pool."""
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)
        self._set_up(connection)
        return connection

    @contextmanager
    def transaction(self, *, writes: bool, durable: bool = True) -> Iterator[PostgresTransaction]:
        if writes:
            flushing = self._set_durable if durable else "; SET LOCAL synchronous_commit = off"
            begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._set_search_path}{flushing}"
            begin += f"; SET LOCAL lock_timeout = '{self.lock_limits[-1]:g}s'"
        else:
            begin = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {self._set_search_path}"
        with self.translating_errors():
            pool = self._started_pool()
            connection, transaction = self._begin(pool, begin)
            try:
                yield transaction
                self._commit(connection, writes and durable)
            finally:
                _return_to_pool(pool, connection)

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn psycopg's errors into StorageErrors with hints."""
        try:
            yield
        except psycopg.Error as error:
            hint = next((hint for kind, hint in _HINTS.items() if isinstance(error, kind)), None)
            raise StorageError(
                f"cannot use the store {self.name}: {' '.join(str(error).split())}", hint=hint
            ) from error

    def close(self) -> None:
        with self._starting:
            self.closed = True
            if self._pool:
                self._pool.close()

    def reset_after_fork(self) -> None:
        """Drop a forked child's copies of the sockets, which would keep the parent's locks held after it has died."""
        null = os.open(os.devnull, os.O_RDWR)
        for connection in self._opened:
            if not connection.closed:
                os.dup2(null, connection.fileno(), inheritable=False)
        os.close(null)
        _inherited.extend([self._pool, *self._opened])
        self._opened, self._pool, self._starting = WeakSet(), None, threading.Lock()

    def _set_up(self, connection: Connection[Row]) -> None:
        self._opened.add(connection)
        if self.direct:
            connection.execute(_KEEPALIVES)

    def _started_pool(self) -> ConnectionPool[Connection[Row]]:
        with self._starting:
            if self.closed:
                raise Closed(f"the store {self.name} is closed")
            if self._pool is None:
                settings = {**self._settings, "autocommit": True, "prepare_threshold": 5 if self.direct else None}
                # With no minimum, a lost connection is replaced when one is needed, not on a timer that backs off.
                self._pool = ConnectionPool(
                    kwargs=settings,
                    configure=self._set_up,
                    min_size=0,
                    max_size=self._pool_size,
                    open=True,
                    reconnect_timeout=0.1,
                )
            return self._pool

    def _begin(self, pool: ConnectionPool[Connection[Row]], begin: str) -> tuple[Connection[Row], PostgresTransaction]:
        """Begin a transaction on a live connection. Skip those that died in the pool, as in a server restart."""
        for attempt in range(_POOL_SECONDS + self._pool_size):
            try:
                connection = pool.getconn(timeout=1)
            except PoolTimeout:
                self.connect().close()  # raises the reason, if that is not just a busy pool
                continue
            try:
                transaction = PostgresTransaction(connection, self.schema)
                transaction.script(begin)
            except BaseException as error:
                died = connection.broken and isinstance(error, psycopg.Error)
                _return_to_pool(pool, connection)
                if not died or attempt > self._pool_size:
                    raise
            else:
                return connection, transaction
        hint = "Nothing was written. Try again, or open the store with a larger pool_size."
        raise StorageError(f"no connection to {self.name} came free in {_POOL_SECONDS} s", hint=hint)

    def _commit(self, connection: Connection[Row], outcome_matters: bool) -> None:
        try:
            connection.commit()
        except psycopg.OperationalError as error:
            if outcome_matters and connection.broken:
                raise OutcomeUnknown(
                    f"the connection to {self.name} was lost during a commit, which may or may not have landed",
                    hint="Repeat a sync, or a write with the same key. Before any other, read whether it landed.",
                ) from error
            raise


_inherited: list[object] = []  # never freed, because the threads that were using them are the parent's


def _settings_in(url: str) -> dict[str, Any]:
    if not _STRAY_AT.match(url):
        with suppress(psycopg.ProgrammingError):  # its message could quote the password
            return conninfo_to_dict(_SCHEMA_PARAMETER.sub("", url).rstrip("?&"))
    hint = "Write postgresql://user:password@host:5432/database, with @ and / in a password as %40 and %2F."
    raise InvalidInput("the store's URL cannot be read", hint=hint)


def has_died(connection: Connection[Row]) -> bool:
    """Return whether the server has closed an idle connection. It never writes to one for any other reason."""
    if connection.closed:
        return True
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    return bool(poller.poll(0))


def _return_to_pool(pool: ConnectionPool[Connection[Row]], connection: Connection[Row]) -> None:
    status = connection.pgconn.transaction_status
    if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
        with suppress(psycopg.Error):
            connection.rollback()
    elif status != TransactionStatus.IDLE:
        connection.close()
    pool.putconn(connection)
