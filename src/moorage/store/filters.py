"""The filters that all reads share, as SQL over `sessions s`."""

from moorage.core.model import Filters

IS_CONVERSATION = "s.kept_by != 'store'"  # leaves out the store's internal rows, which are not conversations
CREATED = "coalesce(s.created_at, s.modified_at)"
UPDATED = "coalesce(s.updated_at, s.created_at, s.modified_at)"
_IN_PLACES = "s.key IN (SELECT session FROM session_places WHERE"


def where(filters: Filters, time: str) -> tuple[str, list[object]]:
    """Return a SQL condition and its parameters. `time` is the expression for when a row happened."""
    tests = [
        ("s.agent = ?", filters.agent),
        (f"{_IN_PLACES} project = ANY(?))", None if filters.projects is None else list(filters.projects)),
        ("s.owner = ?", filters.user),
        (f"{_IN_PLACES} machine = ?)", filters.machine),
        ("s.key = ANY(?)", None if filters.sessions is None else list(filters.sessions)),
        (f"{time} >= ?", filters.since),
        (f"{time} < ?", filters.until),
    ]
    used = [(test, value) for test, value in tests if value is not None]
    return " AND ".join(test for test, _ in used) or "1 = 1", [value for _, value in used]
