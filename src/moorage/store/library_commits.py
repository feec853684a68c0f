"""A library commit: its checks, its seqs and its receipt. `library_writes.py` defines the writes in it."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import ClassVar

import msgspec
from msgspec import Struct

from moorage.core.errors import Conflict, LeaseLost
from moorage.core.library_types import Commit, to_datetime
from moorage.core.model import Reply
from moorage.store import entry_writer, feed, leases, library_sessions, reply_matches, titles
from moorage.store.database import SHARING, Row, Transaction
from moorage.store.library_sessions import Head
from moorage.store.payloads import BlobReferences, Packed

_SAVE = (
    "UPDATE sessions SET last_seq = ?, event_count = ?, tip = ?, last_entry = ?, last_id = ?,"
    " run_start = ?, run_parent = ?, end_reason = ?, end_automatic = ?, ended_at = ?, ids_to = ?,"
    " updated_at = coalesce(?, updated_at) WHERE key = ?"
)
# If a caller appends one entry without a key, Moorage makes the key from this and the entry's id.
ENTRY_KEY = "moorage entry "


class SessionLocked(Exception):
    """Another process holds the session's lock. Nothing was written; wait for the lock, and try again."""


class Write(Struct, kw_only=True):
    """One write in a commit. It takes one seq."""

    is_activity: ClassVar[bool] = True  # shows that the session is in use, and so needs the lease if there is one
    shares_entries: ClassVar[bool] = False
    shared: bool = False  # goes to the store-wide state
    key: bytes | None = None  # within a mutation, makes repeating this call harmless
    call_size: int = 1  # the number of writes, starting with this one, that the same call made

    def apply(self, draft: "Draft", seq: int) -> None:
        """Make this write at `seq`. Each subclass overrides this."""

    def recall(self, draft: "Draft", session: int, seq: int) -> bool:
        """Fill in what was written when this key was first used. Return False if that was a different write."""
        return True


class Request(Struct, gc=False):
    """Everything that is needed to make one commit."""

    session: int
    writes: Sequence[Write]
    at: int
    key: bytes | None = None
    key_is_new: bool = False
    is_one_call: bool = False  # if so, a repeat must have the same writes; a repeated mutation may decide differently
    fence: int | None = None  # of the lease that the writer holds
    lock_token: int | None = (
        None  # the session lock's token, if the writer holds it and the backend stores it in the row
    )
    shared_session: int = 0
    shared_lock_token: int | None = None
    needs_title: bool = False  # the writer's handle knows of no title
    is_dry_run: bool = False  # it is only read from and then rolled back, so it needs no session lock


class Draft(Struct, gc=False):
    """One session's part of a commit. The library and the SDK adapters both write through this.

    The session's row is locked. Each write goes to the database at once, and `save` then updates that row and the feed.
    """

    transaction: Transaction
    head: Head
    at: int
    pending: "Pending"
    seq_before: int
    prompt_before: str | None
    is_active: bool = False

    @classmethod
    def of(cls, transaction: Transaction, head: Head, at: int, pending: "Pending | None" = None) -> "Draft":
        return cls(transaction, head, at, pending or Pending(to_datetime(at)), head.last_seq, head.prompt)

    def write(self, write: Write) -> int:
        """Apply a write, and return the seq that it took."""
        head = self.head
        if write.is_activity and not write.shared:
            self.is_active = True
            if head.end_automatic:  # clean-up code took the session for abandoned, and was wrong
                head.end_reason, head.end_automatic, head.ended_at = None, 0, None
        seq = head.last_seq = head.last_seq + 1
        write.apply(self, seq)
        return seq

    def add_blob_refs(self, packed: Packed) -> bytes | None:
        """Count a reference to each of a payload's blobs, and return the value for its row's `blobs` column."""
        return self.pending.blob_refs().add(packed) if packed.blobs else None

    def finish(self) -> None:
        """Write the rows that sessions share, and then save."""
        self.pending.apply(self.transaction)
        self.save()

    def save(self) -> None:
        transaction, head = self.transaction, self.head
        if head.last_seq == self.seq_before and not self.is_active:
            return
        updated_at = self.at if self.is_active and head.kept_by not in ("sync", "push") else None
        transaction.send(
            _SAVE,
            *(head.last_seq, head.event_count, head.tip, head.last_entry, head.last_id, head.run_start),
            *(head.run_parent, head.end_reason, head.end_automatic, head.ended_at, head.ids_to, updated_at, head.key),
        )
        if head.prompt != self.prompt_before:
            titles.replace_prompt(transaction, head.key, self.prompt_before, head.prompt)
        if head.has_writer and head.writer is None:
            leases.release(transaction, head.key, "writer", head.writer_fence)
        if head.last_seq > self.seq_before:
            session_id = None if head.kept_by == "store" else head.id
            feed.add(
                transaction, "commit", head.key, session_id, head.owner, self.seq_before + 1, head.last_seq, self.at
            )


class Pending(Struct, gc=False):
    """The rows that sessions share. They are written last and in a fixed order, so that commits cannot deadlock."""

    moment: datetime
    replies: list[tuple[int, Reply]] = []
    recalled: dict[str, str] = {}  # maps a repeated entry's new id to the id that it was first written with
    _blob_refs: BlobReferences | None = None

    def blob_refs(self) -> BlobReferences:
        self._blob_refs = self._blob_refs or BlobReferences()
        return self._blob_refs

    def apply(self, transaction: Transaction) -> None:
        if self._blob_refs:
            self._blob_refs.apply(transaction)
        if self.replies:
            reply_matches.match_calls(transaction, self.replies)
            rows = [(session, row) for session, reply in self.replies for row in reply.with_advisors()]
            entry_writer.add_replies(transaction, rows)


def locked(transaction: Transaction, session: int, lock_token: int | None) -> Head:
    """Lock and return a session's row. The caller must hold the session lock, unless nobody does."""
    head = library_sessions.load(transaction, session, lock=True)
    if head.lock_token != lock_token:
        raise _lock_error(head, lock_token)
    return head


def check_lease(head: Head, fence: int | None, now: Callable[[], int]) -> None:
    """Raise unless a writer with this fencing number, or with no lease, may write to the session."""
    if fence is not None:
        if head.writer is None or head.writer_fence != fence:
            raise leases.lost(head.id, head.writer)
    elif head.writer is not None:
        if head.writer_until > now():
            raise leases.busy(head.id, head.writer, head.writer_until)
        head.writer = None  # it has run out, and this write displaces it


def commit(
    transaction: Transaction, request: Request, lease_clock: Callable[[Transaction], int]
) -> tuple[Commit, Head]:
    """Apply a request's writes, skipping those whose keys were used before. Return the result and the session's row."""
    pending = Pending(to_datetime(request.at))
    for write in request.writes:
        if write.shares_entries:
            transaction.lock(SHARING, shared=True)
    own = _draft(transaction, request, pending, request.session, request.lock_token)
    head = own.head
    shared = None
    if request.key and not request.key_is_new:
        earlier = _repeated(own, request.key, request.writes, exact=request.is_one_call)
        if earlier:
            return earlier, head
    if request.fence is not None or (head.writer and any(write.is_activity for write in request.writes)):
        check_lease(head, request.fence, lambda: lease_clock(transaction))
    seqs: list[int] = []
    writes, done, total = request.writes, 0, len(request.writes)
    while done < total:
        first = writes[done]
        call = writes[done : done + first.call_size]
        done += first.call_size
        earlier = _repeated(own, first.key, call, exact=True) if first.key else None
        if earlier:
            seqs += earlier.seqs
            continue
        for write in call:
            if write.shared:
                shared = shared or _draft(
                    transaction, request, pending, request.shared_session, request.shared_lock_token
                )
                seqs.append(shared.write(write))
            else:
                seqs.append(own.write(write))
        if first.key and first.key != request.key:
            _save_receipt(own, first.key, seqs[-len(call) :])
    if request.key:
        _save_receipt(own, request.key, seqs)
    own.finish()
    if shared:
        shared.save()
    return Commit(seqs, pending.moment), head


def _draft(transaction: Transaction, request: Request, pending: Pending, session: int, lock_token: int | None) -> Draft:
    head = (
        library_sessions.load(transaction, session, lock=True)
        if request.is_dry_run
        else locked(transaction, session, lock_token)
    )
    return Draft.of(transaction, head, request.at, pending)


def _lock_error(head: Head, lock_token: int | None) -> Exception:
    if lock_token is None:
        return SessionLocked()
    hint = "Nothing was written. Run the mutation again."
    return LeaseLost(f"the lock on session {head.id} was lost while the server could not be reached", hint=hint)


def _repeated(draft: Draft, key: bytes | None, writes: Sequence[Write], *, exact: bool) -> Commit | None:
    """Return the result of the commit that first used this key, or None if it is unused."""
    sql = "SELECT session, seqs, at FROM receipts WHERE lineage = ? AND name = ?"
    rows = draft.transaction.rows(sql, draft.head.lineage or draft.head.key, key)
    if not rows and key and key.startswith(ENTRY_KEY.encode()):
        rows = _as_receipt(draft, key.decode(errors="replace").removeprefix(ENTRY_KEY))
    if not rows:
        return None
    session, encoded_seqs, at = rows[0]
    seqs = msgspec.json.decode(encoded_seqs)
    alike = [write.recall(draft, session, seq) for write, seq in zip(writes, seqs, strict=False)]
    if exact and not (all(alike) and len(seqs) == len(writes)):
        hint = "Nothing was written. Give each different write a key of its own."
        raise Conflict(f"that key has been used in session {draft.head.id} for something else", hint=hint)
    return Commit(seqs, to_datetime(at), repeated=True)


def _as_receipt(draft: Draft, entry_id: str) -> list[Row]:
    """Return the receipt that the append of an entry would have, if any session of this conversation has the entry."""
    first = draft.head.lineage or draft.head.key
    return draft.transaction.rows(
        "SELECT session, '[' || seq || ']', at FROM entries WHERE id = ?"
        " AND session IN (SELECT key FROM sessions WHERE key = ? OR lineage = ?) ORDER BY session LIMIT 1",
        *(entry_id, first, first),
    )


def _save_receipt(draft: Draft, key: bytes, seqs: list[int]) -> None:
    row = (draft.head.lineage or draft.head.key, key, draft.head.key, str(seqs), draft.at)
    draft.transaction.insert("receipts", ("lineage", "name", "session", "seqs", "at"), [row], "ON CONFLICT DO NOTHING")
