"""The types and helpers that all dialects share."""

from collections.abc import Callable

from msgspec import Struct

from moorage.formats.values import Record, as_list


class ParsedResponse(Struct):
    """A provider's response, which may be incomplete."""

    messages: list[Record] = []  # in the shape in which a later request repeats them
    id: object = None
    model: object = None
    usage: Record = {}
    stop: object = None  # the stop reason, or None if the provider gave none
    error: object = None
    tier: object = None
    is_from_ollama: bool = False


class Dialect(Struct, frozen=True):
    """One API's wire format, with the functions that parse its streamed and plain responses."""

    name: str
    path: str  # a pattern for the end of its paths
    messages: str  # the request's field that holds the conversation
    parse_stream: Callable[[list[Record]], ParsedResponse]
    parse_body: Callable[[Record], ParsedResponse]


def records(value: object) -> list[Record]:
    """Return the objects in a JSON array, skipping anything else."""
    return [item for item in as_list(value) if isinstance(item, dict)]


class DeltaJoiner:
    """Collects the streamed pieces of text fields, and joins each field once at the end."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[int, str], tuple[Record, list[str]]] = {}

    def add(self, target: Record, field: str, piece: object) -> None:
        if isinstance(piece, str):
            before = target.get(field)
            start = [before] if isinstance(before, str) else []
            self._pieces.setdefault((id(target), field), (target, start))[1].append(piece)

    def finish(self) -> None:
        for (_, field), (target, pieces) in self._pieces.items():
            target[field] = "".join(pieces)
