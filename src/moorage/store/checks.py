"""What `doctor` asks of the tables, and how it puts right what can be worked out from the rest."""

from collections import Counter

from moorage.core.model import Reply
from moorage.store import copies, entry_writer, ledger, session_tables
from moorage.store.database import Transaction
from moorage.store.filters import REAL
from moorage.store.payloads import BlobReferences

_OF_SESSIONS = (
    "generations",
    "entries",
    "entry_ids",
    "ledger",
    "links",
    "state",
    "tags",
    "leases",
    *session_tables.DETAIL_TABLES,
)
_LOST_SESSION = "session NOT IN (SELECT key FROM sessions)"
_LOST_GENERATION = "generation NOT IN (SELECT key FROM generations)"
_ORPHANS = (
    *((table, _LOST_SESSION) for table in _OF_SESSIONS),
    ("calls", f"session != 0 AND {_LOST_SESSION}"),
    *((table, f"generation IS NOT NULL AND {_LOST_GENERATION}") for table in ("blocks", "entries", "sources")),
    ("entries", "shares IS NOT NULL AND shares NOT IN (SELECT key FROM entries)"),
    ("ledger", "tariff NOT IN (SELECT key FROM tariffs)"),
)
_EVENTS = "(SELECT count(role) FROM entries WHERE session = sessions.key)"
_LAST_SEQ = "(SELECT coalesce(max(seq), 0) FROM entries WHERE session = sessions.key)"
_MISCOUNTED = f"kept_by IN ('sync', 'library') AND (event_count != {_EVENTS} OR last_seq < {_LAST_SEQ})"


def session_keys(transaction: Transaction) -> list[int]:
    return [key for (key,) in transaction.rows(f"SELECT key FROM sessions s WHERE {REAL} ORDER BY key")]


def orphans(transaction: Transaction, *, remove: bool = False) -> Counter[str]:
    """Rows that belong to one that is not there, by table."""
    found = Counter[str]()
    for table, condition in _ORPHANS:
        found[table] += transaction.value(f"SELECT count(*) FROM {table} WHERE {condition}")
        if remove and found[table] and table == "entries":
            entry_writer.delete(
                transaction, BlobReferences(), condition
            )  # the caller counts the blobs' references afresh
        elif remove and found[table]:
            transaction.execute(f"DELETE FROM {table} WHERE {condition}")
    return +found


def miscounted(transaction: Transaction) -> list[int]:
    return [row[0] for row in transaction.rows(f"SELECT key FROM sessions WHERE {_MISCOUNTED}")]


def recount(transaction: Transaction, keys: list[int]) -> None:
    last = f"CASE WHEN last_seq < {_LAST_SEQ} THEN {_LAST_SEQ} ELSE last_seq END"
    sql = f"UPDATE sessions SET event_count = {_EVENTS}, last_seq = {last} WHERE key = ANY(?) AND {_MISCOUNTED}"
    transaction.execute(sql, keys)


def misbilled(transaction: Transaction) -> list[int]:
    """The sessions that hold a reply which counts in none of its family, or in several."""
    sql = "SELECT DISTINCT min(s.key) FROM ledger l JOIN sessions s ON s.key = l.session"
    sql += " LEFT JOIN session_sharing sharing ON sharing.session = s.key GROUP BY l.reply, coalesce(family, s.key)"
    return [row[0] for row in transaction.rows(f"{sql} HAVING sum(1 - l.copied) != 1")]


def settle_all(transaction: Transaction) -> None:
    transaction.execute("UPDATE ledger SET copied = 0 WHERE copied = 1")
    # A salvaged row has forgotten the family that is named after it.
    transaction.execute(
        "INSERT INTO session_sharing (session, family) SELECT key, key FROM sessions"
        " WHERE key IN (SELECT family FROM session_sharing)"
        " ON CONFLICT (session) DO UPDATE SET family = coalesce(session_sharing.family, excluded.family)"
    )
    for (family,) in transaction.rows("SELECT DISTINCT family FROM session_sharing WHERE family IS NOT NULL"):
        copies.settle_family(transaction, family)


def unbilled(transaction: Transaction, session: int, replies: list[Reply], *, exactly: bool) -> int:
    """How many of a session's replies its ledger has wrong. Unless `exactly`, it may have more."""
    sql = f"SELECT reply, {', '.join(ledger.COUNTS)} FROM ledger WHERE session = ?"
    kept = {row[0]: row[1:] for row in transaction.rows(sql, session)}
    wrong = 0
    for reply in replies:
        has, told = kept.pop(reply.key, None), tuple(getattr(reply, column) for column in ledger.COUNTS)
        wrong += has is None or (has != told if exactly else any(map(int.__lt__, has, told)))
    return wrong + len(kept) * exactly


def has_others_replies(transaction: Transaction, session: int) -> bool:
    """Whether the proxy, or a copy of the session, can have added to what its files tell."""
    sql = "SELECT 1 FROM calls WHERE session = ?"
    sql += " UNION ALL SELECT 1 FROM session_sharing WHERE session = ? AND family IS NOT NULL"
    return bool(transaction.value(f"{sql} LIMIT 1", session, session))
