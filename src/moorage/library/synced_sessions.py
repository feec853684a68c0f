"""Reading a session that a sync keeps, through the library. Its payloads are the agent's own lines."""

from moorage.core.library_types import Entry, moment
from moorage.core.model import derived_id
from moorage.library.context import whole_from
from moorage.store import entries as rows
from moorage.store import library_sessions
from moorage.store.database import Transaction
from moorage.store.events import EventReader
from moorage.store.library_sessions import Head


def entries(transaction: Transaction, head: Head, seqs: list[int]) -> list[Entry]:
    agent, reader = library_sessions.card(transaction, head.key).agent, EventReader(transaction)
    found = {row.seq: row for row in rows.at_seqs(transaction, head.key, seqs)}
    return [
        Entry(
            row.id or derived_id(row.fingerprint or 0),
            row.kind,
            reader.event(agent, row).payload,
            row.seq,
            row.parent_id,
            moment(row.at) if row.at else None,
        )
        for row in map(found.__getitem__, seqs)
    ]


def context(transaction: Transaction, head: Head, limit: int) -> list[object]:
    """The conversation from its last compaction on."""
    found = rows.before(transaction, head.key, head.last_seq + 1, limit, bookkeeping=False)
    start = max((index for index, row in enumerate(found) if row.kind == "compaction"), default=0)
    tail = [entry.payload for entry in entries(transaction, head, [row.seq for row in found[start:]])]
    return tail[whole_from(tail) :] if len(found) == limit else tail
