"""Erasing all that a store has of one user."""

from moorage.services.erase.sessions import Plan, execute_plan, plan_and_lock, read_to_the_end, scrub_files
from moorage.store import erasure, members, users
from moorage.store.database import Database


def erase_user(database: Database, user: str, now: int) -> Plan:
    """Erase a user's sessions, state and name together. If that is not proven, the plan's `scrub_error` says why."""
    with database.read() as transaction:
        members.refuse(transaction, "erase a user")
        keys = users.session_keys(transaction, user)
    reached_machines = read_to_the_end(database, keys, everyone=True)
    with database.write() as transaction:
        erasure.lock_for_erasure(transaction)
        planned = Plan([], 0, 0, [], [])
        # On PostgreSQL, the user's programs can create more sessions until the last of these rounds.
        while keys := users.session_keys(transaction, user):
            more = plan_and_lock(transaction, keys, everyone=True)
            execute_plan(database, transaction, more, now, reached_machines)
            more.sessions += planned.sessions
            planned = more
        users.erase_the_rest(transaction, user, now)
    return scrub_files(database, planned)
