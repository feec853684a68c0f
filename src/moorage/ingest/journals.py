"""Journals, which turn a session in a database or a rewritten document into a file that only grows.

Each version of each row is one line of the journal, so a sync can treat it like any other transcript.

There are three ways to find the new lines. Each costs more than the one before, and is used if that one cannot tell:
`quick_tail` reads the session's latest messages, `new_tail` reads a version of every message, and `compare_in_full`
reads every row and the whole journal. Only the first can miss a change, so the importer follows it up with the others.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from moorage.agents.base.sources import SourceSession
from moorage.core import codec
from moorage.core.errors import Damaged
from moorage.formats.values import Record, as_dict, canonical
from moorage.ingest.parse import Checkpoint, cursor_of
from moorage.ingest.source_files import OpenFile, regular_status
from moorage.store import blocks, sources
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sources import JOURNAL, Generation

_RECENT_MESSAGES = 16  # an agent still changes its last few messages, so each sync compares these one by one
# Every sync also checks that this many messages before those are unchanged. A rewind or a compaction changes all the
# messages from some point on, so it shows here however far back it reaches.
_OVERLAP_MESSAGES = 240
_NEW_MESSAGES = 32  # the most new messages that `quick_tail` allows for
_NOT_STORED = 0  # stands for the checksum of a row that has no record while it is being written


class JournalTail:
    """The new lines to append to a stored journal, and its checkpoint after them."""

    def __init__(self, journal: Generation, last_block: bytes, lines: bytes, checkpoint: Checkpoint) -> None:
        self.journal = journal
        self.lines = lines
        self.checkpoint = checkpoint
        self._last_block = last_block

    def blocks(self, first: int) -> Iterator[bytes]:
        """Yield the extended journal's blocks from number `first`, which must not be before its last stored block."""
        data = self._last_block + self.lines
        for start in range((first - self.journal.size // BLOCK_BYTES) * BLOCK_BYTES, len(data), BLOCK_BYTES):
            yield data[start : start + BLOCK_BYTES]


def quick_tail(transaction: Transaction, session: SourceSession) -> JournalTail | None:
    """Return the lines to append if the session's old messages have not changed. Those are not read.

    Return None if its latest messages do not continue from the checkpoint. Then use `new_tail`.
    """
    journal = _latest(transaction, session)
    before = _checkpoint_of(journal)
    if journal is None or before is None or not before.settled:
        return None
    latest = session.latest(_OVERLAP_MESSAGES + _RECENT_MESSAGES + _NEW_MESSAGES)
    checksums = _message_checksums(latest)
    if before.last_settled not in checksums:
        return None
    start = checksums.index(before.last_settled) + 1
    if _sum(checksums[:start][-_OVERLAP_MESSAGES:]) != before.overlap:
        return None
    return _tail_from(transaction, journal, before, latest, checksums, start)


def new_tail(transaction: Transaction, session: SourceSession) -> JournalTail | None:
    """Return the lines to append, without reading the journal or converting the session's earlier messages.

    Return None if the checkpoint cannot prove that only recent messages have changed. Then use `compare_in_full`.
    """
    journal = _latest(transaction, session)
    before = _checkpoint_of(journal)
    if journal is None or before is None:
        return None
    checksums = _message_checksums(session)
    if _sum(checksums[: before.settled]) != before.checksum:
        return None
    return _tail_from(transaction, journal, before, session, checksums, before.settled)


def compare_in_full(transaction: Transaction, session: SourceSession, modified_at: float) -> OpenFile:
    """Compare every row with the journal. Return a temporary file of the stored lines and then the new ones."""
    journal = _latest(transaction, session)
    lines = _lines(transaction, journal) if journal else []
    earlier = _records(lines)
    latest = {_row_key(record): _row_checksum(record) for record in earlier}
    import tempfile

    with tempfile.TemporaryFile() as spool:
        spool.writelines(line + b"\n" for line in lines)
        spool.writelines(_changed_lines(session.records(), latest))
        spool.writelines(_changed_lines(_deletions(session, earlier), latest))
        spool.flush()
        status = regular_status(0, spool.tell(), int(modified_at * 10**9), 0)
        return OpenFile("", (os.dup(spool.fileno()), status))


def checkpoint(session: SourceSession) -> Checkpoint:
    """Describe a session whose rows are all in its journal."""
    return _advance(Checkpoint(0, 0, {}), session, _message_checksums(session), 0, {})


def read(transaction: Transaction, journal: Generation) -> list[Record]:
    return _records(_lines(transaction, journal))


def _tail_from(
    transaction: Transaction,
    journal: Generation,
    before: Checkpoint,
    session: SourceSession,
    checksums: list[int],
    start: int,
) -> JournalTail | None:
    """Compare the rows of the messages from position `start`, which is the first that `before` has not settled."""
    records = list(session.records(start))
    missing = before.recent.keys() - set(map(_row_key, records))
    if missing and session.deletable_rows and not missing <= set(map(str, session.row_ids(start))):
        return None
    try:
        number, length = divmod(journal.size, BLOCK_BYTES)
        last_block = blocks.load(transaction, journal.key, number) if length else b""
    except Damaged:
        return None
    row_checksums = dict(before.recent)
    lines = b"".join(_changed_lines(records, row_checksums))
    return JournalTail(journal, last_block, lines, _advance(before, session, checksums, start, row_checksums))


def _advance(
    before: Checkpoint, session: SourceSession, checksums: list[int], start: int, row_checksums: dict[str, int]
) -> Checkpoint:
    """Return the checkpoint that also settles the messages from position `start`, except for the recent ones.

    `row_checksums` has those of the journal's rows that are already known.
    """
    end = max(len(checksums) - _RECENT_MESSAGES, start)
    # A row that is being written has no record. It is listed all the same, so that its deletion is noticed.
    recent = {key: row_checksums.get(key, _NOT_STORED) for key in sorted(map(str, session.row_ids(end)))}
    for record in session.records(end):
        key = _row_key(record)
        recent[key] = row_checksums.get(key) or _row_checksum(record)
    return Checkpoint(
        settled=before.settled + end - start,
        checksum=_sum([before.checksum, *checksums[start:end]]),
        recent=recent,
        last_settled=checksums[end - 1] if end else 0,
        overlap=_sum(checksums[:end][-_OVERLAP_MESSAGES:]),
    )


def _checkpoint_of(journal: Generation | None) -> Checkpoint | None:
    """Return a journal's checkpoint, if it has one that describes all of it."""
    cursor = cursor_of(journal)
    return cursor.checkpoint if journal and cursor.position.offset == journal.size else None


def _latest(transaction: Transaction, session: SourceSession) -> Generation | None:
    """Return the journal to continue. One with erased lines starts over, because those are blank in it."""
    journals = sources.of_slot(transaction, session.role.session, JOURNAL)
    return journals[-1] if journals and not journals[-1].is_partial else None


def _changed_lines(records: Iterable[Record], latest: dict[str, int]) -> Iterator[bytes]:
    """Yield a line for each record whose checksum differs from that in `latest`, which is updated."""
    for record in records:
        key, checksum = _row_key(record), _row_checksum(record)
        if latest.get(key) != checksum:
            latest[key] = checksum
            yield codec.encode(record) + b"\n"


def _deletions(session: SourceSession, earlier: list[Record]) -> list[Record]:
    ids = [as_dict(record.get(kind)).get("id") for record in earlier for kind in session.deletable_rows]
    stored = {row_id for row_id in ids if isinstance(row_id, str | int)}
    deleted = stored.difference(session.row_ids()) if stored else set()
    return [{"gone": row_id} for row_id in sorted(deleted, key=str)]


def _lines(transaction: Transaction, journal: Generation) -> list[bytes]:
    return b"".join(blocks.salvaged(transaction, journal.key, journal.size)).split(b"\n")[:-1]


def _records(lines: list[bytes]) -> list[Record]:
    records = []
    for line in lines:
        with suppress(ValueError):
            records.append(as_dict(codec.decode(line)))
    return records


def _row_key(record: Record) -> str:
    """Return what identifies the row that a record is a version of. `SourceSession` gives the rule."""
    kind, row = next(iter(record.items()), ("", None))
    if kind == "gone":
        return str(row)
    is_single = len(record) == 1 and not isinstance(row, dict)
    return str(record.get("id") or as_dict(row).get("id") or (kind if is_single else _row_checksum(record)))


def _row_checksum(record: Record) -> int:
    """Return a checksum that does not depend on which source a row came from, or on the order of its keys."""
    return blocks.checksum(canonical(codec.as_json(record)))


def _message_checksums(session: SourceSession) -> list[int]:
    return [blocks.checksum(codec.encode(version)) for version in session.message_versions()]


def _sum(checksums: list[int]) -> int:
    return sum(checksums) % 2**63
