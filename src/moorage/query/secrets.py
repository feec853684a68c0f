"""Finding the credentials in history, and the sessions that contain them."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from moorage.core import codec, redaction, secret_patterns, times
from moorage.core.model import Filters
from moorage.core.secret_patterns import SecretMatch
from moorage.query import memos
from moorage.store import blocks, entries, session_stamps, sessions, sources
from moorage.store.blocks import BLOCK_BYTES, RangeReader
from moorage.store.database import Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow
from moorage.store.sources import Generation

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


class _Spots(Struct, array_like=True):
    """Where a session has credentials, so that only those places have to be read again."""

    ranges: list[tuple[int, int, int]] = []  # each has a generation's key, and the start and stop of a range of it
    entries: list[int] = []  # the keys of those that store their own payloads


class _Memo(Struct):
    patterns: int  # a hash of the code that found them
    spots: dict[int, _Spots]  # by each session's stamp


_Found = tuple[SecretMatch, bytes, EntryRow | None]  # with the credential's bytes, and the entry that contains it


def secrets(
    transaction: Transaction, filters: Filters, memo_path: Path | None, on_progress: Callable[[int, int], None]
) -> list[Secret]:
    """Return the credentials. Of a session that has not changed since an earlier call, only those places are read."""
    patterns = blocks.checksum(Path(secret_patterns.__file__).read_bytes())
    memo = memos.load(memo_path, _Memo)
    known = memo.spots if memo and memo.patterns == patterns else {}
    stamps = session_stamps.of_all(transaction)
    spots = {stamp: known[stamp] for stamp in stamps.values() if stamp in known}
    worth_reading = tuple(key for key in sessions.keys(transaction, filters) if spots.get(stamps[key]) != _Spots())
    rows = sessions.newest(transaction, Filters(sessions=worth_reading), everything=True, limit=None)
    by_value: dict[bytes, Secret] = {}
    for done, session in enumerate(rows):
        on_progress(done, len(rows))
        found, new_spots = _in_session(transaction, session, spots.get(stamps[session.key]))
        if new_spots is not None:
            spots[stamps[session.key]] = new_spots
        for match, value, row in found:
            secret = by_value.setdefault(value, Secret(match.kind, _masked(match, value), {}))
            place = secret.places.get(session.key)
            if place is None or (
                row and row.role and place.seq != row.seq and not _is_in_conversation(transaction, place)
            ):
                secret.places[session.key] = Place(
                    session, row.seq if row else None, (row.at if row else None) or session.updated_at
                )
    if spots != known:
        memos.save(memo_path, _Memo(patterns, spots))
    return list(by_value.values())


def _is_in_conversation(transaction: Transaction, place: Place) -> bool:
    """Tell whether a place is in the conversation. Bookkeeping can repeat a prompt before the conversation has it."""
    return any(row.role for row in entries.at_seqs(transaction, place.session.key, [place.seq or 0]))


def _in_session(
    transaction: Transaction, session: SessionRow, known: _Spots | None
) -> tuple[list[_Found], _Spots | None]:
    """Return a session's credentials and their spots. There are no spots to remember if some of it is damaged."""
    found, spots, is_whole = list[_Found](), _Spots(), True
    reader = RangeReader(transaction, blanks_damage=True)
    slots = sources.of_session(transaction, session.key)
    stored = [one for slot, generations in slots.items() if not sources.Original.from_slot(slot) for one in generations]
    for generation in stored:
        rows = None
        whole = [(generation.key, start, start + BLOCK_BYTES) for start in range(0, generation.size, BLOCK_BYTES)]
        for _, start, stop in [one for one in known.ranges if one[0] == generation.key] if known else whole:
            matches = list(_in_range(reader, generation, start, stop))
            if matches:
                spots.ranges.append((generation.key, matches[0][0], matches[-1][0] + 1))
                rows = rows or entries.in_generation(transaction, session.key, generation.key)
                found += [(match, value, _entry_at(rows, at)) for at, match, value in matches]
    events = EventReader(transaction)
    for row in entries.with_bodies(transaction, session.key) if known is None or known.entries else ():
        if known is None or row.key in known.entries:
            payload = events.event(session.agent, row).payload
            is_whole &= payload is not None or not row.role
            data = codec.encode(payload)
            if in_entry := [match for match in secret_patterns.find(data) if match.prefix]:
                spots.entries.append(row.key)
                found += [(match, data[match.start : match.end], row) for match in in_entry]
    return found, spots if is_whole and not reader.has_met_damage else None


def _in_range(
    reader: RangeReader, generation: Generation, start: int, stop: int
) -> Iterator[tuple[int, SecretMatch, bytes]]:
    """Yield each credential that starts within a range of a file, with its offset and its bytes."""
    low = max(start - secret_patterns.MAX_SECRET_BYTES, 0)
    data = reader.read(generation.key, low, min(stop + secret_patterns.MAX_SECRET_BYTES, generation.size) - low)
    for match in secret_patterns.find(data):
        if match.prefix and start <= low + match.start < stop:
            yield low + match.start, match, data[match.start : match.end]


def _entry_at(rows: list[EntryRow], offset: int) -> EntryRow | None:
    before = rows[: bisect_right(rows, offset, key=lambda row: row.start)][-1:]
    return next((row for row in before if offset < row.start + row.length), None)


def _masked(match: SecretMatch, value: bytes) -> str:
    """Return a credential masked for display, with its last characters if it is long enough."""
    tail = value[-4:] if len(value) >= _MIN_LENGTH_FOR_TAIL and match.kind != "Private key" else b""
    return (redaction.mask(match.prefix) + "…".encode() + tail).decode(errors="replace")
