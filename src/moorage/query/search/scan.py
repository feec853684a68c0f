"""Searching without the index, by going through everything, the newest sessions first."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from moorage.core import codec, limits
from moorage.core.model import Filters
from moorage.query.search import snippets
from moorage.query.search.snippets import Hit
from moorage.store import blocks, entries, sessions, sources
from moorage.store.database import Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import Event, EventReader, Selection, read
from moorage.store.sessions import SessionRow
from moorage.store.sources import Generation

_SPANS = 20


def in_text(transaction: Transaction, literal: str, filters: Filters, limit: int) -> list[Hit]:
    """Entries whose readable text holds `literal`."""
    pattern = re.compile(re.escape(literal))
    hits = (
        snippets.hit(session, event, event.text, _spans(pattern, event.text))
        for session in sessions.newest(transaction, filters, everything=True, limit=None)
        for event in read(transaction, session, Selection())
        if literal in event.text and _wanted(event.row, filters)
    )
    return list(islice(hits, limit))


def in_bytes(transaction: Transaction, pattern: re.Pattern[str], filters: Filters, limit: int) -> list[Hit]:
    """Entries whose lines, exactly as the agent wrote them, match `pattern`."""
    hits: list[Hit] = []
    for session in sessions.newest(transaction, filters, everything=True, limit=None):
        for scan in (_in_files, _in_payloads):
            hits += scan(transaction, session, pattern, filters, limit - len(hits))
            if len(hits) >= limit:
                return hits
    return hits


def _in_payloads(
    transaction: Transaction, session: SessionRow, pattern: re.Pattern[str], filters: Filters, limit: int
) -> list[Hit]:
    """The line of an entry of the library's or the proxy's is its payload as JSON, as in a raw export."""
    reader = EventReader(transaction)
    events = (reader.event(session.agent, row) for row in entries.with_bodies(transaction, session.key))
    lines = ((event, codec.encode(event.payload).decode()) for event in events if _wanted(event.row, filters))
    return list(islice((_hit(session, event, line, pattern) for event, line in lines if pattern.search(line)), limit))


def _hit(session: SessionRow, event: Event, line: str, pattern: re.Pattern[str]) -> Hit:
    text = event.text if pattern.search(event.text) else line
    return snippets.hit(session, event, text, _spans(pattern, text))


def _in_files(
    transaction: Transaction, session: SessionRow, pattern: re.Pattern[str], filters: Filters, limit: int
) -> list[Hit]:
    reader = EventReader(transaction)
    conversation: dict[int, Hit] = {}
    # Bookkeeping repeats the conversation, so there a match counts only if that text matched nowhere else.
    elsewhere: dict[str, Hit] = {}
    said = set()
    for slot, generations in sources.of_session(transaction, session.key).items():
        for generation in () if sources.Original.from_slot(slot) else generations:
            rows: list[EntryRow] | None = None
            for offset, line, match in _matching_lines(transaction, generation, pattern):
                if rows is None:
                    rows = entries.in_generation(transaction, session.key, generation.key)
                index = bisect_right(rows, offset, key=lambda row: row.start) - 1
                row = rows[index] if index >= 0 else None
                is_entry = row is not None and offset < row.start + row.length
                if row and is_entry and row.role:
                    said.add(match)
                    if _wanted(row, filters) and row.seq not in conversation:
                        conversation[row.seq] = _hit(session, reader.event(session.agent, row), line, pattern)
                        if len(conversation) >= limit:
                            return list(conversation.values())
                elif row and is_entry and not _wanted(row, filters):
                    said.add(match)
                elif (
                    match not in elsewhere
                    and len(elsewhere) < limit + len(said)
                    and (is_entry or _unread(line, generation))
                ):
                    seq, at = (row.seq, row.at) if row else (1, None)
                    elsewhere[match] = Hit(session, seq, None, at, *snippets.excerpt(line, _spans(pattern, line)))
    extra = {hit.seq: hit for match, hit in reversed(elsewhere.items()) if match not in said}
    return [*conversation.values(), *sorted(extra.values(), key=lambda hit: hit.seq)][:limit]


def _matching_lines(
    transaction: Transaction, generation: Generation, pattern: re.Pattern[str]
) -> Iterator[tuple[int, str, str]]:
    """For each line that matches: the match's offset in the file, the line, and the text that matched."""
    for offset, data in _whole_lines(transaction, generation):
        text = data.decode(errors="surrogateescape")
        position = counted = 0
        while position < len(text) and (match := pattern.search(text, position)):
            start = text.rfind("\n", 0, match.start()) + 1
            position = text.find("\n", match.start()) + 1 or len(text) + 1
            line = text[start : position - 1]
            if start < len(text) and (within := pattern.search(line)):  # no match may span two lines
                reached = start + within.start()
                offset += len(text[counted:reached].encode(errors="surrogateescape"))
                counted = reached
                yield offset, line, within[0]


def _whole_lines(transaction: Transaction, generation: Generation) -> Iterator[tuple[int, bytes]]:
    offset = 0
    pending: list[bytes] = []
    for block in blocks.salvaged(transaction, generation.key, generation.size):
        cut = block.rfind(b"\n") + 1
        if not cut and len(pending) * blocks.BLOCK_BYTES < limits.LINE_BYTES:
            pending.append(block)
            continue
        data, pending = b"".join([*pending, block[:cut]]), [block[cut:]]
        yield offset, data
        offset += len(data)
    yield offset, b"".join(pending)


def _unread(line: str, generation: Generation) -> bool:
    """Whether a line that is no entry was never read, rather than passed over as a repeat of one."""
    if generation.form != "lines":
        return True
    try:
        return not isinstance(codec.decode(line.lstrip("\ufeff").encode(errors="surrogateescape")), dict)
    except ValueError:
        return True


def _wanted(row: EntryRow, filters: Filters) -> bool:
    if row.copied and filters.sessions is None:
        return False
    return row.at is None or (filters.since or 0) <= row.at < (filters.until or row.at + 1)


def _spans(pattern: re.Pattern[str], text: str) -> list[snippets.Span]:
    return [match.span() for match in islice(pattern.finditer(text), _SPANS)]
