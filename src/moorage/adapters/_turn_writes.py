"""The writes of a turn: checking that it may still write, and noting how to take back what it wrote.

The note is a value of the session, so it commits with each write and is erased with the session.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from moorage.core.errors import Conflict, LeaseLost
from moorage.library.arguments import EVERYTHING
from moorage.library.editor import SessionEditor
from moorage.library.turn_queue import Claim
from moorage.store import library_writes, state, tags, tree, turns
from moorage.store.turns import NOTE, PARTIAL, RECEIPTS

ABANDONED_LINES = "moorage/abandoned-lines"

# The turns that the current code is part of, by their queues' names. A task inherits them from the one that made it.
claims: ContextVar[Mapping[str, Claim]] = ContextVar("claims", default=MappingProxyType({}))


class Note(Struct, omit_defaults=True):
    """How a session was before a turn that has not finished."""

    session: int  # the session that this one is rotated into inherits the note, and must ignore it
    ticket: int
    tip: str | None
    label: bytes | None
    left_as: str = ""  # the fingerprint after the turn's last write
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
    if note is None or (note.ticket, note.left_as) != (claim.ticket, _fingerprint(editor, label, follows_tip)):
        tag = tags.get(transaction, label)
        note = Note(head.key, claim.ticket, tree.id_at(transaction, head.key, head.tip), tag.body if tag else None)
    editor.earlier_values = note.values
    yield note
    editor.earlier_values = None
    note.left_as = _fingerprint(editor, label, follows_tip)
    editor.set(NOTE, msgspec.to_builtins(note, builtin_types=(bytes,)))


def take_back(editor: SessionEditor, label: str, *, follows_tip: bool) -> None:
    """Undo the turn that did not finish, unless another writer has changed the session since. No entry is removed."""
    note = _note_of(editor)
    if note and note.left_as == _fingerprint(editor, label, follows_tip):
        for name, value in note.values.items():
            editor.set(name, value)
        if follows_tip:
            editor.move_tip(note.tip)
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


def _fingerprint(editor: SessionEditor, label: str, follows_tip: bool) -> str:
    """Return a text that changes when anyone changes the conversation."""
    tag = tags.get(editor.transaction, label) if follows_tip else None
    return f"{editor.head.last_entry} {editor.head.tip} {xxh3_64_hexdigest((tag and tag.body) or b'')}"


def _note_of(editor: SessionEditor) -> Note | None:
    plain = editor.get(NOTE)
    note = plain and msgspec.convert(plain, Note)
    return note if note and note.session == editor.head.key else None
