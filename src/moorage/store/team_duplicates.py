"""Replies that two people have pushed, because one resumed the other's session. Only the first copy is billed."""

from moorage.core.model import Reply
from moorage.store.database import Transaction
from moorage.store.push_batch import salt_of

_PROBES = 3


def users(transaction: Transaction) -> list[str]:
    sql = "SELECT DISTINCT owner FROM sessions WHERE owner IS NOT NULL"
    return [user for (user,) in transaction.rows("SELECT users_who_pushed()" if transaction.member else sql)]


def claim(transaction: Transaction, session: int, user: str, everyone: list[str], replies: list[Reply]) -> list[Reply]:
    """Return the replies that this copy is billed for: all but those of a teammate's older or erased copy.

    A teammate's newer copy gives up any that it was billed for.
    """
    agent_replies = sorted((reply for reply in replies if reply.seq is None), key=lambda reply: reply.at or 0)
    # Such a salt turns this user's key for a reply into a teammate's.
    salts = [salt_of(f"user {user}") ^ salt_of(f"user {other}") for other in everyone if other != user]
    # Shared replies come first in a session, so if its first replies are its own, no more look-ups are needed.
    if not (agent_replies and salts and _of_teammates(transaction, agent_replies[:_PROBES], salts)):
        return replies
    theirs = set()
    for own_key, their_key, their_session, kept_by in _of_teammates(transaction, agent_replies, salts):
        if their_session < session or kept_by == "store":
            theirs.add(own_key)
        else:
            transaction.execute("DELETE FROM ledger WHERE reply = ? AND session = ?", their_key, their_session)
    return [reply for reply in replies if reply.key not in theirs]


def _of_teammates(transaction: Transaction, replies: list[Reply], salts: list[int]) -> list[tuple[int, int, int, str]]:
    """Find the replies that teammates were billed for: our key, their key, their session, and its `kept_by`."""
    by_their_key = {reply.key ^ salt: reply for reply in replies for salt in salts}
    sql = "SELECT l.reply, l.at, s.key, s.kept_by FROM ledger l JOIN sessions s ON s.key = l.session"
    sql += " WHERE l.reply = ANY(?)"
    if transaction.member:  # who may not change a teammate's rows, and so treats them all as older
        sql = "SELECT reply, at, 0, '' FROM billed_replies(CAST(? AS BIGINT[]))"
    return [
        (by_their_key[key].key, key, session, kept_by)
        for key, at, session, kept_by in transaction.rows(sql, list(by_their_key))
        if by_their_key[key].at == at
    ]
