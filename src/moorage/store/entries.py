"""Queries for entries: by position in a session, by key, or by where their bytes are stored."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from moorage.core.errors import Damaged, NotFound
from moorage.store import payloads
from moorage.store.database import Row, Transaction, first_row, typed_rows
from moorage.store.feed import SessionSeqs
from moorage.store.sync_batch import PROSE

_BODIES_AT_ONCE = 500


class EntryRow(Struct, gc=False):
    session: int
    seq: int
    id: str | None
    parent_id: str | None
    kind: str
    role: str | None
    at: int | None
    flags: int
    copied: int
    key: int
    fingerprint: int | None  # None for a library entry, which has a body instead of the next three fields
    generation: int
    start: int
    length: int


COLUMNS = ", ".join(f"e.{name}" for name in EntryRow.__struct_fields__)
BODY = "coalesce(e.body, (SELECT o.body FROM entries o WHERE o.key = e.shares))"


def payload(transaction: Transaction, key: int) -> Any:
    """Return the payload of a library entry."""
    if (body := transaction.value(f"SELECT {BODY} FROM entries e WHERE e.key = ?", key)) is None:
        raise NotFound("the session was erased while it was being read")
    return payloads.decoder(transaction)(body)


def quotes(transaction: Transaction, session: int, after: int) -> dict[int, int]:
    """Return, by seq, the fingerprint of the record that each entry after `after` takes its text from, if any."""
    sql = "SELECT seq, quotes FROM entries WHERE session = ? AND seq > ? AND quotes IS NOT NULL"
    return dict(transaction.rows(sql, session, after))


class Span(Struct, gc=False):
    """Where a record lies in a stored file."""

    generation: int
    start: int
    length: int


def quoted_record(transaction: Transaction, key: int) -> Span | None:
    """Return the earlier record that holds an entry's text."""
    sql = "SELECT o.generation, o.start, o.length FROM entries e JOIN entries o ON o.session = e.session"
    return first_row(Span, transaction, f"{sql} AND o.fingerprint = e.quotes WHERE e.key = ?", key)


def bodies(transaction: Transaction, session: int, seqs: list[int]) -> dict[int, bytes]:
    """Return the bodies of the entries with these seqs, which must be in order."""
    return dict(ask_for_bodies(transaction, session, seqs)())


def ask_for_bodies(transaction: Transaction, session: int, seqs: list[int]) -> Callable[[], list[Row]]:
    if not seqs:
        return list
    sql = f"SELECT e.seq, {BODY} FROM entries e WHERE session = ?"
    if seqs[-1] - seqs[0] == len(seqs) - 1:  # PostgreSQL plans a query with a list anew each time
        return transaction.ask(f"{sql} AND seq >= ? AND seq <= ?", session, seqs[0], seqs[-1])
    return transaction.ask(f"{sql} AND seq = ANY(?)", session, seqs)


class UnindexedEntry(Struct, gc=False):
    key: int
    session: int
    seq: int
    at: int | None
    is_prose: bool
    kind: str
    payload: Any


def unindexed(transaction: Transaction, spans: list[SessionSeqs]) -> Iterator[UnindexedEntry]:
    """Yield the library entries to index, among those of these spans."""
    readable = "session = ? AND seq >= ? AND seq <= ? AND run_start IS NOT NULL AND role IS NOT NULL"
    sql = f"SELECT key FROM entries WHERE {readable}"
    keys = sorted(
        key for span in spans for (key,) in transaction.rows(sql, span.session, span.first_seq, span.last_seq)
    )
    decode = payloads.decoder(transaction)
    for start in range(0, len(keys), _BODIES_AT_ONCE):
        sql = f"SELECT e.key, e.session, e.seq, e.at, e.flags, e.kind, {BODY} FROM entries e"
        sql += " WHERE e.key = ANY(?) ORDER BY e.key"
        for key, session, seq, at, flags, kind, body in transaction.rows(sql, keys[start : start + _BODIES_AT_ONCE]):
            with suppress(Damaged):  # `doctor` reports it
                yield UnindexedEntry(key, session, seq, at, bool(flags & PROSE), kind, decode(body))


def after(transaction: Transaction, session: int, seq: int, limit: int, *, bookkeeping: bool) -> list[EntryRow]:
    condition = f"e.session = ? AND e.seq > ? {_bookkeeping_filter(bookkeeping)} ORDER BY e.seq LIMIT ?"
    return _select(transaction, condition, session, seq, limit)


def between(transaction: Transaction, session: int, low: int, high: int, limit: int) -> list[EntryRow]:
    """Return the conversation's entries from the seq `low` to `high`, without bookkeeping."""
    condition = f"e.session = ? AND e.seq >= ? AND e.seq <= ? {_bookkeeping_filter(False)} ORDER BY e.seq LIMIT ?"
    return _select(transaction, condition, session, low, high, limit)


def oldest(transaction: Transaction, session: int, *, bookkeeping: bool) -> int | None:
    return next((row.seq for row in after(transaction, session, 0, 1, bookkeeping=bookkeeping)), None)


def before(transaction: Transaction, session: int, seq: int, limit: int, *, bookkeeping: bool) -> list[EntryRow]:
    """Return the last `limit` entries below `seq`, oldest first."""
    condition = f"e.session = ? AND e.seq < ? {_bookkeeping_filter(bookkeeping)} ORDER BY e.seq DESC LIMIT ?"
    return _select(transaction, condition, session, seq, limit)[::-1]


def at_seqs(transaction: Transaction, session: int, seqs: list[int]) -> list[EntryRow]:
    return _select(transaction, "e.session = ? AND e.seq = ANY(?)", session, seqs)


def count(transaction: Transaction, session: int, *, bookkeeping: bool) -> int:
    return int(
        transaction.value(
            f"SELECT count(*) FROM entries e WHERE e.session = ? {_bookkeeping_filter(bookkeeping)}", session
        )
    )


def last_time(transaction: Transaction, session: int, until: int) -> int | None:
    """Return the time of a session's last message up to a time."""
    sql = "SELECT max(at) FROM entries WHERE session = ? AND role IS NOT NULL AND at <= ?"
    at: int | None = transaction.value(sql, session, until)
    return at


def prompts(transaction: Transaction, session: int) -> list[EntryRow]:
    return _select(transaction, f"e.session = ? AND e.role = 'user' AND e.flags & {PROSE} > 0 ORDER BY e.seq", session)


def prompts_before(transaction: Transaction, session: int, seq: int, limit: int) -> list[EntryRow]:
    """Return the last prompts below a seq, the latest first."""
    condition = f"e.session = ? AND e.seq < ? AND e.role = 'user' AND e.flags & {PROSE} > 0"
    return _select(transaction, f"{condition} ORDER BY e.seq DESC LIMIT ?", session, seq, limit)


def landmarks(transaction: Transaction, session: int) -> dict[int, str]:
    """Return the kind of each prompt, compaction and branch summary, by seq."""
    sql = f"SELECT seq, kind FROM entries WHERE session = ? AND ((role = 'user' AND flags & {PROSE} > 0)"
    return dict(transaction.rows(f"{sql} OR kind IN ('compaction', 'branch_summary')) ORDER BY seq", session))


class EntryLink(Struct, gc=False):
    seq: int
    id: str | None
    parent_id: str | None
    role: str | None


def links(transaction: Transaction, session: int, low: int, high: int) -> list[EntryLink]:
    """Return how the entries between two seqs are linked to their parents."""
    sql = "SELECT seq, id, parent_id, role FROM entries WHERE session = ? AND seq BETWEEN ? AND ? ORDER BY seq"
    return typed_rows(EntryLink, transaction, sql, session, low, high)


def children(transaction: Transaction, session: int, parents: list[str], before: int) -> list[EntryLink]:
    """Return the links of these entries' children below the seq `before`. No index supports this query."""
    sql = "SELECT seq, id, parent_id, role FROM entries WHERE session = ? AND seq < ? AND parent_id = ANY(?)"
    return typed_rows(EntryLink, transaction, f"{sql} ORDER BY seq", session, before, parents)


def in_generation(transaction: Transaction, session: int, generation: int) -> list[EntryRow]:
    return _select(transaction, "e.session = ? AND e.generation = ? ORDER BY e.start", session, generation)


def with_bodies(transaction: Transaction, session: int) -> list[EntryRow]:
    """Return the entries that store their own payload, as opposed to a range of a synced file."""
    return _select(transaction, "e.session = ? AND e.fingerprint IS NULL ORDER BY e.seq", session)


def by_keys(transaction: Transaction, keys: list[int]) -> list[EntryRow]:
    return _select(transaction, "e.key = ANY(?)", keys)


def _bookkeeping_filter(bookkeeping: bool) -> str:
    return "" if bookkeeping else "AND e.role IS NOT NULL"


def _select(transaction: Transaction, condition: str, *parameters: object) -> list[EntryRow]:
    rows = transaction.rows(f"SELECT {COLUMNS} FROM entries e WHERE {condition}", *parameters)
    return [EntryRow(*row) for row in rows]


def last_seq_until(transaction: Transaction, session: int, at: int) -> int:
    """Return the seq of the last entry of the conversation up to a time, or 1 if none is that early."""
    sql = "SELECT max(seq) FROM entries WHERE session = ? AND at <= ? AND role IS NOT NULL"
    return int(transaction.value(sql, session, at) or 1)
