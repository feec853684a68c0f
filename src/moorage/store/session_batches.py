"""Going through every session, in batches small enough that other writers wait only a moment."""

from collections.abc import Callable, Iterator

from moorage.store import checks
from moorage.store.database import Database

Shown = Callable[[int, int], None]  # so many of so many sessions are done

_ENTRIES_AT_ONCE, _SESSIONS_AT_ONCE = 5_000, 200


def batches(database: Database, shown: Shown, after: int = 0) -> Iterator[list[int]]:
    with database.read() as transaction:
        listed = checks.session_keys(transaction, after)
    keys, weight = list[int](), 0
    for done, (key, size) in enumerate(listed, 1):
        keys.append(key)
        weight += size
        if weight >= _ENTRIES_AT_ONCE or len(keys) == _SESSIONS_AT_ONCE or done == len(listed):
            shown(done - len(keys), len(listed))
            yield keys
            keys, weight = [], 0
