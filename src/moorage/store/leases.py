"""Leases: an owner, an expiry, and a fencing number that rises with each new owner."""

from typing import Literal

from msgspec import Struct

from moorage.core import times
from moorage.core.errors import LeaseLost, SessionBusy
from moorage.store import library_sessions
from moorage.store.database import Transaction, upsert

Role = Literal["writer", "compactor"]


class _Lease(Struct):
    session_id: str
    owner: str | None = None
    expires_at: int = 0
    fence: int = 0


def busy(session_id: str, owner: str, until: int) -> SessionBusy:
    return SessionBusy(
        f"session {session_id} is held by {owner} until {times.iso(until)}",
        hint="Nothing was written. Stop that holder, or wait for its lease to run out.",
    )


def lost(session_id: str, owner: str | None) -> LeaseLost:
    return LeaseLost(
        f"the lease on session {session_id} " + (f"has passed to {owner}" if owner else "is over"),
        hint="Nothing was written. Take a new lease, and read the session again.",
    )


def take(transaction: Transaction, session: int, role: Role, owner: str, now: int, until: int) -> int:
    """Take a lease and return its fencing number. An owner may displace itself, as a restarted worker has to."""
    lease = _current(transaction, session, role)
    if lease.owner is not None and lease.owner != owner and lease.expires_at > now:
        raise busy(lease.session_id, lease.owner, lease.expires_at)
    _assign(transaction, session, role, owner, until, lease.fence + 1)
    return lease.fence + 1


def check(transaction: Transaction, session: int, role: Role, fence: int) -> str:
    """Return the lease's owner, or raise LeaseLost. An expired lease stays valid until someone displaces it."""
    lease = _current(transaction, session, role)
    if lease.owner is None or lease.fence != fence:
        raise lost(lease.session_id, lease.owner)
    return lease.owner


def renew(transaction: Transaction, session: int, role: Role, fence: int, until: int) -> None:
    _assign(transaction, session, role, check(transaction, session, role, fence), until, fence)


def release(transaction: Transaction, session: int, role: Role, fence: int) -> None:
    if _lock_session(transaction, session) is None:
        return
    sql = "UPDATE leases SET owner = NULL WHERE session = ? AND role = ? AND fence = ?"
    if transaction.execute(sql, session, role, fence) and role == "writer":
        transaction.execute("UPDATE sessions SET has_writer = 0 WHERE key = ?", session)


def transfer_writer(transaction: Transaction, parent: library_sessions.Head, child: int) -> None:
    """Give a rotation's new session the writer's lease of the old one, with its fencing number."""
    lease = _current(transaction, parent.key, "writer")
    if lease.fence:
        _assign(transaction, child, "writer", parent.writer, lease.expires_at, lease.fence)


def leased_sessions(transaction: Transaction) -> set[int]:
    sql = "SELECT session FROM leases WHERE owner IS NOT NULL AND expires_at > ?"
    return {session for (session,) in transaction.rows(sql, transaction.now())}


def _current(transaction: Transaction, session: int, role: Role) -> _Lease:
    session_id = _lock_session(transaction, session)
    if session_id is None:
        raise library_sessions.erased()
    rows = transaction.rows("SELECT owner, expires_at, fence FROM leases WHERE session = ? AND role = ?", session, role)
    return _Lease(session_id, *rows[0]) if rows else _Lease(session_id)


def _lock_session(transaction: Transaction, session: int) -> str | None:
    """Lock the session's row, which guards its leases. Return its id, or None if it has been erased."""
    session_id: str | None = transaction.value(
        f"SELECT id FROM sessions WHERE key = ?{transaction.for_update}", session
    )
    return session_id


def _assign(transaction: Transaction, session: int, role: Role, owner: str | None, until: int, fence: int) -> None:
    """Write a lease without any check. The caller has locked the session's row."""
    columns = ("session", "role", "owner", "expires_at", "fence")
    upsert(transaction, "leases", columns, [(session, role, owner, until, fence)], unique=2)
    if role == "writer":
        transaction.execute("UPDATE sessions SET has_writer = ? WHERE key = ?", int(owner is not None), session)
