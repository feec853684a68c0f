"""A library commit: its checks, its seqs and its receipt. `writes.py` has what it can hold."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import ClassVar

import msgspec
from msgspec import Struct

from moorage.errors import LeaseLost
from moorage.model import Reply
from moorage.records import Commit, moment
from moorage.store import feed, heads, leases, ledger
from moorage.store.database import Transaction
from moorage.store.forks import SHARING
from moorage.store.heads import Head
from moorage.store.payloads import Holdings, Packed

_SAVE = (
    "UPDATE sessions SET last_seq = ?, event_count = ?, prompt = ?, tip = ?, last_entry = ?, last_id = ?,"
    " run_start = ?, run_parent = ?, end_reason = ?, end_automatic = ?, writer = ?,"
    " updated_at = coalesce(?, updated_at) WHERE key = ?"
)


class LineTaken(Exception):
    """Another process has the session's write line. Nothing was written; wait for the line, and try again."""


class Write(Struct, kw_only=True):
    """One write. It takes one seq."""

    is_activity: ClassVar[bool] = True  # shows that the session is in use, and so needs the lease if there is one
    shares_entries: ClassVar[bool] = False
    shared: bool = False  # goes to the store-wide state
    key: bytes | None = None

    def apply(self, draft: "Draft", seq: int) -> None:
        """Write it. Each kind does this its own way."""

    def recall(self, draft: "Draft", seq: int) -> None:
        """Its key was used before, at that seq: tell the caller what was written then."""


class Request(Struct, gc=False):
    session: int
    writes: Sequence[Write]
    at: int
    key: bytes | None = None
    key_is_new: bool = False
    fence: int | None = None  # of the lease that the writer holds
    line: int | None = None  # the token of the write line, if the writer has it and tokens show in the row
    shared_session: int = 0
    shared_line: int | None = None
    rehearsal: bool = False  # to be read from and rolled back, so that no line is needed


class Draft(Struct, gc=False):
    """One session's part of a commit."""

    transaction: Transaction
    head: Head
    at: int
    pending: "Pending"
    seq_before: int
    active: bool = False

    def hold(self, packed: Packed) -> bytes | None:
        return self.pending.holdings().add(packed) if packed.blobs else None

    def save(self) -> None:
        h = self.head
        if h.last_seq == self.seq_before:
            return
        touched = self.at if self.active and h.kept_by != "sync" else None
        self.transaction.run(
            _SAVE,
            *(h.last_seq, h.event_count, h.prompt, h.tip, h.last_entry, h.last_id, h.run_start, h.run_parent),
            *(h.end_reason, h.end_automatic, h.writer, touched, h.key),
        )
        session_id = None if h.kept_by == "store" else h.id
        feed.add(self.transaction, [("commit", h.key, session_id, h.owner, self.seq_before + 1, h.last_seq, self.at)])


class Pending(Struct, gc=False):
    """Rows that sessions share. They are written last and in one order, so that two commits cannot deadlock."""

    moment: datetime
    replies: list[tuple[int, Reply]] = []
    _holdings: Holdings | None = None

    def holdings(self) -> Holdings:
        self._holdings = self._holdings or Holdings()
        return self._holdings

    def apply(self, transaction: Transaction) -> None:
        if self._holdings:
            self._holdings.apply(transaction)
        if self.replies:
            ledger.add(transaction, self.replies)


def locked(transaction: Transaction, session: int, line: int | None) -> Head:
    """A session's row, for the holder of its write line, or for anyone while that is free."""
    head = heads.load(transaction, session, lock=True)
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
    if request.key and not request.key_is_new and (earlier := _receipt(transaction, head.key, request.key)):
        for write, seq in zip(request.writes, earlier.seqs, strict=False):
            write.recall(own, seq)
        return earlier, head
    if request.fence is not None or (head.writer and any(write.is_activity for write in request.writes)):
        check_lease(head, request.fence, lambda: lease_clock(transaction))
    seqs = []
    for write in request.writes:
        if write.key and (earlier := _receipt(transaction, head.key, write.key)):
            seqs.append(earlier.first_seq or 0)
            write.recall(own, seqs[-1])
            continue
        draft = own
        if write.shared:
            draft = shared = shared or _draft(
                transaction, request, pending, request.shared_session, request.shared_line
            )
        elif write.is_activity:
            own.active = True
            if head.end_automatic:  # a cleaner took the session for abandoned, and was wrong
                head.end_reason, head.end_automatic = None, 0
        seq = draft.head.last_seq = draft.head.last_seq + 1
        seqs.append(seq)
        write.apply(draft, seq)
        if write.key and write.key != request.key:
            _keep_receipt(transaction, head.key, write.key, seqs[-1:], request.at)
    if request.key:
        _keep_receipt(transaction, head.key, request.key, seqs, request.at)
    pending.apply(transaction)
    own.save()
    if shared:
        shared.save()
    return Commit(seqs, pending.moment), head


def _draft(transaction: Transaction, request: Request, pending: Pending, session: int, line: int | None) -> Draft:
    head = heads.load(transaction, session, lock=True)
    if head.line != line and not request.rehearsal:
        raise _not_on_line(head, line)
    return Draft(transaction, head, request.at, pending, head.last_seq)


def _not_on_line(head: Head, line: int | None) -> Exception:
    if line is None:
        return LineTaken()
    hint = "Nothing was written. Run the mutation again."
    return LeaseLost(f"the write line of session {head.id} was lost while the server could not be reached", hint=hint)


def _receipt(transaction: Transaction, session: int, key: bytes) -> Commit | None:
    rows = transaction.rows("SELECT seqs, at FROM receipts WHERE session = ? AND name = ?", session, key)
    return Commit(msgspec.json.decode(rows[0][0]), moment(rows[0][1]), repeated=True) if rows else None


def _keep_receipt(transaction: Transaction, session: int, key: bytes, seqs: list[int], at: int) -> None:
    transaction.insert("receipts", ("session", "name", "seqs", "at"), [(session, key, str(seqs), at)])
