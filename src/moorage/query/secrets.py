"""Finding the credentials in history, and the sessions that contain them."""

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

_MIN_LENGTH_FOR_TAIL = 32  # a shorter credential is shown without its last characters


class Place(Struct):
    """Where a credential appears in one session."""

    session: SessionRow
    seq: int | None  # the first entry that contains it; None if it is only in bytes outside any entry
    at: int


class Secret(Struct):
    kind: str
    masked: str
    places: dict[int, Place]  # by session, the newest first

    def as_json(self) -> dict[str, Any]:
        places = [
            {
                "sessionId": place.session.id,
                "agent": place.session.agent,
                "scope": place.session.scope,
                "seq": place.seq,
                "at": times.iso(place.at),
            }
            for place in self.places.values()
        ]
        return {"kind": self.kind, "masked": self.masked, "places": places}


def secrets(transaction: Transaction, filters: Filters, on_progress: Callable[[int], None]) -> list[Secret]:
    by_value: dict[bytes, Secret] = {}
    for session in sessions.newest(transaction, filters, everything=True, limit=None):
        for match, value, row in _in_session(transaction, session, on_progress):
            if not match.prefix:
                continue
            secret = by_value.setdefault(value, Secret(match.kind, _masked(match, value), {}))
            place = secret.places.get(session.key)
            if place is None or (
                row and row.role and place.seq != row.seq and not _is_in_conversation(transaction, place)
            ):
                secret.places[session.key] = Place(
                    session, row.seq if row else None, (row.at if row else None) or session.updated_at
                )
    return list(by_value.values())


def _is_in_conversation(transaction: Transaction, place: Place) -> bool:
    """Tell whether a place is in the conversation. Bookkeeping can repeat a prompt before the conversation has it."""
    return any(row.role for row in entries.at_seqs(transaction, place.session.key, [place.seq or 0]))


def _in_session(
    transaction: Transaction, session: SessionRow, on_progress: Callable[[int], None]
) -> Iterator[tuple[SecretMatch, bytes, EntryRow | None]]:
    """Yield each match in a session, with the credential's bytes and the entry that contains it, if any."""
    ranges = RangeReader(transaction, blanks_damage=True)
    reader = EventReader(transaction)
    for slot, generations in sources.of_session(transaction, session.key).items():
        if sources.Original.from_slot(slot):
            continue
        for generation in generations:
            rows = None
            for offset, data, own in redacted_blocks.windows(ranges, generation.key, generation.size):
                on_progress(len(data[own]))
                for match in secret_patterns.find(data):
                    if not own.start <= match.start < own.stop:
                        continue
                    if rows is None:
                        rows = entries.in_generation(transaction, session.key, generation.key)
                    at = offset + match.start
                    before = rows[: bisect_right(rows, at, key=lambda row: row.start)][-1:]
                    entry = next((row for row in before if at < row.start + row.length), None)
                    yield match, data[match.start : match.end], entry
    for row in entries.with_bodies(transaction, session.key):
        data = codec.encode(reader.event(session.agent, row).payload)
        yield from ((match, data[match.start : match.end], row) for match in secret_patterns.find(data))


def _masked(match: SecretMatch, value: bytes) -> str:
    """Return a credential masked for display, with its last characters if it is long enough."""
    tail = value[-4:] if len(value) >= _MIN_LENGTH_FOR_TAIL and match.kind != "Private key" else b""
    return (redaction.mask(match.prefix) + "…".encode() + tail).decode(errors="replace")
