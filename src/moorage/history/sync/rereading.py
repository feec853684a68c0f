"""Reading the kept bytes again, so that a newer parser improves old history too."""

from collections.abc import Iterable
from contextlib import suppress

from moorage.agents import AGENTS, PARSERS_VERSION
from moorage.agents.base import FileRole
from moorage.codec import mend_text
from moorage.errors import Damaged
from moorage.history import indexing
from moorage.history.batches import Shown, batches
from moorage.history.projects import project_of
from moorage.history.sync.parsers import PARSERS, Cursor, cursor_of
from moorage.store import blocks, rereading, sessions, sources
from moorage.store.batch import Stretch
from moorage.store.database import Database, Transaction
from moorage.store.rereading import Reading
from moorage.store.sessions import SessionRow
from moorage.store.sources import ANCESTOR, SIDE, Generation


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
            for session in (found := sessions.by_keys(transaction, keys)).values():
                if reading := read(transaction, session):
                    rereading.write(transaction, session, reading)
            indexing.rebuild(database, transaction, list(found.values()))
            if version is not None:
                sources.note_parsing(transaction, version, PARSERS_VERSION, keys[-1])
    with database.write() as transaction:
        sources.note_parsing(transaction, PARSERS_VERSION, PARSERS_VERSION, 0)


def read(transaction: Transaction, session: SessionRow) -> Reading | None:
    """None if the session has no files; or if lines were erased from them, without which the rest would be misread."""
    slots = (
        sources.of_session(transaction, session.key) if session.kept_by == "sync" and session.agent in AGENTS else {}
    )
    kept = [each for slot in slots.values() for each in slot if each.form in ("lines", "document")]
    if not kept or any(each.is_partial for each in kept):
        return None
    reading = Reading({}, True)
    for generation in sorted(kept, key=lambda each: each.key):
        if not generation.slot.startswith(ANCESTOR):
            lost: list[int] = []
            read = blocks.stream(transaction, generation.key, generation.size, lost.append)
            reading.stretches[generation.key] = parse(session, generation, read)
            reading.is_whole &= not lost
    return reading


def parse(session: SessionRow, kept: Generation, read: Iterable[bytes]) -> Stretch:
    side = kept.slot.removeprefix(SIDE) if kept.slot.startswith(SIDE) else None
    parent_id = session.parent_id if session.parent_kind == "subagent" else None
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
        stretch.facts.project = mend_text(project_of(stretch.facts.cwd))
    return stretch
