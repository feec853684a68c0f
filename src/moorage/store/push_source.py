"""The queries that a push makes on the source store, and the teams that it remembers there."""

import msgspec

from moorage.store import parser_versions
from moorage.store.database import Transaction
from moorage.store.ledger import MAX_MERGED_COLUMNS

Projects = list[str] | None  # None for all


def change_signatures(transaction: Transaction) -> dict[int, list[int]]:
    """Return, for each session, numbers that change whenever its files, tokens or entries' ownership do."""
    by_session: dict[int, list[int]] = {}
    for sql in (
        "SELECT session, count(*), sum(size) FROM generations GROUP BY session",
        f"SELECT session, count(*), sum({' + '.join(MAX_MERGED_COLUMNS)}) FROM ledger GROUP BY session",
        "SELECT session, count(*), 0 FROM entries WHERE shares IS NOT NULL GROUP BY session",
    ):
        for session, number, total in transaction.rows(sql):
            by_session.setdefault(session, []).extend((number, int(total)))
    return by_session


def entry_counts(transaction: Transaction, session: int, last_seq: int) -> list[int]:
    """Return how many entries a session has up to a seq, and how many of those share another entry's body."""
    sql = "SELECT count(*), count(shares) FROM entries WHERE session = ? AND seq <= ?"
    return list(transaction.rows(sql, session, last_seq)[0])


def copied_by_seq(transaction: Transaction, session: int, last_seq: int) -> dict[int, int]:
    """Return, by seq, whether each entry up to that one is copied."""
    return dict(transaction.rows("SELECT seq, copied FROM entries WHERE session = ? AND seq <= ?", session, last_seq))


def parse_signature(transaction: Transaction, session: int, last_seq: int) -> list[int]:
    """Return figures that change when entries which were sent already come to mean something else."""
    hidden = "SELECT count(*) FROM entries WHERE session = ? AND seq <= ? AND echoes IS NOT NULL AND role IS NULL"
    agent = transaction.value("SELECT agent FROM sessions WHERE key = ?", session)
    return [parser_versions.stored_version(transaction, agent), transaction.value(hidden, session, last_seq)]


def erased_ids(transaction: Transaction, keys: list[int]) -> dict[int, set[str | None]]:
    """Return the ids of those sessions that the feed shows to have been erased, by key. An erased user's are None."""
    sql = "SELECT session, id FROM changes WHERE kind = 'erasure' AND session = ANY(?)"
    ids: dict[int, set[str | None]] = {}
    for key, session_id in transaction.rows(sql, keys):
        ids.setdefault(key, set()).add(session_id)
    return ids


def with_retractions(transaction: Transaction) -> set[int]:
    sql = "SELECT session FROM changes WHERE kind = 'retraction'"
    return {
        row[0] for row in transaction.rows(f"{sql} UNION SELECT session FROM pruned_changes WHERE has_retraction = 1")
    }


def teams(transaction: Transaction) -> dict[str, Projects]:
    """Return the URL of each team that this store has pushed to, with the projects that it pushed."""
    return {url: msgspec.json.decode(projects) for url, projects in transaction.rows("SELECT url, projects FROM teams")}


def remember_team(transaction: Transaction, url: str, projects: Projects) -> None:
    row = (url, msgspec.json.encode(projects).decode())
    transaction.insert(
        "teams", ("url", "projects"), [row], "ON CONFLICT (url) DO UPDATE SET projects = excluded.projects"
    )


def forget_team(transaction: Transaction, url: str) -> bool:
    return bool(transaction.execute("DELETE FROM teams WHERE url = ?", url))
