"""Findings: the problems and warnings that `doctor` reports."""

from collections.abc import Iterable

from msgspec import Struct

from moorage.core.text import count, one_line
from moorage.store import sessions
from moorage.store.database import Transaction

REPAIR = "Run `moorage doctor --repair`."

_MAX_NAMED = 5


class Finding(Struct):
    """One problem or warning: the check that found it, what is wrong, and how to fix it."""

    check: str
    what: str
    fix: str
    sessions: list[str] = []


def about_sessions(transaction: Transaction, check: str, what: str, keys: Iterable[int], fix: str = REPAIR) -> Finding:
    """Build a finding about some sessions. Their ids replace the `{}` in `what`."""
    ids = sorted(row.id for row in sessions.by_keys(transaction, list(keys)).values())
    named = [one_line(session_id) for session_id in ids[:_MAX_NAMED]]
    if len(ids) > _MAX_NAMED:
        named.append(count(len(ids) - _MAX_NAMED, "more session"))
    return Finding(check, what.format(", ".join(named) or "no session"), fix, ids)
