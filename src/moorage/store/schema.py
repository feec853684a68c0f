"""The migration of a store to the current format."""

from moorage.core.errors import NotFound, StorageError
from moorage.store import parser_versions
from moorage.store.database import NO_STORE_HINT, Database, Transaction
from moorage.store.migrations import format1, format1_fence, format2

MIGRATIONS = (format1.SCRIPT, format2.SCRIPT)
FORMAT_VERSION = len(MIGRATIONS)


def ensure_current(database: Database, *, create: bool, migrate: bool = True) -> int:
    """Bring a store to the current format, and return the format that it had, which is 0 if it did not exist."""
    with database.read() as transaction:
        version = stored_format(database, transaction)
    if version != FORMAT_VERSION:
        if not create and version == 0:
            raise NotFound(f"there is no store at {database.name}", hint=NO_STORE_HINT)
        if not migrate:
            raise StorageError(
                f"the store {database.name} has format {version}, and this Moorage needs format {FORMAT_VERSION}",
                hint="Run `moorage migrate` on it first. The store was left as it was.",
            )
        if database.member:
            hint = "Ask the store's owner to run `moorage migrate`."
            raise StorageError(f"the store {database.name} has the older format {version}", hint=hint)
        version = _migrate(database)
        if 0 < version < FORMAT_VERSION:
            import logging

            logging.getLogger("moorage").info("Migrated %s from format %d.", database.name, version)
    database.require_format(FORMAT_VERSION)
    return version


def stored_format(database: Database, transaction: Transaction) -> int:
    version = database.format_version(transaction)
    if version > FORMAT_VERSION:
        raise StorageError(
            f"the store {database.name} has format {version}, and this Moorage knows formats up to {FORMAT_VERSION}",
            hint="Upgrade Moorage. The store was left as it was.",
        )
    return version


def _migrate(database: Database) -> int:
    with database.write() as transaction:
        transaction.lock("format")
        # Asked again under the lock: another process may have got here first.
        first = stored_format(database, transaction)
        for version in range(first, FORMAT_VERSION):
            database.migrate(transaction, MIGRATIONS[version], version + 1)
        if first == 1:
            format1_fence.add(transaction)
        if first < FORMAT_VERSION:
            database.after_migration(transaction)
        if first == 0:  # a new store has no old history to read again
            parser_versions.mark_current(transaction, list(parser_versions.current()))
            transaction.execute("UPDATE erasing SET has_old_pages = 0")
    return first
