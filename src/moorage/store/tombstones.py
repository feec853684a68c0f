"""Tombstones: hashes of what was erased, enough to keep those records out and to let a session's seqs continue."""

import os
from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from moorage.core.model import SessionName
from moorage.store import entry_writer, sources
from moorage.store.database import Transaction
from moorage.store.payloads import BlobReferences
from moorage.store.sync_batch import Chunk, UnsyncedErasure

_AT_ONCE = 20_000
_UNREAD = "unread lines"  # the hash of this is the one tombstone for all the lines of a session that were never read


def of_session(name: SessionName) -> int:
    """Return the hash of a session's name, which the `whose` column of its tombstones holds."""
    return _digest(name.agent, name.id, name.scope)


def of_slot(slot: str) -> int:
    return _digest("slot", slot)


def of_title(subject: str, title: str) -> int:
    return _digest("title", subject, title)


def serial(transaction: Transaction) -> int:
    """Return a number that is 0 while there are no tombstones, and rises whenever more are written."""
    return int(transaction.value("SELECT marked FROM erasing"))


def any_erased(transaction: Transaction) -> bool:
    return bool(transaction.value("SELECT 1 FROM erased_sessions LIMIT 1"))


def last_erased_at(transaction: Transaction) -> int:
    return int(transaction.value("SELECT at FROM erasing"))


def last_key(transaction: Transaction) -> int:
    """Return the highest key that an erased synced session had, so that it is not used again."""
    return int(transaction.value("SELECT last_key FROM erasing"))


def last_seqs(transaction: Transaction, names: list[SessionName]) -> dict[SessionName, int]:
    """Return the last seq of each of these names that belonged to an erased session."""
    by_hash = {of_session(name): name for name in names}
    sql = "SELECT name, last_seq FROM erased_sessions WHERE name"
    # PostgreSQL plans a query with a list anew each time, and every new session asks this.
    rows = (
        transaction.rows(f"{sql} = ?", *by_hash)
        if len(names) == 1
        else transaction.rows(f"{sql} = ANY(?)", list(by_hash))
    )
    return {by_hash[name]: seq for name, seq in rows}


def erased_at(transaction: Transaction, names: list[SessionName]) -> int | None:
    """Return when any of those sessions was last erased."""
    sql = "SELECT max(erased_at) FROM erased_sessions WHERE name = ANY(?)"
    moment: int | None = transaction.value(sql, list(map(of_session, names)))
    return moment


def add(transaction: Transaction, withheld: UnsyncedErasure) -> None:
    name, on_conflict = of_session(withheld.session), "ON CONFLICT DO NOTHING"
    rows = [(name, fingerprint, int(fingerprint in withheld.exclusive)) for fingerprint in set(withheld.fingerprints)]
    transaction.insert("marks", ("whose", "fingerprint", "everywhere"), rows, on_conflict)
    transaction.insert(
        "erased_sessions", ("name", "last_seq", "erased_at"), [(name, 0, withheld.erased_at)], on_conflict
    )


def mark_unread(transaction: Transaction, names: list[SessionName]) -> None:
    """Note that these sessions are being erased with lines that may never have been read, and so have no tombstones."""
    rows = [(of_session(name), _digest(_UNREAD), 0) for name in names]
    transaction.insert("marks", ("whose", "fingerprint", "everywhere"), rows, "ON CONFLICT DO NOTHING")


def unread_origin_erased_at(transaction: Transaction, fork: SessionName, fingerprints: list[int]) -> int | None:
    """Return when another session that had any of a fork's records was last erased before it was read to its end."""
    sql = (
        "SELECT DISTINCT erased_at FROM marks m CROSS JOIN erased_sessions"
        " WHERE m.fingerprint = ANY(?) AND m.whose != ? AND name = m.whose AND erased_at IS NOT NULL"
        " AND EXISTS (SELECT 1 FROM marks unread WHERE unread.fingerprint = ? AND unread.whose = m.whose)"
    )
    return max(_query_in_batches(transaction, sql, fingerprints, of_session(fork), _digest(_UNREAD)), default=None)


def still_stored(transaction: Transaction, fingerprints: list[int]) -> set[int]:
    """Return those of one file's fingerprints that a stored session has."""
    # Only prompts are indexed across sessions, and a session that shares a part of the file also shares a prompt.
    sql = (
        "SELECT DISTINCT session FROM entries WHERE fingerprint = ANY(?) AND role = 'user' AND fingerprint IS NOT NULL"
    )
    sharers = list(_query_in_batches(transaction, sql, fingerprints))
    sql = "SELECT fingerprint FROM entries WHERE fingerprint = ANY(?) AND session = ANY(?)"
    return _query_in_batches(transaction, sql, fingerprints, sharers) if sharers else set()


def erased_by_format1(transaction: Transaction, fingerprints: list[int]) -> set[int]:
    """Return the fingerprints that format 1 erased from any session. It mistook some messages for bookkeeping."""
    sql = "SELECT fingerprint FROM marks JOIN erased_sessions ON name = whose"
    return _query_in_batches(transaction, f"{sql} WHERE fingerprint = ANY(?) AND erased_at IS NULL", fingerprints)


def has_unblanked_transcript(transaction: Transaction, name: SessionName) -> bool | None:
    """Return whether a session's latest transcript has no blanked lines, or None if no transcript is stored."""
    generations = sources.of_slot(transaction, name, sources.TRANSCRIPT)
    return not generations[-1].is_partial if generations else None


def erased_among(transaction: Transaction, name: SessionName | None, fingerprints: list[int]) -> set[int]:
    """Return the fingerprints that must stay out of that session, or with no name, out of every session."""
    sql = "SELECT fingerprint FROM marks WHERE fingerprint = ANY(?) AND (everywhere = 1 OR whose = ?)"
    return _query_in_batches(transaction, sql, fingerprints, of_session(name) if name else 0)


def _query_in_batches(transaction: Transaction, sql: str, fingerprints: list[int], *more: object) -> set[int]:
    parts = (fingerprints[start : start + _AT_ONCE] for start in range(0, len(fingerprints), _AT_ONCE))
    return {fingerprint for part in parts for (fingerprint,) in transaction.rows(sql, part, *more)}


def drop_erased_titles(
    transaction: Transaction, by_session: dict[tuple[str, str], str], by_leaf: list[dict[str, str]]
) -> None:
    """Remove the erased titles from these. They come from other sessions' files, so a sync reads them again."""
    wanted = [of_title(session_id, title) for (session_id, _), title in by_session.items()]
    erased = erased_among(
        transaction, None, wanted + [of_title(*leaf_title) for titles in by_leaf for leaf_title in titles.items()]
    )
    for name in [name for name, title in by_session.items() if of_title(name[0], title) in erased]:
        del by_session[name]
    for titles in by_leaf:
        for leaf in [leaf for leaf, title in titles.items() if of_title(leaf, title) in erased]:
            del titles[leaf]


def prepare_revival(transaction: Transaction, session: int, chunk: Chunk) -> int:
    """Prepare a session for the return of its erased records. Return how many events this removed from it.

    Their replies leave the erased sessions' totals. The entries that were synced since the erasure are deleted, to be
    added again after them.
    """
    transaction.execute(
        "DELETE FROM ledger WHERE reply = ANY(?) AND (session = ? AND copied = 1"
        " OR session IN (SELECT key FROM sessions WHERE kept_by = 'store' AND agent = ?))",
        *([reply.key for reply in chunk.replies], session, chunk.session.agent),
    )
    fingerprints = [entry.fingerprint for entry in chunk.entries]
    transaction.execute("UPDATE marks SET everywhere = 0 WHERE fingerprint = ANY(?) AND everywhere = 1", fingerprints)
    later = entry_writer.delete(
        transaction,
        BlobReferences(),  # which stays empty, since a synced entry has no blobs
        "session = ? AND fingerprint = ANY(?)"
        " AND generation IN (SELECT key FROM generations WHERE session = ? AND is_partial = 1)",
        *(session, fingerprints, session),
    )
    entry_writer.announce_removal(transaction, later)
    return sum(entry.role is not None for entry in later)


def forget(transaction: Transaction, names: Iterable[SessionName]) -> None:
    if revived := list(set(map(of_session, names))):
        transaction.execute("DELETE FROM marks WHERE whose = ANY(?)", revived)
        transaction.execute("UPDATE erased_sessions SET erased_at = NULL WHERE name = ANY(?)", revived)


def _digest(*words: str) -> int:
    return xxh3_64_intdigest(os.fsencode("\0".join(words))) - 2**63
