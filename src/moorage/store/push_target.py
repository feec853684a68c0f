"""The writing of a push's batches to a team's store, in the caller's transaction and in only a few statements."""

import os

from msgspec import Struct, msgpack

from moorage.core import times
from moorage.core.model import Reply
from moorage.store import (
    copies,
    database,
    entry_writer,
    erasure,
    feed,
    scrub,
    session_tables,
    sync_commits,
    team_duplicates,
    tombstones,
)
from moorage.store.database import EntryText, Row, Transaction
from moorage.store.identifiers import with_tails
from moorage.store.index_hooks import EntryTools
from moorage.store.payloads import BlobReferences
from moorage.store.push_batch import PUSHED, CopyProgress, EntryColumns, PushBatch, PushedCopy
from moorage.store.sync_batch import PROSE

_COPIES = "SELECT p.session, p.source, p.origin, p.stamp, s.id FROM pushed p LEFT JOIN sessions s ON s.key = p.session"
_ENTRY = ("key", "session", "generation", "blobs", "body", *EntryColumns._fields)
_Keyed = list[tuple[int, PushBatch]]


class NamedCopy(Struct, gc=False):
    """A copy that has the same name as a session which is to be pushed."""

    copy: PushedCopy
    event_count: int


def copies_from(transaction: Transaction, source: str) -> list[PushedCopy]:
    return [PushedCopy(*row) for row in transaction.rows(f"{_COPIES} WHERE p.source = ?", source)]


def copies_of(transaction: Transaction, user: str) -> list[PushedCopy]:
    return [PushedCopy(*row) for row in transaction.rows(f"{_COPIES} WHERE s.owner = ?", user)]


def erased_names(transaction: Transaction) -> set[int]:
    sql = "SELECT name FROM pushed p WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE key = p.session)"
    return {row[0] for row in transaction.rows("SELECT erased_copy_names()" if transaction.member else sql)}


def copies_by_name(transaction: Transaction, ids: list[str]) -> dict[tuple[str, str, str], NamedCopy]:
    """Return the copies with those ids, from any store, by id, agent and scope."""
    rows = transaction.rows(
        "SELECT p.session, p.source, p.origin, p.stamp, s.id, s.agent, s.scope, s.event_count FROM sessions s"
        " JOIN pushed p ON p.session = s.key WHERE s.id = ANY(?)",
        ids,
    )
    return {row[4:7]: NamedCopy(PushedCopy(*row[:5]), row[7]) for row in rows}


def load_progress(transaction: Transaction, keys: list[int]) -> dict[int, CopyProgress]:
    sql = "SELECT session, reached FROM pushed WHERE session = ANY(?) AND reached IS NOT NULL"
    return {key: msgpack.decode(data, type=CopyProgress) for key, data in transaction.rows(sql, keys)}


def forget(transaction: Transaction, keys: list[int]) -> None:
    """Forget these copies, so that a session with the same name can be pushed again."""
    transaction.execute("DELETE FROM pushed WHERE session = ANY(?)", keys)


def unbill(transaction: Transaction, keys: list[int]) -> None:
    transaction.execute("DELETE FROM ledger WHERE session = ANY(?)", keys)


def erase_other_entries(transaction: Transaction, key: int, staying: dict[int, int], title: str | None) -> None:
    """Erase all of a copy's entries but those in `staying`. Replace its title, which may have come from one."""
    blob_refs = BlobReferences()
    _retract_others(transaction, key, staying, blob_refs)
    blob_refs.apply(transaction)
    counted = "(SELECT count(role) FROM entries WHERE session = sessions.key)"
    transaction.execute(f"UPDATE sessions SET event_count = {counted} WHERE key = ?", key)
    session_tables.update(transaction, key, title=title)
    scrub.schedule(transaction, key)


def receive(transaction: Transaction, source: str, batches: list[PushBatch]) -> list[int]:
    """Write batches, and return their copies' keys. Raise Overtaken if a copy has changed since its batch was made."""
    transaction.lock("import")
    known = load_progress(transaction, [batch.copy.session for batch in batches if batch.copy])
    taken = copies_by_name(transaction, [str(batch.session["id"]) for batch in batches if not batch.copy])
    keyed = []
    next_key = max(transaction.next_free_key("sessions"), tombstones.last_key(transaction) + 1)
    for batch in batches:
        if batch.copy and getattr(known.get(batch.copy.session), "version", None) != batch.version_before:
            raise sync_commits.StaleBatch
        if not batch.copy and tuple(batch.session[name] for name in ("id", "agent", "scope")) in taken:
            raise sync_commits.StaleBatch
        if batch.copy:
            keyed.append((batch.copy.session, batch))
        else:
            keyed.append((next_key, batch))
            next_key += 1
    keys = [key for key, _ in keyed]
    blob_refs = BlobReferences()
    erasure.lock_sessions(transaction, keys)
    if restarted := [key for key, batch in keyed if batch.starts_over and batch.copy]:
        erasure.delete_content(transaction, restarted, blob_refs)
        unbill(transaction, restarted)
    _write_sessions(transaction, source, keyed, known)
    for key, batch in keyed:
        if batch.remaining_entries is not None:
            _retract_others(transaction, key, batch.remaining_entries, blob_refs)
    added = _write_entries(transaction, keyed, _write_files(transaction, keyed), blob_refs)
    blob_refs.apply(transaction)
    replies = _write_ledger(transaction, keyed)
    copies.settle(transaction, [key for key, batch in keyed if batch.session["agent"] != "library"], added, replies)
    now = times.now()
    changes = [
        (
            "commit",
            key,
            batch.session["id"],
            batch.session["owner"],
            batch.entries[0].columns.seq,
            batch.entries[-1].columns.seq,
            now,
        )
        for key, batch in keyed
        if batch.entries
    ]
    feed.add_many(transaction, changes)
    return keys


def _write_sessions(transaction: Transaction, source: str, keyed: _Keyed, known: dict[int, CopyProgress]) -> None:
    columns = ("key", "kept_by", *keyed[0][1].session)
    session_tables.save(transaction, columns, [(key, PUSHED, *batch.session.values()) for key, batch in keyed])
    rows = [(key, source, batch.origin, batch.name, batch.stamp, msgpack.encode(batch.reached)) for key, batch in keyed]
    database.upsert(transaction, "pushed", ("session", "source", "origin", "name", "stamp", "reached"), rows)
    for key, batch in keyed:
        if batch.reached.pinned != getattr(known.get(key), "pinned", 0):  # or the team's own choice stands
            transaction.execute("UPDATE sessions SET pinned = ? WHERE key = ?", batch.reached.pinned, key)


def _retract_others(transaction: Transaction, key: int, staying: dict[int, int], blob_refs: BlobReferences) -> None:
    seqs = list(staying)
    removed = entry_writer.delete(transaction, blob_refs, "session = ? AND NOT (seq = ANY(?))", key, seqs)
    entry_writer.announce_removal(transaction, removed)
    sql = "UPDATE entries SET copied = 0 WHERE session = ? AND copied = 1 AND seq = ANY(?) AND body IS NOT NULL"
    transaction.execute(sql, key, [seq for seq, copied in staying.items() if not copied])


def _write_files(transaction: Transaction, keyed: _Keyed) -> dict[Row, int]:
    """Write the batches' generations and blocks. Return each generation's key, by session, slot and number."""
    sql = "SELECT session, slot, number, key FROM generations WHERE session = ANY(?)"
    keys: dict[Row, int] = {
        (session, os.fsdecode(slot), number): key
        for session, slot, number, key in transaction.rows(sql, [key for key, _ in keyed])
    }
    rows, blocks, next_key = [], [], transaction.next_free_key("generations")
    for session, batch in keyed:
        for file in batch.files:
            generation = file.generation
            key = keys.setdefault((session, generation.slot, generation.number), next_key)
            if key == next_key:
                next_key += 1
            where = (
                key,
                session,
                os.fsencode(generation.slot),
                generation.number,
                generation.place and os.fsencode(generation.place),
            )
            rows.append(
                (
                    *where,
                    generation.form,
                    generation.size,
                    generation.modified_at,
                    generation.sound,
                    b"{}",
                    generation.is_partial,
                )
            )
            blocks += [(key, block.number, block.checksum, block.blanked, block.data) for block in file.blocks]
    database.upsert(transaction, "generations", sync_commits.GENERATION_COLUMNS, rows)
    database.upsert(transaction, "blocks", sync_commits.BLOCK_COLUMNS, blocks, unique=2)
    return keys


def _write_entries(
    transaction: Transaction, keyed: _Keyed, generations: dict[Row, int], blob_refs: BlobReferences
) -> range:
    first = transaction.next_free_key("entries")
    rows: list[Row] = []
    texts: list[EntryText] = []
    tools: list[EntryTools] = []
    for session, batch in keyed:
        for entry in batch.entries:
            key, body = first + len(rows), entry.body
            generation = (
                None if entry.generation is None else generations[session, *batch.generations[entry.generation]]
            )
            blobs = blob_refs.add(body) if body and body.blobs else None
            rows.append((key, session, generation, blobs, body and body.body, *entry.columns))
            if entry.words:
                texts.append(EntryText(key, bool(entry.columns.flags & PROSE), with_tails(entry.words)))
            if entry.tools:
                tools.append(EntryTools(key, session, entry.columns.seq, entry.columns.at, entry.tools))
    entry_writer.add(transaction, _ENTRY, rows, texts, tools)
    return range(first, first + len(rows))


def _write_ledger(transaction: Transaction, keyed: _Keyed) -> list[tuple[int, Reply]]:
    replies = []
    users = team_duplicates.users(transaction)
    for session, batch in keyed:
        if batch.copy and batch.periods:
            transaction.execute(
                "DELETE FROM ledger WHERE session = ? AND period = ANY(?)", session, list(batch.periods)
            )
        sent = [reply for rows in batch.periods.values() for reply in rows]
        own = team_duplicates.claim(transaction, session, str(batch.session["owner"]), users, sent)
        replies += [(session, reply) for reply in own]
    entry_writer.add_replies(transaction, replies)
    return replies
