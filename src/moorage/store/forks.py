"""Forks: sessions that start from part of another, such that erasing either leaves the other whole.

A fork's entries are rows of its own, which point at the entries that store the bodies. Before such an entry is erased,
its body moves to one of the entries that point at it.
"""

from moorage.core.errors import AlreadyExists
from moorage.store import entry_writer, feed, state, tree, turns
from moorage.store.database import Transaction
from moorage.store.library_sessions import Head
from moorage.store.payloads import BlobReferences

_INHERITED = "kept_by, agent, scope, owner, metadata"
_PLACE = "machine, cwd, project, checkout, remote"


def fork(
    transaction: Transaction,
    parent: Head,
    child_id: str,
    kind: str,
    span: tree.SeqSpan,
    now: int,
    blob_refs: BlobReferences,
) -> int:
    """Create a child with the parent's details and state, and its branch above `span[0]` up to `span[1]`."""
    child: int | None = transaction.value(
        f"INSERT INTO sessions ({_INHERITED}, id, created_at, modified_at, parent_id, parent_kind)"
        f" SELECT {_INHERITED}, ?, ?, ?, id, ? FROM sessions WHERE key = ?"
        " ON CONFLICT DO NOTHING RETURNING key",
        *(child_id, now, now, kind, parent.key),
    )
    if child is None:
        raise AlreadyExists(f"there is a session {child_id} already", hint="Nothing was written. Choose another id.")
    for table, columns, inherited in (
        ("session_places", _PLACE, _PLACE),
        ("titles", "title, prompt", "coalesce(user_title, title), prompt"),
    ):
        sql = f"INSERT INTO {table} (session, {columns}) SELECT ?, {inherited} FROM {table} WHERE session = ?"
        transaction.execute(sql, child, parent.key)
    path = list(tree.spans(transaction, parent, span[1], span[0]))[::-1]
    start, top = (path[0][0], path[-1][1]) if path else (0, 0)
    for low, high in path:
        entry_writer.add_shared(transaction, parent.key, child, low, high, start)
    # A rotation leaves the first entry's parent behind.
    transaction.execute("UPDATE entries SET parent_id = NULL WHERE session = ? AND seq = ?", child, start)
    transaction.execute(
        "UPDATE sessions SET last_seq = ?, tip = ?, last_entry = ?, run_start = ?, ids_to = ?,"
        " last_id = (SELECT id FROM entries WHERE session = sessions.key AND seq = ?),"
        " event_count = (SELECT count(role) FROM entries WHERE session = sessions.key) WHERE key = ?",
        *(parent.last_seq, top, top, start, top, top, child),
    )
    transaction.execute("INSERT INTO entry_ids SELECT session, id, seq FROM entries WHERE session = ?", child)
    state.copy(transaction, parent.key, child, blob_refs)
    if kind == "fork":
        turns.drop_from_fork(transaction, child, blob_refs)
    if parent.last_seq:
        feed.add(transaction, "commit", child, child_id, parent.owner, 1, parent.last_seq, now)
    return child


def move_shared_bodies(transaction: Transaction, sessions: list[int], seqs: list[int] | None = None) -> None:
    """Move the bodies of entries that are about to be erased to the entries of other sessions that share them.

    The first such entry takes the body, and the rest then point at that one.
    """
    seq_filter = "" if seqs is None else "AND e.seq = ANY(?)"
    parameters = [sessions, sessions] if seqs is None else [sessions, sessions, seqs]
    heirs = (
        "(SELECT e.key AS holder, min(o.key) AS heir FROM entries e CROSS JOIN entries o WHERE e.session = ANY(?)"
        f" AND o.shares = e.key AND NOT (o.session = ANY(?)) {seq_filter} GROUP BY e.key) AS h"
    )
    if transaction.execute(
        f"UPDATE entries SET copied = 0, (blobs, body) = (SELECT blobs, body FROM entries o WHERE o.key = h.holder)"
        f" FROM {heirs} WHERE key = h.heir",
        *parameters,
    ):
        transaction.execute(
            f"UPDATE entries SET blobs = NULL FROM {heirs} WHERE key = h.holder AND blobs IS NOT NULL", *parameters
        )
        transaction.execute(
            f"UPDATE entries SET shares = nullif(h.heir, key) FROM {heirs} WHERE shares = h.holder", *parameters
        )
