"""Listing and counting the library's sessions."""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct, msgpack

from moorage.store import library_sessions, payloads
from moorage.store.database import Row, Transaction
from moorage.store.filters import CREATED, IS_CONVERSATION, UPDATED
from moorage.store.library_sessions import ROTATED, SessionInfo

ORDERS = {"created": CREATED, "activity": UPDATED}
_END = 2**62
_ROWS_AT_ONCE = 5_000
# The session that it was rotated into stands for it, unless it has been reopened since.
_IS_LATEST = f"(s.successor IS NULL OR coalesce(s.end_reason, '') != '{ROTATED}')"


class Selection(Struct, frozen=True):
    owner: str | None
    metadata: dict[str, object]
    includes_rotated: bool


class Listed(Struct):
    at: int  # the time by which the list is ordered
    info: SessionInfo


def page(
    transaction: Transaction, selection: Selection, order: str, before: tuple[int, int] | None, limit: int
) -> list[Listed]:
    """Return a page of sessions, newest first. `before` is a time and a key."""
    rows = list(islice(_matching(transaction, selection, ORDERS[order], before or (_END, 0), limit), limit))
    infos = library_sessions.load_infos(transaction, [key for _, key, _ in rows])
    return [Listed(at, infos[key]) for at, key, _ in rows]


def count(transaction: Transaction, selection: Selection) -> int:
    condition, parameters = _condition(transaction, selection)
    if not selection.metadata:
        return int(transaction.value(f"SELECT count(*) FROM sessions s WHERE {condition}", *parameters))
    sql = f"SELECT metadata, count(*) FROM sessions s WHERE {condition} GROUP BY metadata"
    return sum(number for body, number in transaction.rows(sql, *parameters) if _has(body, selection.metadata))


def _matching(
    transaction: Transaction, selection: Selection, time: str, before: tuple[int, int], size: int
) -> Iterator[Row]:
    condition, parameters = _condition(transaction, selection)
    sql = f"SELECT {time}, s.key, metadata FROM sessions s WHERE {condition}"
    sql += f" AND {time} <= ? AND ({time} < ? OR s.key < ?)"
    while rows := transaction.rows(f"{sql} ORDER BY 1 DESC, 2 DESC LIMIT ?", *parameters, before[0], *before, size):
        yield from (row for row in rows if _has(row[2], selection.metadata))
        if len(rows) < size:
            return
        before, size = rows[-1][:2], max(size, _ROWS_AT_ONCE)


def _condition(transaction: Transaction, selection: Selection) -> tuple[str, list[object]]:
    """Return a condition that every selected session meets. `_has` still has to check its metadata."""
    conditions, parameters = [IS_CONVERSATION], list[object]()
    if not selection.includes_rotated:
        conditions.append(_IS_LATEST)
    if selection.owner is not None:
        conditions.append("s.owner = ?")
        parameters.append(selection.owner)
    contains = "instr(metadata, ?) > 0" if transaction.backend == "sqlite" else "position(? IN metadata) > 0"
    for name, value in selection.metadata.items():
        # Only a string is sure to be encoded in one way.
        texts = [name, value] if type(value) is str else [name]
        if all(type(text) is str and text.isprintable() for text in texts):
            conditions.append(contains)
            parameters.append(b"".join(map(msgpack.encode, texts)))
    return " AND ".join(conditions), parameters


def _has(body: bytes | None, wanted: dict[str, object]) -> bool:
    if not wanted:
        return True
    metadata = payloads.unpack(payloads.Packed(body)) if body else {}
    return all(name in metadata and metadata[name] == value for name, value in wanted.items())
