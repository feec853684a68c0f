"""Queries that walk a branch of a session.

Entries that were appended one after another form a span, which a plain range of seqs selects. A branch is a chain of
spans, and an unbranched session is just one, so reading either end costs the same at any length. The columns
`run_start` and `run_parent` hold the first seq of an entry's span, and the seq of that span's parent.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from moorage.core.errors import AlreadyExists, NotFound
from moorage.store import payloads, state
from moorage.store.database import Row, Transaction, first_row, typed_rows
from moorage.store.entries import BODY
from moorage.store.library_sessions import LIBRARY, Head

MAIN = "main"
SeqSpan = tuple[int, int]  # its lowest and highest seq

_SPANS_AT_ONCE = 256
_SEQS_AT_ONCE = 512
_LARGEST_PAGE = 4096

_SPANS = f"""
WITH RECURSIVE runs (low, high, below, depth) AS (
    SELECT run_start, seq, run_parent, 1 FROM entries WHERE session = ? AND seq = ?
    UNION ALL
    SELECT e.run_start, e.seq, e.run_parent, depth + 1 FROM runs CROSS JOIN entries e
    WHERE e.session = ? AND e.seq = runs.below AND depth < {_SPANS_AT_ONCE}
)
SELECT low, high, below FROM runs ORDER BY depth
"""
# What a scan returns: only what a model's context needs, or all of an entry.
BRIEF = f"e.seq, e.kind, coalesce(e.covers, 0), {BODY}"
WHOLE = f"{BRIEF}, e.id, e.parent_id, e.at"


class TreeEntry(Struct, gc=False):
    """An entry as a scan returns it. A scan that asks for fewer columns leaves the later fields unset."""

    seq: int
    kind: str = ""
    covers: int = 0
    body: bytes = b""
    id: str = ""
    parent_id: str | None = None
    at: int = 0


def tip(transaction: Transaction, head: Head, branch: str) -> int:
    """Return the seq at which a branch ends, or 0 if it is empty."""
    if branch == MAIN:
        return head.tip if head.kept_by == LIBRARY else head.last_seq
    if (row := state.get(transaction, head.key, "branch", branch.encode())) is None:
        raise NotFound(f"there is no branch {branch!r}", hint="Make it first, with branch(name, at=entry).")
    return int(payloads.decoder(transaction)(row.body))


def seq_of(transaction: Transaction, head: Head, entry_id: str) -> int:
    if not (rows := with_ids(transaction, head, [entry_id], "e.seq")):
        raise NotFound(f"session {head.id} has no entry {entry_id!r}", hint="Nothing was written.")
    return rows[0].seq


def with_ids(transaction: Transaction, head: Head, ids: list[str], columns: str = WHOLE) -> list[TreeEntry]:
    select = f"SELECT {columns} FROM entries e WHERE e.session = ?"
    return typed_rows(
        TreeEntry,
        transaction,
        f"{select} AND e.seq IN (SELECT seq FROM entry_ids WHERE session = ? AND id = ANY(?))"
        f" UNION ALL {select} AND e.seq > ? AND e.id = ANY(?)",
        *(head.key, head.key, ids, head.key, head.ids_to, ids),
    )


def index_ids(transaction: Transaction, head: Head) -> None:
    """Bring `entry_ids` up to date. The caller saves `head`."""
    if head.last_entry > head.ids_to:
        sql = "INSERT INTO entry_ids SELECT session, id, seq FROM entries WHERE session = ? AND seq > ?"
        transaction.send(sql, head.key, head.ids_to)
        head.ids_to = head.last_entry


def claim_id(transaction: Transaction, head: Head, entry_id: str, seq: int, *, is_free: bool) -> None:
    """Reserve an id that a caller chose for the next entry. If it is known to be free, that needs no answer."""
    index_ids(transaction, head)
    if is_free:
        transaction.send("INSERT INTO entry_ids VALUES (?, ?, ?)", head.key, entry_id, seq)
    elif not transaction.execute(
        "INSERT INTO entry_ids VALUES (?, ?, ?) ON CONFLICT DO NOTHING", head.key, entry_id, seq
    ):
        hint = "Nothing was written. To make a retry harmless, pass a key."
        raise AlreadyExists(f"session {head.id} has an entry {entry_id!r} already", hint=hint)
    head.ids_to = seq


def seqs_after(transaction: Transaction, session: int, seq: int) -> dict[str, int]:
    """Return the seqs of the entries after one, by their ids."""
    return dict(transaction.rows("SELECT id, seq FROM entries WHERE session = ? AND seq > ?", session, seq))


def ids(transaction: Transaction, session: int) -> list[str]:
    return [row[0] for row in transaction.rows("SELECT id FROM entries WHERE session = ?", session)]


def at_seq(transaction: Transaction, session: int, seq: int) -> TreeEntry | None:
    return first_row(
        TreeEntry, transaction, f"SELECT {WHOLE} FROM entries e WHERE e.session = ? AND e.seq = ?", session, seq
    )


def id_at(transaction: Transaction, session: int, seq: int) -> str | None:
    entry_id: str | None = transaction.value("SELECT id FROM entries WHERE session = ? AND seq = ?", session, seq)
    return entry_id


def spans(transaction: Transaction, head: Head, top: int, floor: int = 0) -> Iterator[SeqSpan]:
    """Yield the spans from the entry at `top` back to its root, newest first, leaving out seqs up to `floor`."""
    while top > floor:
        if head.kept_by != LIBRARY:  # a synced session is read in the order in which it was written
            rows: Sequence[Row] = [(1, top, 0)]
        elif head.run_start <= top <= head.last_entry:
            rows = [(head.run_start, top, head.run_parent)]
        else:
            rows = transaction.rows(_SPANS, head.key, top, head.key)
        for low, high, _ in rows:
            if high > floor:
                yield max(low, floor + 1), high
        top = rows[-1][2] if rows else 0


def is_ancestor(transaction: Transaction, head: Head, seq: int, top: int) -> bool:
    return seq == 0 or any(low == seq for low, _ in spans(transaction, head, top, seq - 1))


def scan(
    transaction: Transaction,
    session: int,
    path: Iterator[SeqSpan],
    columns: str,
    *,
    newest: bool = True,
    kinds: list[str] | None = None,
    expected: int = _LARGEST_PAGE,
) -> Iterator[TreeEntry]:
    """Yield the entries in some spans, fetching them on demand. The spans must come in the order that is wanted."""
    select = f"SELECT {columns} FROM entries e WHERE e.session = ?"
    select += f" AND e.kind IN ({','.join('?' * len(kinds))})" if kinds else ""
    order = f"ORDER BY e.seq {'DESC' if newest else 'ASC'}"
    parameters = (session, *(kinds or ()))
    size = min(max(expected, 1), _LARGEST_PAGE)
    for group in _grouped(path, size):
        if len(group) > 1:
            seqs = [seq for low, high in group for seq in range(low, high + 1)]
            yield from typed_rows(TreeEntry, transaction, f"{select} AND e.seq = ANY(?) {order}", *parameters, seqs)
            continue
        low, high = group[0]
        while low <= high:
            rows = typed_rows(
                TreeEntry,
                transaction,
                f"{select} AND e.seq >= ? AND e.seq <= ? {order} LIMIT ?",
                *parameters,
                low,
                high,
                size,
            )
            yield from rows
            if len(rows) < size:
                break
            low, high = (low, rows[-1].seq - 1) if newest else (rows[-1].seq + 1, high)
            size = min(size * 4, _LARGEST_PAGE)


def _grouped(path: Iterator[SeqSpan], wanted: int) -> Iterator[list[SeqSpan]]:
    """Group short spans together, so that interleaved branches do not cost a statement for each entry."""
    group: list[SeqSpan] = []
    group_length = 0
    for span in path:
        length = span[1] - span[0] + 1
        if group and group_length + length > _SEQS_AT_ONCE:
            yield group
            group, group_length = [], 0
        group.append(span)
        group_length += length
        if group_length >= wanted:
            yield group
            group, group_length = [], 0
    if group:
        yield group
