"""A library commit: its checks, its seqs and its receipt. `library_writes.py` has the writes that it can hold."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import ClassVar

import msgspec
from msgspec import Struct

from moorage.core.errors import Conflict, LeaseLost
from moorage.core.library_types import Commit, moment
from moorage.core.model import Reply
from moorage.store import entry_writer, feed, leases, library_sessions, reply_matches, titles
from moorage.store.database import Transaction
from moorage.store.forks import SHARING
from moorage.store.library_sessions import Head
from moorage.store.payloads import BlobReferences, Packed

_SAVE = (
    "UPDATE sessions SET last_seq = ?, event_count = ?, tip = ?, last_entry = ?, last_id = ?,"
    " run_start = ?, run_parent = ?, end_reason = ?, end_automatic = ?, ids_to = ?,"
    " updated_at = coalesce(?, updated_at) WHERE key = ?"
)


class SessionLocked(Exception):
    """Another process has the session's write line. Nothing was written; wait for the line, and try again."""


class Write(Struct, kw_only=True):
    """One write. It takes one seq."""

    is_activity: ClassVar[bool] = True  # shows that the session is in use, and so needs the lease if there is one
    shares_entries: ClassVar[bool] = False
    shared: bool = False  # goes to the store-wide state
    key: bytes | None = None  # within a mutation, makes repeating this call harmless
    call_size: int = 1  # how many writes, from this one on, that call made

    def apply(self, draft: "Draft", seq: int) -> None:
        """Write it. Each kind does this its own way."""

    def recall(self, draft: "Draft", session: int, seq: int) -> bool:
        """Its key was used before, there: tell the caller what was written then. False if that was something else."""
        return True


class Request(Struct, gc=False):
    session: int
    writes: Sequence[Write]
    at: int
    key: bytes | None = None
    key_is_new: bool = False
    is_one_call: bool = False  # so that a repeat must be of the same writes; a mutation may decide otherwise
    fence: int | None = None  # of the lease that the writer holds
    line: int | None = None  # the token of the write line, if the writer has it and tokens show in the row
    shared_session: int = 0
    shared_line: int | None = None
    rehearsal: bool = False  # to be read from and rolled back, so that no line is needed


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
        return cls(transaction, head, at, pending or Pending(moment(at)), head.last_seq, head.prompt)

    def write(self, write: Write) -> int:
        """Apply a write, and return the seq that it took."""
        head = self.head
        if write.is_activity and not write.shared:
            self.is_active = True
            if head.end_automatic:  # a cleaner took the session for abandoned, and was wrong
                head.end_reason, head.end_automatic = None, 0
        seq = head.last_seq = head.last_seq + 1
        write.apply(self, seq)
        return seq

    def hold(self, packed: Packed) -> bytes | None:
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
        transaction.execute(
            _SAVE,
            *(head.last_seq, head.event_count, head.tip, head.last_entry, head.last_id, head.run_start),
            *(head.run_parent, head.end_reason, head.end_automatic, head.ids_to, updated_at, head.key),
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
    """Rows that sessions share. They are written last and in one order, so that two commits cannot deadlock."""

    moment: datetime
    replies: list[tuple[int, Reply]] = []
    recalled: dict[str, str] = {}  # for the id of an entry that was not written again, the id that it has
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


def locked(transaction: Transaction, session: int, line: int | None) -> Head:
    """A session's row, for the holder of its write line, or for anyone while that is free."""
    head = library_sessions.load(transaction, session, lock=True)
    if head.line != line:
        raise _not_on_line(head, line)
    return head


def check_lease(head: Head, fence: int | None, now: Callable[[], int]) -> None:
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
    pending = Pending(moment(request.at))
    for write in request.writes:
        if write.shares_entries:
            transaction.lock(SHARING, shared=True)
    own = _draft(transaction, request, pending, request.session, request.line)
    head, shared = own.head, None
    known = request.key and not request.key_is_new
    if known and (earlier := _repeated(own, request.key, request.writes, exact=request.is_one_call)):
        return earlier, head
    if request.fence is not None or (head.writer and any(write.is_activity for write in request.writes)):
        check_lease(head, request.fence, lambda: lease_clock(transaction))
    seqs: list[int] = []
    writes, done, total = request.writes, 0, len(request.writes)
    while done < total:
        first = writes[done]
        call = writes[done : done + first.call_size]
        done += first.call_size
        if first.key and (earlier := _repeated(own, first.key, call, exact=True)):
            seqs += earlier.seqs
            continue
        for write in call:
            if write.shared:
                shared = shared or _draft(transaction, request, pending, request.shared_session, request.shared_line)
                seqs.append(shared.write(write))
            else:
                seqs.append(own.write(write))
        if first.key and first.key != request.key:
            _keep_receipt(own, first.key, seqs[-len(call) :])
    if request.key:
        _keep_receipt(own, request.key, seqs)
    own.finish()
    if shared:
        shared.save()
    return Commit(seqs, pending.moment), head


def _draft(transaction: Transaction, request: Request, pending: Pending, session: int, line: int | None) -> Draft:
    head = (
        library_sessions.load(transaction, session, lock=True)
        if request.rehearsal
        else locked(transaction, session, line)
    )
    return Draft.of(transaction, head, request.at, pending)


def _not_on_line(head: Head, line: int | None) -> Exception:
    if line is None:
        return SessionLocked()
    hint = "Nothing was written. Run the mutation again."
    return LeaseLost(f"the write line of session {head.id} was lost while the server could not be reached", hint=hint)


def _repeated(draft: Draft, key: bytes | None, writes: Sequence[Write], *, exact: bool) -> Commit | None:
    """What was reported when that key was used, if it was."""
    sql = "SELECT session, seqs, at FROM receipts WHERE lineage = ? AND name = ?"
    if not (rows := draft.transaction.rows(sql, draft.head.lineage or draft.head.key, key)):
        return None
    session, seqs, at = rows[0][0], msgspec.json.decode(rows[0][1]), rows[0][2]
    alike = [write.recall(draft, session, seq) for write, seq in zip(writes, seqs, strict=False)]
    if exact and not (all(alike) and len(seqs) == len(writes)):
        hint = "Nothing was written. Give each different write a key of its own."
        raise Conflict(f"that key has been used in session {draft.head.id} for something else", hint=hint)
    return Commit(seqs, moment(at), repeated=True)


def _keep_receipt(draft: Draft, key: bytes, seqs: list[int]) -> None:
    row = (draft.head.lineage or draft.head.key, key, draft.head.key, str(seqs), draft.at)
    draft.transaction.insert("receipts", ("lineage", "name", "session", "seqs", "at"), [row], "ON CONFLICT DO NOTHING")
