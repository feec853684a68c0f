"""Keeping erased lines out. A file that holds any is kept as a partial generation: only its other messages, in place.

Bookkeeping and summaries repeat what was said before them, so none of those is kept from such a file.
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
    is_message: bool


class Mask(Struct):
    """Which records to keep, of those from `offset` on."""

    offset: int
    kept: list[_Line]
    hides_any: bool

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
    offset = cursor.position.offset
    lines, end = _lines(role, cursor, read)
    with database.read() as transaction:
        erased = marks.among(transaction, role.session, [line.fingerprint for line in lines])
        # With no message to go by, it may be the start of an erased session, or of a copy of one.
        is_doubtful = (offset, cursor.tip, role.side) == (0, None, None) and (
            cursor.position.offset < end or bool(marks.last_seqs(transaction, [role.session]))
        )
    # A record can hold several entries.
    tainted = {line.start for line in lines if line.fingerprint in erased or not line.is_message}
    kept = [line for line in lines if line.start not in tainted]
    return Mask(offset, kept, is_doubtful or bool(erased))


def _lines(role: FileRole, cursor: Cursor, read: Blocks) -> tuple[list[_Line], int]:
    """And where the file ends."""
    parser = PARSERS[role.form](role, cursor, lambda *damage: None)
    lines: list[_Line] = []

    def take() -> None:
        for e in parser.entries:
            lines.append(_Line(e.fingerprint, e.start, e.start + e.length, e.role is not None and e.kind == "message"))
        parser.entries.clear()

    end = cursor.position.offset
    for block in read(end // BLOCK_BYTES):
        parser.feed(block := block[end % BLOCK_BYTES :])
        end += len(block)
        take()
    parser.finish()
    take()
    return lines, end
