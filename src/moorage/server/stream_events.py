"""What the stream sends for the feed's changes."""

from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import astuple

from moorage.core import codec, times
from moorage.services import results
from moorage.services.show import event_result
from moorage.store import entries, feed, sessions
from moorage.store.database import Database
from moorage.store.events import EventReader

LONGEST_TEXT = 64 * 1024  # characters of an event; the rest is to be had from its own route

_WHOLE = 2**62
_CHANGES, _ENTRIES, _BYTES = 500, 200, 256 * 1024  # in one page


class Position(Struct, frozen=True, order=True):
    """All of the feed up to this change, and of that, its entries up to this seq."""

    cursor: int
    seq: int = _WHOLE

    def __str__(self) -> str:
        return str(self.cursor) if self.seq == _WHOLE else f"{self.cursor}.{self.seq}"


class Page(Struct):
    end: Position
    frames: list[tuple[tuple[str | None, ...], bytes]] = []  # each with the ids of its session
    joined: bytes = b""

    def of(self, session: str | None) -> bytes:
        return self.joined if session is None else b"".join(frame for ids, frame in self.frames if session in ids)


def opening(position: Position, is_lost: bool) -> bytes:
    """Gives the reader an id to resume from, before there is any event."""
    return _frame(position, "reset", {}) if is_lost else f"retry: 1000\nid: {position}\n\n".encode()


def heartbeat(position: Position) -> bytes:
    return f": heartbeat\nid: {position}\n\n".encode()


def read(database: Database, after: Position, end: int, only: str | None) -> Page:
    """The next page, which ends at the change `end` at the latest."""
    page, size = Page(after), 0
    with database.read() as transaction:
        changes = feed.after(database, transaction, after.cursor - (after.seq != _WHOLE), _CHANGES)
        changes = [change for change in changes if change.cursor <= end]
        known, reader = (
            sessions.by_keys(transaction, list({change.session for change in changes})),
            EventReader(transaction),
        )
        for change in changes:
            cursor, kind, session_id = change.cursor, change.kind, change.session_id
            first, last, at = change.first_seq, change.last_seq, change.at
            session = known.get(change.session) if kind != "erasure" else None
            ids = (session.id, session.former_id) if session else (session_id,)
            about = {"sessionId": session.id if session and session_id else session_id, "user": change.user}
            made: list[tuple[Position, str, dict[str, Any]]] = []
            if only is not None and only not in ids:
                pass
            elif kind == "erasure":
                made.append((Position(cursor), "erased", {**about, "at": times.iso(at)}))
            elif kind == "retraction":
                made.append((Position(cursor), "retracted", {**about, "firstSeq": first, "lastSeq": last}))
            elif session:
                low = max(first, after.seq + 1) if cursor == after.cursor else first
                rows = entries.between(transaction, change.session, low, last, _ENTRIES + 1)
                for row in rows[:_ENTRIES]:
                    event = _abridged(_fields(event_result(reader.event(session.agent, row))))
                    size += len(event["text"]) * 2 + 300
                    made.append(
                        (Position(cursor) if row is rows[-1] else Position(cursor, row.seq), "entry", about | event)
                    )
                    if size >= _BYTES:
                        break
                if not rows:
                    span = {"formerId": session.former_id, "firstSeq": first, "lastSeq": last, "at": times.iso(at)}
                    made.append((Position(cursor), "commit", about | span))
            page.frames += [(ids, _frame(*each)) for each in made]
            page.end = made[-1][0] if made else Position(cursor)
            if page.end.seq != _WHOLE or size >= _BYTES:
                break
    page.end = page.end if changes else Position(end)
    page.joined = b"".join(frame for _, frame in page.frames)
    return page


def _fields(event: results.Event) -> dict[str, Any]:
    names = zip(event.__struct_encode_fields__, astuple(event), strict=True)
    return {name: value for name, value in names if value is not UNSET}


def _abridged(event: dict[str, Any]) -> dict[str, Any]:
    if len(event["text"]) + sum(len(part.data) for part in event["parts"]) <= LONGEST_TEXT:
        return event
    return event | {"text": event["text"][:LONGEST_TEXT], "parts": [], "truncated": True}


def _frame(position: Position, kind: str, data: dict[str, Any]) -> bytes:
    return f"id: {position}\nevent: {kind}\ndata: ".encode() + codec.encode({"type": kind, **data}) + b"\n\n"
