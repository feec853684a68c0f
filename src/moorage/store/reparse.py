"""The replacement of a session's entries with a new parse of its stored files. No seq or fingerprint changes."""

import os

from msgspec import Struct

from moorage.core import times
from moorage.core.model import Reply, advisor_key
from moorage.store import (
    checks,
    copies,
    entries,
    entry_writer,
    feed,
    ledger,
    proxy_overlap,
    reply_matches,
    subagent_copies,
    sync_commits,
    tombstones,
)
from moorage.store.database import Row, Transaction
from moorage.store.entries import EntryRow
from moorage.store.sessions import SessionRow
from moorage.store.sync_batch import VIEW_SHIFT, Chunk, NewEntry

_Place = tuple[int, int, int]  # a generation, a record's offset in it, and which of that record's entries

_RECORDED = "SELECT billed_as FROM calls WHERE session = ? AND billed_as IS NOT NULL AND is_matched = 0"


class ParsedSession(Struct):
    """The result of parsing all of a session's stored files again."""

    chunks: dict[int, Chunk]  # a whole generation each, by its key
    is_whole: bool  # no block was damaged
    is_partial: bool = False  # some lines were erased, so the rest do not show all that was billed


def replies(transaction: Transaction, session: SessionRow, reading: ParsedSession) -> list[Reply]:
    """Return the replies to bill from a new parse, with repeated reports of each merged."""
    reported = [(session.key, reply) for chunk in reading.chunks.values() for reply in chunk.replies]
    subagent_copies.clear_covered(transaction, [reply for _, reply in reported])
    reported = ledger.drop_billed_to_erased(transaction, reported)
    proxy_overlap.resolve_aliases(transaction, reported)
    merged: dict[int, Reply] = {}
    for _, reply in reported:
        reply.at = reply.at or session.created_at
        if (first := merged.setdefault(reply.key, reply)) is not reply:
            ledger.merge(first, reply)
    return list(merged.values())


def missing(transaction: Transaction, session: SessionRow, reading: ParsedSession) -> int:
    """Count the parsed records that have no entry in the store."""
    rows = _stored_entries(transaction, session)
    known = {row.fingerprint for row in rows.values()}
    return len({e.fingerprint for place, e in _parsed_entries(reading).items() if place not in rows} - known)


def write(transaction: Transaction, session: SessionRow, reading: ParsedSession) -> None:
    """Store a new parse. The caller holds the import lock, and indexes the session afterwards."""
    if reading.is_partial:
        _update_roles(transaction, session, reading)
        return
    synced = sync_commits.load_sessions(transaction, [session.name], "")[session.name]
    if (synced.updated_at or 0) > times.latest_plausible():
        synced.created_at = synced.updated_at = None
    synced.modified_at = min(synced.modified_at, times.now())
    first_key = transaction.next_free_key("entries")
    last_seq = synced.last_seq
    added = _write_entries(transaction, session, reading, synced, first_key)
    if reading.is_whole:
        synced.title, synced.title_rank, synced.title_at = None, 0, 0
        synced.branches = synced.pull_requests = None
        prompt, synced.prompt = synced.prompt, None
        if synced.base_id == synced.id or any(
            chunk.facts and chunk.facts.has_no_parent for chunk in reading.chunks.values()
        ):
            synced.base_id = synced.base_bytes = None
        for key, chunk in reading.chunks.items():
            if chunk.facts:
                synced.learn(chunk.facts, chunk.modified_at)
            place = chunk.place and os.fsencode(chunk.place)
            transaction.execute("UPDATE generations SET cursor = ?, place = ? WHERE key = ?", chunk.cursor, place, key)
        synced.prompt = synced.prompt or prompt
        _unbill_parsed_replies(transaction, session.key)
    sync_commits.save_sessions(transaction, [synced])
    billed = [(session.key, reply) for reply in replies(transaction, session, reading)]
    reply_matches.match_calls(transaction, billed)
    proxy_overlap.retract_covered(transaction, [session.key], billed)
    entry_writer.add_replies(transaction, billed)
    checks.recount(transaction, [session.key])
    subagent_copies.settle(transaction, sync_commits.echo_keys(reading.chunks.values()))
    copies.settle(transaction, [session.key], range(first_key, first_key + added), billed)
    if family := transaction.value("SELECT family FROM session_sharing WHERE session = ?", session.key):
        copies.settle_family(transaction, family)
    if synced.last_seq > last_seq:
        feed.add(transaction, "commit", synced.key, synced.id, synced.owner, last_seq + 1, synced.last_seq, times.now())


def rename_agent(transaction: Transaction, session: SessionRow, agent: str) -> bool:
    """Give a session to the agent that really wrote it, unless that agent has one with its id already."""
    sql = "UPDATE sessions SET agent = ? WHERE key = ? AND NOT EXISTS (SELECT 1 FROM sessions o"
    sql += " WHERE o.id = sessions.id AND o.scope = sessions.scope AND o.agent = ?)"
    return bool(transaction.execute(sql, agent, session.key, agent))


def _unbill_parsed_replies(transaction: Transaction, session: int) -> None:
    """Delete a session's ledger rows, except the proxy's. Those are in no file, so they cannot be parsed again."""
    recorded = [key for (key,) in transaction.rows(_RECORDED, session)]
    recorded += [advisor_key(key, number) for key in recorded for number in range(reply_matches.MOST_ADVISORS)]
    transaction.execute("DELETE FROM ledger WHERE session = ? AND NOT (reply = ANY(?))", session, recorded)


def _update_roles(transaction: Transaction, session: SessionRow, reading: ParsedSession) -> None:
    rows = _stored_entries(transaction, session)
    for place, entry in _parsed_entries(reading).items():
        row = rows.get(place)
        if row and (entry.kind, entry.role, entry.flags) != (row.kind, row.role, row.flags):
            sql = "UPDATE entries SET kind = ?, role = ?, flags = ? WHERE key = ?"
            transaction.execute(sql, entry.kind, entry.role, entry.flags, row.key)
            _unindex_if_bookkeeping(transaction, row.key, row.role, entry)
    checks.recount(transaction, [session.key])


def _unindex_if_bookkeeping(transaction: Transaction, key: int, former_role: str | None, entry: NewEntry) -> None:
    """Unindex an entry that has become bookkeeping. Reindexing skips those, and so would leave its old words."""
    if former_role and not entry.role:
        entry_writer.hide(transaction, "kind = ?", "key = ?", entry.kind, key)


def _had_entries_removed(transaction: Transaction, session: SessionRow) -> bool:
    sql = "SELECT 1 FROM changes WHERE id = ? AND kind != 'commit'"
    sql += " UNION ALL SELECT 1 FROM pruned_changes WHERE session = ? AND has_retraction = 1 LIMIT 1"
    return bool(transaction.value(sql, session.id, session.key) or tombstones.last_seqs(transaction, [session.name]))


def _write_entries(
    transaction: Transaction,
    session: SessionRow,
    reading: ParsedSession,
    synced: sync_commits.SyncedSession,
    first_key: int,
) -> int:
    """Update the stored entries and add the missing ones. Return how many were added."""
    rows, new = _stored_entries(transaction, session), list[Row]()
    seqs = {row.fingerprint: row.seq for row in rows.values()}
    used_seqs = {row[0] for row in transaction.rows("SELECT seq FROM entries WHERE session = ?", session.key)}
    # A gap is a lost row's own seq, unless erasures or the proxy can have left it.
    may_fill = len(used_seqs) < synced.last_seq and not _had_entries_removed(transaction, session)
    replies_in = {generation: chunk.replies_by_key() for generation, chunk in reading.chunks.items()}
    seq, linked = 0, []
    for place, e in _parsed_entries(reading).items():
        columns = (e.id, e.parent_id, e.kind, e.role, e.at, e.flags)
        if row := rows.get(place):
            if columns != (row.id, row.parent_id, row.kind, row.role, row.at, row.flags):
                sql = "UPDATE entries SET id = ?, parent_id = ?, kind = ?, role = ?, at = ?, flags = ? WHERE key = ?"
                transaction.execute(sql, *columns, row.key)
                _unindex_if_bookkeeping(transaction, row.key, row.role, e)
            seq = row.seq
            linked.append((row.key, e))
        elif e.fingerprint in seqs:
            seq = seqs[e.fingerprint]
        else:
            seq = seq + 1 if may_fill and seq + 1 not in used_seqs else synced.last_seq + 1
            synced.last_seq, seqs[e.fingerprint] = max(synced.last_seq, seq), seq
            used_seqs.add(seq)
            linked.append((first_key + len(new), e))
            new.append((first_key + len(new), session.key, seq, place[0], *sync_commits.parsed_columns(e)))
        for reply in (replies_in[place[0]][key] for key in e.replies):
            reply.entry = reply.entry or seq
        if e.at:
            synced.created_at, synced.updated_at = synced.created_at or e.at, max(synced.updated_at or 0, e.at)
    entry_writer.add(
        transaction, sync_commits.ENTRY_COLUMNS, new, texts=(), tools=()
    )  # the caller rebuilds the indexes
    sync_commits.write_links(transaction, [(key, entry) for key, entry in linked if entry.quotes or entry.echoes])
    return len(new)


def _parsed_entries(reading: ParsedSession) -> dict[_Place, NewEntry]:
    return {
        (key, entry.start, entry.flags >> VIEW_SHIFT): entry
        for key, chunk in reading.chunks.items()
        for entry in chunk.entries
    }


def _stored_entries(transaction: Transaction, session: SessionRow) -> dict[_Place, EntryRow]:
    rows = entries.after(transaction, session.key, 0, 2**62, bookkeeping=True)
    return {(row.generation, row.start, row.flags >> VIEW_SHIFT): row for row in rows if row.fingerprint is not None}
