"""A graph's values as bytes that point at the thread's messages instead of repeating them."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import SendProtocol, _DeltaSnapshot
from msgspec import Struct

from moorage.adapters import _graph_messages as messages
from moorage.core.errors import StorageError
from moorage.library.editor import SessionEditor
from moorage.store import entries, payloads, tree
from moorage.store.database import Transaction

_LIST = "\0messages"  # the one key of a dictionary that stands for a list of them
_DEEPEST = 4  # a list of messages that lies deeper in a value is kept as it is
_SHORTEST_TEXT = 48  # that is worth pointing at
_LEAVES = frozenset((str, int, float, bool, bytes, type(None)))


class Frozen(Struct, array_like=True):
    form: str
    pieces: list[bytes | int]  # of what the serialiser wrote; a number stands for the content of that entry
    spans: list[tuple[int, int]]  # of the seqs of the messages in its lists

    def seqs(self) -> Iterator[int]:
        yield from (piece for piece in self.pieces if isinstance(piece, int))
        for low, high in self.spans:
            yield from range(low, high + 1)

    def point_at(self, texts: dict[int, bytes]) -> bool:
        """A node's output holds a message before a checkpoint does. Returns whether any of those was in here."""
        before = len(self.pieces)
        for seq, text in texts.items():
            if len(text) >= _SHORTEST_TEXT:
                cut = ([piece] if isinstance(piece, int) else _between(piece.split(text), seq) for piece in self.pieces)
                self.pieces = [piece for pieces in cut for piece in pieces]
        return len(self.pieces) > before


class Freezer:
    def __init__(self, edit: SessionEditor, serde: SerializerProtocol, memory: messages.Memory) -> None:
        self.edit, self.serde, self.memory = edit, serde, memory
        self.entered: list[tuple[int, Any]] = []  # seq and payload
        self.alone: list[AIMessage] = []  # replies that are in no list

    def freeze(self, value: Any, *, enters: bool = False) -> Frozen:
        """With `enters`, new messages become entries; otherwise only known ones are pointed at."""
        spans: list[tuple[int, int]] = []

        def stand_in(listed: Any) -> Any:
            if enters and isinstance(listed, AIMessage):
                self.alone.append(listed)
            is_list = type(listed) is list and any(map(messages.is_message, listed[:1] + listed[-1:]))
            return {_LIST: self._runs(listed, enters, spans)} if is_list else None

        form, data = self.serde.dumps_typed(_replaced(value, stand_in, _DEEPEST))
        return Frozen(form, [bytes(data)], spans)

    def _runs(self, listed: list[Any], enters: bool, spans: list[tuple[int, int]]) -> list[list[Any]]:
        """Each is the first and last seq of messages that follow one another, or one thing that is no entry."""
        seqs = list(map(self.memory.seq_of, listed))
        unsure = [at for at, seq in enumerate(seqs) if seq is None]
        ids = messages.entry_ids(self.serde, [listed[at] for at in unsure])
        known = tree.seqs_of_claimed(self.edit.transaction, self.edit.head.key, ids) if ids else {}
        for at, entry_id in zip(unsure, ids, strict=True):
            seq = seqs[at] = known.get(entry_id)
            if seq is not None and seq <= self.edit.draft.seq_before:  # and so is committed
                self.memory.note(listed[at], seq)
            elif seq is None and enters and messages.is_message(listed[at]):
                self.entered.append(messages.enter(self.edit, self.serde, listed[at], entry_id))
                seqs[at] = self.entered[-1][0]
        runs: list[list[Any]] = []
        following = None
        for each, seq in zip(listed, seqs, strict=True):
            if seq is not None and seq == following:
                runs[-1][1] = seq
            else:
                runs.append([each] if seq is None else [seq, seq])
            following = seq and seq + 1
        spans += [(run[0], run[1]) for run in runs if len(run) == 2]
        return runs


class Thawer:
    """Reads all the entries that some values need at once."""

    def __init__(
        self, transaction: Transaction, session: int, serde: SerializerProtocol, wanted: Iterable[Frozen]
    ) -> None:
        self._serde, self._decode = serde, payloads.decoder(transaction)
        seqs = sorted({seq for frozen in wanted for seq in frozen.seqs()})
        self._bodies = entries.bodies(transaction, session, seqs) if seqs else {}
        if len(self._bodies) < len(seqs):
            raise StorageError("a checkpoint points at a message that its session has lost", hint="Restore a backup.")

    def thaw(self, frozen: Frozen) -> Any:
        data = b"".join(self._text(piece) if isinstance(piece, int) else piece for piece in frozen.pieces)
        value = self._serde.loads_typed((frozen.form, data))
        return _replaced(value, self._listed, _DEEPEST) if frozen.form != "bytes" else value

    def _text(self, seq: int) -> bytes:
        return messages.texts([(seq, self._decode(self._bodies[seq]))])[seq]

    def _listed(self, value: Any) -> list[Any] | None:
        if type(value) is not dict or _LIST not in value:
            return None
        listed: list[Any] = []
        for run in value[_LIST]:
            bodies = (self._bodies[seq] for seq in range(run[0], run[1] + 1)) if len(run) == 2 else None
            listed += run if bodies is None else [messages.revive(self._serde, self._decode(body)) for body in bodies]
        return listed


def _replaced(value: Any, replacement: Callable[[Any], Any], depth: int) -> Any:
    """A copy, in which each part that has a replacement is replaced."""
    if type(value) in _LEAVES:
        return value
    if (found := replacement(value)) is not None:
        return found
    if not depth:
        return value
    if type(value) is dict:
        return {key: _replaced(item, replacement, depth - 1) for key, item in value.items()}
    if type(value) is list:
        return [_replaced(item, replacement, depth - 1) for item in value]
    if type(value) is _DeltaSnapshot:
        return _DeltaSnapshot(_replaced(value.value, replacement, depth - 1))
    if type(value).__name__ == "Send" and isinstance(value, SendProtocol):
        value = copy(value)
        value.arg = _replaced(value.arg, replacement, depth - 1)
    return value


def _between(pieces: list[bytes], seq: int) -> list[bytes | int]:
    return [each for piece in pieces for each in (seq, piece)][1:]
