"""The merging of a session that both the proxy and a transcript recorded.

The transcript is the better record of the conversation. So the proxy's entries are only placeholders, and are retracted
as the transcript catches up with their calls. The calls themselves stay.
"""

from collections.abc import Sequence

from moorage.core.model import PROXY, Reply
from moorage.store import entry_writer, session_tables
from moorage.store.database import Transaction
from moorage.store.payloads import BlobReferences

_FROM_TRANSCRIPT = "FROM entries WHERE session = ? AND fingerprint IS NOT NULL AND role IS NOT NULL"


def transcript_time(transaction: Transaction, session: int) -> int | None:
    """Return the time of the last conversation record in a session's transcript, or None if it has none."""
    at: int | None = transaction.value(f"SELECT coalesce(at, 0) {_FROM_TRANSCRIPT} ORDER BY seq DESC LIMIT 1", session)
    return at


def transcript_with(transaction: Transaction, reply: int | None) -> int | None:
    """Return the session whose transcript has this reply, for which no call has been billed yet."""
    session: int | None = transaction.value(
        "SELECT min(s.key) FROM ledger l JOIN sessions s ON s.key = l.session"
        " WHERE l.reply = ? AND l.copied = 0 AND s.kept_by = 'sync'",
        reply,
    )
    return session


def add_alias(transaction: Transaction, alias: int, reply: int) -> int:
    """Record a request's id as an alias of its reply, and return the key to bill the reply under.

    That is the alias itself if a transcript has already been billed under it.
    """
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


def retract_covered(transaction: Transaction, sessions: list[int], replies: Sequence[tuple[int, Reply]]) -> None:
    """Retract the proxy's entries that transcripts now cover. Call this before their replies are billed."""
    if not transaction.value("SELECT 1 FROM calls LIMIT 1"):
        return
    session_by_reply = {reply.key: session for session, reply in replies if not reply.echo}
    reached: dict[int, int] = {}  # for each session, its latest call whose reply the transcript has
    for key, reply, recorded, agent in transaction.rows(
        "SELECT c.key, c.billed_as, s.key, s.agent FROM calls c JOIN sessions s ON s.key = c.session"
        " WHERE c.billed_as = ANY(?) ORDER BY c.key",
        list(session_by_reply),
    ):
        if agent == PROXY:
            merge(transaction, recorded, session_by_reply[reply])
        reached[session_by_reply[reply]] = key
    with_placeholders = "SELECT DISTINCT session FROM entries WHERE session = ANY(?) AND call IS NOT NULL"
    for (session,) in transaction.rows(with_placeholders, sessions):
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
    """Merge a session that the proxy recorded under a generated id into the agent's own session."""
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
