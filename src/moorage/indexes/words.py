"""The search index, beyond what a sync adds as it goes.

The library's entries are left until a search, because indexing would double an append's work.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from moorage.core import codec
from moorage.core.errors import StorageError
from moorage.formats import messages
from moorage.store import entries, feed
from moorage.store.database import Database, Indexed, Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import EventReader
from moorage.store.forks import SHARING
from moorage.store.sessions import SessionRow
from moorage.store.sync_batch import PLAIN_TEXT, PROSE
from moorage.store.words import fold, in_folded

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


def catch_up_briefly(database: Database) -> str | None:
    """Do as `catch_up`, for a search that goes on without it. Return what to tell the user if it failed."""
    try:
        with database.waiting_briefly():
            catch_up(database)
    except StorageError as error:
        return f"the library's latest entries could not be indexed, and may be missed: {error}"
    return None


def rebuild(database: Database, transaction: Transaction, sessions: list[SessionRow]) -> None:
    transaction.lock(SHARING, shared=True)
    transaction.lock("index")
    rows = _due(database, transaction, sessions)
    transaction.unindex([row.key for _, row in rows])
    _add(transaction, _words(transaction, rows))


def unfindable(database: Database, transaction: Transaction, sessions: list[SessionRow]) -> Counter[int]:
    """How many entries of each session have words that the index lacks."""
    rows = _due(database, transaction, sessions)
    found = transaction.indexed([row.key for _, row in rows])
    lacking = {row.key: (agent, row) for agent, row in rows if row.key not in found}
    return Counter(
        lacking[key][1].session for key, _, text in _words(transaction, list(lacking.values())) if in_folded(text)
    )


def _due(database: Database, transaction: Transaction, sessions: list[SessionRow]) -> list[tuple[str, EntryRow]]:
    """By key, each with its agent: the entries that belong in the index, but for those that wait for a search."""
    waiting = feed.unindexed_from(database, transaction, [each.key for each in sessions if each.kept_by == "library"])
    rows = [
        (session.agent, row)
        for session in sessions
        for row in entries.before(transaction, session.key, waiting.get(session.key, 2**62), 2**62, bookkeeping=True)
        if row.role or row.flags & PLAIN_TEXT
    ]
    return sorted(rows, key=lambda each: each[1].key)


def _words(transaction: Transaction, rows: list[tuple[str, EntryRow]]) -> Iterator[Indexed]:
    reader = EventReader(transaction)
    events = (reader.event(*each) for each in rows)
    return ((e.row.key, bool(e.row.flags & PROSE), fold(e.text)) for e in events if e.payload is not None)


def _next_batch(database: Database, transaction: Transaction, after: int) -> tuple[int, list[tuple[int, int, int]]]:
    """The cursor after the next changes, and for each library session among them, the seqs that they span."""
    changes = feed.after(database, transaction, after, _CHANGES_AT_ONCE)
    kept = feed.library_sessions(transaction, list({change[2] for change in changes}))
    spans: dict[int, tuple[int, int, int]] = {}
    for _, kind, session, _, _, first, last, _ in changes:
        if kind == "commit" and session in kept:  # any other change is about seqs that came before
            spans[session] = (session, spans[session][1] if session in spans else first, last)
    return changes[-1][0] if changes else after, list(spans.values())


def _index(transaction: Transaction, spans: list[tuple[int, int, int]]) -> None:
    found = entries.unindexed(transaction, spans)
    _add(
        transaction,
        ((key, prose, fold(messages.content(codec.as_json(body), kind).text)) for key, prose, kind, body in found),
    )


def _add(transaction: Transaction, found: Iterable[Indexed]) -> None:
    batch: list[Indexed] = []
    size = 0
    for each in found:
        batch.append(each)
        size += len(each[2])
        if size > _CHARACTERS_AT_ONCE:
            transaction.index(batch)
            batch, size = [], 0
    transaction.index(batch)
