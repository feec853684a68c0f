"""The messages between the forwarder and the recorder. They carry only the headers and query values named here."""

from msgspec import Struct

HUNG_UP = "the client hung up"


class Exchange(Struct):
    """One HTTP request and its response, as the proxy saw them."""

    launch: str
    cwd: str | None
    method: str
    path: str
    at: int
    names: dict[str, str]  # the headers that identify its session
    request: bytes
    request_encoding: str
    secrets: list[str]  # passed only so that they can be removed from an error that quotes them
    status: int | None = None
    request_id: str | None = None
    response: list[bytes] = []
    response_encoding: str = ""
    first_byte_ms: int | None = None
    duration_ms: int = 0
    error: str | None = None
    variant: str = ""  # what the upstream's address says about the price

    @property
    def size(self) -> int:
        return len(self.request) + sum(map(len, self.response))


class Outcome(Struct):
    """The result of recording one exchange."""

    session_id: str | None = None
    is_call: bool = True  # it was a call to a model; any other request is only counted
    lost: str | None = None  # why it could not be stored, if it could not
