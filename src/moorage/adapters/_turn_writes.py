"""The writes of a turn: checking that it may still write, and noting how to take back what it wrote.

The note is a value of the session, so it commits with each write and is erased with the session.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec import Struct, field
from xxhash import xxh3_64_hexdigest

from moorage.core.errors import Conflict, LeaseLost
from moorage.library.arguments import EVERYTHING
from moorage.library.editor import SessionEditor
from moorage.library.turn_queue import Claim
from moorage.store import library_writes, payloads, state, tags, tree, turns
from moorage.store.library_sessions import LIBRARY
from moorage.store.turns import NOTE, PARTIAL, RECEIPTS

ABANDONED_LINES = "moorage/abandoned-lines"
ADK_EVENT = "adk-event"  # the kind of an ADK event that has no message
_CONVERSATION_KINDS = ["message", "compaction", ADK_EVENT]  # any other is the program's own, which no model sees

# The turns that the current code is part of, by their queues' names. A task inherits them from the one that made it.
claims: ContextVar[Mapping[str, Claim]] = ContextVar("claims", default=MappingProxyType({}))


class Mark(Struct, array_like=True):
    """How far a conversation has come. It changes when anyone changes the conversation."""

    last_entry: int = 0
    tip: int = 0
    label_hash: str = ""


class Note(Struct, omit_defaults=True):
    """How a session was before a turn that has not finished."""

    session: int  # the session that this one is rotated into inherits the note, and must ignore it
    ticket: int
    tip: str | None
    label: bytes | None
    had_prompt: bool  # which stands in for a title
    left_at: Mark = field(default_factory=Mark)  # after the turn's last write
    values: dict[str, Any] = {}
    lines: list[str] = []  # the uuids of the transcript lines that the turn has added


def current_claim(queue: str) -> Claim | None:
    """Return the turn that the current code writes for. Code that outlives a finished turn is outside any."""
    claim = claims.get().get(queue)
    return None if claim is None or claim.has_finished else claim


def lost() -> LeaseLost:
    return LeaseLost(
        "this turn is over: it failed, its session was erased, or its worker was taken for dead",
        hint="Nothing was written. Run the turn again, with the same key.",
    )


@contextmanager
def recording(editor: SessionEditor, claim: Claim | None, label: str, *, follows_tip: bool) -> Iterator[Note | None]:
    """Note what the block changes, if it is part of a turn. Raise LeaseLost if that turn is over."""
    if claim is None:
        yield None
        return
    if claim.is_repeat:
        hint = "Nothing was written. Run the agent only `if not turn.repeated`."
        raise Conflict("a turn with this key has finished before", hint=hint)
    transaction, head = editor.transaction, editor.head
    if claim.is_over or not turns.bind(transaction, claim.ticket, head.key):
        raise lost()
    note = _note_of(editor)
    if note is None or note.ticket != claim.ticket or not _is_as_left(editor, note, label, follows_tip):
        tag, tip = tags.get(transaction, label), tree.id_at(transaction, head.key, head.tip)
        note = Note(head.key, claim.ticket, tip, tag.body if tag else None, head.prompt is not None)
    editor.earlier_values = note.values
    yield note
    editor.earlier_values = None
    note.left_at = _mark(editor, label, follows_tip)
    editor.set(NOTE, msgspec.to_builtins(note, builtin_types=(bytes,)))


def take_back(editor: SessionEditor, label: str, *, follows_tip: bool) -> None:
    """Undo the turn that did not finish, unless another writer has changed the conversation. No entry is removed."""
    note = _note_of(editor)
    can_undo = note is not None and _is_as_left(editor, note, label, follows_tip)
    if note and can_undo and (not follows_tip or _move_tip_back(editor, note.tip)):
        for name, value in note.values.items():
            editor.set(name, value)
        if not note.had_prompt:
            editor.head.prompt = None
        if note.lines:
            editor.set(ABANDONED_LINES, [*(editor.get(ABANDONED_LINES) or []), *note.lines])
        if tags.among(editor.transaction, editor.head.key, [label]):
            tags.put(editor.transaction, editor.head.key, {label: note.label})
    forget(editor)


def forget(editor: SessionEditor) -> None:
    """Remove the note and the partial reply."""
    if editor.get(NOTE):
        editor.set(NOTE, None)
    if state.items(editor.transaction, editor.head.key, PARTIAL.encode(), None, 1, newest=False):
        editor.write(library_writes.Put("list", PARTIAL.encode(), None))


def forget_texts(editor: SessionEditor) -> None:
    """Remove all that turns have kept which could quote a message that was erased. Their keys stay used."""
    forget(editor)
    for row in state.scan(editor.transaction, editor.head.key, "value", RECEIPTS.encode(), b"", EVERYTHING):
        editor.set(row.name.decode(), [None])


def _is_as_left(editor: SessionEditor, note: Note, label: str, follows_tip: bool) -> bool:
    """Tell whether the conversation is as the turn left it. Entries that no model sees may have been added."""
    transaction, head, left = editor.transaction, editor.head, note.left_at
    mark = _mark(editor, label, follows_tip)
    if mark == left:
        return True
    if head.kept_by != LIBRARY or mark.label_hash != left.label_hash:
        return False
    added = iter([(left.last_entry + 1, head.last_entry)])
    if next(tree.scan(transaction, head.key, added, "e.seq", kinds=_CONVERSATION_KINDS, expected=1), None):
        return False
    # The tip may only have moved onto those entries, and not back or to another branch.
    earlier = (span for span in tree.spans(transaction, head, head.tip) if span[0] <= left.last_entry)
    _, high = next(earlier, (0, 0))
    return min(high, left.last_entry) == left.tip


def _move_tip_back(editor: SessionEditor, to: str | None) -> bool:
    """Move the tip back, and write again each entry of the program's own kinds that this takes off the branch.

    Return False, having changed nothing, if there are such entries and the session has ended.
    """
    transaction, head = editor.transaction, editor.head
    floor = tree.seq_of(transaction, head, to) if to else 0
    passed = list(tree.scan(transaction, head.key, tree.spans(transaction, head, head.tip, floor), tree.WHOLE))
    while passed and passed[-1].parent_id == to and passed[-1].kind not in _CONVERSATION_KINDS:
        to = passed.pop().id  # it came before the turn's first message, so it can stay where it is
    kept = [row for row in passed if row.kind not in _CONVERSATION_KINDS]
    if kept and head.end_reason is not None and not head.end_automatic:
        return False
    editor.move_tip(to)
    decode = payloads.decoder(transaction)
    for row in reversed(kept):
        editor.append(decode(row.body), kind=row.kind)
    return True


def _mark(editor: SessionEditor, label: str, follows_tip: bool) -> Mark:
    tag = tags.get(editor.transaction, label) if follows_tip else None
    return Mark(editor.head.last_entry, editor.head.tip, xxh3_64_hexdigest((tag and tag.body) or b""))


def _note_of(editor: SessionEditor) -> Note | None:
    plain = editor.get(NOTE)
    note = plain and msgspec.convert(plain, Note)
    return note if note and note.session == editor.head.key else None
