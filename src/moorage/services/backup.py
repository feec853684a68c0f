"""Backing up a whole store, from either back end, as one SQLite file."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from moorage import store
from moorage.core.errors import Damaged, MoorageError, NotFound, Refused, StorageError
from moorage.core.model import Filters
from moorage.platform.files import TEMPORARY_PREFIX, make_folder, move_into_place
from moorage.services import integrity
from moorage.store import backups, checks, entry_writer, members, sessions, tables, vectors
from moorage.store.database import Database
from moorage.store.session_batches import ProgressCallback

_INDEXED_AT_ONCE = 50


class CopyCounts(Struct):
    sessions: int
    entries: int


def back_up(database: Database, path: Path, on_progress: ProgressCallback, *, verifies: bool = True) -> CopyCounts:
    """Write a backup. The file appears at `path` only once it is complete and has been read back."""
    if os.path.lexists(path):
        raise Refused(f"{path} is there already", hint="Nothing was written. Name a new file.")
    if not path.parent.is_dir():
        raise NotFound(f"there is no folder {path.parent}", hint="Make it, or name another.")
    with database.read() as transaction:
        members.refuse(transaction, "back up the whole store")
    backups.record_backup_folder(database, path.parent)
    with scratch_file(path.parent) as staged:
        if not database.snapshot(str(staged)):
            with closing(store.connect(str(staged))) as new:
                copy(database, new, on_progress)
        with closing(store.connect(str(staged), create=False)) as new:
            problems = integrity.check(new, on_progress, checks_derived=False).problems if verifies else []
            if problems:
                raise Damaged(f"the copy is not sound, and was not kept: {problems[0].what}")
            copied = _size(new)
        move_into_place(staged, path)
    backups.record_backup(database, path)
    return copied


def copy(source: Database, target: Database, on_progress: ProgressCallback) -> CopyCounts:
    """Fill an empty store from a consistent view of another, in one transaction."""
    with source.read() as reading, target.write() as writing:
        tables.clear_for_load(target, writing, tables.layout())
        for table, columns in tables.layout().items():
            tables.fill(writing, table, columns, tables.read(source, reading, table))
        if tables.counts(writing) != tables.counts(reading):
            raise StorageError(f"not every row of {source.name} reached {target.name}", hint="Nothing was kept.")
        tables.finish(target, writing, tables.layout())
        vectors.turn_off(writing)  # the vectors are not copied, and the target may be a server without pgvector
        keys = checks.session_keys(writing)
        for start in range(0, len(keys), _INDEXED_AT_ONCE):
            on_progress(start, len(keys))
            entry_writer.rebuild_indexes(
                target, writing, list(sessions.by_keys(writing, keys[start : start + _INDEXED_AT_ONCE]).values())
            )
    return _size(target)


@contextmanager
def scratch_file(folder: Path) -> Iterator[Path]:
    """Yield an empty file in a private folder, which is removed afterwards with SQLite's side files."""
    try:
        make_folder(folder)
        scratch = TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=folder)
    except OSError as error:
        raise MoorageError(f"cannot write in {folder}: {error.strerror}", hint="Nothing was changed.") from None
    with scratch:
        path = Path(scratch.name, "store.db")
        path.touch(0o600)
        yield path


def _size(database: Database) -> CopyCounts:
    with database.read() as transaction:
        return CopyCounts(
            sessions.count(transaction, Filters(), everything=True), tables.counts(transaction)["entries"]
        )
