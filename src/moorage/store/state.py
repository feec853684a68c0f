"""A session's mutable state: values, lists, labels and the tips of its branches."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from moorage.store.database import Row, Transaction, first_row, insert_sql, typed_rows
from moorage.store.payloads import BlobReferences

Space = Literal["value", "list", "label", "branch"]

_NAMED = "FROM state WHERE session = ? AND space = ? AND name = ?"
_ADD = insert_sql("state", ("session", "space", "name", "item", "seq", "blobs", "body"), 1, "")


class StateRow(Struct, gc=False):
    seq: int
    body: bytes
    name: bytes = b""  # only `scan` sets it


def get(transaction: Transaction, session: int, space: Space, name: bytes) -> StateRow | None:
    return first_row(StateRow, transaction, f"SELECT seq, body {_NAMED} AND item = 0", session, space, name)


def ask_for_value(transaction: Transaction, session: int, name: bytes) -> Callable[[], list[Row]]:
    """Start to read a value's body, which is the only column of the answer."""
    return transaction.ask(f"SELECT body {_NAMED} AND item = 0", session, "value", name)


def scan(
    transaction: Transaction, session: int, space: Space, prefix: bytes, after: bytes, limit: int
) -> list[StateRow]:
    """Return the rows whose names start with a prefix, in order of name."""
    # No byte of UTF-8 is 0xFF, so that ends the range.
    return typed_rows(
        StateRow,
        transaction,
        "SELECT seq, body, name FROM state WHERE session = ? AND space = ? AND name >= ? AND name < ?"
        " ORDER BY name LIMIT ?",
        *(session, space, max(prefix, after + b"\0" if after else b""), prefix + b"\xff", limit),
    )


def ask_for_values(
    transaction: Transaction, session: int, prefix: bytes, *, only_last: bool
) -> Callable[[], list[Row]]:
    """Start to read the bodies of the values whose names start with a prefix, or that of the last by name."""
    sql = "SELECT body FROM state WHERE session = ? AND space = 'value' AND name >= ? AND name < ?"
    return transaction.ask(f"{sql} ORDER BY name DESC LIMIT 1" if only_last else sql, session, prefix, prefix + b"\xff")


def list_names(transaction: Transaction, session: int, prefix: bytes, after: bytes, limit: int) -> list[bytes]:
    rows = transaction.rows(
        "SELECT DISTINCT name FROM state WHERE session = ? AND space = 'list' AND name >= ? AND name < ?"
        " ORDER BY name LIMIT ?",
        *(session, max(prefix, after + b"\0" if after else b""), prefix + b"\xff", limit),
    )
    return [name for (name,) in rows]


def items(
    transaction: Transaction, session: int, name: bytes, after: int | None, limit: int, newest: bool
) -> list[StateRow]:
    beyond, direction, start = ("<", "DESC", 2**62) if newest else (">", "ASC", 0)
    return typed_rows(
        StateRow,
        transaction,
        f"SELECT seq, body {_NAMED} AND item {beyond} ? ORDER BY item {direction} LIMIT ?",
        *(session, "list", name, start if after is None else after, limit),
    )


def remove(transaction: Transaction, session: int, space: Space, name: bytes) -> list[bytes]:
    """Delete a value or a list, and return the `blobs` column of each deleted row that had one."""
    return [row[0] for row in transaction.rows(f"DELETE {_NAMED} RETURNING blobs", session, space, name) if row[0]]


def add(
    transaction: Transaction, session: int, space: Space, name: bytes, seq: int, body: bytes, blobs: bytes | None
) -> None:
    transaction.send(_ADD, session, space, name, seq if space == "list" else 0, seq, blobs, body)


def replace_body(transaction: Transaction, session: int, name: bytes, old: bytes, new: bytes) -> None:
    """Change a value's body if it is `old`. Neither may have blobs."""
    sql = "UPDATE state SET body = ? WHERE session = ? AND space = 'value' AND name = ? AND item = 0 AND body = ?"
    transaction.send(sql, new, session, name, old)


def copy(transaction: Transaction, source: int, target: int, blob_refs: BlobReferences) -> None:
    """Give a new session the values and lists of another, and the labels of the entries that it has too."""
    ids = {row[0].encode() for row in transaction.rows("SELECT id FROM entries WHERE session = ?", target)}
    copied = transaction.rows(
        "INSERT INTO state SELECT ?, space, name, item, seq, blobs, body FROM state"
        " WHERE session = ? AND space != 'branch' RETURNING space, name, blobs",
        *(target, source),
    )
    for space, name, blobs in copied:
        if space == "label" and name not in ids:
            remove(transaction, target, space, name)
        else:
            blob_refs.change([blobs], +1)
