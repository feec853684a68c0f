"""Keeping erased lines out. A file that holds any is kept as a partial generation: only its other messages, in place.

Bookkeeping and summaries repeat what was said before them, so none of those is kept from such a file.
"""

from bisect import bisect_right

from msgspec import Struct
from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.agents.base.parser import FileRole
from moorage.core.model import Facts, SessionName
from moorage.ingest.generations import Blocks
from moorage.ingest.parse import FILE_PARSERS, Cursor, JsonLinesParser
from moorage.store import sources, tombstones
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Database
from moorage.store.sync_batch import Withheld

_BLANKS = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))


class _Line(Struct, gc=False):
    fingerprint: int
    start: int
    end: int
    is_message: bool
    at: int


class Mask(Struct):
    """Which records to keep, of those from `offset` on."""

    offset: int
    kept: list[_Line]
    hides_any: bool
    withheld: Withheld | None = None  # the lines that have no marks yet

    def starts(self) -> set[int]:
        return {line.start for line in self.kept}

    def blank(self, start: int, block: bytes, stored: bytes) -> bytes:
        """The block that begins at `start`, with only the kept records in it. What lies before `offset` is `stored`."""
        blanked, end = bytearray(block.translate(_BLANKS)), start + len(block)
        before = stored[: max(self.offset - start, 0)]
        blanked[: len(before)] = before
        for index in range(bisect_right(self.kept, start, key=lambda line: line.end), len(self.kept)):
            if (line := self.kept[index]).start >= end:
                break
            span = slice(max(line.start - start, 0), line.end - start)
            blanked[span] = block[span]
        return bytes(blanked)


class Source(Struct):
    """The file that is being read."""

    machine: str
    path: str
    modified_at: int


class Erasures:
    """Tells what a file holds of erased sessions, for one sync."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._subagents: dict[SessionName, int] = {}  # found in this sync to have been erased with their parents

    def survey(self, source: Source, role: FileRole, cursor: Cursor, read: Blocks) -> Mask:
        """Read the rest of a file ahead of keeping it. This uses up `cursor`."""
        offset = cursor.position.offset
        lines, end, parent_id = _lines(role, cursor, read)
        fingerprints, names = [line.fingerprint for line in lines], _names(role.session)
        with self._database.read() as transaction:
            erased = {each for name in names for each in tombstones.among(transaction, name, fingerprints)}
            if erased:
                erased |= tombstones.of_first_format(transaction, fingerprints)
            # With no message to go by, it may be the start of an erased session, or of a copy of one.
            is_doubtful = (offset, cursor.tip, role.side) == (0, None, None) and (
                cursor.position.offset < end or bool(tombstones.last_seqs(transaction, names))
            )
        withheld = None
        if erased_at := self._unread_at(source, role.session, parent_id):
            # Another machine gives a file's time in whole seconds.
            is_untouched = source.modified_at + 1000 <= erased_at
            old = [line.fingerprint for line in lines if is_untouched or line.at <= erased_at]
            withheld = self._note(role.session, erased_at, old)
            erased.update(old)
        # A record can hold several entries.
        tainted = {line.start for line in lines if line.fingerprint in erased or not line.is_message}
        kept = [line for line in lines if line.start not in tainted]
        return Mask(offset, kept, is_doubtful or bool(erased), withheld)

    def side_file(self, source: Source, role: FileRole, slot: str) -> Withheld | None:
        """Return a mark for a file without lines, if that was there, unread, when its session was erased."""
        erased_at = self._unread_at(source, role.session, role.parent_id)
        is_old = erased_at is not None and source.modified_at <= erased_at
        return self._note(role.session, erased_at or 0, [tombstones.of_slot(slot)]) if is_old else None

    def _unread_at(self, source: Source, session: SessionName, parent_id: str | None) -> int | None:
        """Return when the session or its parent was erased, unless this file has been read to its end since."""
        parents = [SessionName(session.agent, parent_id, scope) for scope in ("", session.scope)] if parent_id else []
        with self._database.read() as transaction:
            found = tombstones.erased_at(transaction, [session, *parents])
            found = found or next(filter(None, map(self._subagents.get, parents)), None)
            is_read = found and sources.signatures(transaction, source.machine, [source.path])
        return None if is_read else found

    def _note(self, session: SessionName, erased_at: int, fingerprints: list[int]) -> Withheld | None:
        if not fingerprints:
            return None
        self._subagents[session] = erased_at
        return Withheld(session, erased_at, fingerprints)


def _names(session: SessionName) -> list[SessionName]:
    """Return the names under which a session can have been erased."""
    former = AGENTS[session.agent].spec.former_name
    return [session, replace(session, agent=former)] if former else [session]


def _lines(role: FileRole, cursor: Cursor, read: Blocks) -> tuple[list[_Line], int, str | None]:
    """Return the file's lines, where it ends, and if it is a subagent's, the id of its parent."""
    parser = FILE_PARSERS[role.form](role, cursor, lambda *damage: None)
    lines: list[_Line] = []

    def take() -> None:
        for e in parser.entries:
            # A line that only points to another's text would be empty without that bookkeeping line.
            is_message = e.role is not None and e.kind == "message" and e.quotes is None
            lines.append(_Line(e.fingerprint, e.start, e.start + e.length, is_message, e.at or 0))
        parser.entries.clear()

    end = cursor.position.offset
    for block in read(end // BLOCK_BYTES):
        parser.feed(block := block[end % BLOCK_BYTES :])
        end += len(block)
        take()
    parser.finish()
    take()
    facts = parser.agent_parser.facts if isinstance(parser, JsonLinesParser) else Facts()
    return lines, end, role.parent_id or (facts.parent_id if facts.parent_kind == "subagent" else None)
