"""The list of backups that were made of a store. An erasure does not reach them, so it has to report them."""

import os
from contextlib import suppress
from pathlib import Path

from moorage.core.errors import Refused, StorageError
from moorage.platform.files import TEMPORARY_PREFIX, temporary_files
from moorage.store import machines
from moorage.store.database import Database, Transaction


def record_backup(database: Database, path: Path) -> None:
    """Record a backup's path. A failure is ignored, since a read-only store can still be backed up."""
    with suppress(StorageError, Refused), database.waiting_briefly(), database.write() as transaction:
        row = machines.own_name(transaction), os.fsencode(path.absolute())
        transaction.insert("backups", ("machine", "path"), [row], "ON CONFLICT DO NOTHING")


def record_backup_folder(database: Database, folder: Path) -> None:
    """Record where a backup is about to be written, so that the leftovers of a killed one can be found."""
    with database.read() as transaction:
        is_known = folder.absolute() in _folders(transaction)
    if not is_known:
        record_backup(database, folder / TEMPORARY_PREFIX)


def unfinished(database: Database, transaction: Transaction) -> list[str]:
    """Return what a killed backup, export or repair has left behind."""
    folders = _folders(transaction) | {path.parent for path in database.files()}
    return sorted(str(path) for folder in folders for path in temporary_files(folder))


def _folders(transaction: Transaction) -> set[Path]:
    rows = transaction.rows("SELECT path FROM backups WHERE machine = ?", machines.own_name(transaction))
    return {Path(os.fsdecode(path)).parent for (path,) in rows}


def remaining(transaction: Transaction) -> list[str]:
    """Return the paths of the backups that still exist where they were made."""
    rows = transaction.rows("SELECT path FROM backups WHERE machine = ? ORDER BY path", machines.own_name(transaction))
    return list(filter(os.path.isfile, (os.fsdecode(row[0]) for row in rows)))
