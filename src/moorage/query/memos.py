"""What a slow reading of a store found, saved so that the next can skip the sessions that have not changed.

A memo holds only hashes and positions. If it is lost or cannot be written, the next reading is only slower.
"""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from moorage.formats.values import digest
from moorage.platform.files import make_folder, replace_file
from moorage.store.database import Database

FOLDER = "memos"

_T = TypeVar("_T")


def path_of(home: Path, database: Database, name: str) -> Path | None:
    """Return where one kind of memo about a store is kept, or None if Moorage has no folder to keep it in."""
    is_lasting = database.name != ":memory:" and home.is_dir()
    return home / FOLDER / f"{name}-{digest(ascii(database.identity)) + 2**63:016x}" if is_lasting else None


def load(path: Path | None, shape: type[_T]) -> _T | None:
    with suppress(OSError, ValueError):
        if path:
            return msgspec.msgpack.decode(path.read_bytes(), type=shape)
    return None


def save(path: Path | None, memo: object) -> None:
    with suppress(OSError):
        if path:
            make_folder(path.parent)
            replace_file(path, [msgspec.msgpack.encode(memo)])
