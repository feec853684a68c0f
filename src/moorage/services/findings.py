"""Checking a store, mending it, and copying it whole."""

from collections.abc import Iterable

from msgspec import Struct

from moorage.core.text import count, one_line
from moorage.store import sessions
from moorage.store.database import Transaction

REPAIR = "Run `moorage doctor --repair`."

_NAMED = 5


class Finding(Struct):
    check: str
    what: str
    fix: str
    sessions: list[str] = []


def about_sessions(transaction: Transaction, check: str, what: str, keys: Iterable[int], fix: str = REPAIR) -> Finding:
    """`what` has a place for their names."""
    ids = sorted(row.id for row in sessions.by_keys(transaction, list(keys)).values())
    named = [*map(one_line, ids[:_NAMED]), *[count(len(ids) - _NAMED, "more session")] * (len(ids) > _NAMED)]
    return Finding(check, what.format(", ".join(named) or "no session"), fix, ids)
