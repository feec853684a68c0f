"""Making the library's entries searchable. That is left until a search, because it would double an append's work."""

from moorage import codec
from moorage.agents import messages
from moorage.store import entries, feed
from moorage.store.database import Database, Indexed, Transaction
from moorage.store.forks import SHARING
from moorage.store.words import fold

# Small enough that writers wait only a moment for each batch.
_CHANGES_AT_ONCE = 500
_CHARACTERS_AT_ONCE = 8 * 2**20


def catch_up(database: Database) -> None:
    """Index all that was committed before this call. With nothing to index, it only reads."""
    database.publish_changes()
    with database.read() as transaction:
        cursor, end = feed.indexed_to(transaction), feed.end(database, transaction)
        reached, spans = _next_batch(database, transaction, cursor)
        if reached >= end and not spans:  # only syncs, which index as they go
            return
    while cursor < end:
        with database.write() as transaction:
            transaction.lock(SHARING, shared=True)
            transaction.lock("index")
            cursor, spans = _next_batch(database, transaction, feed.indexed_to(transaction))
            _index(transaction, spans)
            feed.mark_indexed(transaction, cursor)


def _next_batch(database: Database, transaction: Transaction, after: int) -> tuple[int, list[tuple[int, int, int]]]:
    """The cursor after the next changes, and for each library session among them, the seqs that they span."""
    changes = feed.after(database, transaction, after, _CHANGES_AT_ONCE)
    kept = feed.library_sessions(transaction, list({change[2] for change in changes}))
    spans: dict[int, tuple[int, int, int]] = {}
    for _, _, session, _, _, first, last, _ in changes:
        if session in kept:
            spans[session] = (session, spans[session][1] if session in spans else first, last)
    return changes[-1][0] if changes else after, list(spans.values())


def _index(transaction: Transaction, spans: list[tuple[int, int, int]]) -> None:
    batch: list[Indexed] = []
    size = 0
    for key, is_prose, kind, payload in entries.unindexed(transaction, spans):
        batch.append((key, is_prose, words := fold(messages.content(codec.as_json(payload), kind).text)))
        size += len(words)
        if size > _CHARACTERS_AT_ONCE:
            transaction.index(batch)
            batch, size = [], 0
    transaction.index(batch)
