"""Checks and repairs for the rows that store payloads, and for the reference counts of their blobs."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

from msgspec import Struct

from moorage.store import entry_writer, payloads
from moorage.store.database import Row, Transaction

# The column that, with the session, identifies a row.
_KEY_COLUMNS = {"entries": "key", "state": "seq", "calls": "key", "links": "node"}


class DamagedRow(Struct, gc=False):
    table: str
    session: int
    key: int


def damaged(transaction: Transaction) -> list[DamagedRow]:
    """Return each row whose payload cannot be read."""
    intact_blobs = {
        digest
        for digest, data in transaction.stream("SELECT hash, data FROM blobs")
        if payloads.is_blob_intact(digest, data)
    }
    return [
        DamagedRow(table, session, key)
        for table, column in _KEY_COLUMNS.items()
        for session, key, blob_hashes, body in transaction.stream(
            f"SELECT session, {column}, blobs, body FROM {table} WHERE body IS NOT NULL"
        )
        if not (payloads.is_decodable(body) and intact_blobs.issuperset(payloads.hashes(blob_hashes or b"")))
    ]


def damaged_in(transaction: Transaction, sessions: list[int]) -> Iterator[DamagedRow]:
    """Yield each row of these sessions whose payload cannot be read."""

    @cache
    def is_intact(digest: bytes) -> bool:
        data = transaction.value("SELECT data FROM blobs WHERE hash = ?", digest)
        return data is not None and payloads.is_blob_intact(digest, data)

    for session in sessions:
        for table, column in _KEY_COLUMNS.items():
            sql = f"SELECT {column}, blobs, body FROM {table} WHERE session = ? AND body IS NOT NULL"
            for key, blob_hashes, body in transaction.rows(sql, session):
                if not (payloads.is_decodable(body) and all(map(is_intact, payloads.hashes(blob_hashes or b"")))):
                    yield DamagedRow(table, session, key)


def drop_damaged_payload(transaction: Transaction, row: DamagedRow) -> None:
    """Replace an unreadable payload with an empty one. An entry stays in the tree, and a call keeps its figures."""
    table, session, key = row.table, row.session, row.key
    if table == "entries":
        emptied = "kind = 'custom', blobs = NULL, shares = NULL, body = ?"
        entry_writer.hide(transaction, emptied, "key = ? OR shares = ?", payloads.pack(None).body, key, key)
    elif table == "calls":
        transaction.execute("UPDATE calls SET blobs = NULL, body = NULL, link = NULL WHERE key = ?", key)
    elif table == "links":
        sql = "UPDATE links SET blobs = ?, trimmed = NULL, body = ? WHERE session = ? AND node = ?"
        transaction.execute(sql, b"", payloads.pack(None).body, session, key)
    else:
        transaction.execute("DELETE FROM state WHERE session = ? AND seq = ?", session, key)


def counts_are_right(transaction: Transaction) -> bool:
    return dict(transaction.rows("SELECT hash, number FROM holders")) == Counter(_referenced_hashes(transaction))


def recount(transaction: Transaction) -> None:
    """Count every blob's references from scratch, and delete the blobs that have none."""
    transaction.lock_table("holders")  # a concurrent commit then counts its new reference after this recount
    transaction.execute("DELETE FROM holders")
    counted: list[Row] = list(Counter(_referenced_hashes(transaction)).items())
    transaction.insert("holders", ("hash", "number"), counted)
    transaction.execute("DELETE FROM blobs WHERE NOT EXISTS (SELECT 1 FROM holders WHERE holders.hash = blobs.hash)")


def _referenced_hashes(transaction: Transaction) -> Iterator[bytes]:
    """Yield a blob's hash once for each reference to it."""
    for table in _KEY_COLUMNS:
        for (blob_hashes,) in transaction.stream(f"SELECT blobs FROM {table} WHERE blobs IS NOT NULL"):
            yield from payloads.hashes(blob_hashes)
