"""The few parts of FTS5's own records that an erasure reads. See section 9 of https://sqlite.org/fts5.html."""

from msgspec import Struct

# These give the ids of the rows of `search_data`.
STRUCTURE_ID = 10
_SEGMENT_SHIFT = 37
FIRST_TOMBSTONE_ID = 2**16 << _SEGMENT_SHIFT

COOKIE_BYTES = 4  # the structure starts with a counter of changes to the settings
_WITH_ORIGINS = b"\xff\0\0\1"
_NUMBERS_PER_SEGMENT = 8


class Segment(Struct, frozen=True):
    origins: range  # each row has an origin, in `search_docsize`, and is in the segments that cover that
    record: bytes


class Structure(Struct, frozen=True):
    """The record that lists the index's segments."""

    start: bytes
    write_counter: bytes
    segments: list[Segment]

    def with_only(self, segments: list[Segment]) -> bytes:
        """Return a record that has just these few segments, on one level."""
        count, records = bytes([len(segments)]), b"".join(segment.record for segment in segments)
        return self.start + b"\1" + count + self.write_counter + b"\0" + count + records


def parse_structure(record: bytes) -> Structure | None:
    if record[COOKIE_BYTES:8] != _WITH_ORIGINS:
        return None
    (levels, _), counter_start = _read_varints(record, 8, 2)
    _, place = read_varint(record, counter_start)
    structure = Structure(record[:8], record[counter_start:place], [])
    for _ in range(levels):
        (_, count), place = _read_varints(record, place, 2)
        for _ in range(count):
            numbers, end = _read_varints(record, place, _NUMBERS_PER_SEGMENT)
            structure.segments.append(Segment(range(numbers[3], numbers[4] + 1), record[place:end]))
            place = end
    return structure if place == len(record) else None


def read_varint(data: bytes, start: int = 0) -> tuple[int, int]:
    """Return the number that starts there, and where it ends."""
    number = 0
    for place in range(start, len(data)):
        number = number << 7 | data[place] & 0x7F
        if data[place] < 0x80:
            return number, place + 1
    return number, len(data)


def _read_varints(data: bytes, place: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        number, place = read_varint(data, place)
        numbers.append(number)
    return numbers, place
