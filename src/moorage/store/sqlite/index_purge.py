"""Taking erased entries' words out of the files of the full-text index.

An ordinary deletion only hides a row behind a tombstone, until the whole index is merged. FTS5 can also cut a row's
words out in place, which takes time by the row, but it has to be told those words. So an erasure queues them, and they
are cut out afterwards in short transactions. A merge is left for the words that could not be queued.
"""

import re
import time
from collections.abc import Sequence

import apsw

from moorage.store.database import EntryText, Transaction

_TOKEN = re.compile(rb"[0-9A-Za-z\x80-\xff]+")  # as the tokenizer "ascii" finds them
_STEP_SECONDS = 0.06
# The ids of the rows of `search_data`, as section 9 of https://sqlite.org/fts5.html and its source give them.
_SEGMENT_SHIFT = 37
_FIRST_TOMBSTONE = 2**16 << _SEGMENT_SHIFT


def queue(transaction: Transaction, entries: Sequence[EntryText]) -> None:
    """Queue the entries that were indexed with these very words, as far as their number shows."""
    sizes = "SELECT id, sz FROM search_docsize WHERE id = ANY(?)"
    indexed: dict[int, bytes] = dict(transaction.rows(sizes, [row_id(entry) for entry in entries]))
    rows = [
        (row_id(entry), entry.words)
        for entry in entries
        if row_id(entry) in indexed and read_varint(indexed[row_id(entry)])[0] == len(_TOKEN.findall(entry.words))
    ]
    transaction.insert("search_purges", ("id", "words"), rows, "ON CONFLICT DO NOTHING")


def abandon_queued(transaction: Transaction, first_id: int = 0, last_id: int = 2**62) -> None:
    """Leave the queued rows with those ids to a merge, as when new entries have been given their keys."""
    queued = "FROM search_purges WHERE id BETWEEN ? AND ?"
    if transaction.value(f"SELECT 1 {queued} LIMIT 1", first_id, last_id):
        transaction.execute(f"DELETE FROM search WHERE rowid IN (SELECT id {queued})", first_id, last_id)
        transaction.execute(f"DELETE {queued}", first_id, last_id)
        transaction.execute("INSERT INTO search_leftovers VALUES (0) ON CONFLICT DO NOTHING")


def has_queue(transaction: Transaction) -> bool:
    return bool(transaction.value("SELECT 1 FROM search_purges LIMIT 1"))


def needs_merge(transaction: Transaction) -> bool:
    """Return whether tombstones may hide words of something that was erased."""
    sql = "SELECT 1 FROM search_leftovers WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE key = session) LIMIT 1"
    return bool(transaction.value(sql))


def has_tombstones(transaction: Transaction) -> bool:
    return bool(transaction.value("SELECT 1 FROM search_data WHERE id >= ? LIMIT 1", _FIRST_TOMBSTONE))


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
    deadline, words = time.monotonic() + _STEP_SECONDS, set[bytes]()
    if not transaction.value("SELECT v FROM search_config WHERE k = 'secure-delete'"):
        transaction.execute("INSERT INTO search(search, rank) VALUES ('secure-delete', 1)")
    while time.monotonic() < deadline and (rows := transaction.rows("SELECT id, words FROM search_purges LIMIT 1")):
        [(row, text)] = rows
        transaction.execute("INSERT INTO search(search, rowid, words) VALUES ('delete', ?, ?)", row, text)
        transaction.execute("INSERT INTO search(search) VALUES ('flush')")
        transaction.execute("DELETE FROM search_purges WHERE id = ?", row)
        words.update(_TOKEN.findall(text.lower()))
    _replace_page_labels(transaction, words)
    return has_queue(transaction)


def _replace_page_labels(transaction: Transaction, words: set[bytes]) -> None:
    """FTS5 labels each page with the start of its first word, and keeps that label when the word is cut out."""
    labels = transaction.rows(
        "WITH RECURSIVE segments (id) AS MATERIALIZED (SELECT min(segid) FROM search_idx"
        " UNION ALL SELECT (SELECT min(segid) FROM search_idx WHERE segid > id) FROM segments WHERE id IS NOT NULL)"
        " SELECT DISTINCT segid, term, pgno >> 1 FROM segments CROSS JOIN carray(?) CROSS JOIN search_idx"
        " WHERE segid = segments.id AND term = (SELECT max(term) FROM search_idx WHERE segid = segments.id"
        " AND term <= value) AND length(term) > 1 AND term = substr(value, 1, length(term))",
        apsw.carray(tuple(b"0" + word for word in words) or (b"",)),  # FTS5 puts that digit before each word
    )
    for segment, label, number in labels:
        page = transaction.value("SELECT block FROM search_data WHERE id = ?", (segment << _SEGMENT_SHIFT) + number)
        first_word = _first_word(page or b"")
        if first_word is None:  # a merge that is under way has moved the page
            transaction.execute("DELETE FROM search_idx WHERE segid = ? AND term = ?", segment, label)
        elif not first_word.startswith(label):
            sql = "UPDATE search_idx SET term = ? WHERE segid = ? AND term = ?"
            transaction.execute(sql, first_word, segment, label)


def _first_word(page: bytes) -> bytes | None:
    footer = int.from_bytes(page[2:4])
    if footer >= len(page):
        return None
    length, start = read_varint(page, read_varint(page, footer)[0])
    return page[start : start + length]


def read_varint(data: bytes, start: int = 0) -> tuple[int, int]:
    """Return the number that starts there, and where it ends."""
    number = 0
    for place in range(start, len(data)):
        number = number << 7 | data[place] & 0x7F
        if data[place] < 0x80:
            return number, place + 1
    return number, len(data)


def row_id(entry: EntryText) -> int:
    return 2 * entry.key + entry.is_prose  # so that ranking need not read each matching entry's flags
