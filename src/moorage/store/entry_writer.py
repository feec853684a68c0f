"""The one place where entries are inserted and deleted, so that no derived index can fall behind.

A sync, the library, the proxy and a push each decide what to write. They all write it here, in their own transaction.

Two things go around it. `postgres/plain_append.py` writes the commonest append as one statement, to save round trips.
And `tables.py` and `salvage.py` copy whole tables into an empty store, whose indexes are then rebuilt.
"""

from collections.abc import Sequence
from itertools import starmap
from typing import Any

from moorage.core import times
from moorage.core.model import Reply
from moorage.formats.tool_facts import ToolFact
from moorage.store import feed
from moorage.store.database import Database, EntryText, Row, Transaction, insert_sql
from moorage.store.index_hooks import Additions, EntryTools, RemovedEntry, derived_indexes, seqs_by_session
from moorage.store.payloads import BlobReferences
from moorage.store.sessions import SessionRow

_RETURNING = "RETURNING key, session, seq, role, blobs"
_LIBRARY_COLUMNS = (
    *("session", "seq", "id", "parent_id", "kind", "role", "at", "flags"),
    *("run_start", "run_parent", "covers", "blobs", "body"),
)
_ADD_LIBRARY_ENTRY = insert_sql("entries", _LIBRARY_COLUMNS, 1, "")


def add(
    transaction: Transaction,
    columns: Sequence[str],
    rows: Sequence[Row],
    texts: Sequence[EntryText],
    tools: Sequence[EntryTools],
) -> None:
    """Insert entries whose keys came from `next_free_key`."""
    transaction.insert("entries", columns, rows)
    _add_to_indexes(transaction, Additions(texts, tools))


def add_recorded(
    transaction: Transaction, values: dict[str, Any], is_prose: bool, words: bytes, facts: Sequence[ToolFact]
) -> None:
    """Insert one entry, and let the database choose its key."""
    key = transaction.value(insert_sql("entries", tuple(values), 1, "RETURNING key"), *values.values())
    tools = [EntryTools(key, values["session"], values["seq"], values["at"], facts)] if facts else []
    _add_to_indexes(transaction, Additions([EntryText(key, is_prose, words)], tools))


def add_from_library(transaction: Transaction, *values: object) -> None:
    """Insert one entry, given as `_LIBRARY_COLUMNS`.

    Indexing it now would double an append's work, so it reaches the indexes through `add_late`, before they are read.
    """
    transaction.send(_ADD_LIBRARY_ENTRY, *values)


def add_late(transaction: Transaction, texts: Sequence[EntryText], tools: Sequence[EntryTools]) -> None:
    _add_to_indexes(transaction, Additions(texts, tools))


def add_replies(transaction: Transaction, replies: Sequence[tuple[int, Reply]]) -> None:
    _add_to_indexes(transaction, Additions(replies=replies))


def add_shared(transaction: Transaction, parent: int, child: int, low: int, high: int, run_start: int) -> None:
    """Give a fork entries that point at its parent's, between two seqs."""
    transaction.execute(
        "INSERT INTO entries (session, seq, id, parent_id, kind, role, at, flags, copied, run_start, run_parent,"
        " covers, shares) SELECT ?, seq, id, parent_id, kind, role, at, flags, 1, ?, 0, covers,"
        " coalesce(shares, key) FROM entries WHERE session = ? AND seq >= ? AND seq <= ? ORDER BY seq",
        *(child, run_start, parent, low, high),
    )


def delete(
    transaction: Transaction, blob_refs: BlobReferences, condition: str, *parameters: object
) -> list[RemovedEntry]:
    """Delete the entries that meet a condition. The caller applies `blob_refs`, which frees their blobs."""
    rows = transaction.rows(f"DELETE FROM entries WHERE {condition} {_RETURNING}", *parameters)
    removed = _remove_from_indexes(transaction, rows)
    blob_refs.change((entry.blobs for entry in removed), -1)
    return removed


def hide(transaction: Transaction, assignments: str, condition: str, *parameters: object) -> list[RemovedEntry]:
    """Turn the entries that meet a condition into bookkeeping. They keep their seqs, but are not shown or found."""
    sql = f"UPDATE entries SET role = NULL, {assignments} WHERE {condition} {_RETURNING}"
    return _remove_from_indexes(transaction, transaction.rows(sql, *parameters))


def announce_removal(transaction: Transaction, removed: Sequence[RemovedEntry]) -> None:
    """Tell the feed's readers that entries have been taken out of sessions which stay."""
    for session, seqs in seqs_by_session(removed).items():
        for session_id, owner in transaction.rows("SELECT id, owner FROM sessions WHERE key = ?", session):
            feed.add(transaction, "retraction", session, session_id, owner, min(seqs), max(seqs), times.now())


def prepare_erasure(transaction: Transaction, sessions: Sequence[SessionRow]) -> None:
    """Tell the indexes that these sessions are about to be deleted."""
    for index in derived_indexes():
        index.erase(transaction, sessions)


def prepare_entry_erasure(transaction: Transaction, session: int, seqs: list[int]) -> None:
    """Tell the indexes that these entries of a library session are about to be erased."""
    for index in derived_indexes():
        index.erase_entries(transaction, session, seqs)


def rebuild_indexes(database: Database, transaction: Transaction, sessions: list[SessionRow]) -> None:
    for index in derived_indexes():
        index.rebuild(database, transaction, sessions)


def _add_to_indexes(transaction: Transaction, additions: Additions) -> None:
    for index in derived_indexes():
        index.add(transaction, additions)


def _remove_from_indexes(transaction: Transaction, rows: list[Row]) -> list[RemovedEntry]:
    removed = list(starmap(RemovedEntry, rows))
    if removed:
        for index in derived_indexes():
            index.remove(transaction, removed)
    return removed
