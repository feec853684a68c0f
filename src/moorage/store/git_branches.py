"""The git branches that each session worked on. `session_places.branches` has one name on each line."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage.core import limits
from moorage.core.model import Filters
from moorage.store.database import Transaction
from moorage.store.filters import where


def added(stored: str | None, names: Iterable[str]) -> str | None:
    """Return the column's value with some more names in it."""
    every_name = dict.fromkeys([*(stored or "").split(), *names])
    return "\n".join(list(every_name)[: limits.BRANCHES_PER_SESSION]) or None


def by_session(transaction: Transaction, filters: Filters) -> dict[int, list[str]]:
    """Return the branches of the sessions that pass the filters, by key. A branch has no time, so dates are ignored."""
    condition, parameters = where(replace(filters, since=None, until=None), "")
    sql = "SELECT s.key, p.branches FROM sessions s JOIN session_places p ON p.session = s.key"
    rows = transaction.rows(f"{sql} WHERE p.branches IS NOT NULL AND {condition}", *parameters)
    return {key: names.split() for key, names in rows}
