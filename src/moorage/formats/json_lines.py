"""Splitting bytes into JSON records, and recovering every whole record from a damaged line."""

import io
import json
import re
from collections.abc import Callable, Iterator

from msgspec import Struct

from moorage.core import codec, limits
from moorage.formats.values import Record

_BLANK = " \t\r\n\xef\xbb\xbf"  # with the bytes of a byte order mark
_RECORD_START = re.compile(r'\{[ \t]*"')
_SALVAGE_ATTEMPTS = 1_000  # each failed attempt can scan the whole line
_scan = json.JSONDecoder(strict=False, parse_int=str).raw_decode

LocatedRecord = tuple[int, int, int, Record]  # line number, start, length, record
OnDamage = Callable[[int, bytes, str], None]  # line number, the line, reason


class Position(Struct):
    """How far a file has been split into records. It is saved as part of the cursor."""

    offset: int = 0
    line: int = 1
    skipping: bool = False  # inside a line that is over the limit
    is_torn: bool = False  # inside a line that began with no record, so an object there may only be nested in one


class Splitter:
    """Splits a file into records, starting at `position`, and advances `position` past what it has handled."""

    def __init__(self, position: Position, is_record: Callable[[Record], bool], on_damage: OnDamage) -> None:
        self.position = position
        self._is_record = is_record
        self._on_damage = on_damage
        self._pending: list[bytes] = []
        self._pending_bytes = 0

    def feed(self, data: bytes) -> Iterator[LocatedRecord]:
        """Yield the records in the complete lines so far, and buffer the rest."""
        position, decode = self.position, codec.decode_strict
        # Only the byte \n ends a line: agents write U+2028 unescaped.
        lines = io.BytesIO(data).readlines()
        rest = lines.pop() if lines and not data.endswith(b"\n") else b""
        if lines and (self._pending or position.skipping):
            self._buffer(lines[0][:-1])
            lines[0], position.skipping = self._take_pending() + b"\n", False
        for line in lines:
            try:
                record = decode(line)
            except (ValueError, RecursionError):
                record = None
            length = len(line)
            if type(record) is dict and not position.is_torn:
                yield position.line, position.offset, length - 1, record
            else:
                if length > 1:
                    yield from self._recover(line[:-1])
                position.is_torn = False
            position.offset += length
            position.line += 1
        self._buffer(rest)

    def finish(self) -> Iterator[LocatedRecord]:
        """Yield the whole records in a last line that has no newline. Anything after them is left for a later sync."""
        line, position = self._take_pending(), self.position
        junk = line.partition(b"{")[0]
        if junk.decode("latin-1").strip(_BLANK):  # this cannot be the start of a record, whatever follows
            yield from self._recover(junk)
            line = line[len(junk) :]
            position.offset += len(junk)
            position.is_torn |= bool(junk.decode("latin-1").strip(_BLANK + "\0"))
        records, _ = self._salvage(line)
        start = position.offset
        for offset, length, record in records:
            if position.is_torn or line[position.offset - start : offset].decode("latin-1").strip(_BLANK):
                # After damage, an object at the end of the data may only be nested in a half-written record.
                return
            self._check_encoding(line[offset : offset + length])
            yield position.line, start + offset, length, record
            position.offset = start + offset + length

    def _buffer(self, data: bytes) -> None:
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

    def _recover(self, line: bytes) -> Iterator[LocatedRecord]:
        position = self.position
        records, junk = self._salvage(line)
        if junk:
            if not junk.strip("\0"):
                what = "zero bytes"
            else:
                what = "a torn record" if junk[0] == "{" else "not a JSON object"
            noun = "records" if len(records) > 1 else "record"
            outcome = f"recovered {len(records)} whole {noun}" if records else "kept, but not read"
            self._on_damage(position.line, line, f"{what} ({len(junk):,} bytes); {outcome}")
        elif records:
            self._check_encoding(line)
        for offset, length, record in records:
            yield position.line, position.offset + offset, length, record

    def _check_encoding(self, line: bytes) -> None:
        try:
            line.decode()
        except UnicodeDecodeError:
            self._on_damage(self.position.line, line, "not valid UTF-8; read with U+FFFD in place of the bad bytes")

    def _salvage(self, line: bytes) -> tuple[list[tuple[int, int, Record]], str]:
        """Return the records in a damaged line, each with its offset and length, and the text that is left over."""
        text = line.decode("latin-1")  # one character a byte, so that offsets agree
        records = []
        junk = ""
        consumed = search_from = failures = 0
        while failures < _SALVAGE_ATTEMPTS:
            match = _RECORD_START.search(text, search_from)
            if match is None:
                break
            start = match.start()
            try:
                end = _scan(text, start)[1]
                record = codec.decode(line[start:end])
            except (ValueError, RecursionError):
                search_from, failures = start + 1, failures + 1
                continue
            search_from = end
            gap = text[consumed:start].strip(_BLANK)
            is_at_start = not gap.strip("\0") and not (self.position.is_torn and consumed == 0)
            if is_at_start or (self._is_record(record) and text[end : end + 1] not in (",", "]", "}")):
                records.append((start, end - start, record))
                junk, consumed = junk + gap, end
        return records, junk + text[consumed:].strip(_BLANK)
