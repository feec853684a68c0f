"""Keeping erased lines out. A file that holds any is kept as a partial generation: only its other records, in place.

Bookkeeping repeats what was said, in lines that a copy does not share. So all of it that lies next to an erased line of
the conversation is left out too.
"""

from bisect import bisect_right

from msgspec import Struct

from moorage.agents.base import FileRole
from moorage.history.sync.generations import Blocks
from moorage.history.sync.parsers import PARSERS, Cursor
from moorage.store import marks
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Database

_BLANKS = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))


class _Line(Struct, gc=False):
    fingerprint: int
    start: int
    end: int
    is_said: bool


class Mask(Struct):
    """Which records to keep, of those from `offset` on."""

    offset: int
    kept: list[_Line]
    hides_any: bool
    after_erased: bool  # the last line of the conversation was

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


def survey(database: Database, role: FileRole, cursor: Cursor, read: Blocks) -> Mask:
    """Read the rest of a file ahead of keeping it. This uses up `cursor`."""
    offset, after_erased = cursor.position.offset, cursor.after_erased
    lines = _lines(role, cursor, read)
    with database.read() as transaction:
        erased = marks.among(transaction, role.session, [line.fingerprint for line in lines])
        # With no whole record to go by, an erased session's file may be what is left of an erased line.
        is_doubtful = not cursor.records and bool(marks.last_seqs(transaction, [role.session]))
    kept: list[_Line] = []
    bookkeeping: list[_Line] = []
    for line in lines:
        if line.is_said:
            after_erased = line.fingerprint in erased
            kept += [] if after_erased else [*bookkeeping, line]
            bookkeeping = []
        elif not after_erased and line.fingerprint not in erased:
            bookkeeping.append(line)
    kept += bookkeeping
    return Mask(offset, kept, is_doubtful or len(kept) < len(lines), after_erased)


def _lines(role: FileRole, cursor: Cursor, read: Blocks) -> list[_Line]:
    parser = PARSERS[role.form](role, cursor, lambda *damage: None)
    lines: list[_Line] = []

    def take() -> None:
        lines.extend(_Line(e.fingerprint, e.start, e.start + e.length, e.role is not None) for e in parser.entries)
        parser.entries.clear()

    first, skipped = divmod(cursor.position.offset, BLOCK_BYTES)
    for block in read(first):
        parser.feed(block[skipped:])
        skipped = 0
        take()
    parser.finish()
    take()
    return lines
