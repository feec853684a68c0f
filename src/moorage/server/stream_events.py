"""The server-sent events that describe the changes in the feed."""

from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import astuple

from moorage.core import codec, times
from moorage.services import show_results
from moorage.services.show import event_result
from moorage.store import entries, feed, sessions
from moorage.store.database import Database
from moorage.store.events import EventReader

MAX_TEXT_LENGTH = 64 * 1024  # characters; a client gets the rest of a longer event from the event's own route

_WHOLE_CHANGE = 2**62  # the seq of a position that is past every entry of its change
_EVERY_SESSION = "\0"  # no session can have this id
_PAGE_CHANGES = 500
_PAGE_ENTRIES = 200
_PAGE_BYTES = 256 * 1024


class Position(Struct, frozen=True, order=True):
    """A place in the feed: just after the change `cursor`, or inside it, just after the entry `seq`."""

    cursor: int
    seq: int = _WHOLE_CHANGE

    def __str__(self) -> str:
        return str(self.cursor) if self.seq == _WHOLE_CHANGE else f"{self.cursor}.{self.seq}"


class Page(Struct):
    end: Position
    frames: list[tuple[tuple[str | None, ...], bytes]] = []  # pairs of a session's ids and an encoded event
    joined: bytes = b""

    def data_for(self, session: str | None) -> bytes:
        return (
            self.joined
            if session is None
            else b"".join(frame for ids, frame in self.frames if session in ids or _EVERY_SESSION in ids)
        )


def opening(position: Position, needs_reset: bool) -> bytes:
    """Return a stream's first frame, which gives the client an id to resume from before any event arrives."""
    return _frame(position, "reset", {}) if needs_reset else f"retry: 1000\nid: {position}\n\n".encode()


def heartbeat(position: Position) -> bytes:
    return f": heartbeat\nid: {position}\n\n".encode()


def read(database: Database, after: Position, end: int, only: str | None) -> Page:
    """Read the page that follows `after`, up to the change `end`. If `only` is given, skip other sessions."""
    page = Page(after)
    size = 0
    with database.read() as transaction:
        # A change that was only partly sent is read again.
        start = after.cursor if after.seq == _WHOLE_CHANGE else after.cursor - 1
        if start < feed.pruned_to(transaction):
            reset = opening(Position(end), needs_reset=True)
            return Page(Position(end), [((_EVERY_SESSION,), reset)], reset)
        changes = feed.after(database, transaction, start, _PAGE_CHANGES)
        changes = [change for change in changes if change.cursor <= end]
        sessions_by_key = sessions.by_keys(transaction, list({change.session for change in changes}))
        reader = EventReader(transaction)
        for change in changes:
            cursor, kind, session_id = change.cursor, change.kind, change.session_id
            first, last, at = change.first_seq, change.last_seq, change.at
            session = sessions_by_key.get(change.session) if kind != "erasure" else None
            ids: tuple[str | None, ...] = (session.id, session.former_id) if session else (session_id,)
            if kind == "erasure" and session_id is None:
                ids = (only, _EVERY_SESSION)
            common_fields = {"sessionId": session.id if session and session_id else session_id, "user": change.user}
            if session and session.parent_kind == "subagent":
                common_fields["subagentOf"] = session.parent_id
            messages: list[tuple[Position, str, dict[str, Any]]] = []
            if only is not None and only not in ids:
                pass
            elif kind == "erasure" and session_id is None:  # that of a user, whose sessions are no longer named
                messages.append((Position(cursor), "reset", {}))
            elif kind == "erasure":
                messages.append((Position(cursor), "erased", {**common_fields, "at": times.iso(at)}))
            elif kind == "retraction":
                messages.append((Position(cursor), "retracted", {**common_fields, "firstSeq": first, "lastSeq": last}))
            elif session:
                first_unsent = max(first, after.seq + 1) if cursor == after.cursor else first
                rows = entries.between(transaction, change.session, first_unsent, last, _PAGE_ENTRIES + 1)
                for row in rows[:_PAGE_ENTRIES]:
                    event = _truncated(_fields(event_result(reader.event(session.agent, row))))
                    size += len(event["text"]) * 2 + 300
                    position = Position(cursor) if row is rows[-1] else Position(cursor, row.seq)
                    messages.append((position, "entry", common_fields | event))
                    if size >= _PAGE_BYTES:
                        break
                if not rows:
                    span = {"formerId": session.former_id, "firstSeq": first, "lastSeq": last, "at": times.iso(at)}
                    messages.append((Position(cursor), "commit", common_fields | span))
            page.frames += [(ids, _frame(*message)) for message in messages]
            page.end = messages[-1][0] if messages else Position(cursor)
            if page.end.seq != _WHOLE_CHANGE or size >= _PAGE_BYTES:
                break
    if not changes:
        page.end = Position(end)
    page.joined = b"".join(frame for _, frame in page.frames)
    return page


def _fields(event: show_results.Event) -> dict[str, Any]:
    names = zip(event.__struct_encode_fields__, astuple(event), strict=True)
    return {name: value for name, value in names if value is not UNSET}


def _truncated(event: dict[str, Any]) -> dict[str, Any]:
    if len(event["text"]) + sum(len(part.data) for part in event["parts"]) <= MAX_TEXT_LENGTH:
        return event
    return event | {"text": event["text"][:MAX_TEXT_LENGTH], "parts": [], "truncated": True}


def _frame(position: Position, kind: str, data: dict[str, Any]) -> bytes:
    return f"id: {position}\nevent: {kind}\ndata: ".encode() + codec.encode({"type": kind, **data}) + b"\n\n"
