"""The kinds of write that a library commit can contain."""

from typing import Any, ClassVar

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from moorage.core.errors import AlreadyExists, Conflict, Refused, SessionEnded
from moorage.core.library_types import Entry, to_datetime
from moorage.core.model import Reply
from moorage.store import entry_writer, forks, leases, library_sessions, payloads, session_tables, state, tree
from moorage.store.library_commits import Draft, Write
from moorage.store.library_sessions import LIBRARY, ROTATED, Head
from moorage.store.payloads import Packed
from moorage.store.state import Space
from moorage.store.sync_batch import PROSE

UNINDEXED_IDS = 256  # a look-up by id scans at most this many entries


def check_has_tree(head: Head) -> None:
    """Raise unless the library writes this session's entries."""
    if head.kept_by != LIBRARY:
        hint = "Only a sync adds to its entries. Values, lists and labels can be written."
        raise Refused(f"session {head.id} is kept from an agent's files", hint=hint)


def check_open(head: Head) -> None:
    """Raise unless entries can be appended to this session."""
    if head.kept_by != LIBRARY or (head.end_reason is not None and not head.end_automatic):
        check_has_tree(head)
        hint = "Go on in latest()." if head.end_reason == ROTATED else "Call reopen() to go on in it."
        raise SessionEnded(
            f"session {head.id} has already ended ({head.end_reason})", hint=f"Nothing was written. {hint}"
        )


class Append(Write):
    entry: Entry  # the caller's, filled in as it is written
    packed: Packed
    role: str | None
    branch: str
    id_is_generated: bool = False  # Moorage generated it, so it cannot be in use
    parent_id: str | None = None
    prompt: str | None = None  # stands in for a title
    usage: Reply | None = None
    covers: int | None = None
    id_is_free: bool = False  # the writer has looked, under the session's lock

    @property
    def flags(self) -> int:
        return PROSE if self.role in ("user", "assistant") else 0

    def apply(self, draft: Draft, seq: int) -> None:
        transaction, head, entry = draft.transaction, draft.head, self.entry
        check_open(head)
        on_main = self.branch == tree.MAIN
        parent = head.tip if on_main else tree.tip(transaction, head, self.branch)
        parent_id: str | None
        if self.parent_id is not None:
            parent_id, parent = _find(draft, self.parent_id)
        elif parent == head.last_entry:
            parent_id = head.last_id
        else:
            parent_id = tree.id_at(transaction, head.key, parent)
        if parent != head.last_entry or not parent:
            head.run_start, head.run_parent = seq, parent
        if not self.id_is_generated:
            tree.claim_id(transaction, head, entry.id, seq, is_free=self.id_is_free)
        elif seq - head.ids_to > UNINDEXED_IDS:
            tree.index_ids(transaction, head)
        blobs = draft.add_blob_refs(self.packed)
        entry_writer.add_from_library(
            transaction,
            *(head.key, seq, entry.id, parent_id, entry.kind, self.role, draft.at, self.flags),
            *(head.run_start, head.run_parent, self.covers, blobs, self.packed.body),
        )
        head.last_entry, head.last_id = seq, entry.id
        head.prompt = head.prompt or self.prompt
        if self.role is not None:
            head.event_count += 1
        if on_main:
            head.tip = seq
        else:
            _move_tip(draft, self.branch, seq, seq)
        if self.usage:
            Bill(self.usage).apply(draft, seq)
        entry.seq, entry.parent_id, entry.at = seq, parent_id, draft.pending.moment

    def recall(self, draft: Draft, session: int, seq: int) -> bool:
        if row := tree.at_seq(draft.transaction, session, seq):
            entry, staged_id = self.entry, self.entry.id
            entry.seq, entry.kind, entry.id, entry.parent_id = row.seq, row.kind, row.id, row.parent_id
            entry.payload, entry.at = payloads.decoder(draft.transaction)(row.body), to_datetime(row.at)
            draft.pending.recalled[staged_id] = entry.id
        return row is not None


class Bill(Write):
    """Add tokens to the ledger."""

    usage: Reply

    def apply(self, draft: Draft, seq: int) -> None:
        usage, session = self.usage, draft.head.key
        if not usage.universal:
            usage.key = xxh3_64_intdigest(f"{session} {seq}".encode()) >> 1
        usage.at, usage.seq, usage.unnamed = draft.at, seq, True
        draft.pending.replies.append((session, usage))


class Put(Write):
    """Set a value or add to a list. If `packed` is None, remove the value or the whole list."""

    space: Space
    name: bytes
    packed: Packed | None
    is_new: bool = False  # the writer has seen, under the session's lock, that there is nothing to replace

    def apply(self, draft: Draft, seq: int) -> None:
        transaction, session = draft.transaction, draft.head.key
        name = _find(draft, self.name.decode())[0].encode() if self.space == "label" else self.name
        if (self.space != "list" or self.packed is None) and not self.is_new:
            released = state.remove(transaction, session, self.space, name)
            if released:
                draft.pending.blob_refs().change(released, -1)
        if self.packed:
            state.add(transaction, session, self.space, name, seq, self.packed.body, draft.add_blob_refs(self.packed))


class Branch(Write):
    name: str
    at: str | None  # None: where `main` ends

    def apply(self, draft: Draft, seq: int) -> None:
        transaction, head = draft.transaction, draft.head
        check_has_tree(head)
        if self.name == tree.MAIN or state.get(transaction, head.key, "branch", self.name.encode()):
            hint = "Nothing was written. To move it, use rewind(to=entry, branch=name)."
            raise AlreadyExists(f"session {head.id} has a branch {self.name!r} already", hint=hint)
        _move_tip(draft, self.name, head.tip if self.at is None else _find(draft, self.at)[1], seq)


class Rewind(Write):
    branch: str
    to: str | None  # None: to before the first entry

    def apply(self, draft: Draft, seq: int) -> None:
        check_has_tree(draft.head)
        tree.tip(draft.transaction, draft.head, self.branch)
        _move_tip(draft, self.branch, 0 if self.to is None else _find(draft, self.to)[1], seq)


class SetDetails(Write):
    """Set descriptive columns of a session, such as its title and metadata."""

    columns: dict[str, Any]

    def apply(self, draft: Draft, seq: int) -> None:
        session_tables.update(draft.transaction, draft.head.key, **self.columns)


class TakeId(Write):
    """Replace a session's provisional id with its real one."""

    id: str

    def apply(self, draft: Draft, seq: int) -> None:
        transaction, head = draft.transaction, draft.head
        check_has_tree(head)
        if self.id == head.id:
            return
        if any(
            info.owner == head.owner and info.key != head.key for info in library_sessions.with_id(transaction, self.id)
        ):
            raise AlreadyExists(f"there is a session {self.id} already", hint="Nothing was written.")
        transaction.execute("UPDATE sessions SET former_id = id, id = ? WHERE key = ?", self.id, head.key)
        transaction.execute(
            f"UPDATE sessions SET parent_id = ? WHERE parent_id = ? AND kept_by = '{LIBRARY}' AND scope = ?",
            *(self.id, head.id, head.owner or ""),
        )
        head.id = self.id
        head.last_seq = max(seq, library_sessions.erased_seq(transaction, self.id, head.owner))


class End(Write):
    """End a session, or reopen it if `reason` is None."""

    is_activity: ClassVar[bool] = False
    reason: str | None
    automatic: bool = False

    def apply(self, draft: Draft, seq: int) -> None:
        head = draft.head
        if self.reason is None or head.end_reason is None or (head.end_automatic and not self.automatic):
            head.end_reason, head.end_automatic = self.reason, int(self.automatic)
            head.ended_at = None if self.reason is None else draft.at


class Compact(Write):
    """Append a compaction's summary, either to the session itself or to a new one that continues it."""

    shares_entries: ClassVar[bool] = True
    summary: Append
    summarised: int  # the seq of the newest entry that went into the summary
    fence: int
    child_id: str | None  # set for a rotation, which continues in a new session

    def apply(self, draft: Draft, seq: int) -> None:
        transaction, head, summary = draft.transaction, draft.head, self.summary
        check_open(head)
        leases.check(transaction, head.key, "compactor", self.fence)
        tip = tree.tip(transaction, head, summary.branch)
        if not tree.is_ancestor(transaction, head, self.summarised, tip):
            hint = "Nothing was written. Compact again."
            raise Conflict(f"session {head.id} was rewound into what this compaction summarised", hint=hint)
        leases.release(transaction, head.key, "compactor", self.fence)
        if self.child_id is None:
            summary.apply(draft, seq)
            return
        tail = (summary.covers or 0, tip)
        child = forks.fork(transaction, head, self.child_id, "continuation", tail, draft.at, draft.pending.blob_refs())
        session_tables.update(transaction, child, lineage=head.lineage or head.key)
        leases.transfer_writer(transaction, head, child)
        continuation = Draft.of(transaction, library_sessions.load(transaction, child), draft.at, draft.pending)
        continuation.write(replace(summary, branch=tree.MAIN))
        continuation.is_active = False  # it has the time at which it was made
        continuation.save()
        transaction.execute("UPDATE sessions SET successor = ? WHERE key = ?", child, head.key)
        head.end_reason, head.end_automatic, head.ended_at = ROTATED, 0, draft.at


def _find(draft: Draft, entry_id: str) -> tuple[str, int]:
    """Return the id and seq of an entry that a write refers to."""
    entry_id = draft.pending.recalled.get(entry_id, entry_id)
    return entry_id, tree.seq_of(draft.transaction, draft.head, entry_id)


def _move_tip(draft: Draft, branch: str, to: int, seq: int) -> None:
    if branch == tree.MAIN:
        draft.head.tip = to
    else:
        Put("branch", branch.encode(), payloads.pack(to)).apply(draft, seq)
