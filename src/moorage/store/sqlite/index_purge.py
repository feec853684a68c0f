"""Taking erased entries' words out of the files of the full-text index.

An ordinary deletion only hides a row behind a tombstone, until the whole index is merged. FTS5 can also cut a row's
words out in place, which takes time by the row, but it has to be told those words. So an erasure queues them, and they
are cut out afterwards in short transactions. A merge is left for the words that could not be queued.
"""

import re
import time
from array import array
from collections.abc import Sequence

import apsw
from xxhash import xxh32_intdigest

from moorage.store.database import ERASED_SESSION, EntryText, Transaction
from moorage.store.sqlite import index_format
from moorage.store.sqlite.index_format import COOKIE_BYTES, FIRST_TOMBSTONE_ID, STRUCTURE_ID

_TOKEN = re.compile(rb"[0-9A-Za-z\x80-\xff]+")  # as the tokenizer "ascii" finds them
_OFFSET = 2**31  # a signed checksum takes fewer bytes
_STEP_SECONDS = 0.06
_READ = "SELECT block FROM search_data WHERE id = ?"
_WRITE = "UPDATE search_data SET block = ? WHERE id = ?"


class CannotCut(Exception):
    """The index is not as expected. Roll back, and leave the queue to a merge."""


def note_checksums(transaction: Transaction, first_id: int, texts: list[bytes]) -> None:
    """Remember what consecutive rows were indexed with. An empty text stands for a row that was skipped."""
    transaction.execute(
        "REPLACE INTO search_checksums SELECT ? + rowid - 1, value - ? FROM carray(?) WHERE value != ?",
        *(first_id, _OFFSET, apsw.carray(array("q", map(xxh32_intdigest, texts))), xxh32_intdigest(b"")),
    )


def queue(transaction: Transaction, entries: Sequence[EntryText]) -> None:
    """Queue the entries that were indexed with these very words. Told any others, FTS5 would silently leave some."""
    sql = "SELECT id, checksum + ? FROM search_checksums WHERE id = ANY(?)"
    indexed: dict[int, int] = dict(transaction.rows(sql, _OFFSET, [row_id(entry) for entry in entries]))
    rows = [
        (row_id(entry), entry.words) for entry in entries if indexed.get(row_id(entry)) == xxh32_intdigest(entry.words)
    ]
    transaction.insert("search_purges", ("id", "words"), rows, "ON CONFLICT DO NOTHING")


def abandon_queued(transaction: Transaction, first_id: int = 0, last_id: int = 2**62) -> None:
    """Leave the queued rows with those ids to a merge, as when new entries have been given their keys."""
    queued = "FROM search_purges WHERE id BETWEEN ? AND ?"
    if transaction.value(f"SELECT 1 {queued} LIMIT 1", first_id, last_id):
        transaction.execute(f"DELETE FROM search WHERE rowid IN (SELECT id {queued})", first_id, last_id)
        transaction.execute(f"DELETE {queued}", first_id, last_id)
        transaction.execute("INSERT INTO search_leftovers VALUES (?) ON CONFLICT DO NOTHING", ERASED_SESSION)


def has_queue(transaction: Transaction) -> bool:
    return bool(transaction.value("SELECT 1 FROM search_purges LIMIT 1"))


def needs_merge(transaction: Transaction) -> bool:
    """Return whether tombstones may hide words of something that was erased."""
    sql = "SELECT 1 FROM search_leftovers WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE key = session) LIMIT 1"
    return bool(transaction.value(sql))


def has_tombstones(transaction: Transaction) -> bool:
    return bool(transaction.value("SELECT 1 FROM search_data WHERE id >= ? LIMIT 1", FIRST_TOMBSTONE_ID))


def allow_cutting(connection: apsw.Connection) -> None:
    """Make one connection see the index as a table without tombstones. FTS5 cuts words out of no other kind.

    The change to the schema is rolled back, so it stays only in that connection's memory.
    """
    connection.execute(
        "BEGIN IMMEDIATE; PRAGMA writable_schema = ON;"
        " UPDATE sqlite_schema SET sql = replace(sql, 'contentless_delete=1,', '') WHERE name = 'search';"
        " PRAGMA writable_schema = RESET; SELECT 1 FROM search WHERE rowid = 0; ROLLBACK"
    ).fetchall()


def cut_some(transaction: Transaction) -> bool:
    """Cut queued rows out for a moment, on a connection that is allowed to. Return whether any are left."""
    deadline = time.monotonic() + _STEP_SECONDS
    if not transaction.value("SELECT v FROM search_config WHERE k = 'secure-delete'"):
        transaction.execute("INSERT INTO search(search, rank) VALUES ('secure-delete', 1)")
    first = "SELECT id, words, origin FROM search_purges LEFT JOIN search_docsize USING (id) LIMIT 1"
    while time.monotonic() < deadline and (rows := transaction.rows(first)):
        [(row, text, origin)] = rows
        if origin is not None:
            _cut(transaction, row, text, origin)
        transaction.execute("DELETE FROM search_purges WHERE id = ?", row)
    return has_queue(transaction)


def _cut(transaction: Transaction, row: int, text: bytes, origin: int) -> None:
    """Cut out one row.

    FTS5 looks up each word in every segment, which is most of the work, so the others are hidden from it meanwhile.
    """
    whole = transaction.value(_READ, STRUCTURE_ID)
    structure = index_format.parse_structure(whole)
    if structure is None:
        raise CannotCut
    segments = [segment for segment in structure.segments if origin in segment.origins]
    if not segments and _TOKEN.search(text):  # only a row without any word can be in no segment
        raise CannotCut
    narrowed = structure.with_only(segments)
    transaction.execute(_WRITE, narrowed, STRUCTURE_ID)
    transaction.execute("INSERT INTO search(search, rowid, words) VALUES ('delete', ?, ?)", row, text)
    transaction.execute("INSERT INTO search(search) VALUES ('flush')")
    after = transaction.value(_READ, STRUCTURE_ID)
    if after[COOKIE_BYTES:] not in (narrowed[COOKIE_BYTES:], whole[COOKIE_BYTES:]):
        raise CannotCut  # FTS5 has written a new segment, and may have given it the id of a hidden one
    transaction.execute(_WRITE, after[:COOKIE_BYTES] + whole[COOKIE_BYTES:], STRUCTURE_ID)


def row_id(entry: EntryText) -> int:
    return 2 * entry.key + entry.is_prose  # so that ranking need not read each matching entry's flags
