"""What is wrong with a transcript, and a copy without that, made from every line that was ever kept of it."""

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

# The first half of a pair without the second, or the second without the first.
_LONE_SURROGATE = re.compile(rb"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")
_ALL = 2**62


class Repair(Struct):
    faults: list[Fault]
    records: list[Record]


def prepare(
    transaction: Transaction, session: SessionRow, writer: TranscriptWriter, new: NewSession, before: int | None
) -> Repair:
    if not (kept := sources.of_session(transaction, session.key).get(sources.TRANSCRIPT)):
        raise NotFound(
            f"no transcript of {session.id} is kept", hint="`moorage handoff` makes a new one from its turns."
        )
    if any(generation.is_partial for generation in kept):
        raise InvalidInput("part of that transcript was erased", hint="`moorage handoff` goes on from the rest.")
    latest = max(kept, key=lambda generation: (generation.modified_at, generation.number))
    lost: list[int] = []
    data = b"".join(blocks.stream(transaction, latest.key, latest.size, lost.append))
    faults = _faults(data, writer)
    faults += [Fault("lost block", f"Moorage's own copy of block {number} is damaged") for number in lost]
    faults += _losses(sources.paths(transaction, machines.own_name(transaction), session.key), latest.size)
    reader, own = EventReader(transaction), {generation.key for generation in kept}
    rows = entries.before(transaction, session.key, before or _ALL, _ALL, bookkeeping=True)
    lines = {(row.generation, row.start): row for row in rows if row.generation in own}
    if before and before > session.last_seq:
        raise NotFound(f"this session has no entry {before}", hint=f"Its seqs run from 1 to {session.last_seq}.")
    if not any(row.role for row in lines.values()):
        raise InvalidInput("nothing had been said by then" if before else "no line of the conversation is left to copy")
    payloads = [reader.event(session.agent, row).payload for row in lines.values()]
    if len(kept) == 1:  # a change log also needs the lines that only repeat others, which are no entries
        later = entries.after(transaction, session.key, (before or _ALL) - 1, _ALL, bookkeeping=True)
        end = min((row.start for row in later if row.generation in own), default=_ALL)
        payloads = [record for _, start, _, record in _split(data, writer, lambda *damage: None) if start < end]
    records = [
        writer.with_session_id({k: v for k, v in each.items() if k != ORIGIN_FIELD}, new) for each in payloads if each
    ]
    if not any(map(writer.is_header, records[:1])):
        faults.append(Fault("lost header", "the first line, which names the session and its folder, is missing"))
        records[:0] = writer.new_records(new, [])
    writer.repair(records)
    return Repair(faults, records)


def _losses(paths: list[str], kept: int) -> list[Fault]:
    """A file that has only lost its end is the same generation still."""
    size = max(
        (os.path.getsize(path) for path in paths if path.endswith(".jsonl") and os.path.isfile(path)), default=kept
    )
    if size == 0:
        return [Fault("zero bytes", "the file is empty, and Moorage has what it held")]
    return [Fault("cut short", f"the file has lost its last {kept - size:,} bytes, which Moorage has")] * (size < kept)


def _faults(data: bytes, writer: TranscriptWriter) -> list[Fault]:
    faults = []

    def damaged(number: int, line: bytes, reason: str) -> None:
        kind = "zero bytes" if b"\0" in line else "bad encoding" if "UTF-8" in reason else "torn line"
        size = re.search(r"\(.*? bytes\)", reason)
        faults.append(Fault(kind, f"in line {number}" + (f" {size[0]}" if size else "")))

    found = _split(data, writer, damaged)
    for number, start, length, _ in found:
        if any(_LONE_SURROGATE.findall(data, start, start + length)):
            faults.append(
                Fault("lone surrogate", f"line {number}: half of a character, for which an API refuses the request")
            )
    return faults + writer.repair([record for *_, record in found])


def _split(data: bytes, writer: TranscriptWriter, on_damage: OnDamage) -> list[LocatedRecord]:
    """With a newline after it, a last line that was never finished counts too."""
    return list(Splitter(Position(), writer.agent.parser.is_record, on_damage).feed(data.removesuffix(b"\n") + b"\n"))
