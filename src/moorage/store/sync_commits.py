"""The writing of a sync's batch: bytes, entries, ledger rows and cursors, all in the caller's transaction.

Each step is a few statements over the whole batch. The parser runs on another thread meanwhile, and every
statement or fetched row has to win the GIL back from it.
"""

import os
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from moorage.core import times
from moorage.core.errors import StorageError
from moorage.core.model import Facts, SessionName
from moorage.formats import pull_requests
from moorage.store import (
    copies,
    entry_writer,
    feed,
    git_branches,
    ledger,
    problems,
    prompt_sessions,
    proxy_overlap,
    reply_matches,
    session_tables,
    subagent_copies,
    titles,
    tombstones,
)
from moorage.store.database import EntryText, Row, Transaction, upsert
from moorage.store.index_hooks import EntryTools
from moorage.store.session_tables import JOIN_DETAILS
from moorage.store.sources import TRANSCRIPT
from moorage.store.sync_batch import PROSE, Batch, Chunk, NewEntry, Written

GENERATION_COLUMNS = (
    *("key", "session", "slot", "number", "place", "form"),
    *("size", "modified_at", "sound", "cursor", "is_partial"),
)
BLOCK_COLUMNS = ("generation", "number", "checksum", "blanked", "data")

_GenerationName = tuple[int, str, int]  # session key, slot and number
_PARSED_COLUMNS = ("id", "parent_id", "kind", "role", "at", "flags", "fingerprint", "start", "length")
ENTRY_COLUMNS = ("key", "session", "seq", "generation", *_PARSED_COLUMNS)
_LINK_COLUMNS = ("quotes", "echoes")


class StaleBatch(Exception):
    """An erasure has happened since the batch was read, so it may contain erased lines. None of it was written."""


class SyncedSession(Struct):
    """The columns of a session that a sync maintains."""

    key: int
    id: str
    agent: str
    scope: str
    machine: str | None
    kept_by: str = "sync"
    owner: str | None = None
    cwd: str | None = None
    project: str | None = None
    created_at: int | None = None
    updated_at: int | None = None
    modified_at: int = 0
    last_seq: int = 0
    event_count: int = 0
    title: str | None = None
    title_rank: int = 0
    title_at: int = 0
    prompt: str | None = None
    parent_id: str | None = None
    parent_kind: str | None = None
    base_id: str | None = None
    base_bytes: int | None = None
    checkout: str | None = None
    remote: str | None = None
    likely_remote: str | None = None
    branches: str | None = None
    pull_requests: str | None = None
    echo_key: int | None = None
    is_prompts_only: int = 0

    def learn(self, facts: Facts, modified_at: int) -> None:
        """Update these columns with the facts that were parsed from one of the session's files."""
        if self.cwd is None and facts.checkout:
            self.cwd, self.remote = facts.cwd, facts.checkout.remote
            self.project = self.checkout = facts.checkout.folder
        self.remote = facts.remote or self.remote
        self.likely_remote = self.likely_remote or facts.likely_remote
        self.branches = git_branches.added(self.branches, facts.branches)
        self.pull_requests = pull_requests.added(self.pull_requests, facts.pull_requests)
        self.echo_key = facts.echo_key or self.echo_key
        self.is_prompts_only |= facts.is_prompts_only
        self.prompt = self.prompt or facts.prompt
        if facts.started_at:
            self.created_at = facts.started_at
        if facts.title and (facts.title_rank, modified_at) >= (self.title_rank, self.title_at):
            self.title, self.title_rank, self.title_at = facts.title, facts.title_rank, modified_at
        if facts.goes_on_from:
            self.parent_id, self.parent_kind = facts.goes_on_from, "continuation"
        elif facts.parent_id and (facts.parent_id != self.id or facts.parent_kind == "subagent"):
            self.parent_id, self.parent_kind = facts.parent_id, facts.parent_kind
        elif facts.parent_kind == "subagent":  # a subagent that does not name its parent
            self.parent_kind = "subagent"
        elif facts.has_no_parent:
            self.parent_id = self.parent_kind = None
        if facts.base_id:
            self.base_id, self.base_bytes = facts.base_id, facts.base_bytes


_SESSION_COLUMNS = ", ".join(
    f"coalesce({name}, 0)" if name in ("title_rank", "title_at") else name for name in SyncedSession.__struct_fields__
)


def write(transaction: Transaction, batch: Batch) -> Written:
    transaction.lock("import")  # one batch at a time, from any machine: they may hold copies of each other
    if tombstones.serial(transaction) != batch.tombstone_serial:
        raise StaleBatch
    written = Written(problems=problems.add(transaction, batch.problems))
    names = [chunk.session for chunk in batch.chunks] + [seen.generation[0] for seen in batch.seen if seen.generation]
    sessions = load_sessions(transaction, names, batch.machine)
    for chunk in batch.chunks:
        session = sessions[chunk.session]
        if session.is_prompts_only and chunk.slot == TRANSCRIPT and any(entry.role for entry in chunk.entries):
            session.event_count -= prompt_sessions.remove_prompts(transaction, session.key)
            session.is_prompts_only = 0
        if chunk.revives:
            sessions[chunk.session].event_count -= tombstones.prepare_revival(
                transaction, sessions[chunk.session].key, chunk
            )
    tombstones.forget(transaction, [seen.generation[0] for seen in batch.seen if seen.revives and seen.generation])
    for withheld in batch.withheld:
        tombstones.add(transaction, withheld)
    seqs_before = {session.key: session.last_seq for session in sessions.values()}
    generations = _write_bytes(transaction, batch, sessions)
    first_key = _first_entry_key(transaction, batch)
    written.entries = _write_entries(transaction, batch.chunks, sessions, generations, first_key)
    new_entries = range(first_key, first_key + written.entries)

    replies = []
    for chunk in batch.chunks:
        session = sessions[chunk.session]
        written.sessions.add(session.key)
        session.modified_at = max(session.modified_at, chunk.modified_at)
        if chunk.facts:
            if chunk.facts.prompt and (chunk.slot, chunk.number, chunk.size_before) == (TRANSCRIPT, 1, None):
                session.prompt = None  # any that is there is the proxy's guess
            session.learn(chunk.facts, chunk.modified_at)
        for reply in chunk.replies:
            reply.at = reply.at or session.created_at or chunk.modified_at
            replies.append((session.key, reply))
    save_sessions(transaction, list(sessions.values()))
    if batch.tombstone_serial:
        replies = ledger.drop_billed_to_erased(transaction, replies)
    proxy_overlap.resolve_aliases(transaction, replies)
    reply_matches.match_calls(transaction, replies)
    proxy_overlap.retract_covered(transaction, sorted(written.sessions), replies)
    entry_writer.add_replies(transaction, replies)
    subagent_copies.settle(transaction, echo_keys(batch.chunks))
    copies.settle(transaction, sorted(written.sessions), new_entries, replies)
    leaves = [(sessions[s.session].key, s.facts.leaf_titles) for s in batch.chunks if s.facts and s.facts.leaf_titles]
    if batch.tombstone_serial:
        tombstones.drop_erased_titles(transaction, batch.titles, [leaf_titles for _, leaf_titles in leaves])
    titles.apply(transaction, batch.titles, leaves, new_entries)
    _write_seen(transaction, batch, sessions, generations)
    grown = [session for session in sessions.values() if session.last_seq > seqs_before[session.key]]
    now = times.now()
    feed.add_many(
        transaction, [("commit", s.key, s.id, s.owner, seqs_before[s.key] + 1, s.last_seq, now) for s in grown]
    )
    return written


def echo_keys(chunks: Iterable[Chunk]) -> Iterator[int | None]:
    """Yield the key of each subagent that these chunks belong to, or whose records they repeat."""
    for chunk in chunks:
        yield chunk.facts.echo_key if chunk.facts else None
        yield from (entry.echoes for entry in chunk.entries if entry.echoes)
        yield from (reply.echoes for reply in chunk.replies if reply.echoes)


def parsed_columns(e: NewEntry) -> Row:
    return e.id, e.parent_id, e.kind, e.role, e.at, e.flags, e.fingerprint, e.start, e.length


def write_links(transaction: Transaction, linked: list[tuple[int, NewEntry]]) -> None:
    """Set the `quotes` and `echoes` columns, which few entries have. Each entry comes with its key."""
    groups: dict[tuple[int | None, int | None], list[int]] = {}
    for key, entry in linked:
        groups.setdefault((entry.quotes, entry.echoes), []).append(key)
    for links, keys in groups.items():
        transaction.execute("UPDATE entries SET quotes = ?, echoes = ? WHERE key = ANY(?)", *links, keys)


def load_sessions(transaction: Transaction, names: list[SessionName], machine: str) -> dict[SessionName, SyncedSession]:
    """Load and lock sessions by name. A new one gets a key, and is not written until `save_sessions`."""
    wanted = dict.fromkeys(names)
    ids = [name.id for name in wanted]
    # Locked first, so that the other tables are read as they are after any wait.
    if transaction.for_update:
        transaction.rows(f"SELECT 1 FROM sessions WHERE id = ANY(?) AND kept_by = 'sync'{transaction.for_update}", ids)
    sql = f"SELECT {_SESSION_COLUMNS} FROM sessions s {JOIN_DETAILS} WHERE id = ANY(?) AND kept_by = 'sync'"
    rows = transaction.rows(sql, ids)
    sessions = {SessionName(row[2], row[1], row[3]): SyncedSession(*row) for row in rows}
    new = [name for name in wanted if name not in sessions]
    last_seqs = tombstones.last_seqs(transaction, new) if new else {}
    for key, name in enumerate(new, max(transaction.next_free_key("sessions"), tombstones.last_key(transaction) + 1)):
        sessions[name] = SyncedSession(key, name.id, name.agent, name.scope, machine, last_seq=last_seqs.get(name, 0))
    return {name: sessions[name] for name in wanted}


def save_sessions(transaction: Transaction, sessions: list[SyncedSession]) -> None:
    session_tables.save(transaction, SyncedSession.__struct_fields__, list(map(msgspec.structs.astuple, sessions)))


def _write_bytes(
    transaction: Transaction, batch: Batch, sessions: dict[SessionName, SyncedSession]
) -> dict[_GenerationName, int]:
    keys: dict[_GenerationName, int] = {}
    sizes: dict[int, int] = {}
    for key, session, slot, number, size in transaction.rows(
        "SELECT key, session, slot, number, size FROM generations WHERE session = ANY(?)",
        [session.key for session in sessions.values()],
    ):
        keys[session, os.fsdecode(slot), number], sizes[key] = key, size
    next_key = transaction.next_free_key("generations")
    rows: dict[int, Row] = {}
    blocks: dict[tuple[int, int], Row] = {}
    for chunk in batch.chunks:
        session = sessions[chunk.session].key
        key = keys.setdefault((session, chunk.slot, chunk.number), next_key)
        if key == next_key:
            next_key += 1
        if sizes.get(key) != chunk.size_before:
            raise StorageError(
                f"another sync added to session {chunk.session.id} at the same moment",
                hint="Nothing was lost or counted twice. Sync again.",
            )
        sizes[key] = chunk.size
        place = chunk.place and os.fsencode(chunk.place)
        rows[key] = (key, session, os.fsencode(chunk.slot), chunk.number, place, chunk.form)
        rows[key] += (chunk.size, chunk.modified_at, int(chunk.sound), chunk.cursor, int(chunk.is_partial))
        blocks.update(((key, b.number), (key, b.number, b.checksum, b.blanked, b.data)) for b in chunk.blocks)
    upsert(transaction, "generations", GENERATION_COLUMNS, list(rows.values()))
    upsert(transaction, "blocks", BLOCK_COLUMNS, [blocks[at] for at in sorted(blocks)], unique=2)
    return keys


def _first_entry_key(transaction: Transaction, batch: Batch) -> int:
    """Return the first of enough unused keys for a batch's entries."""
    if batch.keys:
        last_used = transaction.value("SELECT coalesce(max(key), 0) FROM entries WHERE key < ?", batch.keys.stop)
        first: int = max(last_used + 1, batch.keys.start)
        if first + sum(len(chunk.entries) for chunk in batch.chunks) <= batch.keys.stop:
            return first
    return transaction.next_free_key("entries")


def _write_entries(
    transaction: Transaction,
    chunks: list[Chunk],
    sessions: dict[SessionName, SyncedSession],
    generations: dict[_GenerationName, int],
    first_key: int,
) -> int:
    """Add the entries that their sessions do not have yet: a rewritten or copied file repeats many that they do."""
    known = _known_fingerprints(transaction, chunks, sessions)
    rows: list[Row] = []
    texts: list[EntryText] = []
    tools: list[EntryTools] = []
    linked: dict[int, Row] = {}
    key = first_key
    for chunk in chunks:
        session = sessions[chunk.session]
        generation = generations[session.key, chunk.slot, chunk.number]
        new = _unseen(chunk.entries, known[session.key])
        replies = chunk.replies_by_key()
        for seq, e in enumerate(new, session.last_seq + 1):
            for reply_key in e.replies:
                replies[reply_key].entry = replies[reply_key].entry or seq
            rows.append((key, session.key, seq, generation, *parsed_columns(e)))
            if e.words:
                texts.append(EntryText(key, bool(e.flags & PROSE), e.words))
            if e.tools:
                tools.append(EntryTools(key, session.key, seq, e.at, e.tools))
            if e.quotes or e.echoes:
                linked[key] = e.quotes, e.echoes
            key += 1
        session.last_seq += len(new)
        session.event_count += len([e for e in new if e.role])
        if entry_times := [e.at for e in new if e.at]:
            session.created_at = session.created_at or entry_times[0]
            session.updated_at = max(session.updated_at or 0, *entry_times)
    if linked:  # few histories have any, so the others are spared two columns
        rows = [row + linked.get(row[0], (None, None)) for row in rows]
    entry_writer.add(transaction, ENTRY_COLUMNS + _LINK_COLUMNS if linked else ENTRY_COLUMNS, rows, texts, tools)
    return len(rows)


def _unseen(entries: list[NewEntry], seen: set[int]) -> list[NewEntry]:
    """Return the first entry with each fingerprint that is not in `seen`, and add those fingerprints to it."""
    unseen = []
    for entry in entries:
        if entry.fingerprint not in seen:
            seen.add(entry.fingerprint)
            unseen.append(entry)
    return unseen


def _known_fingerprints(
    transaction: Transaction, chunks: list[Chunk], sessions: dict[SessionName, SyncedSession]
) -> dict[int, set[int]]:
    known: dict[int, set[int]] = {session.key: set() for session in sessions.values()}
    for chunk in chunks:
        session = sessions[chunk.session]
        if session.last_seq and chunk.entries:
            rows = transaction.rows(
                "SELECT fingerprint FROM entries WHERE session = ? AND fingerprint = ANY(?)",
                session.key,
                [entry.fingerprint for entry in chunk.entries],
            )
            known[session.key].update(row[0] for row in rows)
    return known


def _write_seen(
    transaction: Transaction,
    batch: Batch,
    sessions: dict[SessionName, SyncedSession],
    generations: dict[_GenerationName, int],
) -> None:
    rows = {}
    for seen in batch.seen:
        key = None
        if seen.generation:
            name, slot, number = seen.generation
            key = generations[sessions[name].key, slot, number]
            if seen.place:
                transaction.execute("UPDATE generations SET place = ? WHERE key = ?", os.fsencode(seen.place), key)
        rows[seen.path] = (batch.machine, os.fsencode(seen.path), seen.signature, key, seen.fault)
    columns = ("machine", "path", "signature", "generation", "fault")
    upsert(transaction, "sources", columns, list(rows.values()), unique=2)
