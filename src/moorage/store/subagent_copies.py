"""A subagent's work that its parent's file repeats. That copy counts only while the subagent's own is missing."""

from collections.abc import Iterable, Sequence

from moorage.core import times
from moorage.core.model import Reply
from moorage.store import feed, ledger
from moorage.store.database import Transaction

_CLEARED = (*ledger.COUNTS, "uncounted")


def covered(transaction: Transaction, echo_keys: Iterable[int | None]) -> list[int]:
    """Return those of the keys whose subagent is kept, or was until it was erased."""
    keys = list({key for key in echo_keys if key is not None})
    if not keys:
        return []
    sql = "SELECT echo_key FROM sessions WHERE echo_key = ANY(?)"
    sql += " UNION SELECT name FROM erased_sessions WHERE name = ANY(?)"
    return [key for (key,) in transaction.rows(sql, keys, keys)]


def clear_covered(transaction: Transaction, replies: Sequence[Reply]) -> None:
    """Do as `settle`, for replies that are not in the ledger."""
    keys = set(covered(transaction, (reply.echoes for reply in replies)))
    for reply in replies:
        if reply.echoes in keys:
            for column in _CLEARED:
                setattr(reply, column, 0)


def settle(transaction: Transaction, echo_keys: Iterable[int | None]) -> None:
    """Make bookkeeping of the lines that repeat a kept subagent, and stop billing the tokens that do."""
    if not (keys := covered(transaction, echo_keys)):
        return
    # The row stays, without its tokens, so that a copy of it in a fork is still known for one.
    cleared = ", ".join(f"{column} = 0" for column in _CLEARED)
    transaction.execute(f"UPDATE ledger SET {cleared} WHERE echoes = ANY(?)", keys)
    hidden = transaction.rows(
        "UPDATE entries SET role = NULL, kind = 'custom', flags = 0 WHERE echoes = ANY(?) AND echoes IS NOT NULL"
        " AND role IS NOT NULL RETURNING key, session, seq",
        keys,
    )
    transaction.unindex([key for key, _, _ in hidden])
    seqs: dict[int, list[int]] = {}
    for _, session, seq in hidden:
        seqs.setdefault(session, []).append(seq)
    for session, gone in seqs.items():
        sql = "UPDATE sessions SET event_count = event_count - ? WHERE key = ? RETURNING id, owner"
        [(session_id, owner)] = transaction.rows(sql, len(gone), session)
        feed.add(transaction, "retraction", session, session_id, owner, min(gone), max(gone), times.now())
