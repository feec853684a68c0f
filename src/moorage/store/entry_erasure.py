"""Erasing some of a session's entries, where the session itself stays."""

from moorage.store import feed, forks, scrub
from moorage.store.database import Transaction
from moorage.store.library_sessions import Head
from moorage.store.payloads import Holdings


def excise(transaction: Transaction, head: Head, seqs: list[int], holdings: Holdings, now: int) -> None:
    """From a library session that has one branch. The caller has taken its turn at erasing, and saves `head`."""
    forks.hand_on_bodies(transaction, [head.key], seqs)
    sql = "DELETE FROM entries WHERE session = ? AND seq = ANY(?) RETURNING key, blobs, role"
    if gone := transaction.rows(sql, head.key, seqs):
        transaction.unindex([key for key, _, _ in gone])
        transaction.execute("DELETE FROM entry_ids WHERE session = ? AND seq = ANY(?)", head.key, seqs)
        holdings.change((blobs for _, blobs, _ in gone), -1)
        head.event_count -= sum(role is not None for _, _, role in gone)
        head.prompt = None  # it may be of one of them
        feed.add(transaction, "retraction", head.key, head.id, head.owner, min(seqs), max(seqs), now)
    scrub.owe(transaction)
