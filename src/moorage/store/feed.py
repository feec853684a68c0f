"""The feed of commits and erasures."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from xxhash import xxh32_intdigest

from moorage.store.database import Database, Row, Transaction, insert_sql, typed_rows

_COLUMNS = ("kind", "session", "id", "owner", "first_seq", "last_seq", "at")
_ADD = insert_sql("changes", _COLUMNS, 1, "")


class FeedRow(Struct, gc=False):
    cursor: int
    kind: Literal["commit", "erasure", "retraction"]
    session: int
    session_id: str | None  # None for the store-wide state
    user: str | None
    first_seq: int
    last_seq: int
    at: int


def add(transaction: Transaction, *change: object) -> None:
    """Add one change, given as the values of `_COLUMNS`."""
    transaction.send(_ADD, *change)
    transaction.announce()


def add_many(transaction: Transaction, changes: Sequence[Row]) -> None:
    transaction.insert("changes", _COLUMNS, changes)
    transaction.announce()


def after(
    database: Database, transaction: Transaction, cursor: int, limit: int, owner: str | None = None
) -> list[FeedRow]:
    """Return the published changes after a cursor, oldest first."""
    order = database.feed_order
    owner_filter, parameters = (
        ("AND (owner = ? OR session = ?)", [owner, _erased_user(owner)]) if owner is not None else ("", [])
    )
    return typed_rows(
        FeedRow,
        transaction,
        f"SELECT {order}, {', '.join(_COLUMNS)} FROM changes WHERE {order} > ? {owner_filter} ORDER BY {order} LIMIT ?",
        *(cursor, *parameters, limit),
    )


def pruned_to(transaction: Transaction) -> int:
    """Return the cursor up to which changes have been pruned. A reader that is before it has missed some."""
    return int(transaction.value("SELECT pruned_to FROM indexed"))


def anonymise(transaction: Transaction, user: str, now: int) -> None:
    """Take a user's name and their sessions' ids out of the feed, and tell its readers that something was erased."""
    transaction.lock("feed")
    transaction.execute("UPDATE changes SET owner = NULL, id = NULL WHERE owner = ?", user)
    add(transaction, "erasure", _erased_user(user), None, None, 0, 0, now)


def _erased_user(user: str) -> int:
    """Return what stands for a session in the change that erases a user, so that their own followers find it."""
    return -1 - xxh32_intdigest(user.encode(errors="surrogatepass"))


def users_after(database: Database, transaction: Transaction, cursor: int) -> set[str | None] | None:
    """Return the users whose sessions have changed since a cursor, or None if one of them has been erased."""
    sql = f"SELECT DISTINCT owner, session < 0 FROM changes WHERE {database.feed_order} > ?"
    rows = transaction.rows(sql, cursor)
    return None if any(is_erased for _, is_erased in rows) else {user for user, _ in rows}


def end(database: Database, transaction: Transaction) -> int:
    if transaction.member:  # who sees only some of the changes
        return int(transaction.value("SELECT feed_end()"))
    return int(transaction.value(f"SELECT coalesce(max({database.feed_order}), 0) FROM changes"))


def indexed_to(transaction: Transaction) -> int:
    """Return the cursor up to which library entries are in the search index."""
    return int(transaction.value("SELECT own_indexed_to()" if transaction.member else "SELECT position FROM indexed"))


class SessionSeqs(Struct, gc=False):
    """A session's entries from one seq to another, both included."""

    session: int
    first_seq: int
    last_seq: int


def pruned_unindexed(transaction: Transaction, limit: int) -> list[SessionSeqs]:
    """Return sessions whose changes were pruned before they were indexed, each with its first and last such seq."""
    sql = (
        "SELECT session, first_unindexed, last_unindexed FROM pruned_changes WHERE first_unindexed IS NOT NULL LIMIT ?"
    )
    return typed_rows(SessionSeqs, transaction, sql, limit)


def mark_pruned_indexed(transaction: Transaction, sessions: list[int]) -> None:
    transaction.execute("DELETE FROM pruned_changes WHERE session = ANY(?) AND has_retraction = 0", sessions)
    transaction.execute("UPDATE pruned_changes SET first_unindexed = NULL WHERE session = ANY(?)", sessions)


def unindexed_from(database: Database, transaction: Transaction, sessions: list[int]) -> dict[int, int]:
    """Return the first unindexed seq of each of these sessions that has commits waiting to be indexed."""
    later = f"({database.feed_order} IS NULL OR {database.feed_order} > ?) AND kind = 'commit'"
    sql = f"SELECT session, min(first_seq) FROM changes WHERE {later} AND session = ANY(?) GROUP BY session"
    if not sessions:
        return {}
    pruned = (
        "SELECT session, first_unindexed FROM pruned_changes WHERE session = ANY(?) AND first_unindexed IS NOT NULL"
    )
    return dict([*transaction.rows(sql, indexed_to(transaction), sessions), *transaction.rows(pruned, sessions)])


def mark_indexed(transaction: Transaction, cursor: int) -> None:
    transaction.execute(
        "SELECT mark_own_indexed(?)" if transaction.member else "UPDATE indexed SET position = ?", cursor
    )


def library_sessions(transaction: Transaction, keys: list[int]) -> set[int]:
    """Return those of these sessions that the library writes, and that this connection may index."""
    sql = "SELECT key, owner FROM sessions WHERE key = ANY(?) AND kept_by = 'library'"
    return {key for key, owner in transaction.rows(sql, keys) if transaction.member in (None, owner)}
