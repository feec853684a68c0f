"""Keeping the change feed to its limit. What other code still needs of an old change is kept in `pruned_changes`."""

import time

from moorage.store import feed
from moorage.store.database import SHARING, Database, Transaction

_CHANGES_AT_ONCE = 5_000
_SLACK = 0.01  # of the limit, so that a full feed is not pruned after every commit
_PAUSE_SECONDS = 0.005  # for other writers


def set_limit(database: Database, most_changes: int) -> None:
    with database.read() as transaction:
        if transaction.value("SELECT most_changes FROM indexed") == most_changes or transaction.member:
            return
    with database.write() as transaction:
        transaction.execute("UPDATE indexed SET most_changes = ?", most_changes)


def prune(database: Database) -> None:
    """Remove the oldest changes that are over the limit. With none, this only reads, apart from publishing."""
    database.publish_changes()
    with database.read() as transaction:
        [(pruned_to, most_changes)] = transaction.rows("SELECT pruned_to, most_changes FROM indexed")
        goal = feed.end(database, transaction) - most_changes
        if goal - pruned_to <= most_changes * _SLACK or transaction.member:
            return
    while pruned_to < goal:
        with database.write() as transaction:
            pruned_to = _prune_some(database, transaction, goal)
        if pruned_to < goal:
            time.sleep(_PAUSE_SECONDS)


def _prune_some(database: Database, transaction: Transaction, goal: int) -> int:
    transaction.lock(SHARING, shared=True)
    transaction.lock("index")
    [(indexed_to, start)] = transaction.rows("SELECT position, pruned_to FROM indexed")
    end = max(min(goal, start + _CHANGES_AT_ONCE), start)
    within = f"changes.{database.feed_order} > ? AND changes.{database.feed_order} <= ?"
    in_sessions = f"FROM changes JOIN sessions s ON s.key = session WHERE {within}"
    transaction.execute(
        "INSERT INTO pruned_changes (session, first_unindexed, last_unindexed)"
        f" SELECT session, min(first_seq), max(changes.last_seq) {in_sessions}"
        " AND kind = 'commit' AND kept_by = 'library' GROUP BY session"
        " ON CONFLICT (session) DO UPDATE SET last_unindexed = excluded.last_unindexed,"
        " first_unindexed = coalesce(pruned_changes.first_unindexed, excluded.first_unindexed)",
        *(max(start, indexed_to), end),
    )
    transaction.execute(
        f"INSERT INTO pruned_changes (session, has_retraction) SELECT DISTINCT session, 1 {in_sessions}"
        " AND kind = 'retraction' ON CONFLICT (session) DO UPDATE SET has_retraction = 1",
        *(start, end),
    )
    is_needed = "kind = 'erasure' AND EXISTS (SELECT 1 FROM teams)"  # as proof that a copy may be erased
    transaction.execute(f"DELETE FROM changes WHERE {within} AND NOT ({is_needed})", start, end)
    transaction.execute("UPDATE indexed SET pruned_to = ?, position = ?", end, max(indexed_to, end))
    return int(end)
