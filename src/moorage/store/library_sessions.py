"""A session's row, as the library finds, creates and locks it."""

from collections.abc import Callable

from msgspec import Struct

from moorage.core.errors import NotFound
from moorage.core.model import Checkout, SessionName
from moorage.store import machines, members, tombstones
from moorage.store.database import Transaction
from moorage.store.filters import CREATED, IS_CONVERSATION, UPDATED
from moorage.store.sessions import FROM_DETAILS, PARENT, TITLE

LIBRARY = "library"
SHARED = "(shared)"  # the id of the internal rows that hold store-wide state, one for each user
ADK_STATE = "(adk)"  # the id of the internal rows that hold ADK's `app:` and `user:` state
ROTATED = "compression"  # the reason with which a rotation ends a session
INTERNAL = "\x01"  # starts the scope of a row that is not a conversation; no user's name can start with it


class Head(Struct, gc=False):
    """The columns of a session that a commit or a scan needs."""

    key: int
    kept_by: str
    id: str
    owner: str | None
    last_seq: int
    event_count: int
    tip: int  # the seq at which `main` ends
    last_entry: int  # the seq of the newest entry
    last_id: str | None
    run_start: int  # the first seq of the newest entry's span; see tree.py
    run_parent: int  # the seq of that span's parent, or 0
    end_reason: str | None
    end_automatic: int
    has_writer: int
    lock_token: int | None
    lineage: int | None  # after a rotation, the key of the conversation's first session
    ids_to: int  # the seq up to which its entries are in `entry_ids`
    prompt: str | None
    ended_at: int | None = None
    # The writer's lease, if `has_writer`.
    writer: str | None = None
    writer_until: int = 0
    writer_fence: int = 0


class SessionInfo(Struct, gc=False):
    """The columns of a session that the library shows as its properties."""

    key: int
    id: str
    agent: str
    owner: str | None
    cwd: str | None
    created_at: int
    updated_at: int
    title: str | None
    parent_id: str | None
    parent_kind: str | None
    end_reason: str | None
    successor: int | None
    metadata: bytes | None
    ended_at: int | None = None
    end_automatic: int = 0


class NewSession(Struct):
    id: str
    owner: str | None
    cwd: str | None
    checkout: Checkout | None
    created_at: int
    title: str | None
    metadata: bytes | None


# Stands for state that has never been written to.
UNWRITTEN = Head(0, "store", "", None, 0, 0, 0, 0, None, 0, 0, None, 0, 0, None, None, 0, None)

_SELECT_HEAD = """
SELECT key, kept_by, id, owner, last_seq, event_count, tip, last_entry, last_id, run_start, run_parent,
    end_reason, end_automatic, has_writer, lock_token, lineage, ids_to,
    (SELECT prompt FROM titles WHERE titles.session = key), ended_at
FROM sessions WHERE key = ?"""
_SELECT_INFO = f"""
SELECT s.key, s.id, s.agent, s.owner, cwd, {CREATED}, {UPDATED}, {TITLE}, {PARENT},
    s.end_reason, s.successor, s.metadata, s.ended_at, s.end_automatic
FROM {FROM_DETAILS}
"""


def erased() -> NotFound:
    return NotFound("this session has been erased", hint="Get or create one again.")


def load(transaction: Transaction, key: int, *, lock: bool = False) -> Head:
    rows = transaction.rows(_SELECT_HEAD + transaction.for_update if lock else _SELECT_HEAD, key)
    if not rows:
        raise erased()
    head = Head(*rows[0])
    if head.has_writer:
        # Not by a join: on PostgreSQL, that would give the lease as it was before the wait for the row's lock.
        sql = "SELECT owner, expires_at, fence FROM leases WHERE session = ? AND role = 'writer'"
        for lease in transaction.rows(sql, key):
            head.writer, head.writer_until, head.writer_fence = lease
    return head


def lock_those_free(transaction: Transaction, keys: list[int]) -> Callable[[], list[Head]]:
    """Ask for the rows of these sessions that can be locked at once, and that have no lease."""
    locking = " FOR UPDATE SKIP LOCKED" if transaction.for_update else ""
    answers = [transaction.ask(f"{_SELECT_HEAD} AND has_writer = 0{locking}", key) for key in keys]
    return lambda: [Head(*row) for answer in answers for row in answer()]


def load_info(transaction: Transaction, key: int) -> SessionInfo:
    rows = transaction.rows(f"{_SELECT_INFO} WHERE s.key = ?", key)
    if not rows:
        raise erased()
    return SessionInfo(*rows[0])


def load_infos(transaction: Transaction, keys: list[int]) -> dict[int, SessionInfo]:
    rows = transaction.rows(f"{_SELECT_INFO} WHERE s.key = ANY(?)", keys) if keys else []
    return {row[0]: SessionInfo(*row) for row in rows}


def latest(transaction: Transaction, key: int) -> SessionInfo:
    """Return the session that this one's rotations have led to."""
    info = load_info(transaction, key)
    while info.end_reason == ROTATED and info.successor:
        info = load_info(transaction, info.successor)
    return info


def with_id(transaction: Transaction, session_id: str) -> list[SessionInfo]:
    sql = f"{_SELECT_INFO} WHERE (s.id = ? OR s.former_id = ?) AND {IS_CONVERSATION} ORDER BY s.key"
    return [SessionInfo(*row) for row in transaction.rows(sql, session_id, session_id)]


def create(transaction: Transaction, new: NewSession, project: str | None) -> int | None:
    """Insert a session and return its key, or None if that user already has a session with that id."""
    machine = machines.ask_for_own_name(transaction)
    row = {
        "kept_by": LIBRARY,
        "agent": LIBRARY,
        "id": new.id,
        "scope": new.owner or "",
        "owner": new.owner,
        "created_at": new.created_at,
        "modified_at": new.created_at,
        "metadata": new.metadata,
        "last_seq": erased_seq(transaction, new.id, new.owner),
    }
    sql = f"INSERT INTO sessions ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    key: int | None = transaction.value(f"{sql} ON CONFLICT DO NOTHING RETURNING key", *row.values())
    if key is not None:
        place = {"machine": machine(), "cwd": new.cwd, "project": project}
        if new.checkout:
            place |= {"checkout": new.checkout.folder, "remote": new.checkout.remote}
        transaction.insert("session_places", ("session", *place), [(key, *place.values())])
        transaction.insert("titles", ("session", "title"), [(key, new.title)])
    return key


def erased_seq(transaction: Transaction, session_id: str, owner: str | None) -> int:
    """Return the last seq of any erased library session with this id. A new session continues from there."""
    name = SessionName(LIBRARY, session_id, owner or "")
    return tombstones.last_seqs(transaction, [name]).get(name, 0)


def find_internal(transaction: Transaction, name: str, scope: str, agent: str = "") -> int | None:
    sql = "SELECT key FROM sessions WHERE id = ? AND agent = ? AND scope = ?"
    key: int | None = transaction.value(sql, name, agent, INTERNAL + scope)
    return key


def internal_scopes(transaction: Transaction, name: str) -> set[str]:
    rows = transaction.rows("SELECT scope FROM sessions WHERE id = ? AND kept_by = 'store'", name)
    return {scope.removeprefix(INTERNAL) for (scope,) in rows}


def internal(transaction: Transaction, name: str, scope: str, owner: str | None = None, agent: str = "") -> int:
    """Find or create an internal row. It is not a conversation, but has seqs, state, ledger rows and a lock."""
    has_tried = False
    while (key := find_internal(transaction, name, scope, agent)) is None:
        if has_tried and transaction.member:  # the row exists, and is hidden
            raise members.not_yours(transaction, f"the store's row {name}")
        has_tried = True
        transaction.execute(
            "INSERT INTO sessions (kept_by, agent, id, scope, owner, modified_at) VALUES ('store', ?, ?, ?, ?, 0)"
            " ON CONFLICT DO NOTHING",
            *(agent, name, INTERNAL + scope, owner),
        )
    return key
