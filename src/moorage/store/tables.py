"""A whole store as plain rows, which are the same on every backend. The indexes are not among them."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import islice

from moorage.core.errors import Refused
from moorage.store import feed, members, schema
from moorage.store.database import Database, Row, Transaction
from moorage.store.filters import IS_CONVERSATION
from moorage.store.sqlite import SqliteDatabase

Layout = dict[str, dict[str, type]]  # each table's columns, and what they hold

_TYPES = {"INTEGER": int, "BIGINT": int, "TEXT": str, "BLOB": bytes}
_ROWS_AT_ONCE = 256
_LOCK_COLUMNS = ("lock_token", "lock_holder", "lock_until")  # columns of `sessions`
_INDEX_TABLES = (
    "vectors",
    "embedded",
    "tool_calls",
    "file_calls",
    "search_checksums",
    "search_purges",
    "search_leftovers",
)
LEFT_OUT = (*_INDEX_TABLES, "turns")


@cache
def layout(version: int = schema.FORMAT_VERSION) -> Layout:
    with closing(new_file(":memory:", version)) as database, database.read() as transaction:
        sql = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT LIKE 'sqlite%'"
        columns = "SELECT name, type FROM pragma_table_info(?)"
        return {
            table: {name: _TYPES[kind] for name, kind in transaction.rows(columns, table)}
            for (table,) in sorted(transaction.rows(sql))
            if table not in LEFT_OUT
        }


def new_file(path: str, version: int = schema.FORMAT_VERSION) -> Database:
    """Create an empty SQLite store of that format."""
    database = SqliteDatabase(path, create=True)
    with database.write() as transaction:
        for number, script in enumerate(schema.MIGRATIONS[:version], 1):
            database.migrate(transaction, script, number)
    return database


def existing_file(path: str) -> Database:
    """Open a SQLite store as it is, without migrating it or writing to it."""
    return SqliteDatabase(path, create=False)


def read(database: Database, transaction: Transaction, table: str) -> Iterator[Row]:
    members.refuse(transaction, "copy the whole store")
    columns = list(layout()[table])
    if table == "changes":  # a cursor into the feed has to mean the same afterwards
        order = database.feed_order
        later = f"{feed.end(database, transaction)} + row_number() OVER (PARTITION BY {order} IS NULL ORDER BY key)"
        columns[:2] = [f"coalesce({order}, {later})"] * 2
    elif table == "sessions":
        columns = ["NULL" if name in _LOCK_COLUMNS else name for name in columns]
    return transaction.stream(f"SELECT {', '.join(columns)} FROM {table}")


def counts(transaction: Transaction) -> dict[str, int]:
    return {table: transaction.value(f"SELECT count(*) FROM {table}") for table in layout()}


def clear_for_load(database: Database, transaction: Transaction, tables: Iterable[str]) -> None:
    """Empty a store that has no history or runs, for the caller to fill in this transaction."""
    transaction.lock("import")
    used = " UNION ALL ".join(f"SELECT 1 FROM {table}" for table in ("runs", "ledger", "state", "erased_sessions"))
    if transaction.value(f"SELECT 1 FROM sessions s WHERE {IS_CONVERSATION} UNION ALL {used} LIMIT 1"):
        hint = "Nothing was changed. Name a new one with --store; or move this away, and load before any other command."
        raise Refused(
            f"the store {database.name} has history or runs already, and only an empty one can be loaded", hint=hint
        )
    for table in tables:
        transaction.execute(f"DELETE FROM {table}")


def fill(transaction: Transaction, table: str, columns: Iterable[str], rows: Iterable[Row], conflict: str = "") -> None:
    names, remaining = list(columns), iter(rows)
    while batch := list(islice(remaining, _ROWS_AT_ONCE)):
        transaction.insert(table, names, batch, conflict)


def finish(database: Database, transaction: Transaction, tables: Layout) -> None:
    """Complete a load, so that no key is used twice. The caller then has to index every entry."""
    erased = "SELECT max(last_key) AS key FROM erasing UNION ALL SELECT max(session) FROM changes"
    for table in (table for table, columns in tables.items() if "key" in columns):
        used = f"SELECT max(key) AS key FROM {table}"
        if table == "sessions":
            used += f" UNION ALL {erased}"
        transaction.advance_keys_past(table, transaction.value(f"SELECT coalesce(max(key), 0) FROM ({used}) AS used"))
    if "pruned_changes" in tables:  # format 1 has no such table
        transaction.execute("UPDATE pruned_changes SET first_unindexed = NULL")
    feed.mark_indexed(transaction, feed.end(database, transaction))
