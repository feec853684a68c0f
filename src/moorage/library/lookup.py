"""Finding a session by its exact id, among those that one user may see."""

from moorage.core.errors import InvalidInput, NotFound
from moorage.core.model import PROXY
from moorage.store import library_sessions
from moorage.store.database import Transaction
from moorage.store.library_sessions import SessionInfo


def no_such_session(session_id: str) -> NotFound:
    return NotFound(f"there is no session {session_id!r}", hint="The library takes exact ids; list() has them.")


def find_session(
    transaction: Transaction, session_id: str, user: str | None, *, exactly: bool = False
) -> SessionInfo | None:
    """Return that user's session. With no user, return the ownerless one or else, unless `exactly`, the only one."""
    infos = library_sessions.with_id(transaction, session_id)
    # A program's own session is not made ambiguous by a recording of its calls under the same id.
    infos = [info for info in infos if info.agent != PROXY] or infos
    own = [info for info in infos if info.owner == user]
    matches = own or ([] if user or exactly else infos)
    if len(matches) > 1:
        hint = (
            "Use for_user(user).get(id)."
            if matches[0].owner
            else "Name it on the command line, which can tell them apart."
        )
        raise InvalidInput(f"{len(matches)} sessions have the id {session_id!r}", hint=hint)
    return matches[0] if matches else None
