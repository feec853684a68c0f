"""What forwarding hands to the recorder. Of the headers and the query it holds only what is named here."""

from msgspec import Struct

HUNG_UP = "the client hung up"


class Exchange(Struct):
    launch: str
    cwd: str | None
    method: str
    path: str
    at: int
    names: dict[str, str]  # the headers that say which session it is in
    request: bytes
    request_encoding: str
    secrets: list[str]  # only so that they can be taken out of an error that quotes them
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
    """What the recorder made of one."""

    session_id: str | None = None
    is_call: bool = True  # of a model; anything else is only noted
    lost: str | None = None  # why
