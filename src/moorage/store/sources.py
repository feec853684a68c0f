"""The files that were read, and the generations that hold their bytes."""

import os

from msgspec import Struct

from moorage.core.model import SessionName
from moorage.store.database import Row, Transaction
from moorage.store.sessions import USER_SCOPE

TRANSCRIPT = "transcript"
MIRROR = "mirror"  # a transcript's lines, as a program handed them over
JOURNAL = "journal"  # a session's rows; see ingest/journals.py
SIDE = "side/"
ANCESTOR = "ancestor/"

_FEW = 100
_GENERATION = (
    "g.key, g.session, g.slot, g.number, g.place, g.form, g.size, g.modified_at, g.sound, g.cursor, g.is_partial"
)


class Generation(Struct, gc=False):
    key: int
    session: int
    slot: str
    number: int
    place: str | None
    form: str
    size: int
    modified_at: int
    sound: int
    cursor: bytes
    is_partial: int


class SourceFile(Struct, gc=False):
    """A file as it was when a sync last read it."""

    machine: str
    path: str
    signature: str


class Original(Struct):
    """The name of a transcript's original file, which is stored too if it was compressed or not UTF-8."""

    number: int  # of the generation that it unpacks to
    size: int  # of that generation
    packed_size: int
    compressed: bool

    @property
    def slot(self) -> str:
        return f"original/{self.number}/{self.size}/{self.packed_size}/{self.compressed:d}"

    @classmethod
    def from_slot(cls, slot: str) -> "Original | None":
        kind, *fields = slot.split("/")
        return cls(int(fields[0]), int(fields[1]), int(fields[2]), fields[3] == "1") if kind == "original" else None


def signatures(transaction: Transaction, machine: str, paths: list[str]) -> dict[bytes, str]:
    """Return the signatures of these paths. For a long list, return those of all the machine's files."""
    sql = "SELECT path, signature FROM sources WHERE machine = ?"
    if len(paths) > _FEW:
        return dict(transaction.rows(sql, machine))
    return dict(row for path in paths for row in transaction.rows(f"{sql} AND path = ?", machine, os.fsencode(path)))


def signatures_within(transaction: Transaction, machine: str, path: str) -> dict[bytes, str]:
    """Return the signatures of the sessions in one file. Each is a source of its own, called `path#id`."""
    sql = "SELECT path, signature FROM sources WHERE machine = ? AND path > ? AND path < ?"
    return dict(transaction.rows(sql, machine, os.fsencode(f"{path}#"), os.fsencode(f"{path}$")))


def last_matched_key(transaction: Transaction, machine: str, path: str) -> int | None:
    """Return the generation that the file at `path` matched when it was last read."""
    sql = "SELECT generation FROM sources WHERE machine = ? AND path = ?"
    key: int | None = transaction.value(sql, machine, os.fsencode(path))
    return key


def unblanked_generation(transaction: Transaction, machine: str, path: str) -> Generation | None:
    """Return the generation that the file at `path` last matched, unless erased lines are blank in it."""
    sql = f"SELECT {_GENERATION} FROM sources JOIN generations g ON key = generation WHERE machine = ? AND path = ?"
    return next(map(_generation, transaction.rows(f"{sql} AND is_partial = 0", machine, os.fsencode(path))), None)


def transcripts_by_path(transaction: Transaction, machine: str, sessions: list[int]) -> dict[str, Generation]:
    """Return the stored generation of each file that was read as a transcript of those sessions."""
    rows = transaction.rows(
        f"SELECT path, {_GENERATION} FROM generations g CROSS JOIN sources WHERE generation = g.key"
        " AND g.session = ANY(?) AND g.slot = ? AND machine = ?",
        *(sessions, TRANSCRIPT.encode(), machine),
    )
    return {os.fsdecode(row[0]): _generation(row[1:]) for row in rows}


class TranscriptFile(Struct, gc=False):
    session: int
    path: str
    size: int  # when it was last read


def transcript_files(transaction: Transaction, machine: str) -> list[TranscriptFile]:
    rows = transaction.rows(
        "SELECT g.session, path, signature FROM sources JOIN generations g ON g.key = generation"
        " WHERE machine = ? AND g.slot = ?",
        *(machine, TRANSCRIPT.encode()),
    )
    return [TranscriptFile(session, os.fsdecode(path), int(signature.split()[1])) for session, path, signature in rows]


def of_generation(transaction: Transaction, machine: str, generation: int) -> list[SourceFile]:
    """Return the files on that machine which last matched it."""
    sql = "SELECT path, signature FROM sources WHERE generation = ? AND machine = ?"
    rows = transaction.rows(sql, generation, machine)
    return [SourceFile(machine, os.fsdecode(path), signature) for path, signature in rows]


def paths_of(transaction: Transaction, generation: int) -> list[str]:
    """Return the path of each file that last matched it, on any machine."""
    rows = transaction.rows("SELECT path FROM sources WHERE generation = ? ORDER BY path", generation)
    return [os.fsdecode(path) for (path,) in rows]


def mark_outdated(transaction: Transaction, agents: list[str]) -> None:
    """Make the next sync look again at those agents' files, and at the files that no agent recognised."""
    transaction.execute(
        "UPDATE sources SET signature = signature || ' outdated' WHERE generation IS NULL OR generation IN"
        " (SELECT g.key FROM generations g JOIN sessions s ON s.key = g.session WHERE s.agent = ANY(?))",
        agents,
    )


def faults(transaction: Transaction, machine: str) -> dict[str, str]:
    """Return each file that could not be stored when it was last read, and why."""
    rows = transaction.rows("SELECT path, fault FROM sources WHERE machine = ? AND fault IS NOT NULL", machine)
    return {os.fsdecode(path): fault for path, fault in rows}


def cursors_with(transaction: Transaction, field: str) -> dict[str, list[bytes]]:
    """Return, by agent, the cursors of the transcripts and journals that have that field."""
    sql = "SELECT s.agent, g.cursor FROM generations g JOIN sessions s ON s.key = g.session WHERE form = 'lines'"
    wanted = f'"{field}":'.encode()
    cursors: dict[str, list[bytes]] = {}
    for agent, cursor in transaction.stream(sql):
        if wanted in cursor:
            cursors.setdefault(agent, []).append(cursor)
    return cursors


def size_of(transaction: Transaction, generation: int) -> int:
    return int(transaction.value("SELECT size FROM generations WHERE key = ?", generation))


def is_source(transaction: Transaction, path: str) -> bool:
    return bool(transaction.value("SELECT 1 FROM sources WHERE path = ? AND generation IS NOT NULL", os.fsencode(path)))


def paths(transaction: Transaction, machine: str, session: int) -> list[str]:
    """Return every path at which this session's transcript has been seen."""
    rows = transaction.rows(
        "SELECT path FROM generations g CROSS JOIN sources WHERE generation = g.key"
        " AND g.session = ? AND g.slot = ? AND machine = ? ORDER BY path",
        session,
        TRANSCRIPT.encode(),
        machine,
    )
    return [os.fsdecode(row[0]) for row in rows]


def of_slot(transaction: Transaction, name: SessionName, slot: str) -> list[Generation]:
    rows = transaction.rows(
        f"SELECT {_GENERATION} FROM sessions s JOIN generations g ON g.session = s.key"
        " WHERE s.id = ? AND s.agent = ? AND s.scope = ? AND g.slot = ? ORDER BY g.number",
        name.id,
        name.agent,
        name.scope,
        os.fsencode(slot),
    )
    return [_generation(row) for row in rows]


def of_session(transaction: Transaction, session: int) -> dict[str, list[Generation]]:
    """Return each slot's generations, best first: sound ones, then one that a file still matched, then the latest."""
    rows = transaction.rows(
        f"SELECT {_GENERATION} FROM generations g WHERE g.session = ? ORDER BY g.slot, g.sound DESC,"
        " EXISTS (SELECT 1 FROM sources WHERE generation = g.key) DESC, g.modified_at DESC, g.number DESC",
        session,
    )
    slots: dict[str, list[Generation]] = {}
    for generation in map(_generation, rows):
        slots.setdefault(generation.slot, []).append(generation)
    # A session that is resumed from its mirror continues in a temporary folder, and leaves its transcript behind.
    if MIRROR in slots and all(slots[MIRROR][0].size > transcript.size for transcript in slots.get(TRANSCRIPT, [])[:1]):
        slots[TRANSCRIPT] = slots.pop(MIRROR) + slots.get(TRANSCRIPT, [])
    return slots


def mirror(transaction: Transaction, session: int) -> Generation | None:
    sql = f"SELECT {_GENERATION} FROM generations g WHERE g.session = ? AND g.slot = ?"
    return next(map(_generation, transaction.rows(sql, session, MIRROR.encode())), None)


def side_file(transaction: Transaction, session: int, name: str) -> Generation | None:
    """Return the latest side file with that name, from the session itself or else from its parent."""
    rows = transaction.rows(
        f"SELECT {_GENERATION} FROM generations g WHERE g.slot = ? AND g.form = 'text' AND g.session IN (SELECT p.key"
        " FROM sessions s JOIN sessions p ON p.id IN (s.id, s.parent_id) AND p.agent = s.agent AND p.pusher = s.pusher"
        " AND (s.scope NOT LIKE ? OR s.scope IN (p.id, p.scope))"  # another user's session can have the same id
        " WHERE s.key = ?) ORDER BY g.session = ? DESC, g.number DESC LIMIT 1",
        *(os.fsencode(SIDE + name), f"{USER_SCOPE}%", session, session),
    )
    return _generation(rows[0]) if rows else None


def _generation(row: Row) -> Generation:
    key, session, slot, number, place, *rest = row
    return Generation(key, session, os.fsdecode(slot), number, place and os.fsdecode(place), *rest)
