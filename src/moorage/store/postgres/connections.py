"""Connections to a PostgreSQL server: the URL, the pool, and what a lost connection means."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from moorage.core.errors import Closed, InvalidInput, Refused, StorageError
from moorage.core.pool_stats import PoolStats
from moorage.store.migrations import format1_fence
from moorage.store.postgres.pipeline import PipelinedConnection, Statement, raise_if_failed
from moorage.store.postgres.spare_connection import SpareConnection

_log = logging.getLogger("moorage")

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
# The server compresses long values, and is several times as quick with LZ4. An administrator's own choice stands.
_CAN_USE_LZ4 = (
    "SELECT 1 FROM pg_catalog.pg_settings"
    " WHERE name = 'default_toast_compression' AND source = 'default' AND 'lz4' = ANY(enumvals)"
)
_BEGIN_WRITE: Statement = (b"BEGIN ISOLATION LEVEL READ COMMITTED", ())
_BEGIN_READ: Statement = (b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ())
_BETWEEN_STATEMENTS = (TransactionStatus.IDLE, TransactionStatus.INTRANS, TransactionStatus.INERROR)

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
        self._pool: ConnectionPool[PipelinedConnection] | None = None
        self._spare = SpareConnection(self._put_in_pool)
        self._opened: WeakSet[PipelinedConnection] = WeakSet()
        self._starting = threading.Lock()
        self.closed = self.direct = self.has_members = False
        self.required_format: int | None = None  # a write fails unless the store still has this format
        with self.translating_errors(), self.connect() as first:
            [(backend, synchronous_commit, self.has_members)] = first.execute(
                "SELECT pg_backend_pid(), current_setting('synchronous_commit'), EXISTS (SELECT FROM pg_catalog.pg_proc"
                " JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace"
                " WHERE nspname = %s AND proname = 'current_member')",
                [self.schema],
            )
            self.member: str | None = None
            if self.has_members:
                [(self.member,)] = first.execute(f'SELECT "{self.schema}".current_member()'.encode())
            # A pooler hands out a made-up process id. Behind one, nothing may outlive a transaction.
            self.direct = backend == first.info.backend_pid
            self._uses_lz4 = self.direct and bool(first.execute(_CAN_USE_LZ4).fetchone())
        self._usual_settings = {
            "search_path": f'"{self.schema}"',
            "lock_timeout": f"{_LOCK_SECONDS:g}s",
            format1_fence.SETTING: "on",
        }
        if synchronous_commit == "off":
            self._usual_settings["synchronous_commit"] = "on"

    def connect(self) -> PipelinedConnection:
        """Open a connection outside the pool."""
        connection = PipelinedConnection.connect(autocommit=True, prepare_threshold=None, **self._settings)
        self._set_up(connection)
        return connection

    def opening(self, *, writes: bool, durable: bool = True, is_one_statement: bool = False) -> list[Statement]:
        """Return the statements that begin a transaction."""
        settings = {} if self.direct else dict(self._usual_settings)
        if writes and not durable:
            settings["synchronous_commit"] = "off"
        if writes and len(self.lock_limits) > 1:
            settings["lock_timeout"] = f"{self.lock_limits[-1]:g}s"
        if not settings and is_one_statement:
            return []
        begin = _BEGIN_WRITE if writes else _BEGIN_READ
        return [begin, _setting(settings, is_local=True)] if settings else [begin]

    def borrow(self) -> PipelinedConnection:
        """Take a connection, which has to be given back."""
        spare = self._spare.enter()
        try:
            if spare:
                if not spare.has_died():
                    return spare
                self._replace(spare)
            return self._from_pool()
        except BaseException:
            self._spare.leave(None)
            raise

    def give_back(self, connection: PipelinedConnection) -> None:
        status = connection.pgconn.transaction_status
        was_interrupted = connection.pgconn.pipeline_status or status not in _BETWEEN_STATEMENTS
        is_ready = status == TransactionStatus.IDLE and not was_interrupted
        if self._spare.leave(connection if is_ready else None):
            return
        if was_interrupted:
            connection.close()
        elif status != TransactionStatus.IDLE:
            with suppress(psycopg.Error):
                connection.rollback()
        self._put_in_pool(connection)

    def pool_stats(self) -> PoolStats:
        stats = self._pool.get_stats() if self._pool and not self.closed else {}
        idle = stats.get("pool_available", 0) + (1 if self._spare.connection else 0)
        return PoolStats(
            limit=self._pool_size,
            in_use=max(stats.get("pool_size", 0) - idle, 0),
            idle=idle,
            waiting=stats.get("requests_waiting", 0),
            waits=stats.get("requests_queued", 0),
            wait_seconds=stats.get("requests_wait_ms", 0) / 1000,
        )

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn psycopg's errors into StorageErrors with hints."""
        try:
            yield
        except psycopg.Error as error:
            raise self.translated(error) from error

    def translated(self, error: psycopg.Error) -> StorageError | Refused:
        if isinstance(error, errors.InsufficientPrivilege) and self.has_members:
            advice = (
                "Nothing was written. Only members may use this store, and each may change only their own sessions."
            )
            return Refused(f"the rules of {self.name} do not allow that: {' '.join(str(error).split())}", hint=advice)
        if isinstance(error, errors.UndefinedTable) and self.member:  # a role without rights cannot see the tables
            advice = "Nothing was written. Ask the store's owner whether you are still a member."
            return Refused(f"{self.member} can no longer use {self.name}", hint=advice)
        hint = next((hint for kind, hint in _HINTS.items() if isinstance(error, kind)), None)
        return StorageError(f"cannot use the store {self.name}: {' '.join(str(error).split())}", hint=hint)

    def close(self) -> None:
        with self._starting:
            self.closed = True
            self._spare.close()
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
        self._spare = SpareConnection(self._put_in_pool)

    def _from_pool(self) -> PipelinedConnection:
        """Take a connection from the pool. Skip those that died there, as in a server restart."""
        pool = self._pool or self._started_pool()
        for _ in range(_POOL_SECONDS + self._pool_size):
            try:
                connection = pool.getconn(timeout=1)
            except PoolClosed:
                raise Closed(f"the store {self.name} is closed") from None
            except PoolTimeout:
                self.connect().close()  # raises the reason, if that is not just a busy pool
                continue
            if not connection.has_died():
                return connection
            self._replace(connection)
        hint = "Nothing was written. Try again, or open the store with a larger pool_size."
        raise StorageError(f"no connection to {self.name} came free in {_POOL_SECONDS} s", hint=hint)

    def _replace(self, dead: PipelinedConnection) -> None:
        _log.warning("Replacing a connection to %s that the server had closed.", self.name)
        dead.close()
        self._put_in_pool(dead)

    def _put_in_pool(self, connection: PipelinedConnection) -> None:
        if self._pool:
            self._pool.putconn(connection)

    def _set_up(self, connection: PipelinedConnection) -> None:
        self._opened.add(connection)
        if self.direct:
            connection.execute(_KEEPALIVES)

    def _set_up_pooled(self, connection: PipelinedConnection) -> None:
        self._set_up(connection)
        if self.direct:
            settings = {**self._usual_settings, "default_transaction_isolation": "read committed"}
            if self._uses_lz4:
                settings["default_toast_compression"] = "lz4"
            raise_if_failed(*connection.send_all([_setting(settings, is_local=False)]))
            connection.prepares = True

    def _started_pool(self) -> ConnectionPool[PipelinedConnection]:
        with self._starting:
            if self.closed:
                raise Closed(f"the store {self.name} is closed")
            if self._pool is None:
                # With no minimum, a lost connection is replaced when one is needed, not on a timer that backs off.
                self._pool = ConnectionPool(
                    connection_class=PipelinedConnection,
                    kwargs={**self._settings, "autocommit": True, "prepare_threshold": None},
                    configure=self._set_up_pooled,
                    min_size=0,
                    max_size=self._pool_size,
                    open=True,
                    reconnect_timeout=0.1,
                )
            return self._pool


_inherited: list[object] = []  # never freed, because the threads that were using them are the parent's


def _settings_in(url: str) -> dict[str, Any]:
    if not _STRAY_AT.match(url):
        with suppress(psycopg.ProgrammingError):  # its message could quote the password
            return conninfo_to_dict(_SCHEMA_PARAMETER.sub("", url).rstrip("?&"))
    hint = "Write postgresql://user:password@host:5432/database, with @ and / in a password as %40 and %2F."
    raise InvalidInput("the store's URL cannot be read", hint=hint)


def _setting(settings: dict[str, str], *, is_local: bool) -> Statement:
    calls = (f"set_config('{name}', '{value}', {is_local})" for name, value in settings.items())
    return f"SELECT {', '.join(calls)}".encode(), ()
