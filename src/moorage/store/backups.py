"""The copies that have been made of a store, which an erasure does not reach."""

import os
from contextlib import suppress
from pathlib import Path

from moorage.config import machine_name
from moorage.errors import StorageError
from moorage.store.database import Database, Transaction


def note(database: Database, path: Path) -> None:
    """A store that cannot be written can still be copied."""
    with suppress(StorageError), database.write() as transaction:
        row = machine_name(), os.fsencode(path.absolute())
        transaction.insert("backups", ("machine", "path"), [row], "ON CONFLICT DO NOTHING")


def remaining(transaction: Transaction) -> list[str]:
    """Those that are still where they were made."""
    rows = transaction.rows("SELECT path FROM backups WHERE machine = ? ORDER BY path", machine_name())
    return list(filter(os.path.isfile, (os.fsdecode(row[0]) for row in rows)))
