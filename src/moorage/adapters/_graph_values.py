"""The encoding of a graph's values as bytes that point at the thread's messages instead of repeating them."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import SendProtocol, _DeltaSnapshot
from msgspec import Struct

from moorage.adapters import _graph_messages
from moorage.adapters._graph_cache import ThreadCache, texts
from moorage.core.errors import StorageError
from moorage.library.editor import SessionEditor
from moorage.store import entries, payloads
from moorage.store.database import Transaction

_LIST = "\0messages"  # the one key of a dictionary that stands for a list of them
_MAX_DEPTH = 4  # a list of messages that lies deeper in a value is stored as it is
_SHORTEST_TEXT = 48  # a shorter text is not worth pointing at
_LEAVES = frozenset((str, int, float, bool, bytes, type(None)))


class Frozen(Struct, array_like=True):
    """A serialised value, in which messages are replaced by references to entries."""

    form: str
    pieces: list[bytes | int]  # the serialiser's output; a number stands for the content of the entry with that seq
    spans: list[tuple[int, int]]  # the seqs of the messages in its lists

    def seqs(self) -> Iterator[int]:
        yield from (piece for piece in self.pieces if isinstance(piece, int))
        for low, high in self.spans:
            yield from range(low, high + 1)

    def point_at(self, by_seq: dict[int, bytes]) -> bool:
        """Replace these texts with references to their entries, and return whether any was found.

        This is needed because a node's output contains a message before any checkpoint does.
        """
        before = len(self.pieces)
        for seq, text in by_seq.items():
            if len(text) >= _SHORTEST_TEXT and any(type(piece) is bytes and text in piece for piece in self.pieces):
                cut = (
                    [piece] if isinstance(piece, int) else _interleave(piece.split(text), seq) for piece in self.pieces
                )
                self.pieces = [piece for pieces in cut for piece in pieces]
        return len(self.pieces) > before


class Freezer:
    """Serialises values, and stores the messages in them as entries."""

    def __init__(self, editor: SessionEditor, serde: SerializerProtocol, cache: ThreadCache) -> None:
        self.editor, self.serde, self.cache = editor, serde, cache
        self.appended: list[tuple[int, Any]] = []  # seq and payload
        self.unlisted: list[AIMessage] = []  # replies that are in no list

    def freeze(self, value: Any, *, appends: bool = False) -> Frozen:
        """Serialise a value. With `appends`, new messages become entries; otherwise only known ones are referred to."""
        spans: list[tuple[int, int]] = []

        def stand_in(items: Any) -> Any:
            if appends and isinstance(items, AIMessage):
                self.unlisted.append(items)
            is_list = type(items) is list and any(map(_graph_messages.is_message, items[:1] + items[-1:]))
            return {_LIST: self._encode_list(items, appends, spans)} if is_list else None

        form, data = self.serde.dumps_typed(_replaced(value, stand_in, _MAX_DEPTH))
        return Frozen(form, [bytes(data)], spans)

    def _encode_list(self, items: list[Any], appends: bool, spans: list[tuple[int, int]]) -> list[list[Any]]:
        """Encode a list as groups: the first and last seq of consecutive messages, or one item that is not an entry."""
        seqs = [_graph_messages.known_seq(self.cache, item) for item in items]
        unsure = [index for index, seq in enumerate(seqs) if seq is None]
        ids = _graph_messages.entry_ids(self.serde, [items[index] for index in unsure])
        for index, entry_id in zip(unsure, ids, strict=True):
            message = items[index]
            seq = seqs[index] = self.cache.seqs.get(entry_id)
            if seq is not None:
                _graph_messages.note(self.cache, message, seq)
            elif appends and _graph_messages.is_message(message):
                added = _graph_messages.append_message(self.editor, self.cache, self.serde, message, entry_id)
                self.appended.append(added)
                seqs[index] = added[0]
        groups: list[list[Any]] = []
        following = None
        for item, seq in zip(items, seqs, strict=True):
            if seq is not None and seq == following:
                groups[-1][1] = seq
            else:
                groups.append([item] if seq is None else [seq, seq])
            following = seq and seq + 1
        spans += [(group[0], group[1]) for group in groups if len(group) == 2]
        return groups


class Thawer:
    """Deserialises values. It asks for all the entries that they need in one query."""

    def __init__(
        self, transaction: Transaction, session: int, serde: SerializerProtocol, wanted: Iterable[Frozen]
    ) -> None:
        self._serde, self._decode = serde, payloads.decoder(transaction)
        seqs = sorted({seq for frozen in wanted for seq in frozen.seqs()})
        self._needed, self._answer = len(seqs), entries.ask_for_bodies(transaction, session, seqs)

    @cached_property
    def _bodies(self) -> dict[int, bytes]:
        bodies: dict[int, bytes] = dict(self._answer())
        if len(bodies) < self._needed:
            raise StorageError("a checkpoint points at a message that its session has lost", hint="Restore a backup.")
        return bodies

    def thaw(self, frozen: Frozen) -> Any:
        data = b"".join(self._text(piece) if isinstance(piece, int) else piece for piece in frozen.pieces)
        value = self._serde.loads_typed((frozen.form, data))
        return _replaced(value, self._decode_list, _MAX_DEPTH) if frozen.form != "bytes" else value

    def _text(self, seq: int) -> bytes:
        return texts([(seq, self._decode(self._bodies[seq]))])[seq]

    def _decode_list(self, value: Any) -> list[Any] | None:
        if type(value) is not dict or _LIST not in value:
            return None
        items: list[Any] = []
        for group in value[_LIST]:
            bodies = (self._bodies[seq] for seq in range(group[0], group[1] + 1)) if len(group) == 2 else None
            items += (
                group
                if bodies is None
                else [_graph_messages.revive(self._serde, self._decode(body)) for body in bodies]
            )
        return items


def _replaced(value: Any, replacement: Callable[[Any], Any], depth: int) -> Any:
    """Return a copy of a value, in which each part that has a replacement is replaced."""
    if type(value) in _LEAVES:
        return value
    if (replaced := replacement(value)) is not None:
        return replaced
    if not depth:
        return value
    if type(value) is dict:
        return {
            key: item if type(item) in _LEAVES else _replaced(item, replacement, depth - 1)
            for key, item in value.items()
        }
    if type(value) is list:
        return [_replaced(item, replacement, depth - 1) for item in value]
    if type(value) is _DeltaSnapshot:
        return _DeltaSnapshot(_replaced(value.value, replacement, depth - 1))
    if type(value).__name__ == "Send" and isinstance(value, SendProtocol):
        value = copy(value)
        value.arg = _replaced(value.arg, replacement, depth - 1)
    return value


def _interleave(pieces: list[bytes], seq: int) -> list[bytes | int]:
    return [item for piece in pieces for item in (seq, piece)][1:]
