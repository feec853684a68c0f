"""Deciding which sessions on a team's store the caller may erase."""

from collections.abc import Callable

from moorage.core.errors import Refused
from moorage.core.text import one_line
from moorage.platform import config
from moorage.store import machines, members, sessions
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow


def owner_filter(transaction: Transaction, everyone: bool) -> Callable[[SessionRow], bool] | None:
    """Return a test of whether a session is the caller's.

    Return None if the caller may erase them all, because nobody has pushed to this store or `everyone` is set.
    """
    if member := transaction.member:
        return lambda row: row.user == member
    if everyone or not sessions.is_team_store(transaction):
        return None
    user = config.user_name(config.load())
    machine = machines.own_name(transaction)

    def is_own(row: SessionRow) -> bool:
        if row.pusher:
            return row.user == user
        return row.machine == machine and row.user in (None, user)

    return is_own


def refuse_others(transaction: Transaction, rows: list[SessionRow], is_own: Callable[[SessionRow], bool]) -> None:
    members.refuse_unless_own(transaction, [row.key for row in rows])
    for row in rows:
        if not is_own(row):
            owner = row.user or row.machine or "someone else"
            hint = "Nothing was erased. If you mean it, give --everyone, or everyone=true."
            raise Refused(one_line(f"session {row.id} is not yours, but belongs to {owner}"), hint=hint)
