"""A session that both the proxy and a transcript show.

The transcript knows the conversation better. So the proxy's entries only stand in for it, and are retracted as it
catches up with their calls; the calls themselves stay.
"""

from collections.abc import Sequence

from moorage.core.model import PROXY, Reply
from moorage.store import entry_writer, session_tables
from moorage.store.database import Transaction
from moorage.store.payloads import BlobReferences

_FROM_TRANSCRIPT = "FROM entries WHERE session = ? AND fingerprint IS NOT NULL AND role IS NOT NULL"


def transcript_time(transaction: Transaction, session: int) -> int | None:
    """When the last line of the conversation in its transcript was written. None if it has no such line."""
    at: int | None = transaction.value(f"SELECT coalesce(at, 0) {_FROM_TRANSCRIPT} ORDER BY seq DESC LIMIT 1", session)
    return at


def transcript_with(transaction: Transaction, reply: int | None) -> int | None:
    """The session whose transcript has a reply that no call has been billed for yet."""
    session: int | None = transaction.value(
        "SELECT min(s.key) FROM ledger l JOIN sessions s ON s.key = l.session"
        " WHERE l.reply = ? AND l.copied = 0 AND s.kept_by = 'sync'",
        reply,
    )
    return session


def add_alias(transaction: Transaction, alias: int, reply: int) -> int:
    """Returns the key to bill the reply under: its request's, if a transcript has done so already."""
    if transaction.value("SELECT 1 FROM ledger WHERE reply = ?", alias):
        return alias
    transaction.execute("INSERT INTO aliases VALUES (?, ?) ON CONFLICT DO NOTHING", alias, reply)
    return reply


def resolve_aliases(transaction: Transaction, replies: Sequence[tuple[int, Reply]]) -> None:
    if replies and transaction.value("SELECT 1 FROM aliases LIMIT 1"):
        sql = "SELECT alias, reply FROM aliases WHERE alias = ANY(?)"
        known: dict[int, int] = dict(transaction.rows(sql, [reply.key for _, reply in replies]))
        for _, reply in replies:
            reply.key = known.get(reply.key, reply.key)


def give_way(transaction: Transaction, sessions: list[int], replies: Sequence[tuple[int, Reply]]) -> None:
    """After those sessions' transcripts have been read, and before their replies are billed."""
    if not transaction.value("SELECT 1 FROM calls LIMIT 1"):
        return
    whose = {reply.key: session for session, reply in replies if not reply.echo}
    reached: dict[int, int] = {}  # for each session, its latest call whose reply the transcript has
    for key, reply, recorded, agent in transaction.rows(
        "SELECT c.key, c.billed_as, s.key, s.agent FROM calls c JOIN sessions s ON s.key = c.session"
        " WHERE c.billed_as = ANY(?) ORDER BY c.key",
        list(whose),
    ):
        if agent == PROXY:
            merge(transaction, recorded, whose[reply])
        reached[whose[reply]] = key
    standing_in = "SELECT DISTINCT session FROM entries WHERE session = ANY(?) AND call IS NOT NULL"
    for (session,) in transaction.rows(standing_in, sessions):
        sql = "SELECT coalesce(max(key), 0) FROM calls WHERE session = ? AND at < ?"
        passed = transaction.value(sql, session, transcript_time(transaction, session) or 0)
        _retract(transaction, session, max(passed, reached.get(session, 0)))


def _retract(transaction: Transaction, session: int, last_call: int) -> None:
    blob_refs = BlobReferences()
    if removed := entry_writer.delete(transaction, blob_refs, "session = ? AND call <= ?", session, last_call):
        blob_refs.apply(transaction)
        transaction.execute("UPDATE sessions SET event_count = event_count - ? WHERE key = ?", len(removed), session)
        entry_writer.announce_removal(transaction, removed)


def merge(transaction: Transaction, recorded: int, session: int) -> None:
    """A session that was recorded under an id of ours turns out to be one of an agent's."""
    _retract(transaction, recorded, 2**62)
    former_id = transaction.value("SELECT id FROM sessions WHERE key = ?", recorded)
    if former_id is None:
        return
    session_tables.delete(transaction, [recorded])
    transaction.execute("UPDATE erasing SET last_key = ? WHERE last_key < ?", recorded, recorded)
    transaction.execute("UPDATE sessions SET former_id = ? WHERE key = ?", former_id, session)
    transaction.execute("UPDATE calls SET session = ? WHERE session = ?", session, recorded)
    for table, column in (("links", "node"), ("ledger", "reply")):
        unless = f"{column} NOT IN (SELECT {column} FROM {table} WHERE session = ?)"
        transaction.execute(
            f"UPDATE {table} SET session = ? WHERE session = ? AND {unless}", session, recorded, session
        )
    transaction.execute("DELETE FROM ledger WHERE session = ?", recorded)
    blob_refs = BlobReferences()
    for table in ("links", "state"):
        sql = f"DELETE FROM {table} WHERE session = ? RETURNING blobs"
        blob_refs.change((row[0] for row in transaction.rows(sql, recorded)), -1)
    blob_refs.apply(transaction)
