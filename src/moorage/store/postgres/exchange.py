"""One transaction's exchange with the server. A statement whose result nobody needs waits to go with the next one."""

from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg.pq.abc import PGresult

from moorage.core.errors import OutcomeUnknown
from moorage.store.database import Row, migrated_under_us
from moorage.store.postgres.connections import Connections
from moorage.store.postgres.pipeline import ConnectionEnded, PipelinedConnection, Statement, raise_if_failed

_COMMIT: Statement = (b"COMMIT", ())
# A migration locks this table. So it waits for the writers under way, and every later one sees the new number.
_FORMAT: Statement = (b"SELECT version FROM moorage_format", ())
_MOST_WAITING = 500


class Exchange:
    def __init__(
        self, connections: Connections, *, writes: bool, durable: bool = True, is_one_statement: bool = False
    ) -> None:
        self._connections = connections
        self._outcome_matters = writes and durable
        self._waiting = connections.opening(writes=writes, durable=durable, is_one_statement=is_one_statement)
        self._results: list[PGresult] = []  # those of the waiting statements, once they have been executed
        self._needs_commit = bool(self._waiting)
        self._has_begun, self._is_borrowed = False, True
        self._format_check: int | None = None  # its place among the waiting statements
        if writes and connections.required_format and not is_one_statement:
            self._format_check = len(self._waiting)
            self._waiting.append(_FORMAT)
        try:
            self.connection: PipelinedConnection = connections.borrow()
        except psycopg.Error as error:
            raise connections.translated(error) from error

    def send(self, sql: bytes, parameters: Sequence[Any]) -> None:
        self._waiting.append((sql, parameters))
        if len(self._waiting) >= _MOST_WAITING:
            self.flush()

    def ask(self, sql: bytes, parameters: Sequence[Any]) -> Callable[[], list[Row]]:
        results, place = self._results, len(self._waiting)
        self.send(sql, parameters)

        def rows() -> list[Row]:
            if not results:
                self.flush()
            return self.connection.rows_of(results[place])

        return rows

    def result(self, sql: bytes, parameters: Sequence[Any]) -> PGresult:
        self._waiting.append((sql, parameters))
        return self.flush()[-1]

    def flush(self) -> list[PGresult]:
        """Execute the waiting statements."""
        if not self._waiting:
            return []
        if not self._has_begun:
            try:
                return self._send_waiting()
            except psycopg.OperationalError as error:
                if self._has_begun or not self._is_lost(error):
                    raise
            # The connection had died without a word, and nothing can have been committed.
            self._connections.give_back(self.connection)
            self._is_borrowed = False
            self.connection, self._is_borrowed = self._connections.borrow(), True
        return self._send_waiting()

    def commit(self) -> None:
        if self._format_check is not None:
            self.flush()
        self._finish([_COMMIT])

    def commit_with(self, sql: bytes, parameters: Sequence[Any]) -> list[Row]:
        """Execute the transaction's only statement, commit, and return the statement's rows."""
        place = len(self._waiting)
        results = self._finish([(sql, parameters), _COMMIT] if self._needs_commit else [(sql, parameters)])
        return self.connection.rows_of(results[place])

    def close(self, error: BaseException | None) -> None:
        """Roll back unless it was committed. If `error` is psycopg's, raise a StorageError in its place."""
        if self._is_borrowed:
            self._connections.give_back(self.connection)
        if isinstance(error, psycopg.Error):
            raise self._connections.translated(error) from error

    def _finish(self, statements: list[Statement]) -> list[PGresult]:
        self._waiting += statements
        try:
            return self._send_waiting()
        except psycopg.OperationalError as error:
            if self._outcome_matters and self._is_lost(error):
                raise OutcomeUnknown(
                    f"the connection to {self._connections.name} was lost during a commit,"
                    " which may or may not have landed",
                    hint="Repeat a sync, or a write with the same key. Before any other, read whether it landed.",
                ) from error
            raise

    def _is_lost(self, error: psycopg.OperationalError) -> bool:
        return self.connection.broken or isinstance(error, ConnectionEnded)

    def _send_waiting(self) -> list[PGresult]:
        results = self._results
        # In place, because the answers that `ask` has given out refer to this list.
        results += self.connection.send_all(self._waiting)
        self._waiting, self._results, self._has_begun = [], [], True
        check, self._format_check = self._format_check, None
        for place, result in enumerate(results):
            raise_if_failed(result)
            if place == check:
                [(version,)] = self.connection.rows_of(result)
                if version != self._connections.required_format:
                    raise migrated_under_us(self._connections.name, version)
        return results
