"""Erasing some of a session's entries, where the session itself stays."""

from moorage.store import entry_writer, forks, scrub, session_tables
from moorage.store.database import Transaction
from moorage.store.library_sessions import Head
from moorage.store.payloads import BlobReferences


def excise(transaction: Transaction, head: Head, seqs: list[int], blob_refs: BlobReferences) -> None:
    """From a library session that has one branch. The caller has taken its turn at erasing, and saves `head`."""
    forks.hand_on_bodies(transaction, [head.key], seqs)
    if removed := entry_writer.delete(transaction, blob_refs, "session = ? AND seq = ANY(?)", head.key, seqs):
        transaction.execute("DELETE FROM entry_ids WHERE session = ? AND seq = ANY(?)", head.key, seqs)
        head.event_count -= sum(entry.role is not None for entry in removed)
        head.prompt = None  # it may be of one of them
        session_tables.update(transaction, head.key, prompt=None)
        entry_writer.announce_removal(transaction, removed)
    scrub.owe(transaction)
