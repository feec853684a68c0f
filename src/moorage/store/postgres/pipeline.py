"""Sending several statements to PostgreSQL in one round trip.

This uses libpq's pipeline mode directly. psycopg's own pipelines and cursors spend more time in Python on each
statement than the server does.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from psycopg import Connection, OperationalError, abc, errors
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGresult

from moorage.platform import descriptors
from moorage.store.database import Row

Statement = tuple[bytes, Sequence[Any]]  # SQL, and its parameters
_Signature = tuple[bytes, tuple[int, ...]]  # SQL, and the types of its parameters

_USES_BEFORE_PREPARING = 2
_MOST_PREPARED = 500
_MOST_COUNTED = 5_000
_WAIT_SECONDS = 0.2  # on Windows, Ctrl+C is seen only between two waits


class ConnectionEnded(OperationalError):
    """The server has gone, or is about to. What it was last sent may or may not have been done."""


class PipelinedConnection(Connection[Row]):
    prepares = False  # behind a pooler, the next transaction may reach another server process
    _last_name = 0

    def send_all(self, statements: Sequence[Statement]) -> list[PGresult]:
        """Execute statements, and return a result for each. After one has failed, the server skips the rest."""
        pgconn = self.pgconn
        pgconn.enter_pipeline_mode()
        # One item for each result to come: the statement that is being prepared and its name, or None.
        expected: list[tuple[_Signature, bytes] | None] = []
        for sql, parameters in statements:
            self._send(sql, parameters, expected)
        pgconn.pipeline_sync()
        while pgconn.flush():
            self._wait(or_writable=True)
        results = []
        failure = None
        for preparing in expected:
            result = self._next_result()
            if preparing is None:
                results.append(failure or result)
                failure = None
            elif result.status == ExecStatus.COMMAND_OK:
                self._statement_names[preparing[0]] = preparing[1]
            else:
                failure = result
        # A statement that is in no transaction commits here, which can fail too.
        raise_if_failed(self._next_result())
        pgconn.exit_pipeline_mode()
        return results

    def rows_of(self, result: PGresult) -> list[Row]:
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def has_died(self) -> bool:
        """Return whether the server has closed this idle connection. It never writes to one for any other reason."""
        if self.closed:
            return True
        return descriptors.is_ready(self.pgconn.socket, 0)

    @cached_property
    def _transformer(self) -> abc.Transformer:
        return Transformer(self)

    @cached_property
    def _statement_names(self) -> dict[_Signature, bytes]:
        return {}

    @cached_property
    def _uses(self) -> dict[_Signature, int]:
        return {}

    def _send(self, sql: bytes, parameters: Sequence[Any], expected: list[tuple[_Signature, bytes] | None]) -> None:
        transformer = self._transformer
        values = transformer.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        types, formats = tuple(transformer.types or ()), transformer.formats
        name = self._statement_names.get((sql, types))
        if name is None and self._is_worth_preparing((sql, types)):
            self._last_name += 1
            name = b"moorage%d" % self._last_name
            self.pgconn.send_prepare(name, sql, list(types))
            expected.append(((sql, types), name))
        if name:
            self.pgconn.send_query_prepared(name, values, formats, Format.BINARY)
        else:
            self.pgconn.send_query_params(sql, values, list(types), formats, Format.BINARY)
        expected.append(None)

    def _is_worth_preparing(self, signature: _Signature) -> bool:
        # A plan that is kept for a list of any length can be very slow.
        if not self.prepares or b"ANY($" in signature[0] or self._last_name >= _MOST_PREPARED:
            return False
        if len(self._uses) > _MOST_COUNTED:
            self._uses.clear()
        uses = self._uses.pop(signature, 0) + 1
        if uses <= _USES_BEFORE_PREPARING:
            self._uses[signature] = uses
        return uses > _USES_BEFORE_PREPARING

    def _next_result(self) -> PGresult:
        while self.pgconn.is_busy():
            self._wait()
        if (result := self.pgconn.get_result()) is None:
            raise ConnectionEnded("the server closed the connection unexpectedly")
        if result.status != ExecStatus.PIPELINE_SYNC:
            self.pgconn.get_result()  # the None that ends a statement's results, which is never waited for
        return result

    def _wait(self, *, or_writable: bool = False) -> None:
        descriptors.is_ready(self.pgconn.socket, _WAIT_SECONDS, or_writable=or_writable)
        self.pgconn.consume_input()


def raise_if_failed(result: PGresult) -> None:
    if result.status == ExecStatus.FATAL_ERROR:
        code = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
        # Without the server's details, which can quote a row.
        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        try:
            kind = errors.lookup(code)
        except KeyError:
            kind = OperationalError
        is_fatal = result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR"
        raise (ConnectionEnded if is_fatal else kind)(message.decode(errors="replace"))
