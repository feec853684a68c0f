"""Searching without the index, by reading every session, the newest first."""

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

_MAX_SPANS = 20


def in_text(transaction: Transaction, literal: str, filters: Filters, limit: int) -> list[Hit]:
    """Find the entries whose readable text contains `literal`."""
    pattern = re.compile(re.escape(literal))
    hits = (
        snippets.hit(session, event, event.text, _spans(pattern, event.text))
        for session in sessions.newest(transaction, filters, everything=True, limit=None)
        for event in read(transaction, session, Selection())
        if literal in event.text and _passes_filters(event.row, filters)
    )
    return list(islice(hits, limit))


def in_bytes(transaction: Transaction, pattern: re.Pattern[str], filters: Filters, limit: int) -> list[Hit]:
    """Find the entries whose lines, exactly as the agent wrote them, match `pattern`."""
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
    """Search the entries that the library or the proxy wrote, each as the JSON line of a raw export."""
    reader = EventReader(transaction)
    events = (reader.event(session.agent, row) for row in entries.with_bodies(transaction, session.key))
    lines = ((event, codec.encode(event.payload).decode()) for event in events if _passes_filters(event.row, filters))
    return list(islice((_hit(session, event, line, pattern) for event, line in lines if pattern.search(line)), limit))


def _hit(session: SessionRow, event: Event, line: str, pattern: re.Pattern[str]) -> Hit:
    text = event.text if pattern.search(event.text) else line
    return snippets.hit(session, event, text, _spans(pattern, text))


def _in_files(
    transaction: Transaction, session: SessionRow, pattern: re.Pattern[str], filters: Filters, limit: int
) -> list[Hit]:
    """Search a session's stored files. Hits in the conversation come before those in other lines."""
    reader = EventReader(transaction)
    conversation: dict[int, Hit] = {}
    # Bookkeeping repeats the conversation, so there a match counts only if that text matched nowhere else.
    elsewhere: dict[str, Hit] = {}
    seen_matches = set()
    for slot, generations in sources.of_session(transaction, session.key).items():
        if sources.Original.from_slot(slot):
            continue
        for generation in generations:
            rows: list[EntryRow] | None = None
            for offset, line, match in _matching_lines(transaction, generation, pattern):
                if rows is None:
                    rows = entries.in_generation(transaction, session.key, generation.key)
                index = bisect_right(rows, offset, key=lambda row: row.start) - 1
                row = rows[index] if index >= 0 else None
                is_entry = row is not None and offset < row.start + row.length
                if row and is_entry and row.role:
                    seen_matches.add(match)
                    if _passes_filters(row, filters) and row.seq not in conversation:
                        conversation[row.seq] = _hit(session, reader.event(session.agent, row), line, pattern)
                        if len(conversation) >= limit:
                            return list(conversation.values())
                elif row and is_entry and not _passes_filters(row, filters):
                    seen_matches.add(match)
                elif (
                    match not in elsewhere
                    and len(elsewhere) < limit + len(seen_matches)
                    and (is_entry or _was_never_parsed(line, generation))
                ):
                    seq, at = (row.seq, row.at) if row else (1, None)
                    elsewhere[match] = Hit(session, seq, None, at, *snippets.excerpt(line, _spans(pattern, line)))
    extra = {hit.seq: hit for match, hit in reversed(elsewhere.items()) if match not in seen_matches}
    return [*conversation.values(), *sorted(extra.values(), key=lambda hit: hit.seq)][:limit]


def _matching_lines(
    transaction: Transaction, generation: Generation, pattern: re.Pattern[str]
) -> Iterator[tuple[int, str, str]]:
    """Yield, for each line that matches, the match's offset in the file, the line, and the matched text."""
    for offset, data in _whole_lines(transaction, generation):
        text = data.decode(errors="surrogateescape")
        position = counted = 0
        while position < len(text):
            match = pattern.search(text, position)
            if not match:
                break
            start = text.rfind("\n", 0, match.start()) + 1
            position = text.find("\n", match.start()) + 1 or len(text) + 1
            line = text[start : position - 1]
            line_match = pattern.search(line) if start < len(text) else None  # no match may span two lines
            if line_match:
                match_start = start + line_match.start()
                offset += len(text[counted:match_start].encode(errors="surrogateescape"))
                counted = match_start
                yield offset, line, line_match[0]


def _whole_lines(transaction: Transaction, generation: Generation) -> Iterator[tuple[int, bytes]]:
    """Yield a file in chunks that end at line breaks, each with its offset."""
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


def _was_never_parsed(line: str, generation: Generation) -> bool:
    """Tell whether a line that has no entry was never parsed, rather than skipped as a repeat of another."""
    if generation.form != "lines":
        return True
    try:
        return not isinstance(codec.decode(line.lstrip("\ufeff").encode(errors="surrogateescape")), dict)
    except ValueError:
        return True


def _passes_filters(row: EntryRow, filters: Filters) -> bool:
    if row.copied and not filters.includes_copies:
        return False
    return row.at is None or (filters.since or 0) <= row.at < (filters.until or row.at + 1)


def _spans(pattern: re.Pattern[str], text: str) -> list[snippets.Span]:
    return [match.span() for match in islice(pattern.finditer(text), _MAX_SPANS)]
