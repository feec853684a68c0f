"""The removal of sessions from every table, within the caller's transaction. `scrub.py` then clears the files."""

import os
from collections import Counter, defaultdict

from msgspec import Struct
from msgspec.structs import replace

from moorage.core import times
from moorage.store import (
    copies,
    entry_writer,
    feed,
    forks,
    library_sessions,
    payloads,
    scrub,
    session_tables,
    tombstones,
    turns,
)
from moorage.store.database import SHARING, Row, Transaction, typed_rows
from moorage.store.payloads import BlobReferences
from moorage.store.sessions import SessionRow
from moorage.store.sources import SIDE, SourceFile

_SESSIONS_AT_ONCE = 200
_PAYLOAD_TABLES = ("entries", "state", "calls", "links")
_TOMBSTONE_COLUMNS = ("whose", "fingerprint", "everywhere")
_GENERATIONS = "(SELECT key FROM generations WHERE session = ANY(?))"


def lock_for_erasure(transaction: Transaction) -> None:
    """Block syncs, forks and other erasures until this transaction ends."""
    transaction.lock("import")
    transaction.lock(SHARING)


def lock_sessions(transaction: Transaction, keys: list[int]) -> None:
    """Lock these sessions' rows, which waits for the commits under way in them and blocks later ones."""
    transaction.rows(f"SELECT key FROM sessions WHERE key = ANY(?) ORDER BY key{transaction.for_update}", keys)


class Dependency(Struct, gc=False):
    """A session, and another one that its erasure would affect."""

    session: int
    other: int


def dependents(transaction: Transaction, keys: list[int]) -> list[Dependency]:
    """Pair each of these sessions with every other that shares its content or cannot be resumed without it."""
    pairs = "SELECT s.key, o.key FROM sessions s CROSS JOIN sessions o WHERE s.key = ANY(?) AND o.key != s.key AND"
    same_origin = "o.agent = s.agent AND o.pusher = s.pusher"
    return typed_rows(
        Dependency,
        transaction,
        "SELECT s.session, o.session FROM session_sharing s CROSS JOIN session_sharing o WHERE s.session = ANY(?)"
        " AND o.session != s.session AND o.family = s.family"
        " AND EXISTS (SELECT 1 FROM entries e CROSS JOIN entries twin"
        " WHERE e.session = s.session AND e.copied = 0 AND e.role IS NOT NULL"
        " AND twin.session = o.session AND twin.fingerprint = e.fingerprint)"
        " UNION SELECT s.key, o.key FROM sessions s CROSS JOIN session_sharing b CROSS JOIN sessions o"
        f" WHERE s.key = ANY(?) AND b.base_id = s.id AND o.key = b.session AND o.key != s.key AND {same_origin}"
        # A fork can name its base by the id of one of its parent's files.
        f" UNION {pairs} o.parent_id = s.id AND {same_origin}"
        " AND EXISTS (SELECT 1 FROM session_sharing b WHERE b.session = o.key AND b.base_id IS NOT NULL)"
        f" UNION {pairs} o.parent_id = s.id AND o.kept_by = 'library' AND s.kept_by = 'library' AND o.scope = s.scope"
        " AND o.key > s.key"
        f" UNION {pairs} o.parent_id = s.id AND o.parent_kind = 'continuation' AND o.kept_by = 'sync'"  # a handoff
        " UNION SELECT e.session, o.session FROM entries e CROSS JOIN entries o WHERE e.session = ANY(?)"
        " AND e.fingerprint IS NULL AND o.shares = e.key",
        *[keys] * 6,
    )


def rotations(transaction: Transaction, keys: list[int]) -> list[Dependency]:
    """Pair each of these sessions with the other parts of its conversation, if that was rotated."""
    rotated = "SELECT key, coalesce(lineage, key) FROM sessions WHERE key = ANY(?)"
    first_parts = transaction.rows(f"{rotated} AND (lineage IS NOT NULL OR successor IS NOT NULL)", keys)
    firsts = list({first for _, first in first_parts})
    parts = defaultdict(list)
    for key, first in transaction.rows(f"{rotated} OR lineage = ANY(?)", firsts, firsts) if firsts else ():
        parts[first].append(key)
    return [Dependency(key, other) for key, first in first_parts for other in parts[first] if other != key]


def stored_bytes(transaction: Transaction, keys: list[int], *, blobs: bool = False) -> Counter[int]:
    """Return the size of each session's content, without row and index overhead. A blob counts per reference."""
    sizes: Counter[int] = Counter()
    for key, blob_hashes in _blob_lists(transaction, keys) if blobs else ():
        sizes[key] += payloads.stored_bytes(transaction, blob_hashes)
    for size, source in (
        ("data", "generations JOIN blocks ON generation = key"),
        *(("body", t) for t in _PAYLOAD_TABLES),
    ):
        sql = f"SELECT session, sum(length({size})) FROM {source} WHERE session = ANY(?) GROUP BY session"
        sizes.update({key: int(total or 0) for key, total in transaction.rows(sql, keys)})
    return sizes


def uncompressed_bytes(transaction: Transaction) -> dict[int, int]:
    """Return the size of each synced session's conversation, as its agent wrote it."""
    sql = "SELECT session, sum(length) FROM entries WHERE role IS NOT NULL AND length IS NOT NULL GROUP BY session"
    return {session: int(size) for session, size in transaction.rows(sql)}


def blob_bytes(transaction: Transaction, keys: list[int]) -> int:
    """Return the size of the blobs that only these sessions refer to."""
    blob_refs = BlobReferences()
    blob_refs.change((blob_hashes for _, blob_hashes in _blob_lists(transaction, keys)), -1)
    return blob_refs.freed_bytes(transaction)


def _blob_lists(transaction: Transaction, keys: list[int]) -> list[Row]:
    sql = "SELECT session, blobs FROM {} WHERE session = ANY(?) AND blobs IS NOT NULL"
    return [row for table in _PAYLOAD_TABLES for row in transaction.rows(sql.format(table), keys)]


def sources_of(transaction: Transaction, keys: list[int]) -> list[SourceFile]:
    """Return each file that those sessions were read from."""
    sql = f"SELECT machine, path, signature FROM sources WHERE generation IN {_GENERATIONS} ORDER BY path"
    return [
        SourceFile(machine, os.fsdecode(path), signature) for machine, path, signature in transaction.rows(sql, keys)
    ]


def forget_source(transaction: Transaction, machine: str, path: str) -> None:
    transaction.execute("DELETE FROM sources WHERE machine = ? AND path = ?", machine, os.fsencode(path))


def source_paths(transaction: Transaction, machine: str, keys: list[int]) -> list[str]:
    sql = f"SELECT path FROM sources WHERE generation IN {_GENERATIONS} AND machine = ? ORDER BY path"
    paths = (os.fsdecode(row[0]) for row in transaction.rows(sql, keys, machine))
    return list(dict.fromkeys(path if os.path.lexists(path) else path.rpartition("#")[0] or path for path in paths))


def erase(transaction: Transaction, sessions: list[SessionRow], now: int, *, everything: bool) -> None:
    """Erase sessions. The caller holds the erasure locks and has locked the sessions' rows.

    With `everything`, also erase what belongs to no stored session: stray titles and calls, and ADK's shared state.
    """
    keys = [session.key for session in sessions]
    synced = [session for session in sessions if session.kept_by == "sync"]
    sql = "SELECT session, family FROM session_sharing WHERE session = ANY(?) AND family IS NOT NULL"
    families: dict[int, int] = dict(transaction.rows(sql, keys))
    has_titles = _erase_titles(transaction, synced, everything)
    blob_refs = BlobReferences()
    forks.move_shared_bodies(transaction, [session.key for session in sessions if session.kept_by == "library"])
    entry_writer.prepare_erasure(transaction, sessions)
    for session in sessions:
        if session.kept_by == "library":
            lineage = "SELECT coalesce(lineage, key) FROM sessions WHERE key = ?"
            transaction.execute(f"DELETE FROM receipts WHERE lineage = ({lineage})", session.key)
    # These rows go first, so that a record which only erased sessions contain is not mistaken for one that stays.
    session_tables.delete(transaction, keys)
    turns.end_in_sessions(transaction, keys)
    for session in synced:
        _write_tombstones(transaction, session, families.get(session.key))
    for start in range(0, len(keys), _SESSIONS_AT_ONCE):
        delete_content(transaction, keys[start : start + _SESSIONS_AT_ONCE], blob_refs)
    if everything:
        shared = transaction.rows(
            "SELECT key FROM sessions WHERE id = ? AND kept_by = 'store'", library_sessions.ADK_STATE
        )
        delete_content(transaction, [key for (key,) in shared], blob_refs)
    blob_refs.apply(transaction)
    transaction.execute("UPDATE pushed SET reached = NULL WHERE session = ANY(?)", keys)
    copies.release_handoffs(transaction, [session.id for session in sessions])
    for family in sorted(set(families.values())):
        copies.settle_family(transaction, family)
    erased_ids = [(session, id) for session in sessions for id in filter(None, (session.id, session.former_id))]
    last_seqs = {tombstones.of_session(replace(session.name, id=id)): session.last_seq for session, id in erased_ids}
    transaction.insert(
        "erased_sessions",
        ("name", "last_seq", "erased_at"),
        [(name, last_seq, times.now()) for name, last_seq in last_seqs.items()],
        "ON CONFLICT (name) DO UPDATE SET last_seq = excluded.last_seq, erased_at = excluded.erased_at",
    )
    scrub.schedule(transaction)
    if everything:
        scrub.schedule_rewrite(transaction)
    transaction.execute(
        "UPDATE erasing SET marked = marked + ?, last_key = ?",
        int(bool(synced) or has_titles),
        max([tombstones.last_key(transaction), *(session.key for session in sessions if session.kept_by != "library")]),
    )
    if synced:
        transaction.execute("UPDATE erasing SET at = ?", times.now())
    if everything:
        transaction.execute("DELETE FROM calls WHERE session = 0")
    feed.add_many(transaction, [("erasure", s.key, id, s.user, 1, s.last_seq, now) for s, id in erased_ids])


def _write_tombstones(transaction: Transaction, session: SessionRow, family: int | None) -> None:
    """Write the tombstones that keep a synced session's records, calls and side files from being stored again."""
    name_hash = tombstones.of_session(session.name)
    on_conflict = "ON CONFLICT (fingerprint, whose) DO NOTHING"
    transaction.execute(
        "INSERT INTO marks SELECT ?, fingerprint, CAST(role IS NOT NULL AND NOT EXISTS (SELECT 1 FROM session_sharing s"
        " CROSS JOIN entries o WHERE s.family = ? AND o.session = s.session AND o.fingerprint = e.fingerprint)"
        " AS INTEGER)"
        f" FROM entries e WHERE session = ? AND fingerprint IS NOT NULL {on_conflict}",
        *(name_hash, family, session.key),
    )
    for column in ("pair", "tip", "reply"):  # these identify a later request that repeats the turns
        sql = f"INSERT INTO marks SELECT ?, {column}, 1 FROM calls WHERE session = ? AND {column} IS NOT NULL"
        transaction.execute(f"{sql} {on_conflict}", name_hash, session.key)
    recorded = transaction.rows("SELECT id FROM entries WHERE session = ? AND call IS NOT NULL", session.key)
    transaction.insert(
        "marks", _TOMBSTONE_COLUMNS, [(name_hash, int(node, 16), 0) for (node,) in recorded], on_conflict
    )
    slots = transaction.rows("SELECT DISTINCT slot FROM generations WHERE session = ? AND form != 'lines'", session.key)
    sides = [name for name in (os.fsdecode(row[0]) for row in slots) if name.startswith(SIDE)]
    transaction.insert(
        "marks", _TOMBSTONE_COLUMNS, [(name_hash, tombstones.of_slot(name), 0) for name in sides], on_conflict
    )


def _erase_titles(transaction: Transaction, synced: list[SessionRow], everything: bool) -> bool:
    """Erase the titles that an agent stores outside its sessions. Return whether there were any."""
    rows = []
    has_leaves = transaction.value("SELECT 1 FROM leaf_titles LIMIT 1")
    for session in synced:
        sql = "DELETE FROM session_titles WHERE id = ? AND agent = ? RETURNING id, title"
        titles = transaction.rows(sql, session.id, session.agent)
        if has_leaves:
            sql = "DELETE FROM leaf_titles WHERE id IN (SELECT id FROM entries WHERE session = ? AND copied = 0)"
            titles += transaction.rows(f"{sql} RETURNING id, title", session.key)
        rows += [(tombstones.of_session(session.name), tombstones.of_title(*title_row), 1) for title_row in titles]
    for table in ("session_titles", "leaf_titles") if everything else ():
        rows += [
            (0, tombstones.of_title(*title_row), 1)
            for title_row in transaction.rows(f"DELETE FROM {table} RETURNING id, title")
        ]
    transaction.insert("marks", _TOMBSTONE_COLUMNS, rows, "ON CONFLICT DO NOTHING")
    return bool(rows)


def delete_content(transaction: Transaction, keys: list[int], blob_refs: BlobReferences) -> None:
    entry_writer.delete(transaction, blob_refs, "session = ANY(?)", keys)
    for table in _PAYLOAD_TABLES[1:]:
        rows = transaction.rows(f"DELETE FROM {table} WHERE session = ANY(?) RETURNING blobs", keys)
        blob_refs.change((row[0] for row in rows), -1)
    for table in ("entry_ids", "tags"):
        transaction.execute(f"DELETE FROM {table} WHERE session = ANY(?)", keys)
    transaction.execute(f"DELETE FROM blocks WHERE generation IN {_GENERATIONS}", keys)
    # A source's row stays, so that its file is not read again until it changes.
    transaction.execute(f"UPDATE sources SET generation = NULL WHERE generation IN {_GENERATIONS}", keys)
    transaction.execute("DELETE FROM generations WHERE session = ANY(?)", keys)
