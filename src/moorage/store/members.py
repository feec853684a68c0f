"""The members of a team's store, whom PostgreSQL confines to their own sessions and their projects.

The rules are in `postgres/team_rules.py`. They hide a row, or skip it in an UPDATE, without an error, so code that
would otherwise report success has to ask here first.
"""

from msgspec import Struct

from moorage.core.errors import Refused
from moorage.store.database import Transaction, typed_rows


class Member(Struct):
    name: str  # the user that their sessions belong to
    role: str  # the database role that they connect as
    projects: list[str] | None  # those whose sessions they may read, or None for all


def everyone(transaction: Transaction) -> list[Member]:
    """Return the members. A member sees only their own row."""
    if not transaction.has_members:
        return []
    return typed_rows(Member, transaction, "SELECT name, role, projects FROM members ORDER BY name")


def refuse(transaction: Transaction, action: str) -> None:
    """Raise if a member is asking for something that needs the whole store."""
    if transaction.member:
        raise Refused(f"a member cannot {action}", hint="Nothing was changed. Ask the store's owner to do that.")


def refuse_unless_own(transaction: Transaction, keys: list[int]) -> None:
    if transaction.member:
        sql = "SELECT id FROM sessions WHERE key = ANY(?) AND owner IS DISTINCT FROM ? LIMIT 1"
        if session_id := transaction.value(sql, keys, transaction.member):
            raise not_yours(transaction, f"session {session_id}")


def not_yours(transaction: Transaction, what: str) -> Refused:
    hint = "Nothing was changed. A member can change only their own sessions."
    return Refused(f"{what} does not belong to {transaction.member}", hint=hint)


def forget_sessions_of(transaction: Transaction, user: str) -> None:
    if transaction.backend == "postgres" and transaction.value("SELECT to_regclass('session_owners') IS NOT NULL"):
        transaction.execute("UPDATE session_owners SET owner = NULL WHERE owner = ?", user)
