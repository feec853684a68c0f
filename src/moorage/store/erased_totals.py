"""The tokens of erased sessions, which stay in the totals under rows that have no name or text."""

import os

from xxhash import xxh3_64_digest

from moorage.store import library_sessions
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow

ERASED = "(erased)"  # the id of the rows that hold erased sessions' tokens


def keep_totals(transaction: Transaction, session: SessionRow) -> None:
    """Move a session's ledger rows to an anonymous session before it is erased.

    Costs are rounded per session, so each erased session needs an anonymous one of its own.
    """
    transaction.execute("DELETE FROM ledger WHERE session = ? AND copied = 1", session.key)
    if transaction.value("SELECT 1 FROM ledger WHERE session = ? LIMIT 1", session.key):
        anonymous = library_sessions.internal(transaction, ERASED, os.urandom(8).hex(), session.user, session.agent)
        transaction.execute(
            "UPDATE ledger SET session = ?, seq = NULL, entry = NULL WHERE session = ?", anonymous, session.key
        )
        transaction.execute(
            "INSERT INTO session_sharing (session, family, echo_key) SELECT ?, family, echo_key FROM session_sharing"
            " WHERE session = ?",
            *(anonymous, session.key),
        )
        transaction.execute("UPDATE sessions SET metadata = ? WHERE key = ?", _hashed_names(session.project), anonymous)


def anonymous_sessions(transaction: Transaction, project_names: list[str] | None) -> dict[int, str]:
    """Return the agent of each anonymous session, by key, that belongs to these projects, or with None, to any."""
    sql = "SELECT key, agent, metadata FROM sessions WHERE id = ? AND kept_by = 'store' ORDER BY key"
    wanted = set(map(_hash_of_project, project_names or ()))
    return {
        key: agent
        for key, agent, hashes in transaction.rows(sql, ERASED)
        if project_names is None
        or any((hashes or b"")[start : start + 8] in wanted for start in range(0, len(hashes or b""), 8))
    }


def _hash_of_project(name: str) -> bytes:
    return xxh3_64_digest(name.strip("/").casefold().encode(errors="replace"))


def _hashed_names(project: str | None) -> bytes:
    """Hash every name that could refer to the project, so that a push can tell which team these tokens are for."""
    parts = (project or "").split("/")
    return b"".join(_hash_of_project("/".join(parts[start:])) for start in range(len(parts)))
