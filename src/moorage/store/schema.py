"""The migration of a store to the current format."""

from moorage.core.errors import NotFound, StorageError
from moorage.store import parser_versions
from moorage.store.database import Database, Transaction
from moorage.store.migrations import format1, format2

MIGRATIONS = (format1.SCRIPT, format2.SCRIPT)
FORMAT_VERSION = len(MIGRATIONS)


def ensure_current(database: Database, *, create: bool) -> None:
    with database.read() as transaction:
        if (version := _version(database, transaction)) == FORMAT_VERSION:
            return
    if not create and version == 0:
        raise NotFound(f"there is no store at {database.name}", hint="`moorage sync` with that store makes one.")
    with database.write() as transaction:
        transaction.lock("format")
        # Asked again under the lock: another process may have got here first.
        first = _version(database, transaction)
        for version in range(first, FORMAT_VERSION):
            database.migrate(transaction, MIGRATIONS[version], version + 1)
        if first == 0:  # a new store has no old history to read again
            parser_versions.mark_current(transaction, list(parser_versions.current()))


def _version(database: Database, transaction: Transaction) -> int:
    version = database.format_version(transaction)
    if version > FORMAT_VERSION:
        raise StorageError(
            f"the store {database.name} has format {version}, and this Moorage knows formats up to {FORMAT_VERSION}",
            hint="Upgrade Moorage. The store was left as it was.",
        )
    return version
