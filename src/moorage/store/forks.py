"""Starting a session from part of another, and erasing one, without either harming the other.

A fork's entries are rows of its own that point at the entries which hold their bodies. Erasing a holder hands each body
on to one of the entries that point at it.
"""

from moorage.errors import AlreadyExists, Refused
from moorage.store import feed, heads, state, tree
from moorage.store.database import Transaction
from moorage.store.heads import LIBRARY, Head
from moorage.store.payloads import Holdings

# Taken, before any session's row, by whatever reads one session's entries to write rows that depend on them.
SHARING = "sharing"
ERASED = "(erased)"


def fork(
    transaction: Transaction, parent: Head, child_id: str, kind: str, span: tree.Run, now: int, holdings: Holdings
) -> int:
    """Make a child with the parent's details and state, and its branch above `span[0]` up to `span[1]`."""
    child: int | None = transaction.value(
        "INSERT INTO sessions (kept_by, id, agent, scope, owner, machine, cwd, project, created_at, modified_at, title,"
        " prompt, metadata, parent_id, parent_kind) SELECT kept_by, ?, agent, scope, owner, machine, cwd, project,"
        " ?, ?, coalesce(user_title, title), prompt, metadata, id, ? FROM sessions WHERE key = ?"
        " ON CONFLICT DO NOTHING RETURNING key",
        *(child_id, now, now, kind, parent.key),
    )
    if child is None:
        raise AlreadyExists(f"there is a session {child_id} already", hint="Nothing was written. Choose another id.")
    path = list(tree.runs(transaction, parent, span[1], span[0]))[::-1]
    start, top = (path[0][0], path[-1][1]) if path else (0, 0)
    for low, high in path:
        transaction.run(
            "INSERT INTO entries (session, seq, id, parent_id, kind, role, at, flags, copied, run_start, run_parent,"
            " covers, shares) SELECT ?, seq, id, parent_id, kind, role, at, flags, 1, ?, 0, covers,"
            " coalesce(shares, key) FROM entries WHERE session = ? AND seq >= ? AND seq <= ? ORDER BY seq",
            *(child, start, parent.key, low, high),
        )
    # A rotation leaves the first entry's parent behind.
    transaction.run("UPDATE entries SET parent_id = NULL WHERE session = ? AND seq = ?", child, start)
    transaction.run(
        "UPDATE sessions SET last_seq = ?, tip = ?, last_entry = ?, run_start = ?, ids_to = ?,"
        " last_id = (SELECT id FROM entries WHERE session = sessions.key AND seq = ?),"
        " event_count = (SELECT count(role) FROM entries WHERE session = sessions.key) WHERE key = ?",
        *(parent.last_seq, top, top, start, top, top, child),
    )
    transaction.run("INSERT INTO entry_ids SELECT session, id, seq FROM entries WHERE session = ?", child)
    state.copy(transaction, parent.key, child, holdings)
    if parent.last_seq:
        feed.add(transaction, "commit", child, child_id, parent.owner, 1, parent.last_seq, now)
    return child


def erase(transaction: Transaction, head: Head, now: int) -> None:
    """Remove a session and all that is its alone. Its tokens stay in the ledger, with no link to it."""
    if head.kept_by != LIBRARY:
        hint = "The library erases only its own sessions: this one would come back with the next sync."
        raise Refused(f"session {head.id} is kept from an agent's files", hint=hint)
    _hand_on_bodies(transaction, head.key)
    entries = transaction.rows("DELETE FROM entries WHERE session = ? RETURNING key, blobs", head.key)
    transaction.unindex([key for key, _ in entries])
    holdings = Holdings()
    holdings.change((blobs for _, blobs in entries), -1)
    holdings.change(
        (row[0] for row in transaction.rows("DELETE FROM state WHERE session = ? RETURNING blobs", head.key)), -1
    )
    transaction.run("DELETE FROM entry_ids WHERE session = ?", head.key)
    transaction.run("DELETE FROM receipts WHERE lineage = ? AND session = ?", head.lineage or head.key, head.key)
    if transaction.value("SELECT 1 FROM ledger WHERE session = ? LIMIT 1", head.key):
        nobody = heads.internal(transaction, ERASED, "", agent=LIBRARY)
        transaction.run("UPDATE ledger SET session = ?, seq = NULL WHERE session = ?", nobody, head.key)
    successor = transaction.value("DELETE FROM sessions WHERE key = ? RETURNING successor", head.key)
    transaction.run("UPDATE sessions SET successor = ? WHERE successor = ?", successor, head.key)
    holdings.apply(transaction)
    feed.add(transaction, "erasure", head.key, head.id, head.owner, 1, head.last_seq, now)


def _hand_on_bodies(transaction: Transaction, session: int) -> None:
    """Of the entries that point at one of this session's, the first takes its body, and the rest point at that."""
    heirs = (
        "(SELECT e.key AS holder, min(o.key) AS heir FROM entries e CROSS JOIN entries o"
        " WHERE e.session = ? AND o.shares = e.key GROUP BY e.key) AS h"
    )
    if transaction.run(
        f"UPDATE entries SET copied = 0, (blobs, body) = (SELECT blobs, body FROM entries o WHERE o.key = h.holder)"
        f" FROM {heirs} WHERE key = h.heir",
        session,
    ):
        transaction.run(
            f"UPDATE entries SET blobs = NULL FROM {heirs} WHERE key = h.holder AND blobs IS NOT NULL", session
        )
        transaction.run(
            f"UPDATE entries SET shares = nullif(h.heir, key) FROM {heirs} WHERE shares = h.holder", session
        )
