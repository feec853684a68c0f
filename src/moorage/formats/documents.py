"""Reading files that are loaded whole: JSON documents, text files, and agents' settings."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from moorage.core import codec, limits
from moorage.formats.values import Record, as_dict
from moorage.platform import descriptors

_MARKER_WITHIN = 1000  # bytes from the start


def read_json(path: Path, marker: bytes, *, is_expected: bool) -> Record:
    """Parse a JSON document, and raise ValueError if it is damaged.

    Return an empty dict for a file that has no `marker` near its start, unless such a document `is_expected` there.
    """
    with _open(path) as file:
        start = file.read(_MARKER_WITHIN)
        if not start.strip() or not (is_expected or marker.decode() in codec.as_text(start)):
            return {}
        data = start + _read_rest(file, path)
    try:
        return as_dict(codec.decode(codec.as_text(data)))
    except ValueError:
        raise ValueError(f"not a whole JSON document ({path.name}); not kept") from None


def read_text(path: Path) -> str:
    with _open(path) as file:
        return codec.as_text(_read_rest(file, path))


def read_lines(path: Path) -> tuple[list[Record], int | None]:
    """Parse a whole file of JSON lines. Return its records, and the number of its first damaged line, if any."""
    records, damaged = [], None
    lines = read_text(path).split("\n")
    for number, line in enumerate(lines, 1):
        try:
            records += [as_dict(codec.decode(line))] if line.strip() else []
        except ValueError:
            if number < len(lines):  # the last line may still be being written
                damaged = damaged or number
    return records, damaged


def read_settings(path: Path) -> Record:
    """Parse a JSON file of an agent's. One that is missing or damaged counts as empty."""
    with suppress(OSError, ValueError):
        return read_json(path, b"", is_expected=True)
    return {}


def wal_path(database: Path) -> Path:
    """Return the path of a SQLite database's write-ahead log."""
    return Path(f"{os.path.realpath(database)}-wal")


def _open(path: Path) -> BinaryIO:
    return open(descriptors.open_to_read(path), "rb")


def _read_rest(file: BinaryIO, path: Path) -> bytes:
    if os.fstat(file.fileno()).st_size > limits.DOCUMENT_BYTES:
        raise ValueError(f"too large a document ({path.name}); not kept")
    return file.read()
