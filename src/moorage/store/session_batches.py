"""Iteration over every session, in batches small enough that other writers wait only a moment."""

from collections.abc import Callable, Iterator

from moorage.store.database import Database
from moorage.store.filters import IS_CONVERSATION

ProgressCallback = Callable[[int, int], None]  # called with how many sessions are done, and how many there are

_ENTRIES_AT_ONCE, _SESSIONS_AT_ONCE = 5_000, 200


def batches(
    database: Database, on_progress: ProgressCallback, is_wanted: Callable[[int, str], bool] | None = None
) -> Iterator[list[int]]:
    with database.read() as transaction:
        rows = transaction.rows(f"SELECT key, agent, last_seq FROM sessions s WHERE {IS_CONVERSATION} ORDER BY key")
    sessions = [(key, size) for key, agent, size in rows if is_wanted is None or is_wanted(key, agent)]
    keys, weight = list[int](), 0
    for done, (key, size) in enumerate(sessions, 1):
        keys.append(key)
        weight += size
        if weight >= _ENTRIES_AT_ONCE or len(keys) == _SESSIONS_AT_ONCE or done == len(sessions):
            on_progress(done - len(keys), len(sessions))
            yield keys
            keys, weight = [], 0
