"""Logging, and spans and metrics through OpenTelemetry's API. They cost almost nothing until a program sets them up.

They never contain a session's text, or the id of a session or a user, since an erasure could not reach them. The one
exception is the warning that names an agent's file which an erasure could not read.
"""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakSet

from moorage.store.database import Database
from moorage.store.library_commits import SessionLocked

if TYPE_CHECKING:
    from opentelemetry.metrics import CallbackOptions, Histogram, Observation
    from opentelemetry.trace import Tracer

log = logging.getLogger("moorage")

_NOTHING = nullcontext()
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_SECONDS_BETWEEN_CHECKS = 1

_databases: WeakSet[Database] = WeakSet()


class Observer:
    """Reports the operations of one open store."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._attributes = {"db.system.name": "sqlite" if database.scrubs else "postgresql"}
        self._has_provider, self._next_check = False, 0.0
        _databases.add(database)

    def observing(self, operation: str) -> AbstractContextManager[None]:
        if not self._has_provider and "opentelemetry" in sys.modules and time.monotonic() >= self._next_check:
            self._has_provider, self._next_check = _has_provider(), time.monotonic() + _SECONDS_BETWEEN_CHECKS
        if self._has_provider:
            return self._in_span(operation)
        return self._logged(operation) if log.isEnabledFor(logging.DEBUG) else _NOTHING

    def close(self) -> None:
        _databases.discard(self._database)

    @contextmanager
    def _logged(self, operation: str) -> Iterator[None]:
        began, outcome = time.perf_counter(), "done"
        try:
            yield
        except BaseException as error:
            outcome = type(error).__name__
            raise
        finally:
            log.debug("%s: %s after %.1f ms", operation, outcome, (time.perf_counter() - began) * 1000)

    @contextmanager
    def _in_span(self, operation: str) -> Iterator[None]:
        from opentelemetry.trace import SpanKind, StatusCode

        tracer, durations = _instruments()
        attributes, began = {**self._attributes, "db.operation.name": operation}, time.perf_counter()
        # An error's message can name a session, so only its type is recorded.
        with tracer.start_as_current_span(
            f"moorage {operation}", kind=SpanKind.CLIENT, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                with self._logged(operation):
                    yield
            except Exception as error:
                if not isinstance(error, SessionLocked):  # which only means that it is tried again
                    attributes["error.type"] = type(error).__name__
                    span.set_status(StatusCode.ERROR)
                raise
            finally:
                span.set_attributes(attributes)
                durations.record(time.perf_counter() - began, attributes)


def _has_provider() -> bool:
    """Return whether the program has set a provider of traces or of metrics. Until then, the API has stand-ins."""
    try:
        from opentelemetry import metrics, trace
    except ImportError:  # only some other package of that namespace is installed
        return False
    providers = trace.get_tracer_provider(), metrics.get_meter_provider()
    return not all(
        type(one).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics")) for one in providers
    )


@cache
def _instruments() -> "tuple[Tracer, Histogram]":
    from opentelemetry import metrics, trace

    meter = metrics.get_meter("moorage")
    meter.create_observable_up_down_counter(
        "moorage.connections", [_connections], "{connection}", "Database connections, by state."
    )
    meter.create_observable_up_down_counter(
        "moorage.connections.waiting", [_waiting], "{request}", "Callers that are waiting for a connection."
    )
    durations = meter.create_histogram(
        "moorage.operation.duration", "s", "The time of an operation.", explicit_bucket_boundaries_advisory=_BUCKETS
    )
    return trace.get_tracer("moorage"), durations


def _connections(options: "CallbackOptions") -> "Iterator[Observation]":
    from opentelemetry.metrics import Observation

    stats = [database.pool_stats() for database in list(_databases)]
    yield Observation(sum(one.in_use for one in stats), {"state": "used"})
    yield Observation(sum(one.idle for one in stats), {"state": "idle"})


def _waiting(options: "CallbackOptions") -> "Iterator[Observation]":
    from opentelemetry.metrics import Observation

    yield Observation(sum(database.pool_stats().waiting for database in list(_databases)))
