"""The interface between the screens and their data, which comes from the store itself or from a server.

Both backends use the routes and results of the HTTP API.
"""

from collections.abc import AsyncGenerator, Collection, Mapping
from typing import IO, Protocol

from msgspec import Struct

Parameters = Mapping[str, object]


class RequestFailed(Exception):
    """A request that brought no result. The message is meant for the user."""


class ErrorResponse(RequestFailed):
    """A request that was answered with an error status."""

    def __init__(self, status: int, message: str, body: bytes = b"") -> None:
        super().__init__(message)
        self.status, self.body = status, body


class NoAnswer(RequestFailed):
    """A request that got no usable answer. It may still have been carried out."""


class NotSent(NoAnswer):
    """A request that was never sent, and so was certainly not carried out."""


class Changes(Struct):
    """The ids of the sessions that have changed, by the kind of change."""

    written: set[str] = set()
    replaced: set[str] = set()
    erased: set[str] = set()
    unknown: bool = False  # any session may have changed in any way

    def add(self, kind: str, session_id: str | None) -> None:
        if kind == "reset" or (kind == "erased" and session_id is None):
            self.unknown = True
        elif session_id is not None:
            {"erased": self.erased, "retracted": self.replaced}.get(kind, self.written).add(session_id)


class Backend(Protocol):
    name: str  # the server's address, or empty for the store itself

    async def request(self, method: str, path: str, parameters: Parameters) -> bytes:
        """Return the response as JSON. `path` is a route's template, and `parameters` fill it and the query or body."""

    async def download(self, path: str, parameters: Parameters) -> IO[bytes]: ...

    def changes(self) -> AsyncGenerator[Changes, None]:
        """Yield batches of changes until RequestFailed is raised.

        The first batch is empty, and signals that no later change can be missed.
        """

    def start_syncing(self) -> None:
        """Start the background sync. It is left until now so that it does not slow the first screen."""

    def close(self) -> None: ...


Erased = Collection[str] | None  # the ids of erased sessions, or None for all sessions


def is_erased(session_id: str | None, erased: Erased) -> bool:
    return session_id is not None and (erased is None or session_id in erased)
