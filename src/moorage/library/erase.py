"""Erasing one conversation for the library or an adapter."""

from collections.abc import Callable

from moorage.library.committer import Target
from moorage.library.lookup import find_session, no_such_session
from moorage.library.session_lock import SessionLock
from moorage.library.store_state import StoreState
from moorage.library.telemetry import log
from moorage.store import erasure, library_commits, library_sessions, tags
from moorage.store.database import Transaction
from moorage.store.sessions import by_keys as sessions_by_keys


def find_to_erase(core: StoreState, transaction: Transaction, id: str, user: str | None) -> tuple[Target, list[int]]:
    """Return the session whose lock has to be waited for, and the keys of the others that SDKs know by that id."""
    info = find_session(transaction, id, user)
    others = tags.renumbered(transaction, id)
    owners = {other.user for other in others}
    # As in `get`, the whole store takes the session that is nobody's, or else the only user's.
    owner = info.owner if info else user or (owners.pop() if len(owners) == 1 else None)
    keys = ([info.key] if info else []) + [other.key for other in others if other.user == owner]
    if not keys:
        raise no_such_session(id)
    return Target(core, library_sessions.latest(transaction, keys[0])), keys[1:]


def erase_under_lock(
    lock: SessionLock, target: Target, sdk_sessions: list[int], check: Callable[[Transaction], None] | None = None
) -> None:
    """Erase a session, and the others that SDKs know by its id, under its lock. `check` can raise to prevent it."""
    from moorage.services.erase.sessions import execute_plan, plan_and_lock, read_to_the_end

    core = target.core
    lock_token = target.claim(lock)
    everyone = check is not None  # an adapter has found it under a name of its own
    has_files = target.info.agent != library_sessions.LIBRARY
    reached = read_to_the_end(core.database, [target.key], everyone=everyone) if has_files else set()
    with core.database.write() as transaction:
        erasure.lock_for_erasure(transaction)
        head = library_commits.locked(transaction, target.key, lock_token)
        library_commits.check_lease(head, None, lambda: core.lease_now(transaction))
        if check:
            check(transaction)
        if head.kept_by == library_sessions.LIBRARY:
            everyone = True  # a program can erase its users' sessions from any machine
        keys = [head.key, *sessions_by_keys(transaction, sdk_sessions)]
        plan = plan_and_lock(transaction, keys, everyone=everyone)
        execute_plan(core.database, transaction, plan, core.now(), reached)
    if plan.read_error:
        log.warning("A session was erased, but %s.", plan.read_error)
    core.after_commit()
