"""The files that a session needs, where one file goes on from the start of another.

Codex writes such a file for a fork, and for the rest of a session in which a turn was taken back.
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

_LONGEST_HEADER = 16 * 2**20


class Base(Struct):
    """The start of a file that a later one goes on from."""

    id: str  # by which the later file names it
    session: SessionRow  # which holds it
    generation: Generation
    size: int


class Lineage(Struct):
    bases: list[Base]  # the nearest first
    missing: str | None = None  # the id of one that is not kept


def segments(session: SessionRow, generations: list[Generation]) -> list[list[Generation]]:
    """Group a transcript's generations by the file that each is a version of. The session's current file is first."""
    groups: dict[str, list[Generation]] = {}
    for generation in generations:
        groups.setdefault(_file_id(session, generation) or "", []).append(generation)
    return [groups[name] for name in sorted(groups, reverse=True)]  # their ids start with the time


def of(transaction: Transaction, session: SessionRow, transcript: Generation) -> Lineage:
    lineage, holder, generation = Lineage([]), session, transcript
    chain, passed = _chain_of(session), {transcript.key}
    while chain and (wanted := load(chain.base)(first_record(transaction, generation))):
        base = _find(transaction, holder, *wanted)
        if base is None or base.generation.key in passed:
            lineage.missing = wanted[0]
            break
        lineage.bases.append(base)
        holder, generation = base.session, base.generation
        passed.add(generation.key)
    return lineage


def hand_on(transaction: Transaction, erased: list[SessionRow], staying: list[SessionRow]) -> None:
    """Give each session that stays the starts of the erased sessions' files that it needs."""
    going = {row.key for row in erased}
    for heir in staying:
        files = segments(heir, sources.of_session(transaction, heir.key).get(TRANSCRIPT, []))
        needed = [base for versions in files for base in of(transaction, heir, versions[0]).bases]
        inherited = [base for base in needed if base.session.key in going]
        for base in sorted(inherited, key=lambda base: -base.size):  # of one file, the longest start is kept
            fork_bases.copy(transaction, base.generation, base.size, heir.key, ANCESTOR + base.id)
        if inherited:
            left = next((base for base in needed if base.session.key not in (*going, heir.key)), None)
            base_id, size = (left.session.id, left.size) if left else (None, None)
            fork_bases.set_base(transaction, heir.key, base_id, size)


def first_record(transaction: Transaction, generation: Generation) -> Record:
    data = b""
    with suppress(Damaged, ValueError):
        for block in blocks.stream(transaction, generation.key, min(generation.size, _LONGEST_HEADER)):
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


def _find(transaction: Transaction, holder: SessionRow, base_id: str, size: int | None) -> Base | None:
    """Look in the session itself, in the one with that id, and then among its ancestors."""
    waiting, passed = [holder], set()
    while waiting:
        if (session := waiting.pop(0)).key in passed:
            continue
        passed.add(session.key)
        slots = sources.of_session(transaction, session.key)
        own = [each for each in slots.get(TRANSCRIPT, []) if (_file_id(session, each) or session.id) == base_id]
        if found := fork_bases.needed_generation(transaction, own + slots.get(ANCESTOR + base_id, []), size):
            return Base(base_id, session, found, size or found.size)
        for name in filter(None, (base_id, session.base_id, session.parent_id)):
            named = sessions.by_id(transaction, name)
            waiting += [row for row in named if (row.agent, row.pusher) == (holder.agent, holder.pusher)]
    return None
