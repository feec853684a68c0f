"""Finding the files that a session needs when one file continues from the start of another.

Codex writes such a file for a fork, and for the rest of a session in which a turn was reverted.
"""

from contextlib import suppress

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.agents.base.capabilities import FileChain
from moorage.agents.base.lazy import load
from moorage.core import codec
from moorage.core.errors import Damaged
from moorage.formats.values import Record, as_dict
from moorage.store import blocks, fork_bases, sessions, sources
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow
from moorage.store.sources import ANCESTOR, TRANSCRIPT, Generation

_MAX_HEADER_BYTES = 16 * 2**20


class Base(Struct):
    """The start of a file that a later file continues from."""

    id: str  # the id by which the later file refers to it
    session: SessionRow  # the session that it is stored in
    generation: Generation
    size: int


class Lineage(Struct):
    """The chain of files that a transcript continues from."""

    bases: list[Base]  # the nearest first
    missing: str | None = None  # the id of a base that is not stored


def segments(session: SessionRow, generations: list[Generation]) -> list[list[Generation]]:
    """Group a transcript's generations by the file that each is a version of. The session's current file is first."""
    groups: dict[str, list[Generation]] = {}
    for generation in generations:
        groups.setdefault(_file_id(session, generation) or "", []).append(generation)
    return [groups[name] for name in sorted(groups, reverse=True)]  # their ids start with the time


def lineage_of(transaction: Transaction, session: SessionRow, transcript: Generation) -> Lineage:
    """Return the chain of files that a transcript continues from."""
    lineage = Lineage([])
    owner, generation = session, transcript
    chain = _chain_of(session)
    visited = {transcript.key}
    while chain:
        reference = load(chain.base)(first_record(transaction, generation))
        if not reference:
            break
        base = _find(transaction, owner, *reference)
        if base is None or base.generation.key in visited:
            lineage.missing = reference[0]
            break
        lineage.bases.append(base)
        owner, generation = base.session, base.generation
        visited.add(generation.key)
    return lineage


def copy_bases_to_forks(transaction: Transaction, erased: list[SessionRow], remaining: list[SessionRow]) -> None:
    """Copy into each remaining session the parts of the erased sessions' files that it continues from."""
    erased_keys = {row.key for row in erased}
    for session in remaining:
        files = segments(session, sources.of_session(transaction, session.key).get(TRANSCRIPT, []))
        needed = [base for versions in files for base in lineage_of(transaction, session, versions[0]).bases]
        inherited = [base for base in needed if base.session.key in erased_keys]
        # If a file is needed twice, its longest prefix is stored.
        for base in sorted(inherited, key=lambda base: -base.size):
            fork_bases.copy(transaction, base.generation, base.size, session.key, ANCESTOR + base.id)
        if inherited:
            surviving = next((base for base in needed if base.session.key not in (*erased_keys, session.key)), None)
            base_id, size = (surviving.session.id, surviving.size) if surviving else (None, None)
            fork_bases.set_base(transaction, session.key, base_id, size)


def first_record(transaction: Transaction, generation: Generation) -> Record:
    data = b""
    with suppress(Damaged, ValueError):
        for block in blocks.stream(transaction, generation.key, min(generation.size, _MAX_HEADER_BYTES)):
            data += block
            if b"\n" in block:
                break
        return as_dict(codec.decode(codec.as_text(data.partition(b"\n")[0])))
    return {}


def _chain_of(session: SessionRow) -> FileChain | None:
    return AGENTS[session.agent].spec.file_chain if session.agent in AGENTS else None


def _file_id(session: SessionRow, generation: Generation) -> str | None:
    chain = _chain_of(session)
    return load(chain.file_id)(generation.place or "") if chain else None


def _find(transaction: Transaction, owner: SessionRow, base_id: str, size: int | None) -> Base | None:
    """Find a base file in the session itself, in the session with that id, or else among its ancestors."""
    queue, visited = [owner], set()
    while queue:
        session = queue.pop(0)
        if session.key in visited:
            continue
        visited.add(session.key)
        slots = sources.of_session(transaction, session.key)
        own = [
            version for version in slots.get(TRANSCRIPT, []) if (_file_id(session, version) or session.id) == base_id
        ]
        if generation := fork_bases.needed_generation(transaction, own + slots.get(ANCESTOR + base_id, []), size):
            return Base(base_id, session, generation, size or generation.size)
        for name in filter(None, (base_id, session.base_id, session.parent_id)):
            rows = sessions.by_id(transaction, name)
            queue += [row for row in rows if (row.agent, row.pusher) == (owner.agent, owner.pusher)]
    return None
