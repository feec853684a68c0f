"""Keeping erased lines out of the store.

A file that has any is stored as a partial generation, with only its other messages, each at its original offset.
Bookkeeping and summaries repeat earlier text, so none of those is stored from such a file.
"""

from bisect import bisect_right
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.agents.base.parser import FileRole
from moorage.core.model import Facts, SessionName
from moorage.ingest.generations import BlockReader
from moorage.ingest.parse import FILE_PARSERS, Cursor, JsonLinesParser
from moorage.store import sources, tombstones
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Database, Transaction
from moorage.store.sync_batch import NewEntry, UnsyncedErasure

_BLANKS = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))


class _RecordSpan(Struct, gc=False):
    fingerprint: int
    start: int
    end: int
    is_message: bool
    at: int


class Mask(Struct):
    """The records that may be stored, among those from `offset` on."""

    offset: int
    allowed: list[_RecordSpan]
    hides_any: bool
    withheld: UnsyncedErasure | None = None  # erased records that have no tombstones yet

    def starts(self) -> set[int]:
        return {record.start for record in self.allowed}

    def blank(self, start: int, block: bytes, stored: bytes) -> bytes:
        """Return the block that begins at `start`, with all but the allowed records blanked.

        The bytes before `offset` are taken from `stored`.
        """
        blanked = bytearray(block.translate(_BLANKS))
        end = start + len(block)
        before = stored[: max(self.offset - start, 0)]
        blanked[: len(before)] = before
        for index in range(bisect_right(self.allowed, start, key=lambda record: record.end), len(self.allowed)):
            record = self.allowed[index]
            if record.start >= end:
                break
            span = slice(max(record.start - start, 0), record.end - start)
            blanked[span] = block[span]
        return bytes(blanked)


class SourceFile(Struct):
    """The file that is being read."""

    machine: str
    path: str
    modified_at: int


class Erasures:
    """Finds the parts of files that belong to erased sessions, during one sync."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._subagents: dict[SessionName, int] = {}  # found in this sync to have been erased with their parents
        self._withheld_messages: set[int] = set()  # found in this sync, so their tombstones may not be committed yet

    def build_mask(self, source: SourceFile, role: FileRole, cursor: Cursor, read_blocks: BlockReader) -> Mask:
        """Scan the rest of a file before it is stored, and return its mask. This consumes `cursor`."""
        offset = cursor.position.offset
        records, end, parent_id = _scan(role, cursor, read_blocks)
        fingerprints = [record.fingerprint for record in records]
        names = _names(role.session)
        with self._database.read() as transaction:
            erased = {
                fingerprint
                for name in names
                for fingerprint in tombstones.erased_among(transaction, name, fingerprints)
            }
            erased |= self._withheld_messages.intersection(fingerprints)
            if erased:
                erased |= tombstones.erased_by_format1(transaction, fingerprints)
            erased |= _copies_of_unread_lines(transaction, role.session, records)
            # With no message to go by, it may be the start of an erased session, or of a copy of one.
            is_doubtful = (offset, cursor.tip, role.side) == (0, None, None) and (
                cursor.position.offset < end or bool(tombstones.last_seqs(transaction, names))
            )
        withheld = None
        if erased_at := self._erased_while_unread_at(source, role.session, parent_id):
            # Another machine gives a file's time in whole seconds.
            is_untouched = source.modified_at + 1000 <= erased_at
            old = [record for record in records if is_untouched or record.at <= erased_at]
            exclusive = {record.fingerprint for record in old if record.is_message}
            with self._database.read() as transaction:
                exclusive -= tombstones.still_stored(transaction, fingerprints)
            withheld = self._withhold(role.session, erased_at, [record.fingerprint for record in old], exclusive)
            erased.update(record.fingerprint for record in old)
        # A record can hold several entries.
        tainted = {record.start for record in records if record.fingerprint in erased or not record.is_message}
        allowed = [record for record in records if record.start not in tainted]
        return Mask(offset, allowed, is_doubtful or bool(erased), withheld)

    def side_file(self, source: SourceFile, role: FileRole, slot: str) -> UnsyncedErasure | None:
        """Return a tombstone for a file that is not JSON lines, if it existed unread when its session was erased."""
        erased_at = self._erased_while_unread_at(source, role.session, role.parent_id)
        is_old = erased_at is not None and source.modified_at <= erased_at
        return self._withhold(role.session, erased_at or 0, [tombstones.of_slot(slot)], set()) if is_old else None

    def _erased_while_unread_at(self, source: SourceFile, session: SessionName, parent_id: str | None) -> int | None:
        """Return when the session or its parent was erased, unless this file has been read to its end since."""
        parents = [SessionName(session.agent, parent_id, scope) for scope in ("", session.scope)] if parent_id else []
        with self._database.read() as transaction:
            erased_at = tombstones.erased_at(transaction, [session, *parents])
            erased_at = erased_at or next(filter(None, map(self._subagents.get, parents)), None)
            is_read = erased_at and sources.signatures(transaction, source.machine, [source.path])
        return None if is_read else erased_at

    def _withhold(
        self, session: SessionName, erased_at: int, fingerprints: list[int], exclusive: set[int]
    ) -> UnsyncedErasure | None:
        if not fingerprints:
            return None
        self._subagents[session] = erased_at
        self._withheld_messages |= exclusive
        return UnsyncedErasure(session, erased_at, fingerprints, exclusive)


def is_plain_message(entry: NewEntry) -> bool:
    """Tell whether an entry may be stored from a file that has erased lines."""
    # A record that only quotes another's text would be empty without that bookkeeping record.
    return entry.role is not None and entry.kind == "message" and entry.quotes is None


def parent_of(role: FileRole, read_blocks: BlockReader) -> str | None:
    """Return the id of the session whose subagent wrote a file, going by the start of the file."""
    if role.parent_id or role.form != "lines":
        return role.parent_id
    _, _, parent_id = _scan(role, Cursor(), lambda first: islice(read_blocks(first), 1))
    return parent_id


def _copies_of_unread_lines(transaction: Transaction, session: SessionName, records: list[_RecordSpan]) -> set[int]:
    """Return the records of a fork that may come from a session which was erased before it was read to its end.

    Such lines have no tombstones, and look like the fork's own. Only their dates show that they can be copies.
    """
    erased_at = tombstones.unread_origin_erased_at(
        transaction, session, [record.fingerprint for record in records if record.is_message]
    )
    if erased_at is None or _is_stored_whole(transaction, session):
        return set()
    old = {record.fingerprint for record in records if record.is_message and record.at <= erased_at}
    return old - tombstones.still_stored(transaction, [record.fingerprint for record in records])


def _is_stored_whole(transaction: Transaction, session: SessionName) -> bool:
    """Tell whether a session is stored with nothing blanked, as one is that an erasure let keep what it shared."""
    return any(
        not generation.is_partial
        for slot in (sources.TRANSCRIPT, sources.JOURNAL)
        for generation in sources.of_slot(transaction, session, slot)
    )


def _names(session: SessionName) -> list[SessionName]:
    """Return the names under which a session can have been erased."""
    former = AGENTS[session.agent].spec.former_name
    return [session, replace(session, agent=former)] if former else [session]


def _scan(role: FileRole, cursor: Cursor, read_blocks: BlockReader) -> tuple[list[_RecordSpan], int, str | None]:
    """Return the span of each entry in a file, the file's end, and the id of its parent if it is a subagent's."""
    parser = FILE_PARSERS[role.form](role, cursor, lambda *damage: None)
    records: list[_RecordSpan] = []

    def take() -> None:
        for entry in parser.entries:
            is_message = is_plain_message(entry)
            records.append(
                _RecordSpan(entry.fingerprint, entry.start, entry.start + entry.length, is_message, entry.at or 0)
            )
        parser.entries.clear()

    end = cursor.position.offset
    for block in read_blocks(end // BLOCK_BYTES):
        block = block[end % BLOCK_BYTES :]
        parser.feed(block)
        end += len(block)
        take()
    parser.finish()
    take()
    facts = parser.agent_parser.facts if isinstance(parser, JsonLinesParser) else Facts()
    return records, end, role.parent_id or (facts.parent_id if facts.parent_kind == "subagent" else None)
