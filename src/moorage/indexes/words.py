"""The full-text index.

Synced and recorded entries are indexed as they are written. The library's are left until a search,
because indexing would double an append's work.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from moorage.core import codec
from moorage.core.errors import Damaged, StorageError
from moorage.formats import messages
from moorage.store import entries, entry_writer, feed
from moorage.store.database import SHARING, Database, EntryText, Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import EventReader
from moorage.store.feed import SessionSeqs
from moorage.store.identifiers import index_text
from moorage.store.index_hooks import Additions, DerivedIndex, EntryTools, RemovedEntry
from moorage.store.library_sessions import LIBRARY
from moorage.store.sessions import SessionRow
from moorage.store.sync_batch import PLAIN_TEXT, PROSE
from moorage.store.words import in_folded

# Small enough that writers wait only a moment for each batch.
_CHANGES_AT_ONCE = 500
_PRUNED_SESSIONS_AT_ONCE = 20
_CHARACTERS_AT_ONCE = 8 * 2**20
# To erase more than this, it is quicker to merge the whole index than to cut out each word.
_MOST_NAMED_ENTRIES, _MOST_NAMED_BYTES = 5_000, 2**20


class WordIndex(DerivedIndex):
    def add(self, transaction: Transaction, additions: Additions) -> None:
        if additions.texts:
            transaction.index(additions.texts)

    def remove(self, transaction: Transaction, entries: Sequence[RemovedEntry]) -> None:
        transaction.unindex([entry.key for entry in entries], {entry.session for entry in entries})

    def erase(self, transaction: Transaction, sessions: Sequence[SessionRow]) -> None:
        if transaction.backend == "sqlite" and sum(session.event_count for session in sessions) <= _MOST_NAMED_ENTRIES:
            rows = [
                (session.agent, row)
                for session in sessions
                for row in entries.before(transaction, session.key, 2**62, 2**62, bookkeeping=True)
            ]
            _name_words(transaction, rows)

    def erase_entries(self, transaction: Transaction, session: int, seqs: list[int]) -> None:
        if transaction.backend == "sqlite" and len(seqs) <= _MOST_NAMED_ENTRIES:
            _name_words(transaction, [(LIBRARY, row) for row in entries.at_seqs(transaction, session, seqs)])

    def rebuild(self, database: Database, transaction: Transaction, sessions: list[SessionRow]) -> None:
        transaction.lock(SHARING, shared=True)
        transaction.lock("index")
        rows = _expected_entries(database, transaction, sessions)
        transaction.unindex([row.key for _, row in rows], [session.key for session in sessions])
        for batch in _in_batches(_entry_texts(transaction, rows)):
            transaction.index(batch)


WORDS = WordIndex()


def catch_up(database: Database) -> None:
    """Index all that was committed before this call. With nothing to index, it only reads."""
    database.publish_changes()
    with database.read() as transaction:
        cursor, end = feed.indexed_to(transaction), feed.end(database, transaction)
        reached, spans = _next_batch(database, transaction, cursor)
        has_pruned = bool(feed.pruned_unindexed(transaction, 1))
        if reached >= end and not spans and not has_pruned:  # only syncs have committed, and they index as they write
            return
    while has_pruned or cursor < end:
        with database.write() as transaction:
            transaction.lock(SHARING, shared=True)
            transaction.lock("index")
            spans = feed.pruned_unindexed(transaction, _PRUNED_SESSIONS_AT_ONCE)
            has_pruned = bool(spans)
            if has_pruned:
                feed.mark_pruned_indexed(transaction, [span.session for span in spans])
            else:
                cursor, spans = _next_batch(database, transaction, feed.indexed_to(transaction))
                feed.mark_indexed(transaction, cursor)
            _index(transaction, spans)


def catch_up_briefly(database: Database) -> str | None:
    """Try `catch_up` with only a short wait for locks. If it fails, return a warning for the user."""
    try:
        with database.waiting_briefly():
            catch_up(database)
    except StorageError as error:
        return f"the library's latest entries could not be indexed, and may be missed: {error}"
    return None


def count_unindexed(database: Database, transaction: Transaction, sessions: list[SessionRow]) -> Counter[int]:
    """Count each session's entries that have words but are missing from the index."""
    rows = _expected_entries(database, transaction, sessions)
    indexed = transaction.indexed([row.key for _, row in rows])
    lacking = {row.key: (agent, row) for agent, row in rows if row.key not in indexed}
    texts = _entry_texts(transaction, list(lacking.values()))
    return Counter(lacking[text.key][1].session for text in texts if in_folded(text.words.decode()))


def _name_words(transaction: Transaction, rows: list[tuple[str, EntryRow]]) -> None:
    """Tell the index which words these entries have, before they are erased."""
    indexed = transaction.indexed([row.key for _, row in rows])
    texts, size = [], 0
    with suppress(Damaged):  # the rest are left to a merge
        for text in _entry_texts(transaction, [(agent, row) for agent, row in rows if row.key in indexed]):
            texts.append(text)
            size += len(text.words)
            if size > _MOST_NAMED_BYTES:
                return
    transaction.prepare_to_erase_words(texts)


def _expected_entries(
    database: Database, transaction: Transaction, sessions: list[SessionRow]
) -> list[tuple[str, EntryRow]]:
    """Return the entries that should be in the index by now, in order of key, each with its agent."""
    waiting = feed.unindexed_from(
        database, transaction, [session.key for session in sessions if session.kept_by == "library"]
    )
    rows = [
        (session.agent, row)
        for session in sessions
        for row in entries.before(transaction, session.key, waiting.get(session.key, 2**62), 2**62, bookkeeping=True)
        if row.role or row.flags & PLAIN_TEXT
    ]
    return sorted(rows, key=lambda pair: pair[1].key)


def _entry_texts(transaction: Transaction, rows: list[tuple[str, EntryRow]]) -> Iterator[EntryText]:
    reader = EventReader(transaction)
    events = (reader.event(agent, row) for agent, row in rows)
    return (
        EntryText(e.row.key, bool(e.row.flags & PROSE), index_text(e.text)) for e in events if e.payload is not None
    )


def _next_batch(database: Database, transaction: Transaction, after: int) -> tuple[int, list[SessionSeqs]]:
    """Return the cursor after the next batch of changes, and the span of seqs of each library session in it."""
    changes = feed.after(database, transaction, after, _CHANGES_AT_ONCE)
    library_keys = feed.library_sessions(transaction, list({change.session for change in changes}))
    spans: dict[int, SessionSeqs] = {}
    for change in changes:
        session = change.session
        if change.kind == "commit" and session in library_keys:  # any other change is about seqs that came before
            first = spans[session].first_seq if session in spans else change.first_seq
            spans[session] = SessionSeqs(session, first, change.last_seq)
    return changes[-1].cursor if changes else max(after, feed.end(database, transaction)), list(spans.values())


def _index(transaction: Transaction, spans: list[SessionSeqs]) -> None:
    from moorage.formats.tool_reader import FactReader

    tools: list[EntryTools] = []

    def texts() -> Iterator[EntryText]:
        for entry in entries.unindexed(transaction, spans):
            content = messages.content(codec.as_json(entry.payload), entry.kind)
            if facts := FactReader().facts(content):
                tools.append(EntryTools(entry.key, entry.session, entry.seq, entry.at, facts))
            yield EntryText(entry.key, entry.is_prose, index_text(content.text))

    for batch in _in_batches(texts()):
        if transaction.has_members:  # each indexes their own entries too
            indexed = transaction.indexed([text.key for text in batch])
            batch[:] = [text for text in batch if text.key not in indexed]
        entry_writer.add_late(transaction, batch, tools)
        tools.clear()


def _in_batches(texts: Iterable[EntryText]) -> Iterator[list[EntryText]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        size += len(text.words)
        if size > _CHARACTERS_AT_ONCE:
            yield batch
            batch, size = [], 0
    yield batch
