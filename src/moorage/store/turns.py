"""The queue of turns. A turn holds a ticket, which expires unless its process renews it."""

from moorage.store import state
from moorage.store.database import Transaction
from moorage.store.payloads import BlobReferences

# The names of what turns keep in their session's state.
NOTE = "moorage/turn/unfinished"
RECEIPTS = "moorage/turn/done/"  # starts the name of each value that holds a finished turn's result
PARTIAL = "partial"  # the list that holds a reply while it is being written

_GRACE_MS = 1_000


def join(transaction: Transaction, name: str, owner: str | None, lifetime_ms: int) -> int:
    """Add a ticket at the end of a queue, and return it."""
    _lock_queue(transaction, name)
    sql = "INSERT INTO turns (name, owner, expires_at) VALUES (?, ?, ?) RETURNING key"
    return int(transaction.value(sql, name, owner, transaction.now() + lifetime_ms))


def start(transaction: Transaction, name: str, ticket: int, session: int | None, lineage: int | None) -> bool | None:
    """Start a turn if no live ticket is ahead of it. Return whether it started, or None if its ticket is gone.

    With a `lineage`, it also waits for a turn that has started in that conversation under another name.
    """
    _lock_queue(transaction, name)
    is_ahead, parameters = "name = ? AND key < ?", [name, ticket]
    if lineage:
        transaction.lock(f"turns of {lineage}")
        is_ahead += " OR name != ? AND session IN (SELECT s.key FROM sessions s WHERE s.key = ? OR s.lineage = ?)"
        parameters += [name, lineage, lineage]
    expired, now = f"({is_ahead}) AND expires_at <= ?", transaction.now()
    transaction.execute(f"DELETE FROM turns WHERE {expired} AND is_doubted = 1", *parameters, now)
    # A long write, such as an erasure, can have kept a living worker from renewing.
    sql = f"UPDATE turns SET is_doubted = 1, expires_at = ? WHERE {expired}"
    transaction.execute(sql, now + _GRACE_MS, *parameters, now)
    if transaction.value(f"SELECT 1 FROM turns WHERE {is_ahead} LIMIT 1", *parameters):
        return False
    return bind(transaction, ticket, session) or None


def bind(transaction: Transaction, ticket: int, session: int | None) -> bool:
    """Name the session whose erasure ends a turn. Return whether the ticket exists, and keep it so until the commit."""
    return bool(transaction.execute("UPDATE turns SET session = ? WHERE key = ?", session, ticket))


def first_tickets(transaction: Transaction, names: list[str]) -> dict[str, int]:
    """Return the first ticket that has not expired in each of these queues."""
    sql = "SELECT name, min(key) FROM turns WHERE name = ANY(?) AND expires_at > ? GROUP BY name"
    return dict(transaction.rows(sql, names, transaction.now()))


def renew(transaction: Transaction, tickets: list[int], lifetime_ms: int) -> None:
    # Waiting for one row while holding others could deadlock with an erasure.
    locking = " FOR UPDATE SKIP LOCKED" if transaction.for_update else ""
    unlocked = f"SELECT key FROM turns WHERE key = ANY(?){locking}"
    sql = f"UPDATE turns SET expires_at = ?, is_doubted = 0 WHERE key IN ({unlocked})"
    transaction.execute(sql, transaction.now() + lifetime_ms, tickets)


def leave(transaction: Transaction, ticket: int) -> bool:
    """Remove a ticket, and return whether it was still there."""
    return bool(transaction.execute("DELETE FROM turns WHERE key = ?", ticket))


def end_in_sessions(transaction: Transaction, sessions: list[int]) -> None:
    """End the turns under way in sessions that are being erased, so that they cannot create them again."""
    transaction.execute("DELETE FROM turns WHERE session = ANY(?)", sessions)


def drop_from_fork(transaction: Transaction, fork: int, blob_refs: BlobReferences) -> None:
    """Remove what a fork has copied of its origin's turns, which can quote messages that the fork does not have."""
    for row in state.scan(transaction, fork, "value", b"moorage/turn/", b"", 2**62):
        blob_refs.change(state.remove(transaction, fork, "value", row.name), -1)
        if row.name == NOTE.encode():
            blob_refs.change(state.remove(transaction, fork, "list", PARTIAL.encode()), -1)


def _lock_queue(transaction: Transaction, name: str) -> None:
    """On PostgreSQL, keys can commit out of order unless they are drawn one at a time."""
    transaction.lock(f"turns {name}")
