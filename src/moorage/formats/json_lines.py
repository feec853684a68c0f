"""Cutting bytes into JSON records, and getting every whole record out of a damaged line."""

import json
import re
from collections.abc import Callable, Iterator

from msgspec import Struct

from moorage.core import codec, limits
from moorage.formats.values import Record

_BLANK = " \t\r\n\xef\xbb\xbf"  # with the bytes of a byte order mark
_RECORD_START = re.compile(r'\{[ \t]*"')
_SALVAGE_ATTEMPTS = 1_000  # each failed one can scan the whole line
_scan = json.JSONDecoder(strict=False, parse_int=str).raw_decode

Located = tuple[int, int, int, Record]  # line number, start, length, record
OnDamage = Callable[[int, bytes, str], None]  # line number, the line, reason


class Position(Struct):
    """How far a file has been cut."""

    offset: int = 0
    line: int = 1
    skipping: bool = False  # inside a line that is over the limit
    is_torn: bool = False  # inside a line that began with no record, so an object there may only be nested in one


class Splitter:
    """Is fed a file from `position` on, and moves `position` past all that it has dealt with."""

    def __init__(self, position: Position, is_record: Callable[[Record], bool], on_damage: OnDamage) -> None:
        self.position = position
        self._is_record = is_record
        self._on_damage = on_damage
        self._pending: list[bytes] = []
        self._pending_bytes = 0

    def feed(self, data: bytes) -> Iterator[Located]:
        position, decode = self.position, codec.decode_strict
        # Only the byte \n ends a line: agents write U+2028 unescaped.
        lines = _split(data)
        rest = lines.pop()
        if lines and (self._pending or position.skipping):
            self._hold(lines[0])
            lines[0], position.skipping = self._take_pending(), False
        for line in lines:
            try:
                record = decode(line)
            except (ValueError, RecursionError):
                record = None
            if type(record) is dict and not position.is_torn:
                yield position.line, position.offset, len(line), record
            elif line:
                yield from self._damaged(line)
            position.offset += len(line) + 1
            position.line += 1
            position.is_torn = False
        self._hold(rest)

    def finish(self) -> Iterator[Located]:
        """The whole records in a last line that has no newline. Anything after them is waited for."""
        line, position = self._take_pending(), self.position
        junk = line.partition(b"{")[0]
        if junk.decode("latin-1").strip(_BLANK):  # no record starts so, however much more of it comes
            yield from self._damaged(junk)
            line, position.offset = line[len(junk) :], position.offset + len(junk)
            position.is_torn |= bool(junk.decode("latin-1").strip(_BLANK + "\0"))
        found, _ = self._salvage(line)
        start = position.offset
        for at, length, record in found:
            if position.is_torn or line[position.offset - start : at].decode("latin-1").strip(_BLANK):
                # Behind damage, an object that closes the data so far may only be nested in a half-written record.
                return
            self._check_encoding(line[at : at + length])
            yield position.line, start + at, length, record
            position.offset = start + at + length

    def _hold(self, data: bytes) -> None:
        position = self.position
        self._pending_bytes += len(data)
        if not position.skipping and self._pending_bytes > limits.LINE_BYTES:
            reason = f"longer than the limit of {limits.LINE_BYTES >> 20} MiB; its bytes are kept, but not read"
            self._on_damage(position.line, (self._pending or [data])[0][:1024], reason)
            position.skipping = True
        if position.skipping:
            position.offset += self._pending_bytes
            self._pending, self._pending_bytes = [], 0
        elif data:
            self._pending.append(data)

    def _take_pending(self) -> bytes:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        return b"".join(pending)

    def _damaged(self, line: bytes) -> Iterator[Located]:
        position = self.position
        found, junk = self._salvage(line)
        if junk:
            what = "zero bytes" if not junk.strip("\0") else "a torn record" if junk[0] == "{" else "not a JSON object"
            outcome = f"recovered {len(found)} whole record{'s' * (len(found) > 1)}" if found else "kept, but not read"
            self._on_damage(position.line, line, f"{what} ({len(junk):,} bytes); {outcome}")
        elif found:
            self._check_encoding(line)
        for at, length, record in found:
            yield position.line, position.offset + at, length, record

    def _check_encoding(self, line: bytes) -> None:
        try:
            line.decode()
        except UnicodeDecodeError:
            self._on_damage(self.position.line, line, "not valid UTF-8; read with U+FFFD in place of the bad bytes")

    def _salvage(self, line: bytes) -> tuple[list[tuple[int, int, Record]], str]:
        """The records in a line, each with its offset and length, and whatever else was there."""
        text = line.decode("latin-1")  # one character a byte, so that offsets agree
        found = []
        junk, taken, resume, failures = "", 0, 0, 0
        while (match := _RECORD_START.search(text, resume)) and failures < _SALVAGE_ATTEMPTS:
            start = match.start()
            try:
                end = _scan(text, start)[1]
                record = codec.decode(line[start:end])
            except (ValueError, RecursionError):
                resume, failures = start + 1, failures + 1
                continue
            resume = end
            gap = text[taken:start].strip(_BLANK)
            is_at_start = not gap.strip("\0") and not (self.position.is_torn and taken == 0)
            if is_at_start or (self._is_record(record) and text[end : end + 1] not in (",", "]", "}")):
                found.append((start, end - start, record))
                junk, taken = junk + gap, end
        return found, junk + text[taken:].strip(_BLANK)


def _split(data: bytes) -> list[bytes]:
    """As data.split(b"\\n"), which looks at a byte at a time where find uses memchr: slow for long lines."""
    lines, start = [], 0
    while (end := data.find(b"\n", start)) >= 0:
        lines.append(data[start:end])
        start = end + 1
    return [*lines, data[start:]]
