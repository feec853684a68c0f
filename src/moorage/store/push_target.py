"""Writing a push's parcels into a team's store, in the caller's one transaction and a few statements for them all."""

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
from moorage.store.payloads import BlobReferences
from moorage.store.push_batch import PUSHED, Copy, EntryColumns, PushBatch, Reached
from moorage.store.sync_batch import PROSE

_COPIES = "SELECT p.session, p.source, p.origin, p.stamp, s.id FROM pushed p LEFT JOIN sessions s ON s.key = p.session"
_ENTRY = ("key", "session", "generation", "blobs", "body", *EntryColumns._fields)
_Keyed = list[tuple[int, PushBatch]]


class Namesake(Struct, gc=False):
    """A copy that has the same name as a session which is to be pushed."""

    copy: Copy
    event_count: int


def is_a_teams(transaction: Transaction) -> bool:
    return bool(transaction.value("SELECT 1 FROM pushed LIMIT 1"))


def copies_from(transaction: Transaction, source: str) -> list[Copy]:
    return [Copy(*row) for row in transaction.rows(f"{_COPIES} WHERE p.source = ?", source)]


def copies_of(transaction: Transaction, user: str) -> list[Copy]:
    return [Copy(*row) for row in transaction.rows(f"{_COPIES} WHERE s.owner = ?", user)]


def erased_names(transaction: Transaction) -> set[int]:
    sql = "SELECT name FROM pushed p WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE key = p.session)"
    return {row[0] for row in transaction.rows(sql)}


def namesakes(transaction: Transaction, ids: list[str]) -> dict[tuple[str, str, str], Namesake]:
    """Return the copies with those ids, from any store, by id, agent and scope."""
    rows = transaction.rows(
        "SELECT p.session, p.source, p.origin, p.stamp, s.id, s.agent, s.scope, s.event_count FROM sessions s"
        " JOIN pushed p ON p.session = s.key WHERE s.id = ANY(?)",
        ids,
    )
    return {row[4:7]: Namesake(Copy(*row[:5]), row[7]) for row in rows}


def reached(transaction: Transaction, keys: list[int]) -> dict[int, Reached]:
    sql = "SELECT session, reached FROM pushed WHERE session = ANY(?) AND reached IS NOT NULL"
    return {key: msgpack.decode(data, type=Reached) for key, data in transaction.rows(sql, keys)}


def forget(transaction: Transaction, keys: list[int]) -> None:
    """Without its row, a session that has that name again is pushed again."""
    transaction.execute("DELETE FROM pushed WHERE session = ANY(?)", keys)


def unbill(transaction: Transaction, keys: list[int]) -> None:
    transaction.execute("DELETE FROM ledger WHERE session = ANY(?)", keys)


def excise(transaction: Transaction, key: int, staying: dict[int, int], title: str | None) -> None:
    """Erase a copy's other entries. Its title may have been made of one."""
    _take_back(transaction, key, staying, blob_refs := BlobReferences())
    blob_refs.apply(transaction)
    counted = "(SELECT count(role) FROM entries WHERE session = sessions.key)"
    transaction.execute(f"UPDATE sessions SET event_count = {counted} WHERE key = ?", key)
    session_tables.update(transaction, key, title=title)
    scrub.owe(transaction)


def receive(transaction: Transaction, source: str, parcels: list[PushBatch]) -> list[int]:
    """Return the copies' keys. Raises Overtaken if a copy is no longer as it was when its parcel was made."""
    transaction.lock("import")
    known = reached(transaction, [parcel.copy.session for parcel in parcels if parcel.copy])
    taken = namesakes(transaction, [str(parcel.session["id"]) for parcel in parcels if not parcel.copy])
    keyed, next_key = [], max(transaction.free_keys("sessions"), tombstones.last_key(transaction) + 1)
    for parcel in parcels:
        if parcel.copy and getattr(known.get(parcel.copy.session), "version", None) != parcel.version_before:
            raise sync_commits.Overtaken
        if not parcel.copy and tuple(parcel.session[name] for name in ("id", "agent", "scope")) in taken:
            raise sync_commits.Overtaken
        keyed.append((parcel.copy.session if parcel.copy else next_key, parcel))
        next_key += not parcel.copy
    keys, blob_refs = [key for key, _ in keyed], BlobReferences()
    erasure.hold(transaction, keys)
    if again := [key for key, parcel in keyed if parcel.starts_over and parcel.copy]:
        erasure.delete_content(transaction, again, blob_refs)
        unbill(transaction, again)
    _write_sessions(transaction, source, keyed, known)
    for key, parcel in keyed:
        if parcel.staying is not None:
            _take_back(transaction, key, parcel.staying, blob_refs)
    added = _write_entries(transaction, keyed, _write_files(transaction, keyed), blob_refs)
    blob_refs.apply(transaction)
    replies = _write_ledger(transaction, keyed)
    copies.settle(transaction, [key for key, parcel in keyed if parcel.session["agent"] != "library"], added, replies)
    now = times.now()
    changes = [
        ("commit", key, p.session["id"], p.session["owner"], p.entries[0].columns.seq, p.entries[-1].columns.seq, now)
        for key, p in keyed
        if p.entries
    ]
    feed.add_many(transaction, changes)
    return keys


def _write_sessions(transaction: Transaction, source: str, keyed: _Keyed, known: dict[int, Reached]) -> None:
    columns = ("key", "kept_by", *keyed[0][1].session)
    session_tables.save(transaction, columns, [(key, PUSHED, *parcel.session.values()) for key, parcel in keyed])
    rows = [(key, source, each.origin, each.name, each.stamp, msgpack.encode(each.reached)) for key, each in keyed]
    database.upsert(transaction, "pushed", ("session", "source", "origin", "name", "stamp", "reached"), rows)
    for key, parcel in keyed:
        if parcel.reached.pinned != getattr(known.get(key), "pinned", 0):  # or the team's own choice stands
            transaction.execute("UPDATE sessions SET pinned = ? WHERE key = ?", parcel.reached.pinned, key)


def _take_back(transaction: Transaction, key: int, staying: dict[int, int], blob_refs: BlobReferences) -> None:
    seqs = list(staying)
    removed = entry_writer.delete(transaction, blob_refs, "session = ? AND NOT (seq = ANY(?))", key, seqs)
    entry_writer.announce_removal(transaction, removed)
    sql = "UPDATE entries SET copied = 0 WHERE session = ? AND copied = 1 AND seq = ANY(?) AND body IS NOT NULL"
    transaction.execute(sql, key, [seq for seq, copied in staying.items() if not copied])


def _write_files(transaction: Transaction, keyed: _Keyed) -> dict[Row, int]:
    """Returns the key of each generation, by session, slot and number."""
    sql = "SELECT session, slot, number, key FROM generations WHERE session = ANY(?)"
    keys: dict[Row, int] = {
        (session, os.fsdecode(slot), number): key
        for session, slot, number, key in transaction.rows(sql, [key for key, _ in keyed])
    }
    rows, blocks, next_key = [], [], transaction.free_keys("generations")
    for session, parcel in keyed:
        for file in parcel.files:
            kept = file.generation
            key = keys.setdefault((session, kept.slot, kept.number), next_key)
            next_key += key == next_key
            where = (key, session, os.fsencode(kept.slot), kept.number, kept.place and os.fsencode(kept.place))
            rows.append((*where, kept.form, kept.size, kept.modified_at, kept.sound, b"{}", kept.is_partial))
            blocks += [(key, block.number, block.checksum, block.blanked, block.data) for block in file.blocks]
    database.upsert(transaction, "generations", sync_commits.GENERATION_COLUMNS, rows)
    database.upsert(transaction, "blocks", sync_commits.BLOCK_COLUMNS, blocks, unique=2)
    return keys


def _write_entries(
    transaction: Transaction, keyed: _Keyed, generations: dict[Row, int], blob_refs: BlobReferences
) -> range:
    first = transaction.free_keys("entries")
    rows: list[Row] = []
    texts: list[EntryText] = []
    for session, parcel in keyed:
        for entry in parcel.entries:
            key, body = first + len(rows), entry.body
            generation = (
                None if entry.generation is None else generations[session, *parcel.generations[entry.generation]]
            )
            blobs = blob_refs.add(body) if body and body.blobs else None
            rows.append((key, session, generation, blobs, body and body.body, *entry.columns))
            if entry.words:
                texts.append(EntryText(key, bool(entry.columns.flags & PROSE), entry.words))
    entry_writer.add(transaction, _ENTRY, rows, texts)
    return range(first, first + len(rows))


def _write_ledger(transaction: Transaction, keyed: _Keyed) -> list[tuple[int, Reply]]:
    replies, users = [], team_duplicates.users(transaction)
    for session, parcel in keyed:
        if parcel.copy and parcel.periods:
            transaction.execute(
                "DELETE FROM ledger WHERE session = ? AND period = ANY(?)", session, list(parcel.periods)
            )
        sent = [reply for rows in parcel.periods.values() for reply in rows]
        own = team_duplicates.claim(transaction, session, str(parcel.session["owner"]), users, sent)
        replies += [(session, reply) for reply in own]
    entry_writer.add_replies(transaction, replies)
    return replies
