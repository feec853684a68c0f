"""Which credentials history holds, and where."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from moorage.core import codec, redaction, secret_patterns, times
from moorage.core.model import Filters
from moorage.core.secret_patterns import SecretMatch
from moorage.store import entries, redacted_blocks, sessions, sources
from moorage.store.blocks import RangeReader
from moorage.store.database import Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow

_LONG_ENOUGH = 32  # to show the last characters of


class Place(Struct):
    session: SessionRow
    seq: int | None  # of the first entry there that holds it; None if it is only in a file's other bytes
    at: int


class Secret(Struct):
    kind: str
    masked: str
    places: dict[int, Place]  # by session, the newest first

    def as_json(self) -> dict[str, Any]:
        places = [
            {
                "sessionId": p.session.id,
                "agent": p.session.agent,
                "scope": p.session.scope,
                "seq": p.seq,
                "at": times.iso(p.at),
            }
            for p in self.places.values()
        ]
        return {"kind": self.kind, "masked": self.masked, "places": places}


def secrets(transaction: Transaction, filters: Filters, on_progress: Callable[[int], None]) -> list[Secret]:
    known: dict[bytes, Secret] = {}
    for session in sessions.newest(transaction, filters, everything=True, limit=None):
        for found, value, row in _in_session(transaction, session, on_progress):
            if not found.prefix:
                continue
            secret = known.setdefault(value, Secret(found.kind, _shown(found, value), {}))
            place = secret.places.get(session.key)
            if place is None or (row and row.role and place.seq != row.seq and not _is_said(transaction, place)):
                secret.places[session.key] = Place(
                    session, row.seq if row else None, (row.at if row else None) or session.updated_at
                )
    return list(known.values())


def _is_said(transaction: Transaction, place: Place) -> bool:
    """Bookkeeping can repeat a prompt before the conversation has it."""
    return any(row.role for row in entries.at_seqs(transaction, place.session.key, [place.seq or 0]))


def _in_session(
    transaction: Transaction, session: SessionRow, on_progress: Callable[[int], None]
) -> Iterator[tuple[SecretMatch, bytes, EntryRow | None]]:
    spans, reader = RangeReader(transaction, blanks_damage=True), EventReader(transaction)
    for slot, generations in sources.of_session(transaction, session.key).items():
        for generation in () if sources.Original.from_slot(slot) else generations:
            rows = None
            for offset, data, own in redacted_blocks.windows(spans, generation.key, generation.size):
                on_progress(len(data[own]))
                for found in (each for each in secret_patterns.find(data) if own.start <= each.start < own.stop):
                    rows = entries.in_generation(transaction, session.key, generation.key) if rows is None else rows
                    before = rows[: bisect_right(rows, at := offset + found.start, key=lambda row: row.start)][-1:]
                    yield (
                        found,
                        data[found.start : found.end],
                        next((r for r in before if at < r.start + r.length), None),
                    )
    for row in entries.with_bodies(transaction, session.key):
        data = codec.encode(reader.event(session.agent, row).payload)
        yield from ((found, data[found.start : found.end], row) for found in secret_patterns.find(data))


def _shown(found: SecretMatch, value: bytes) -> str:
    tail = value[-4:] if len(value) >= _LONG_ENOUGH and found.kind != "Private key" else b""
    return (redaction.mask(found.prefix) + "…".encode() + tail).decode(errors="replace")
