"""Storing the lines that a program passes in as its agent writes them. They are stored like a file of the session."""

from itertools import accumulate

from msgspec import Struct

from moorage.agents.base.parser import FileRole
from moorage.core import times
from moorage.core.model import Facts, SessionName
from moorage.indexes import checkouts, projects
from moorage.ingest.erased_lines import is_plain_message
from moorage.ingest.parse import JsonLinesParser, cursor_of
from moorage.store import blocks, machines, sources, sync_commits, tombstones
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sync_batch import Batch, Chunk


class Screening(Struct):
    """Which of some new lines may be stored."""

    allowed: list[bool]  # one for each line
    is_partial: bool = False  # the conversation has erased parts, so only its new messages are stored
    was_erased: bool = False  # the session or its parent was erased, and has not been started afresh


def screen(transaction: Transaction, role: FileRole, lines: list[bytes]) -> Screening:
    """Decide which lines may be appended, by the rules that `erased_lines.py` applies to a file."""
    if not tombstones.serial(transaction):
        return Screening([True] * len(lines))
    stored = _stored(transaction, role.session)
    parser = JsonLinesParser(role, cursor_of(stored), lambda *damage: None)
    starts = list(accumulate(map(len, lines[:-1]), initial=parser.cursor.position.offset))
    parser.feed(b"".join(lines))
    entries = parser.entries
    erased = tombstones.erased_among(transaction, role.session, [entry.fingerprint for entry in entries])
    is_partial = bool(stored and stored.is_partial) or any(
        entry.role and entry.fingerprint in erased for entry in entries
    )
    erased_at = _erased_at(transaction, role)
    if erased_at and not is_partial:
        first = next((entry for entry in entries if entry.id), None)
        # A program may use an id again. A subagent always starts afresh, so only its date shows where it belongs.
        is_new = first and not first.parent_id and not (role.parent_id and (first.at or 0) <= erased_at)
        if is_new:
            erased_at = None
        elif entries:
            is_partial = True
    withheld = {
        entry.start
        for entry in entries
        if entry.fingerprint in erased
        or (is_partial and not is_plain_message(entry))
        or (erased_at and entry.at and entry.at <= erased_at)  # it was still on its way when the session was erased
    }
    return Screening([start not in withheld for start in starts], is_partial, erased_at is not None)


def add(transaction: Transaction, role: FileRole, lines: bytes, *, is_partial: bool) -> None:
    """Append screened lines to a session's mirror, and parse them. The caller holds the import lock."""
    stored = _stored(transaction, role.session)
    size, size_before = (stored.size, stored.size) if stored else (0, None)
    chunk = Chunk(role.session, sources.MIRROR, 0, role.place, "lines", times.now(), size_before, size + len(lines))
    chunk.is_partial = is_partial
    first, rest = divmod(size, BLOCK_BYTES)
    last_block = blocks.load(transaction, stored.key, first) if stored and rest else b""
    data = last_block + lines
    packer = blocks.Packer()
    chunk.blocks = [
        packer.pack(number, data[start : start + BLOCK_BYTES], None)
        for number, start in enumerate(range(0, len(data), BLOCK_BYTES), first)
    ]
    parser = JsonLinesParser(role, cursor_of(stored), lambda *damage: None)
    parser.feed(lines)
    parser.flush_into(chunk)
    facts = chunk.facts = chunk.facts or Facts()
    facts.checkout = checkouts.of_folder(facts.cwd) if facts.cwd else None
    if role.parent_id:
        facts.parent_id, facts.parent_kind = role.parent_id, "subagent"
    written = sync_commits.write(
        transaction, Batch(machines.own_name(transaction), tombstones.serial(transaction), [chunk])
    )
    projects.update_projects(transaction, list(written.sessions))


def read(transaction: Transaction, session: int) -> bytes | None:
    stored = sources.mirror(transaction, session)
    return None if stored is None else b"".join(blocks.stream(transaction, stored.key, stored.size))


def _stored(transaction: Transaction, session: SessionName) -> sources.Generation | None:
    return next(iter(sources.of_slot(transaction, session, sources.MIRROR)), None)


def _erased_at(transaction: Transaction, role: FileRole) -> int | None:
    """Return when the session or its parent was erased, unless one of them has been mirrored whole since."""
    names = [role.session]
    if role.parent_id:
        # A subagent's scope is its parent's, or its parent's id if that has no scope.
        scope = "" if role.session.scope == role.parent_id else role.session.scope
        names.append(SessionName(role.session.agent, role.parent_id, scope))
    mirrors = (_stored(transaction, name) for name in names)
    if any(stored and not stored.is_partial for stored in mirrors):
        return None
    return tombstones.erased_at(transaction, names)
