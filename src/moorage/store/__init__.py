"""The storage layer, which holds all of Moorage's SQL. `docs/storage.md` describes the tables."""

from moorage.core.errors import InvalidInput, MoorageError
from moorage.store.database import Database


def connect(
    target: str, *, create: bool = True, migrate: bool = True, schema: str | None = None, pool_size: int = 8
) -> Database:
    """Open the store at `target`, a path or a PostgreSQL URL. Create or upgrade it if needed."""
    from moorage.store import scrub
    from moorage.store.schema import ensure_current

    database = connect_as_it_is(target, create=create, schema=schema, pool_size=pool_size)
    try:
        ensure_current(database, create=create, migrate=migrate)
        scrub.catch_up(database)
    except BaseException:
        database.close()
        raise
    return database


def connect_if_current(target: str) -> Database | None:
    """Open an existing store without writing to it or waiting for a writer. Return None if it has another format."""
    from moorage.store.schema import FORMAT_VERSION

    database = connect_as_it_is(target, create=False, pool_size=1)
    is_current = False
    try:
        with database.read() as transaction:
            is_current = database.format_version(transaction) == FORMAT_VERSION
    finally:
        if not is_current:
            database.close()
    return database if is_current else None


def connect_as_it_is(target: str, *, create: bool, schema: str | None = None, pool_size: int = 8) -> Database:
    """Open a store without looking at its format."""
    return _connect_postgres(target, schema, pool_size) if "://" in target else _connect_sqlite(target, schema, create)


def _connect_sqlite(target: str, schema: str | None, create: bool) -> Database:
    from moorage.store.sqlite import SqliteDatabase

    if schema is not None or not target or "\0" in target:
        problem = "only a PostgreSQL store has a schema" if schema is not None else f"{target!r} is not a path"
        raise InvalidInput(problem, hint="Name a file, :memory:, or a postgresql:// URL.")
    return SqliteDatabase(target, create=create)


def _connect_postgres(url: str, schema: str | None, pool_size: int) -> Database:
    if not url.startswith(("postgresql://", "postgres://")):
        hint = "Name a file, :memory:, or a postgresql:// URL."
        raise InvalidInput(f"a store cannot be a {url.partition('://')[0]}:// URL", hint=hint)
    try:
        from moorage.store.postgres import PostgresDatabase
    except ImportError as error:
        hint = (
            "Install 'moorage[postgres] @ git+REPOSITORY_URL' with uv tool, pipx or pip, as you installed Moorage."
            " REPOSITORY_URL is the address of Moorage's git repository."
        )
        raise MoorageError(f"a PostgreSQL store needs psycopg ({error})", hint=hint) from None
    return PostgresDatabase(url, schema, pool_size)
