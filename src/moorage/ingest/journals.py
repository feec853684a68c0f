"""Journals, which turn a session in a database or a rewritten document into a file that only grows.

Each version of each row is one line of the journal, so a sync can treat it like any other transcript.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from moorage.agents.base.sources import SourceSession
from moorage.core import codec
from moorage.core.errors import Damaged
from moorage.formats.values import Record, as_dict, canonical
from moorage.ingest.parse import Checkpoint, cursor_of
from moorage.ingest.source_files import OpenFile
from moorage.store import blocks, sources
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sources import JOURNAL, Generation

_RECENT_MESSAGES = 16  # an agent still changes its last few messages, so each sync compares these one by one


class JournalTail:
    """The new lines to append to a stored journal."""

    def __init__(self, journal: Generation, last_block: bytes, lines: bytes) -> None:
        self.journal = journal
        self.lines = lines
        self._last_block = last_block

    def blocks(self, first: int) -> Iterator[bytes]:
        """Yield the extended journal's blocks from number `first`, which must not be before its last stored block."""
        data = self._last_block + self.lines
        for start in range((first - self.journal.size // BLOCK_BYTES) * BLOCK_BYTES, len(data), BLOCK_BYTES):
            yield data[start : start + BLOCK_BYTES]


def new_tail(transaction: Transaction, session: SourceSession, versions: Sequence[object]) -> JournalTail | None:
    """Return the lines to append, without reading the journal or the session's earlier messages.

    Return None if the checkpoint cannot prove that only recent messages have changed. Then use `compare_in_full`.
    """
    journal = _latest(transaction, session)
    if journal is None:
        return None
    cursor = cursor_of(journal)
    checkpoint = cursor.checkpoint
    if checkpoint is None or cursor.position.offset != journal.size:
        return None
    if _checksum(versions[: checkpoint.settled]) != checkpoint.checksum:
        return None
    records = list(session.records(checkpoint.settled))
    missing = checkpoint.recent.keys() - set(map(_row_key, records))
    if missing and session.deletable_rows and not missing <= set(map(str, session.row_ids())):
        return None
    try:
        number, length = divmod(journal.size, BLOCK_BYTES)
        last_block = blocks.load(transaction, journal.key, number) if length else b""
    except Damaged:
        return None
    # A row that is being written is left out for a while. Its last version is not known here, so it is appended again.
    return JournalTail(journal, last_block, b"".join(_changed_lines(records, dict(checkpoint.recent))))


def compare_in_full(transaction: Transaction, session: SourceSession, modified_at: float) -> OpenFile:
    """Compare every row with the journal. Return a temporary file of the stored lines and then the new ones."""
    journal = _latest(transaction, session)
    lines = _lines(transaction, journal) if journal else []
    earlier = _records(lines)
    latest = {_row_key(record): _row_checksum(record) for record in earlier}
    with tempfile.TemporaryFile() as spool:
        spool.writelines(line + b"\n" for line in lines)
        spool.writelines(_changed_lines(session.records(), latest))
        spool.writelines(_changed_lines(_deletions(session, earlier), latest))
        spool.flush()
        os.utime(spool.fileno(), (modified_at, modified_at))
        return OpenFile("", (os.dup(spool.fileno()), os.fstat(spool.fileno())))


def checkpoint(session: SourceSession, versions: Sequence[object]) -> Checkpoint:
    """Describe a session whose rows are all in its journal."""
    settled = max(len(versions) - _RECENT_MESSAGES, 0)
    recent = {_row_key(record): _row_checksum(record) for record in session.records(settled)}
    return Checkpoint(settled, _checksum(versions[:settled]), recent)


def read(transaction: Transaction, journal: Generation) -> list[Record]:
    return _records(_lines(transaction, journal))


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


def _checksum(versions: Sequence[object]) -> int:
    return blocks.checksum(codec.encode(versions))
