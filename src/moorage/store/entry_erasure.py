"""The erasure of some entries from a session that itself stays."""

from moorage.store import entry_writer, forks, scrub, session_tables
from moorage.store.database import Transaction
from moorage.store.library_sessions import Head
from moorage.store.payloads import BlobReferences


def erase_entries(transaction: Transaction, head: Head, seqs: list[int], blob_refs: BlobReferences) -> None:
    """Erase entries from a library session with one branch. The caller holds the erasure locks, and saves `head`."""
    forks.move_shared_bodies(transaction, [head.key], seqs)
    entry_writer.prepare_entry_erasure(transaction, head.key, seqs)
    if removed := entry_writer.delete(transaction, blob_refs, "session = ? AND seq = ANY(?)", head.key, seqs):
        transaction.execute("DELETE FROM entry_ids WHERE session = ? AND seq = ANY(?)", head.key, seqs)
        head.event_count -= sum(entry.role is not None for entry in removed)
        head.prompt = None  # it may have come from an erased entry
        session_tables.update(transaction, head.key, prompt=None)
        entry_writer.announce_removal(transaction, removed)
    scrub.schedule(transaction, head.key)
