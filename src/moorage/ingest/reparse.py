"""Reading the kept bytes again, so that a newer parser improves old history too."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath

from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.agents.base import FileRole
from moorage.core.errors import Damaged
from moorage.core.model import PARSERS_VERSION
from moorage.indexes import checkouts, projects, words
from moorage.ingest import base_files
from moorage.ingest.parse import PARSERS, Cursor, cursor_of
from moorage.store import blocks, checksums, machines, reparse, reply_matches, sessions, sources
from moorage.store import projects as stored_projects
from moorage.store.database import Database, Transaction
from moorage.store.reparse import Reading
from moorage.store.session_batches import Shown, batches
from moorage.store.sessions import SessionRow
from moorage.store.sources import ANCESTOR, SIDE, TRANSCRIPT, Generation
from moorage.store.sync_batch import Stretch


def catch_up(database: Database, shown: Shown) -> None:
    """The caller has its turn at syncing. If it is killed, the next goes on from the last batch."""
    with database.read() as transaction:
        version, target, reached = sources.parsing(transaction)
    if version < PARSERS_VERSION:
        rebuild(database, shown, reached * (target == PARSERS_VERSION), version)


def rebuild(database: Database, shown: Shown, after: int = 0, version: int | None = None) -> None:
    """All that is derived, of every session. With the `version` that read them before, it notes how far it is."""
    for keys in batches(database, shown, after):
        with database.write() as transaction:
            transaction.lock("import")
            for session in sessions.by_keys(transaction, keys).values():
                _read_again(transaction, session)
            words.rebuild(database, transaction, list(sessions.by_keys(transaction, keys).values()))
            if version is not None:
                sources.note_parsing(transaction, version, PARSERS_VERSION, keys[-1])
    with database.write() as transaction:
        transaction.lock("import")
        _examine_folders(transaction)
        if version is not None:
            sources.mark_outdated(transaction)  # a file that was passed over may be readable now
        sources.note_parsing(transaction, PARSERS_VERSION, PARSERS_VERSION, 0)


def _read_again(transaction: Transaction, session: SessionRow) -> None:
    if session.kept_by == "library":
        checksums.add_missing(transaction, session.key)
        reply_matches.match_billed(transaction, session.key)
    elif reading := read(transaction, session := _with_its_real_agent(transaction, session)):
        reparse.write(transaction, session, reading)


def _with_its_real_agent(transaction: Transaction, session: SessionRow) -> SessionRow:
    suspects = [agent for agent in AGENTS.values() if agent.once_taken_for == session.agent]
    for kept in sources.of_slot(transaction, session.name, TRANSCRIPT)[:1] if suspects else ():
        first = base_files.first_record(transaction, kept)
        for agent in suspects:
            if agent.is_record(first) and reparse.rename_agent(transaction, session, agent.name):
                return replace(session, agent=agent.name)
    return session


def _examine_folders(transaction: Transaction) -> None:
    """Look for the repository of each folder whose sessions have none yet. One that is gone keeps what was found."""
    own_machine = machines.own(transaction)
    for machine, cwd, before in stored_projects.unexamined(transaction):
        checkout = checkouts.of_folder(cwd if os.path.isdir(cwd) else before) if machine == own_machine else None
        checkout = checkout or checkouts.by_name(before)
        stored_projects.note_checkout(transaction, machine, cwd, checkout)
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
            reading.stretches[generation.key] = parse(session, placed, read, role.parent_id if role else None)
            reading.is_whole &= not lost
    return reading


def _found_role(transaction: Transaction, session: SessionRow, kept: Generation) -> FileRole | None:
    """Ask again what a transcript's path says of it, if that said nothing when it was first read."""
    if kept.place is None and kept.slot == TRANSCRIPT:
        for path in sources.paths_of(transaction, kept.key):
            first = base_files.first_record(transaction, kept)
            role = AGENTS[session.agent].by_content(PurePath(path.removesuffix(".zst")), [first])
            if role and role.session == session.name:
                return role
    return None


def parse(session: SessionRow, kept: Generation, read: Iterable[bytes], found_parent: str | None = None) -> Stretch:
    side = kept.slot.removeprefix(SIDE) if kept.slot.startswith(SIDE) else None
    parent_id = found_parent or (session.parent_id if session.parent_kind == "subagent" else None)
    role = FileRole(
        session.name, kept.place, side, "lines" if kept.form == "lines" else "document", parent_id, session.cwd
    )
    cursor = Cursor()
    with suppress(Damaged):
        before = cursor_of(kept)
        cursor.packed, cursor.faults = before.packed, before.faults
    parser = PARSERS[kept.form](role, cursor, lambda *damage: None)
    for block in read:
        done = len(parser.entries)
        parser.feed(block)
        for entry in parser.entries[done:]:
            entry.words = ""  # they would fill the memory, and are read again for the index
    parser.finish()
    parser.hand_over(
        stretch := Stretch(session.name, kept.slot, kept.number, kept.place, kept.form, kept.modified_at, None)
    )
    if stretch.facts and stretch.facts.cwd and not session.cwd:
        stretch.facts.checkout = checkouts.of_folder(stretch.facts.cwd)
    if stretch.facts and stretch.facts.place:
        stretch.place = stretch.facts.place
    if stretch.facts and found_parent:
        stretch.facts.parent_id, stretch.facts.parent_kind = found_parent, "subagent"
    return stretch
