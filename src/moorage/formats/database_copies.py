"""Temporary copies of an agent's database that is in use on the other side of WSL.

Its locks cannot be seen from here, so SQLite would think itself alone, and reset the agent's log.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from moorage.formats.documents import wal_path
from moorage.platform import files, paths

_TRIES = 3

_kept = ContextVar[tuple[ExitStack, dict[Path, Path]] | None]("kept copies", default=None)


@contextmanager
def keeping_copies() -> Iterator[None]:
    """Copy each database only once within this block. One sync can open it for each of many sessions."""
    with ExitStack() as stack:
        stack.callback(_kept.reset, _kept.set((stack, {})))
        yield


@contextmanager
def copied(database: Path) -> Iterator[Path]:
    """Yield the path of a copy, with its log. Raise ValueError if the agent never pauses for long enough."""
    with ExitStack() as own_stack:
        stack, copies = _kept.get() or (own_stack, {})
        if database not in copies:
            copies[database] = stack.enter_context(_new_copy(database))
        yield copies[database]


@contextmanager
def _new_copy(database: Path) -> Iterator[Path]:
    import shutil
    import tempfile

    originals = (database, wal_path(database))
    home = paths.moorage_folders()[0]  # which is private, and where `doctor` finds what a kill has left
    files.make_folder(home)
    with tempfile.TemporaryDirectory(prefix=files.TEMPORARY_PREFIX, dir=home) as folder:
        for _ in range(_TRIES):
            before = list(map(_version, originals))
            for original, name in zip(originals, ("copy", "copy-wal"), strict=True):
                shutil.copyfile(original, Path(folder, name))
            if before == list(map(_version, originals)):
                yield Path(folder, "copy")
                return
    raise ValueError("a database that kept changing while it was copied; the next sync tries again")


def _version(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns
