"""Tokens, one counted row per model reply."""

from collections.abc import Sequence

from moorage.model import Filters, Reply
from moorage.store.database import Row, Transaction
from moorage.store.filters import where

COUNTS = ("input", "output", "cache_read", "cache_write", "cache_write_1h", "web_searches")

# Every time zone's midnight and every time-of-day price starts on a quarter of an hour.
PERIOD = 15 * 60 * 1000

_COLUMNS = ("session", "reply", "at", "model", *COUNTS, "provider", "variant", "universal", "echo")


def _pick(column: str, comparison: str) -> str:
    new, old = f"excluded.{column}", f"ledger.{column}"
    return f"{column} = CASE WHEN {new} {comparison} {old} THEN {new} ELSE {old} END"


# Early lines of a streamed reply carry partial counts, so the largest of each is the right one.
_MERGE = "ON CONFLICT (session, reply) DO UPDATE SET " + ", ".join(
    [*(_pick(column, ">") for column in (*COUNTS, "variant")), _pick("at", "<"), _pick("echo", "<")]
)


def merge(into: Reply, other: Reply) -> None:
    """Fold another sighting of a reply into the first, as the table does."""
    for column in (*COUNTS, "variant"):
        if getattr(other, column) > getattr(into, column):
            setattr(into, column, getattr(other, column))
    into.at = min(into.at, other.at) if into.at and other.at else into.at or other.at
    into.echo = into.echo and other.echo


def add(transaction: Transaction, replies: Sequence[tuple[int, Reply]]) -> None:
    merged: dict[tuple[int, int], Reply] = {}
    for session, reply in replies:
        if (first := merged.setdefault((session, reply.key), reply)) is not reply:
            merge(first, reply)
    rows = [
        (
            *(session, r.key, r.at, r.model, r.input, r.output, r.cache_read, r.cache_write, r.cache_write_1h),
            *(r.web_searches, r.provider, r.variant, int(r.universal), int(r.echo)),
        )
        for (session, _), r in merged.items()
    ]
    transaction.insert("ledger", _COLUMNS, rows, _MERGE)


def models(transaction: Transaction, filters: Filters) -> list[Row]:
    """Each model, provider and variant in use."""
    source, parameters = _counted(filters)
    return transaction.rows(f"SELECT DISTINCT l.model, l.provider, l.variant {source}", *parameters)


def cells(transaction: Transaction, filters: Filters, tiers: Sequence[int]) -> list[Row]:
    """Sums over replies that must have the same price.

    A row is: session, period, model, provider, variant, how many of `tiers` the context is above, then COUNTS.
    """
    source, parameters = _counted(filters)
    tier = " + ".join(f"CAST(l.input + l.cache_read + l.cache_write > {start:d} AS INTEGER)" for start in tiers)
    sums = ", ".join(f"CAST(sum(l.{column}) AS BIGINT)" for column in COUNTS)
    return transaction.rows(
        f"SELECT l.session, l.at / {PERIOD}, l.model, l.provider, l.variant, {tier or 'l.copied'}, {sums}"
        f" {source} GROUP BY 1, 2, 3, 4, 5, 6",
        *parameters,
    )


def _counted(filters: Filters) -> tuple[str, list[object]]:
    condition, parameters = where(filters, "l.at")
    return f"FROM sessions s CROSS JOIN ledger l WHERE l.session = s.key AND l.copied = 0 AND {condition}", parameters
