"""A copy of a whole store, as one SQLite file, whichever back end it is from."""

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
from moorage.store import backups, checks, entry_writer, sessions, tables
from moorage.store.database import Database
from moorage.store.session_batches import ProgressCallback

_INDEXED_AT_ONCE = 50


class Copied(Struct):
    sessions: int
    entries: int


def back_up(database: Database, path: Path, shown: ProgressCallback, *, verifies: bool = True) -> Copied:
    """It is there only once it is whole, and has been read back."""
    if os.path.lexists(path):
        raise Refused(f"{path} is there already", hint="Nothing was written. Name a new file.")
    if not path.parent.is_dir():
        raise NotFound(f"there is no folder {path.parent}", hint="Make it, or name another.")
    backups.record_backup_folder(database, path.parent)
    with scratch_file(path.parent) as staged:
        if not database.snapshot(str(staged)):
            with closing(store.connect(str(staged))) as new:
                copy(database, new, shown)
        with closing(store.connect(str(staged), create=False)) as new:
            if verifies and (problems := integrity.check(new, shown, deeply=False).problems):
                raise Damaged(f"the copy is not sound, and was not kept: {problems[0].what}")
            copied = _size(new)
        move_into_place(staged, path)
    backups.record_backup(database, path)
    return copied


def copy(source: Database, target: Database, shown: ProgressCallback) -> Copied:
    """Fill an empty store from one view of another, all at once or not at all."""
    with source.read() as theirs, target.write() as ours:
        tables.clear_for_load(target, ours, tables.layout())
        for table, columns in tables.layout().items():
            tables.fill(ours, table, columns, tables.read(source, theirs, table))
        if tables.counts(ours) != tables.counts(theirs):
            raise StorageError(f"not every row of {source.name} reached {target.name}", hint="Nothing was kept.")
        tables.finish(target, ours, tables.layout())
        keys = checks.session_keys(ours)
        for start in range(0, len(keys), _INDEXED_AT_ONCE):
            shown(start, len(keys))
            entry_writer.rebuild_indexes(
                target, ours, list(sessions.by_keys(ours, keys[start : start + _INDEXED_AT_ONCE]).values())
            )
    return _size(target)


@contextmanager
def scratch_file(folder: Path) -> Iterator[Path]:
    """An empty one, in a private folder that goes with all that SQLite puts beside it."""
    try:
        make_folder(folder)
        scratch = TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=folder)
    except OSError as error:
        raise MoorageError(f"cannot write in {folder}: {error.strerror}", hint="Nothing was changed.") from None
    with scratch:
        (path := Path(scratch.name, "store.db")).touch(0o600)
        yield path


def _size(database: Database) -> Copied:
    with database.read() as transaction:
        return Copied(sessions.count(transaction, Filters(), everything=True), tables.counts(transaction)["entries"])
