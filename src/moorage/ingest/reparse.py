"""Reading the kept bytes again, so that a newer parser improves old history too."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath

from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.agents.base.parser import FileRole
from moorage.core.errors import Damaged
from moorage.indexes import checkouts, projects
from moorage.ingest import base_files
from moorage.ingest.parse import FILE_PARSERS, Cursor, cursor_of
from moorage.store import (
    blocks,
    checksums,
    entry_writer,
    machines,
    parser_versions,
    reparse,
    reply_matches,
    sessions,
    sources,
)
from moorage.store import projects as stored_projects
from moorage.store.database import Database, Transaction
from moorage.store.reparse import Reading
from moorage.store.session_batches import Shown, batches
from moorage.store.sessions import SessionRow
from moorage.store.sources import ANCESTOR, SIDE, TRANSCRIPT, Generation
from moorage.store.sync_batch import Chunk


def catch_up(database: Database, shown: Shown) -> None:
    """Parse the sessions of each agent whose parser is newer than the one that read them.

    The caller has its turn at syncing. If it is killed, the next one goes on from the last batch.
    """
    with database.read() as transaction:
        starts = parser_versions.outdated(transaction)
    if starts:
        _rebuild(database, shown, starts)


def rebuild(database: Database, shown: Shown) -> None:
    """Rebuild everything that is derived, for every session."""
    _rebuild(database, shown, dict.fromkeys(parser_versions.current(), 0))


def _rebuild(database: Database, shown: Shown, starts: dict[str, int]) -> None:
    """Rebuild those agents' sessions, each agent's from after the key that is given for it."""

    def is_due(key: int, agent: str) -> bool:
        return key > starts.get(parser_versions.group_of(agent), key)

    for keys in batches(database, shown, is_due):
        with database.write() as transaction:
            transaction.lock("import")
            for session in sessions.by_keys(transaction, keys).values():
                _read_again(transaction, session)
            entry_writer.rebuild_indexes(database, transaction, list(sessions.by_keys(transaction, keys).values()))
            parser_versions.save_progress(transaction, starts, keys[-1])
    with database.write() as transaction:
        transaction.lock("import")
        _examine_folders(transaction)
        sources.mark_outdated(transaction, list(parser_versions.outdated(transaction)))
        parser_versions.mark_current(transaction, list(starts))


def _read_again(transaction: Transaction, session: SessionRow) -> None:
    if session.kept_by == "library":
        checksums.add_missing(transaction, session.key)
        reply_matches.match_billed(transaction, session.key)
    elif reading := read(transaction, session := _with_its_real_agent(transaction, session)):
        reparse.write(transaction, session, reading)


def _with_its_real_agent(transaction: Transaction, session: SessionRow) -> SessionRow:
    suspects = [agent for agent in AGENTS.values() if agent.spec.former_name == session.agent]
    for kept in sources.of_slot(transaction, session.name, TRANSCRIPT)[:1] if suspects else ():
        first = base_files.first_record(transaction, kept)
        for agent in suspects:
            if agent.parser.is_record(first) and reparse.rename_agent(transaction, session, agent.name):
                return replace(session, agent=agent.name)
    return session


def _examine_folders(transaction: Transaction) -> None:
    """Look for the repository of each folder whose sessions have none yet. One that is gone keeps what was found."""
    own_machine = machines.own(transaction)
    for folder in stored_projects.unexamined(transaction):
        if folder.machine == own_machine:
            checkout = checkouts.of_folder(folder.cwd if os.path.isdir(folder.cwd) else folder.checkout)
        else:
            checkout = checkouts.by_name(folder.checkout)
        stored_projects.note_checkout(transaction, folder.machine, folder.cwd, checkout)
    projects.settle(transaction)


def read(transaction: Transaction, session: SessionRow) -> Reading | None:
    """Return None if the session has no files."""
    slots = (
        sources.of_session(transaction, session.key) if session.kept_by == "sync" and session.agent in AGENTS else {}
    )
    kept = [each for slot in slots.values() for each in slot if each.form in ("lines", "document")]
    if not kept:
        return None
    reading = Reading({}, True, any(each.is_partial for each in kept))
    for generation in sorted(kept, key=lambda each: each.key):
        if not generation.slot.startswith(ANCESTOR):
            lost: list[int] = []
            read = blocks.stream(transaction, generation.key, generation.size, lost.append)
            role = _found_role(transaction, session, generation)
            placed = replace(generation, place=role.place) if role else generation
            reading.chunks[generation.key] = parse(session, placed, read, role.parent_id if role else None)
            reading.is_whole &= not lost
    return reading


def _found_role(transaction: Transaction, session: SessionRow, kept: Generation) -> FileRole | None:
    """Ask again what a transcript's path says of it, if that said nothing when it was first read."""
    if kept.place is None and kept.slot == TRANSCRIPT:
        for path in sources.paths_of(transaction, kept.key):
            first = base_files.first_record(transaction, kept)
            role = AGENTS[session.agent].parser.identify(session.agent, PurePath(path.removesuffix(".zst")), [first])
            if role and role.session == session.name:
                return role
    return None


def parse(session: SessionRow, kept: Generation, read: Iterable[bytes], found_parent: str | None = None) -> Chunk:
    side = kept.slot.removeprefix(SIDE) if kept.slot.startswith(SIDE) else None
    parent_id = found_parent or (session.parent_id if session.parent_kind == "subagent" else None)
    role = FileRole(
        session.name, kept.place, side, "lines" if kept.form == "lines" else "document", parent_id, session.cwd
    )
    cursor = Cursor()
    with suppress(Damaged):
        before = cursor_of(kept)
        cursor.packed, cursor.faults = before.packed, before.faults
    parser = FILE_PARSERS[kept.form](role, cursor, lambda *damage: None)
    for block in read:
        done = len(parser.entries)
        parser.feed(block)
        for entry in parser.entries[done:]:
            entry.words = ""  # they would fill the memory, and are read again for the index
    parser.finish()
    parser.hand_over(
        chunk := Chunk(session.name, kept.slot, kept.number, kept.place, kept.form, kept.modified_at, None)
    )
    if chunk.facts and chunk.facts.cwd and not session.cwd:
        chunk.facts.checkout = checkouts.of_folder(chunk.facts.cwd)
    if chunk.facts and chunk.facts.place:
        chunk.place = chunk.facts.place
    if chunk.facts and found_parent:
        chunk.facts.parent_id, chunk.facts.parent_kind = found_parent, "subagent"
    return chunk
