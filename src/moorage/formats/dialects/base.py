"""What each dialect's module fills in."""

from collections.abc import Callable

from msgspec import Struct

from moorage.formats.values import Record, as_list


class Answer(Struct):
    """A reply, whole or as far as it came."""

    messages: list[Record] = []  # in the shape in which a later request repeats them
    id: object = None
    model: object = None
    usage: Record = {}
    stop: object = None  # why it ended; None if it never said
    error: object = None
    tier: object = None
    is_from_ollama: bool = False


class Dialect(Struct, frozen=True):
    name: str
    path: str  # a pattern for the end of its paths
    messages: str  # the request's field that holds the conversation
    streamed: Callable[[list[Record]], Answer]
    whole: Callable[[Record], Answer]


def records(value: object) -> list[Record]:
    return [each for each in as_list(value) if isinstance(each, dict)]


class Joiner:
    """Text that comes in pieces, joined once at the end."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[int, str], tuple[Record, list[str]]] = {}

    def add(self, holder: Record, field: str, piece: object) -> None:
        if isinstance(piece, str):
            before = holder.get(field)
            start = [before] if isinstance(before, str) else []
            self._pieces.setdefault((id(holder), field), (holder, start))[1].append(piece)

    def finish(self) -> None:
        for (_, field), (holder, pieces) in self._pieces.items():
            holder[field] = "".join(pieces)
