"""Writes to a session's columns, which are spread over several tables.

`sessions` has a session's identity, and everything that each commit checks or changes, so that an append touches only
one row. Each other concern has a table of its own, in which a session has at most one row.
"""

from collections.abc import Sequence

from moorage.store.database import Row, Transaction, upsert

DETAIL_TABLES = {
    "session_places": ("machine", "cwd", "project", "checkout", "remote", "likely_remote", "branches", "pull_requests"),
    "titles": ("user_title", "title", "title_rank", "title_at", "summary", "summary_seq", "prompt"),
    "session_sharing": ("family", "is_prefix", "origin", "origin_kind", "base_id", "base_bytes", "echo_key"),
}
_DETAIL_COLUMNS = {column for columns in DETAIL_TABLES.values() for column in columns}

# Follows `FROM sessions s`, so that a query can name the columns of the other tables without a prefix.
JOIN_DETAILS = " ".join(f"LEFT JOIN {table} ON {table}.session = s.key" for table in DETAIL_TABLES)


def save(transaction: Transaction, columns: Sequence[str], rows: Sequence[Row]) -> None:
    """Insert or overwrite those columns of some sessions. The first column is `key`."""
    own = [index for index, column in enumerate(columns) if column not in _DETAIL_COLUMNS]
    upsert(
        transaction, "sessions", [columns[index] for index in own], [tuple(row[index] for index in own) for row in rows]
    )
    _save_details(transaction, columns, rows)


def update(transaction: Transaction, key: int, **values: object) -> None:
    """Set some columns of a session that exists."""
    if own := {column: value for column, value in values.items() if column not in _DETAIL_COLUMNS}:
        assignments = ", ".join(f"{column} = ?" for column in own)
        transaction.execute(f"UPDATE sessions SET {assignments} WHERE key = ?", *own.values(), key)
    # The lock keeps an erasure from deleting the session meanwhile, which would leave these values behind.
    if len(own) < len(values) and transaction.value(
        f"SELECT 1 FROM sessions WHERE key = ?{transaction.for_update}", key
    ):
        _save_details(transaction, ("key", *values), [(key, *values.values())])


def delete(transaction: Transaction, keys: list[int]) -> None:
    transaction.execute("DELETE FROM sessions WHERE key = ANY(?)", keys)
    for table in (*DETAIL_TABLES, "leases", "embedded", "pruned_changes"):
        transaction.execute(f"DELETE FROM {table} WHERE session = ANY(?)", keys)


def _save_details(transaction: Transaction, columns: Sequence[str], rows: Sequence[Row]) -> None:
    for table, table_columns in DETAIL_TABLES.items():
        if positions := [index for index, column in enumerate(columns) if column in table_columns]:
            names = ("session", *(columns[index] for index in positions))
            values = [(row[0], *(row[index] for index in positions)) for row in rows]
            upsert(transaction, table, names, values, only_if_changed=True)
