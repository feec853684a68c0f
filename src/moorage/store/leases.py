"""Leases: an owner, an expiry, and a fencing number that rises with each new owner."""

from typing import Literal

from moorage.core import times
from moorage.core.errors import LeaseLost, SessionBusy
from moorage.store import library_sessions
from moorage.store.database import Transaction

Role = Literal["writer", "compactor"]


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
    """Returns the fencing number. An owner may displace itself, as a restarted worker has to."""
    session_id, holder, held_until, fence = _current(transaction, session, role)
    if holder not in (None, owner) and held_until > now:
        raise busy(session_id, str(holder), held_until)
    _set(transaction, session, role, owner, until, fence + 1)
    return fence + 1


def check(transaction: Transaction, session: int, role: Role, fence: int) -> str:
    """A lease that has run out still holds as long as no one has displaced it. Returns its owner."""
    session_id, holder, _, current = _current(transaction, session, role)
    if holder is None or current != fence:
        raise lost(session_id, holder)
    return holder


def renew(transaction: Transaction, session: int, role: Role, fence: int, until: int) -> None:
    _set(transaction, session, role, check(transaction, session, role, fence), until, fence)


def release(transaction: Transaction, session: int, role: Role, fence: int) -> None:
    transaction.execute(f"UPDATE sessions SET {role} = NULL WHERE key = ? AND {role}_fence = ?", session, fence)


def _current(transaction: Transaction, session: int, role: Role) -> tuple[str, str | None, int, int]:
    sql = f"SELECT id, {role}, {role}_until, {role}_fence FROM sessions WHERE key = ?{transaction.for_update}"
    if not (rows := transaction.rows(sql, session)):
        raise library_sessions.erased()
    return rows[0]


def _set(transaction: Transaction, session: int, role: Role, owner: str, until: int, fence: int) -> None:
    sql = f"UPDATE sessions SET {role} = ?, {role}_until = ?, {role}_fence = ? WHERE key = ?"
    transaction.execute(sql, owner, until, fence, session)
