"""On a team's store, which sessions are the caller's to erase."""

from collections.abc import Callable

from moorage.core.errors import Refused
from moorage.core.text import one_line
from moorage.platform import config
from moorage.store import machines, push_target
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow


def rule(transaction: Transaction, everyone: bool) -> Callable[[SessionRow], bool] | None:
    """None if all are: nobody has pushed to this store, or the caller said so."""
    if everyone or not push_target.is_team_store(transaction):
        return None
    user, machine = config.user_name(config.load()), machines.own_name(transaction)
    return lambda row: row.user == user if row.pusher else row.machine == machine and row.user in (None, user)


def refuse_others(rows: list[SessionRow], is_own: Callable[[SessionRow], bool]) -> None:
    for row in rows:
        if not is_own(row):
            whose = row.user or row.machine or "someone else"
            hint = "Nothing was erased. If you mean it, give --everyone, or everyone=true."
            raise Refused(one_line(f"session {row.id} is not yours, but belongs to {whose}"), hint=hint)
