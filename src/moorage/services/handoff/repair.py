"""Finding a transcript's faults, and making a repaired copy from every line of it that was ever stored."""

import os
import re

from msgspec import Struct

from moorage.agents.base.parser import ORIGIN_FIELD
from moorage.agents.base.writer import Fault, NewSession, TranscriptWriter
from moorage.core.errors import InvalidInput, NotFound
from moorage.formats.json_lines import LocatedRecord, OnDamage, Position, Splitter
from moorage.formats.values import Record
from moorage.store import blocks, entries, machines, sources
from moorage.store.database import Transaction
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow

# Matches the first half of a surrogate pair without the second, or the second without the first.
_LONE_SURROGATE = re.compile(rb"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")
_ALL = 2**62


class Repair(Struct):
    faults: list[Fault]
    records: list[Record]


def prepare(
    transaction: Transaction, session: SessionRow, writer: TranscriptWriter, new: NewSession, before: int | None
) -> Repair:
    """Return the faults and the records of a repaired copy. With `before`, the copy ends before that seq."""
    generations = sources.of_session(transaction, session.key).get(sources.TRANSCRIPT)
    if not generations:
        raise NotFound(
            f"no transcript of {session.id} is kept", hint="`moorage handoff` makes a new one from its turns."
        )
    if any(generation.is_partial for generation in generations):
        raise InvalidInput("part of that transcript was erased", hint="`moorage handoff` goes on from the rest.")
    latest = max(generations, key=lambda generation: (generation.modified_at, generation.number))
    lost: list[int] = []
    data = b"".join(blocks.stream(transaction, latest.key, latest.size, lost.append))
    faults = _faults(data, writer)
    faults += [Fault("lost block", f"Moorage's own copy of block {number} is damaged") for number in lost]
    faults += _losses(sources.paths(transaction, machines.own_name(transaction), session.key), latest.size)
    reader = EventReader(transaction)
    generation_keys = {generation.key for generation in generations}
    rows = entries.before(transaction, session.key, before or _ALL, _ALL, bookkeeping=True)
    rows_by_position = {(row.generation, row.start): row for row in rows if row.generation in generation_keys}
    if before and before > session.last_seq:
        raise NotFound(f"this session has no entry {before}", hint=f"Its seqs run from 1 to {session.last_seq}.")
    if not any(row.role for row in rows_by_position.values()):
        raise InvalidInput("nothing had been said by then" if before else "no line of the conversation is left to copy")
    payloads = [reader.event(session.agent, row).payload for row in rows_by_position.values()]
    if len(generations) == 1:  # a change log also needs the lines that only repeat others, which have no entries
        later = entries.after(transaction, session.key, (before or _ALL) - 1, _ALL, bookkeeping=True)
        end = min((row.start for row in later if row.generation in generation_keys), default=_ALL)
        payloads = [record for _, start, _, record in _split(data, writer, lambda *damage: None) if start < end]
    records = [
        writer.with_session_id({k: v for k, v in payload.items() if k != ORIGIN_FIELD}, new)
        for payload in payloads
        if payload
    ]
    if not any(map(writer.is_header, records[:1])):
        faults.append(Fault("lost header", "the first line, which names the session and its folder, is missing"))
        records[:0] = writer.new_records(new, [])
    writer.repair(records)
    return Repair(faults, records)


def _losses(paths: list[str], stored_size: int) -> list[Fault]:
    """Report a file that is shorter than what is stored. One that has only lost its end is the same generation."""
    size = max(
        (os.path.getsize(path) for path in paths if path.endswith(".jsonl") and os.path.isfile(path)),
        default=stored_size,
    )
    if size == 0:
        return [Fault("zero bytes", "the file is empty, and Moorage has what it held")]
    if size < stored_size:
        return [Fault("cut short", f"the file has lost its last {stored_size - size:,} bytes, which Moorage has")]
    return []


def _faults(data: bytes, writer: TranscriptWriter) -> list[Fault]:
    faults = []

    def damaged(number: int, line: bytes, reason: str) -> None:
        kind = "zero bytes" if b"\0" in line else "bad encoding" if "UTF-8" in reason else "torn line"
        size = re.search(r"\(.*? bytes\)", reason)
        faults.append(Fault(kind, f"in line {number}" + (f" {size[0]}" if size else "")))

    located = _split(data, writer, damaged)
    for number, start, length, _ in located:
        if any(_LONE_SURROGATE.findall(data, start, start + length)):
            faults.append(
                Fault("lone surrogate", f"line {number}: half of a character, for which an API refuses the request")
            )
    return faults + writer.repair([record for *_, record in located])


def _split(data: bytes, writer: TranscriptWriter, on_damage: OnDamage) -> list[LocatedRecord]:
    """Split a transcript into records. A newline is added, so that an unfinished last line counts too."""
    return list(Splitter(Position(), writer.agent.parser.is_record, on_damage).feed(data.removesuffix(b"\n") + b"\n"))
