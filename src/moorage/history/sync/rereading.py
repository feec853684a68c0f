"""Reading the kept bytes again, so that a newer parser improves old history too."""

from collections.abc import Callable, Iterator

import msgspec

from moorage.agents import AGENTS, PARSERS_VERSION
from moorage.agents.base import FileRole
from moorage.codec import mend_text
from moorage.history import indexing
from moorage.history.projects import project_of
from moorage.history.sync.parsers import PARSERS, Cursor
from moorage.store import blocks, rereading, sessions, sources, upkeep
from moorage.store.batch import Stretch
from moorage.store.database import Database, Transaction
from moorage.store.rereading import Reading
from moorage.store.sessions import SessionRow
from moorage.store.sources import ANCESTOR, SIDE, Generation

Shown = Callable[[int, int], None]  # so many of so many sessions are done

_ENTRIES_AT_ONCE, _SESSIONS_AT_ONCE = 5_000, 200  # few enough that other writers wait only a moment


def catch_up(database: Database, shown: Shown) -> None:
    """The caller has its turn at syncing. If it is killed, the next goes on from the last batch."""
    with database.read() as transaction:
        version, reached = sources.parsing(transaction)
    if version < PARSERS_VERSION:
        rebuild(database, shown, reached, version)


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
                sources.note_parsing(transaction, version, keys[-1])
    with database.write() as transaction:
        sources.note_parsing(transaction, PARSERS_VERSION, 0)


def batches(database: Database, shown: Shown, after: int = 0) -> Iterator[list[int]]:
    with database.read() as transaction:
        listed = upkeep.session_keys(transaction, after)
    keys, weight = list[int](), 0
    for done, (key, size) in enumerate(listed, 1):
        keys.append(key)
        weight += size
        if weight >= _ENTRIES_AT_ONCE or len(keys) == _SESSIONS_AT_ONCE or done == len(listed):
            shown(done - len(keys), len(listed))
            yield keys
            keys, weight = [], 0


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
            _parse(transaction, session, generation, reading)
    return reading


def _parse(transaction: Transaction, session: SessionRow, kept: Generation, reading: Reading) -> None:
    side = kept.slot.removeprefix(SIDE) if kept.slot.startswith(SIDE) else None
    parent_id = session.parent_id if session.parent_kind == "subagent" else None
    role = FileRole(session.name, kept.place, side, "lines", parent_id, session.cwd)
    before = msgspec.json.decode(kept.cursor, type=Cursor)
    cursor = Cursor(packed=before.packed, faults=before.faults)
    if kept.form == "document":
        role = msgspec.structs.replace(role, form="document")
    parser = PARSERS[kept.form](role, cursor, lambda *damage: None)
    stretch = Stretch(session.name, kept.slot, kept.number, kept.place, kept.form, kept.modified_at, None)
    for block in blocks.stream(transaction, kept.key, kept.size, lambda number: setattr(reading, "is_whole", False)):
        done = len(parser.entries)
        parser.feed(block)
        for entry in parser.entries[done:]:
            entry.words = ""  # they would fill the memory, and are read again for the index
    parser.finish()
    parser.hand_over(stretch)
    if stretch.facts and stretch.facts.cwd and not session.cwd:
        stretch.facts.project = mend_text(project_of(stretch.facts.cwd))
    reading.stretches[kept.key] = stretch
