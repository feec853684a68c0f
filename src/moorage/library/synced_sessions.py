"""The library's reads of synced sessions, whose payloads are the agent's own records."""

from moorage.core.library_types import Entry, to_datetime
from moorage.core.model import derived_id
from moorage.library.context import orphaned_prefix_length
from moorage.store import entries, library_sessions
from moorage.store.database import Transaction
from moorage.store.events import EventReader
from moorage.store.library_sessions import Head


def read_entries(transaction: Transaction, head: Head, seqs: list[int]) -> list[Entry]:
    agent = library_sessions.load_info(transaction, head.key).agent
    reader = EventReader(transaction)
    by_seq = {row.seq: row for row in entries.at_seqs(transaction, head.key, seqs)}
    return [
        Entry(
            row.id or derived_id(row.fingerprint or 0),
            row.kind,
            reader.event(agent, row).payload,
            row.seq,
            row.parent_id,
            to_datetime(row.at) if row.at else None,
        )
        for row in map(by_seq.__getitem__, seqs)
    ]


def context(transaction: Transaction, head: Head, limit: int) -> list[object]:
    """Return the conversation from its last compaction on."""
    rows = entries.before(transaction, head.key, head.last_seq + 1, limit, bookkeeping=False)
    start = max((index for index, row in enumerate(rows) if row.kind == "compaction"), default=0)
    tail = [entry.payload for entry in read_entries(transaction, head, [row.seq for row in rows[start:]])]
    return tail[orphaned_prefix_length(tail) :] if len(rows) == limit else tail
