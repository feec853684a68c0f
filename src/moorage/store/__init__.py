"""The store. All SQL lives here; `docs/storage.md` describes the tables."""

from moorage.errors import InvalidInput
from moorage.store.database import Database


def connect(target: str, *, create: bool = True) -> Database:
    """Open the store at `target`, making or upgrading it if need be."""
    if "://" in target:
        raise InvalidInput("the store must be the path of a SQLite file, not a URL")
    from moorage.store import schema
    from moorage.store.sqlite import SqliteDatabase

    database = SqliteDatabase(target, create=create)
    try:
        schema.ensure_current(database)
    except BaseException:
        database.close()
        raise
    return database
