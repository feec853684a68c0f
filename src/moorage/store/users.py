"""What a store has of one user, apart from their sessions' content."""

from moorage.core import limits
from moorage.store import erasure, feed, library_sessions, members, scrub, session_tables, tags
from moorage.store.database import Transaction
from moorage.store.erased_totals import ERASED
from moorage.store.filters import CREATED, IS_CONVERSATION
from moorage.store.payloads import BlobReferences


def stored_names(user: str) -> list[str]:
    """Return the names that a user can have in the store. An adapter changes one that is long or not printable."""
    is_valid = user.isprintable() and len(user) <= limits.ID_CHARS
    return list(dict.fromkeys([*([user] if is_valid else []), tags.as_owner(user)]))


def session_keys(transaction: Transaction, user: str) -> list[int]:
    """Return the keys of a user's sessions, the oldest first."""
    sql = f"SELECT key FROM sessions s WHERE owner = ANY(?) AND {IS_CONVERSATION} ORDER BY {CREATED}, key"
    return [key for (key,) in transaction.rows(sql, stored_names(user))]


def is_known(transaction: Transaction, user: str) -> bool:
    return bool(
        transaction.value("SELECT 1 FROM sessions WHERE owner = ANY(?) LIMIT 1", stored_names(user))
        or adk_states(transaction, user)
    )


def adk_states(transaction: Transaction, user: str) -> dict[int, str]:
    """Return the rows that hold ADK's state of a user, by key, each with a name for that state."""
    part = tags.name(user)
    contains = "instr(scope, ?) > 0" if transaction.backend == "sqlite" else "strpos(scope, ?) > 0"
    sql = f"SELECT key, scope FROM sessions WHERE id = ? AND kept_by = 'store' AND {contains}"
    states = {}
    for key, scope in transaction.rows(sql, library_sessions.ADK_STATE, part):
        _, owner, _, *path = tags.parts(scope)  # the path is an app, and for a user's state, ADK's id of that user
        if [owner or "".join(path[1:])] == tags.parts(part):
            states[key] = "/".join(["adk", *path])
    return states


def erase_the_rest(transaction: Transaction, user: str, now: int) -> None:
    """Remove a user's name and store-wide state. Their sessions have been erased in this transaction."""
    sql = "SELECT key FROM sessions WHERE owner = ANY(?) AND kept_by = 'store' AND id != ?"
    names = stored_names(user)
    keys = sorted({*(key for (key,) in transaction.rows(sql, names, ERASED)), *adk_states(transaction, user)})
    erasure.lock_sessions(transaction, keys)
    blob_refs = BlobReferences()
    erasure.delete_content(transaction, keys, blob_refs)
    blob_refs.apply(transaction)
    transaction.execute("DELETE FROM receipts WHERE lineage = ANY(?)", keys)
    session_tables.delete(transaction, keys)
    # Their tokens were spent, so they stay in the totals, as nobody's.
    transaction.execute("UPDATE sessions SET owner = NULL WHERE owner = ANY(?) AND kept_by = 'store'", names)
    transaction.execute("DELETE FROM turns WHERE owner = ANY(?)", names)
    for name in names:
        feed.anonymise(transaction, name, now)
        members.forget_sessions_of(transaction, name)
    scrub.schedule(transaction)
