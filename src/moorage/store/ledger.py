"""The ledger of tokens, which has one billed row for each model reply."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.core.model import Filters, Reply
from moorage.store.database import Transaction, typed_rows
from moorage.store.filters import where

COUNTS = ("input", "output", "cache_read", "cache_write", "cache_write_1h", "web_searches", "stated_micros")

# Every time zone's midnight and every time-of-day price starts on a quarter of an hour.
PERIOD = 15 * 60 * 1000


class PriceKey(NamedTuple):
    """Everything that sets a reply's price, apart from its time and size."""

    model: str
    provider: str
    variant: str

    @classmethod
    def of(cls, reply: Reply) -> "PriceKey":
        return cls(*_price_names(reply))


def _price_names(reply: Reply) -> tuple[str, str, str]:
    """Return a plain tuple, which equals the price key and is faster to make."""
    return reply.model, reply.provider, reply.variant


def _counts(r: Reply) -> tuple[int, ...]:
    """Return the counts that `COUNTS` names."""
    return r.input, r.output, r.cache_read, r.cache_write, r.cache_write_1h, r.web_searches, r.stated_micros


# The counts in `COUNTS`, then the estimate of missing output and the number of uncounted calls. `prices.price` takes
# this.
Figures = Sequence[int]


class LedgerCell(Struct, gc=False):
    """The replies of one session in one period that have one price key."""

    session: int
    period: int
    price_key: int
    least_context: int
    most_context: int
    figures: Figures


class BilledReply(Struct, gc=False):
    seq: int
    key: int
    at: int
    copied: int
    price_key: int
    context: int  # the tokens that the model was given
    figures: Figures


class SessionReply(Struct, gc=False):
    """A reply in the order of its session, with what is needed to price it and to say what it was for."""

    session: int
    seq: int  # 0 if it has no entry
    at: int
    period: int
    price_key: int
    copied: int
    is_of_subagent: int  # whose own transcript is not stored
    compacts: int
    context: int
    figures: Figures


class ContextSize(Struct, gc=False):
    seq: int
    tokens: int


# When a reply is reported twice, the larger value of each of these columns is right.
MAX_MERGED_COLUMNS = (*COUNTS, "likely_output", "is_final")
_COLUMNS = (
    *("session", "period", "tariff", "reply", "at", *MAX_MERGED_COLUMNS),
    *("universal", "echo", "compacts", "seq", "entry", "uncounted", "unnamed", "gist", "echoes"),
)
# The estimate is used only if it is over 1.6 times the reported output. No complete reply that was measured reached
# that.
_IS_SHORT = "l.likely_output * 5 > l.output * 8 AND l.is_final = 0"
_SHORTFALL = "l.likely_output - l.output"
# What `prices.price` takes, for one reply.
_FIGURES = (*(f"l.{column}" for column in COUNTS), f"CASE WHEN {_IS_SHORT} THEN {_SHORTFALL} ELSE 0 END", "l.uncounted")
# The same for many replies. The last few figures are nearly always zero, and skipping a zero is quicker than adding it.
_SUMS = ", ".join(
    f"CAST(coalesce({total}, 0) AS BIGINT)"
    for total in (
        *(f"sum(l.{column})" for column in COUNTS[:4]),
        *(f"sum(l.{column}) FILTER (WHERE l.{column} != 0)" for column in COUNTS[4:]),
        f"sum({_SHORTFALL}) FILTER (WHERE {_IS_SHORT})",
        "sum(l.uncounted) FILTER (WHERE l.uncounted != 0)",
    )
)
_CONTEXT = "l.input + l.cache_read + l.cache_write"
_SEQ = "coalesce(l.entry, l.seq)"


def _pick(column: str, comparison: str) -> str:
    new, old = f"excluded.{column}", f"ledger.{column}"
    return f"{column} = CASE WHEN {new} {comparison} {old} THEN {new} ELSE {old} END"


# Early records of a streamed reply carry partial counts, so the largest of each is the right one.
_MERGE = "ON CONFLICT (reply, session) DO UPDATE SET " + ", ".join(
    [
        *(_pick(column, ">") for column in (*MAX_MERGED_COLUMNS, "compacts")),
        *(_pick(column, "<") for column in ("period", "at", "echo", "uncounted")),
        "entry = coalesce(ledger.entry, excluded.entry)",
        "tariff = CASE WHEN excluded.output > ledger.output THEN excluded.tariff ELSE ledger.tariff END",
    ]
)


def merge(into: Reply, other: Reply) -> None:
    """Merge a second report of a reply into the first, as the table does on a conflict."""
    if other.output > into.output:
        into.model, into.provider, into.variant = other.model, other.provider, other.variant
    if _counts(other) != _counts(into):  # most often, they are the same
        for column, ours, theirs in zip(COUNTS, _counts(into), _counts(other), strict=True):
            setattr(into, column, max(ours, theirs))
    into.likely_output = max(into.likely_output, other.likely_output)
    into.is_final = into.is_final or other.is_final
    into.at = min(into.at, other.at) if into.at and other.at else into.at or other.at
    into.echo = into.echo and other.echo
    into.uncounted = into.uncounted and other.uncounted
    into.compacts = into.compacts or other.compacts
    into.entry = into.entry or other.entry


def figures(reply: Reply) -> list[int]:
    """Return what `prices.price` takes, for a reply that is not in the table."""
    is_short = not reply.is_final and reply.likely_output * 5 > reply.output * 8
    missing = reply.likely_output - reply.output if is_short else 0
    return [*(getattr(reply, column) for column in COUNTS), missing, int(reply.uncounted)]


def add(transaction: Transaction, replies: Sequence[tuple[int, Reply]]) -> None:
    """Add replies, each with its session's key. Their times must be set."""
    merged: dict[tuple[int, int], Reply] = {}
    for session, reply in replies:
        if (first := merged.setdefault((session, reply.key), reply)) is not reply:
            merge(first, reply)
    keys = _row_keys(transaction, [PriceKey(*names) for names in dict.fromkeys(map(_price_names, merged.values()))])
    rows = [
        (
            *(session, (r.at or 0) // PERIOD, keys[_price_names(r)], r.key, r.at, *_counts(r)),
            *(r.likely_output, int(r.is_final), int(r.universal), int(r.echo), int(r.compacts), r.seq, r.entry),
            *(int(r.uncounted), int(r.unnamed), r.gist, r.echoes),
        )
        for (session, _), r in merged.items()
    ]
    transaction.insert("ledger", _COLUMNS, rows, _MERGE)


def unbilled_replies(transaction: Transaction, replies: list[Reply]) -> list[Reply]:
    """Return the replies that no session has been billed for."""
    rows = transaction.rows("SELECT reply FROM ledger WHERE reply = ANY(?)", [reply.key for reply in replies])
    known = {row[0] for row in rows}
    return [reply for reply in replies if reply.key not in known]


def of_session(transaction: Transaction, session: int) -> list[Reply]:
    """Return all of a session's rows, in order of time."""
    return _replies(transaction, "session = ? ORDER BY period, reply", session)


def by_key(transaction: Transaction, session: int, key: int) -> Reply | None:
    return next(iter(_replies(transaction, "reply = ? AND session = ?", key, session)), None)


def _replies(transaction: Transaction, condition: str, *parameters: int) -> list[Reply]:
    flags = ("is_final", "universal", "echo", "compacts", "uncounted", "unnamed")
    names = ("key", "at", "model", "provider", "variant", *COUNTS, "likely_output", "seq", "entry", "gist", *flags)
    sql = f"SELECT reply, {', '.join(names[1:])} FROM ledger JOIN tariffs t ON t.key = tariff"
    rows = transaction.rows(f"{sql} WHERE {condition}", *parameters)
    return [msgspec.convert(dict(zip(names, row, strict=True)), Reply, strict=False) for row in rows]


def drop_billed_to_erased(transaction: Transaction, replies: list[tuple[int, Reply]]) -> list[tuple[int, Reply]]:
    """Leave out the replies that an erased session was billed for under their former keys."""
    former = [reply.former_key for _, reply in replies if reply.former_key is not None]
    if not former:
        return replies
    sql = "SELECT l.reply, l.at FROM ledger l JOIN sessions s ON s.key = l.session WHERE l.reply = ANY(?)"
    erased = set(transaction.rows(f"{sql} AND s.kept_by = 'store'", former))
    return [(session, reply) for session, reply in replies if (reply.former_key, reply.at) not in erased]


def price_keys(transaction: Transaction) -> dict[int, PriceKey]:
    return {
        key: PriceKey(*rest) for key, *rest in transaction.rows("SELECT key, model, provider, variant FROM tariffs")
    }


def cells(transaction: Transaction, filters: Filters) -> list[LedgerCell]:
    condition, parameters = _billed_filter(filters)
    if filters.since and filters.sessions is None and transaction.backend == "sqlite":
        # This skips to each session's recent rows, where the status line would otherwise read the whole ledger.
        condition += " AND l.session IN (SELECT key FROM sessions) AND l.period >= ?"
        parameters.append(filters.since // PERIOD)
    rows = transaction.rows(
        f"SELECT l.session, l.period, l.tariff, min({_CONTEXT}), max({_CONTEXT}), {_SUMS}"
        f" FROM ledger l WHERE {condition} GROUP BY l.session, l.period, l.tariff",
        *parameters,
    )
    return [
        LedgerCell(session, period, key, least, most, figures) for session, period, key, least, most, *figures in rows
    ]


def in_cell(transaction: Transaction, filters: Filters, cell: LedgerCell) -> list[BilledReply]:
    condition, parameters = _billed_filter(
        Filters(since=filters.since, until=filters.until, compactions=filters.compactions)
    )
    condition = f"l.session = ? AND l.period = ? AND l.tariff = ? AND {condition}"
    return _billed(transaction, condition, cell.session, cell.period, cell.price_key, *parameters)


def at_entries(transaction: Transaction, session: int, low: int, high: int) -> list[BilledReply]:
    """Return a session's replies between two seqs, in order."""
    return _billed(transaction, f"l.session = ? AND {_SEQ} BETWEEN ? AND ? ORDER BY 1", session, low, high)


def _billed(transaction: Transaction, condition: str, *parameters: object) -> list[BilledReply]:
    columns = f"coalesce({_SEQ}, 0), l.reply, l.at, l.copied, l.tariff, {_CONTEXT}, {', '.join(_FIGURES)}"
    rows = transaction.rows(f"SELECT {columns} FROM ledger l WHERE {condition}", *parameters)
    return [
        BilledReply(seq, key, at, copied, price_key, context, figures)
        for seq, key, at, copied, price_key, context, *figures in rows
    ]


def replies_of(transaction: Transaction, sessions: list[int]) -> list[SessionReply]:
    """Return all of these sessions' replies, including copies, each session's in order of time."""
    of_subagent = "CASE WHEN l.echo = 1 OR l.echoes IS NOT NULL THEN 1 ELSE 0 END"
    columns = (
        f"l.session, coalesce({_SEQ}, 0), l.at, l.period, l.tariff, l.copied, {of_subagent}, l.compacts, {_CONTEXT}"
    )
    sql = f"SELECT {columns}, {', '.join(_FIGURES)} FROM ledger l WHERE l.session = ANY(?) ORDER BY 1, 3, 2, l.reply"
    return [SessionReply(*row[:9], row[9:]) for row in transaction.rows(sql, sessions)]  # type: ignore[call-arg]


def billed_sessions(transaction: Transaction, filters: Filters) -> list[int]:
    condition, parameters = _billed_filter(filters)
    return [
        key for (key,) in transaction.rows(f"SELECT DISTINCT l.session FROM ledger l WHERE {condition}", *parameters)
    ]


def written(transaction: Transaction, session: int, after: int, limit: int) -> list[Reply]:
    """Return the replies that the library wrote after a seq, in order."""
    return _replies(transaction, "session = ? AND seq > ? ORDER BY seq LIMIT ?", session, after, limit)


def context_sizes(transaction: Transaction, session: int) -> list[ContextSize]:
    """Return how many tokens the model was given for each reply in a session's conversation."""
    sql = f"SELECT {_SEQ}, {_CONTEXT} FROM ledger l WHERE l.session = ? AND {_SEQ} IS NOT NULL AND {_CONTEXT} > 0"
    return typed_rows(ContextSize, transaction, f"{sql} ORDER BY 1", session)


class ModelAtSeq(Struct, gc=False):
    seq: int
    model: str


def models_by_seq(transaction: Transaction, session: int) -> list[ModelAtSeq]:
    """Return the model of each of a session's replies, in order of seq."""
    sql = f"SELECT {_SEQ}, t.model FROM ledger l JOIN tariffs t ON t.key = l.tariff WHERE l.session = ?"
    return typed_rows(ModelAtSeq, transaction, f"{sql} AND {_SEQ} IS NOT NULL ORDER BY 1", session)


def set_price_key(transaction: Transaction, session: int, reply: int, price_key: PriceKey) -> None:
    key = _row_keys(transaction, [price_key])[price_key]
    transaction.execute("UPDATE ledger SET tariff = ? WHERE session = ? AND reply = ?", key, session, reply)


def unlink(transaction: Transaction, session: int, seqs: Sequence[int]) -> None:
    """Detach replies from entries that are gone, so that other entries can take their place."""
    transaction.execute("UPDATE ledger SET entry = NULL WHERE session = ? AND entry = ANY(?)", session, list(seqs))


def _billed_filter(filters: Filters) -> tuple[str, list[object]]:
    """Return the SQL condition, and its parameters, for the billed rows that match the filters."""
    condition, parameters = where(Filters(since=filters.since, until=filters.until), "l.at")
    of_sessions, session_parameters = where(replace(filters, since=None, until=None), "")
    if session_parameters:
        condition += f" AND l.session IN (SELECT s.key FROM sessions s WHERE {of_sessions})"
    if filters.compactions:
        condition += " AND l.compacts = 1"
    return f"l.copied = 0 AND {condition}", parameters + session_parameters


def _row_keys(transaction: Transaction, wanted: list[PriceKey]) -> dict[tuple[str, str, str], int]:
    """Return the row key of every price key, and insert those of `wanted` that are new."""
    keys: dict[tuple[str, str, str], int]
    keys = {price_key: key for key, price_key in price_keys(transaction).items()} if wanted else {}
    if new := [price_key for price_key in dict.fromkeys(wanted) if price_key not in keys]:
        transaction.lock("tariffs")  # or two commits that add the same two in either order would deadlock
        transaction.insert("tariffs", ("model", "provider", "variant"), new, "ON CONFLICT DO NOTHING")
        keys = {price_key: key for key, price_key in price_keys(transaction).items()}
    return keys
