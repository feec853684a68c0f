"""Events: a session's entries together with their content, read back from the stored bytes."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.core import codec
from moorage.core.errors import Damaged, NotFound
from moorage.core.model import Content, Part
from moorage.formats import messages
from moorage.formats.values import flatten
from moorage.store import entries, library_sessions, sources
from moorage.store.blocks import RangeReader
from moorage.store.database import Database, Transaction
from moorage.store.entries import EntryRow
from moorage.store.sessions import SessionRow
from moorage.store.sync_batch import PLAIN_TEXT, VIEW_SHIFT

_PAGE = 200
_NO_LIMIT = 2**62
_AROUND = 10
_DAMAGED = "This entry is damaged in the store; see `moorage doctor --full`."


class Event(Struct):
    row: EntryRow
    payload: Any  # as the agent wrote it
    content: Content | None  # None for bookkeeping

    @property
    def text(self) -> str:
        return self.content.text if self.content else ""


class Selection(Struct, frozen=True):
    """Which of a session's entries to read. With nothing set, its whole conversation."""

    last: int | None = None
    around: int | None = None
    after: int = 0
    bookkeeping: bool = False
    since: int | None = None  # an entry without a date goes by when its session was last updated


class EventReader:
    """Turns entry rows into events, within one transaction."""

    def __init__(self, transaction: Transaction, *, whole_outputs: bool = False, redacts: bool = False) -> None:
        self._whole_outputs = whole_outputs
        self._redacts = redacts
        self._transaction = transaction
        self._spans = RangeReader(transaction)

    def event(self, agent: str, row: EntryRow) -> Event:
        """Return an entry's event. If its bytes are damaged, the event says so and has no payload."""
        try:
            return self._event(agent, row)
        except (Damaged, ValueError):
            return Event(row, None, Content.of("system", [Part("notice", _DAMAGED)]) if row.role else None)

    def _event(self, agent: str, row: EntryRow) -> Event:
        if row.fingerprint is None:
            payload = entries.payload(self._transaction, row.key)
            if self._redacts:
                from moorage.core.redaction import mask_payload

                payload = mask_payload(payload)
            else:
                payload = codec.as_json(payload)
            return Event(row, payload, messages.content(payload, row.kind) if row.role else None)
        if row.flags & PLAIN_TEXT:
            text = self._plain_text(row.generation, row.start, row.length).decode(errors="replace")
            return Event(row, text, Content.of("tool", [Part("result", text, full_output=row.id or "")], "custom"))
        record = codec.decode(self._bytes(row.generation, row.start, row.length))
        if (installed := AGENTS.get(agent)) is None:  # its plugin has been removed
            return Event(row, record, Content.of("system", [Part("text", flatten(record))]) if row.role else None)
        parser = installed.parser
        content = parser.content(record, row.flags >> VIEW_SHIFT) if row.role else None
        if row.role and content is None:
            quoted = entries.quoted_record(self._transaction, row.key)
            if quoted:
                content = parser.content(codec.decode(self._bytes(quoted.generation, quoted.start, quoted.length)))
        for part in content.parts if content and self._whole_outputs else ():
            saved = self._saved_output(row.session, part.full_output) if part.full_output else None
            if saved is not None:
                part.text, part.full_output = saved, ""
        return Event(row, record, content)

    def _saved_output(self, session: int, name: str) -> str | None:
        """Return a tool's output from a side file, which a subagent's parent or a fork's origin may store."""
        stored = sources.side_file(self._transaction, session, name)
        return self._bytes(stored.key, 0, stored.size).decode(errors="replace") if stored and stored.size else None

    def _plain_text(self, generation: int, start: int, length: int) -> bytes:
        """Read a range of plain text. It may be cut anywhere, even inside a credential that has to be masked."""
        if not self._redacts:
            return self._spans.read(generation, start, length)
        from moorage.store.redacted_blocks import masked_span

        return masked_span(self._spans, generation, sources.size_of(self._transaction, generation), start, length)

    def _bytes(self, generation: int, start: int, length: int) -> bytes:
        data = self._spans.read(generation, start, length)
        if not self._redacts:
            return data
        from moorage.core.redaction import mask

        return mask(data)


def select(transaction: Transaction, session: SessionRow, selection: Selection) -> list[EntryRow]:
    """Return the selected entries, oldest first."""
    key, bookkeeping = session.key, selection.bookkeeping
    if selection.since is not None:
        rows = entries.after(transaction, key, selection.after, _NO_LIMIT, bookkeeping=bookkeeping)
        rows = [row for row in rows if (row.at or session.updated_at) >= selection.since]
        return rows if selection.last is None else rows[max(len(rows) - selection.last, 0) :]
    if (seq := selection.around) is not None:
        centre = entries.after(transaction, key, seq - 1, 1, bookkeeping=True)
        if not centre or centre[0].seq != seq:
            raise NotFound(f"this session has no entry {seq}", hint=f"Its seqs run from 1 to {session.last_seq}.")
        before = entries.before(transaction, key, seq, _AROUND, bookkeeping=bookkeeping)
        return before + centre + entries.after(transaction, key, seq, _AROUND, bookkeeping=bookkeeping)
    if selection.last is not None:
        return entries.before(transaction, key, session.last_seq + 1, selection.last, bookkeeping=bookkeeping)
    return entries.after(transaction, key, selection.after, _NO_LIMIT, bookkeeping=bookkeeping)


def read(
    transaction: Transaction,
    session: SessionRow,
    selection: Selection,
    *,
    whole_outputs: bool = False,
    redacts: bool = False,
) -> Iterator[Event]:
    reader = EventReader(transaction, whole_outputs=whole_outputs, redacts=redacts)
    return (reader.event(session.agent, row) for row in select(transaction, session, selection))


def read_paged(
    database: Database, session: SessionRow, selection: Selection, *, whole_outputs: bool
) -> Iterator[Event]:
    """Yield events for a person at a pager. No transaction stays open meanwhile, or the log could grow unchecked."""
    with database.read() as transaction:  # a selection that names no entry fails before anything is printed
        is_short = selection.last is not None or selection.around is not None
        rows = select(transaction, session, selection) if is_short else None
    return _read_pages(database, session, selection, rows, whole_outputs)


def _read_pages(
    database: Database, session: SessionRow, selection: Selection, selected: list[EntryRow] | None, whole_outputs: bool
) -> Iterator[Event]:
    seq, done = selection.after, 0
    while True:
        with database.read() as transaction:
            library_sessions.load(transaction, session.key)  # raises if it has been erased meanwhile
            if selected is None:
                page = entries.after(transaction, session.key, seq, _PAGE, bookkeeping=selection.bookkeeping)
                page = [row for row in page if row.seq <= session.last_seq]
            else:
                page = selected[done : done + _PAGE]
            reader = EventReader(transaction, whole_outputs=whole_outputs)
            recent = (row for row in page if (row.at or session.updated_at) >= (selection.since or 0))
            events = [reader.event(session.agent, row) for row in recent]
        yield from events
        if len(page) < _PAGE:
            return
        seq, done = page[-1].seq, done + _PAGE
