"""The seam between the screens and where they get their answers: the store itself, or a server. Both speak the API."""

from collections.abc import AsyncGenerator, Collection, Mapping
from typing import IO, Protocol

from msgspec import Struct

Parameters = Mapping[str, object]


class RequestFailed(Exception):
    """A request that brought no result. The message is for a person."""


class Declined(RequestFailed):
    def __init__(self, status: int, message: str, body: bytes = b"") -> None:
        super().__init__(message)
        self.status, self.body = status, body


class NoAnswer(RequestFailed):
    """It may have been carried out all the same."""


class NotSent(NoAnswer):
    """It never left."""


class Changes(Struct):
    """The ids of the sessions that something has happened to."""

    written: set[str] = set()
    replaced: set[str] = set()
    erased: set[str] = set()
    unknown: bool = False  # anything may have happened, to any

    def add(self, kind: str, session_id: str | None) -> None:
        if kind == "reset" or (kind == "erased" and session_id is None):
            self.unknown = True
        elif session_id is not None:
            {"erased": self.erased, "retracted": self.replaced}.get(kind, self.written).add(session_id)


class Backend(Protocol):
    name: str  # of a server; empty for the store itself

    async def ask(self, method: str, path: str, parameters: Parameters) -> bytes:
        """Return an answer as JSON. `path` is a route's template, and `parameters` fill both it and the query."""

    async def download(self, path: str, parameters: Parameters) -> IO[bytes]: ...

    def changes(self) -> AsyncGenerator[Changes, None]:
        """First an empty one, once none can be missed. It ends only by raising Trouble."""

    def catch_up(self) -> None:
        """Begin whatever would have slowed the first screen."""

    def close(self) -> None: ...


Erased = Collection[str] | None  # ids; None stands for all


def is_among(session_id: str | None, erased: Erased) -> bool:
    return session_id is not None and (erased is None or session_id in erased)
