"""Reading one session: its events, its timeline, outline and digest, and the calls that the proxy recorded."""

import msgspec
from msgspec import UNSET

from moorage.core import times
from moorage.core.errors import NotFound
from moorage.core.model import derived_id
from moorage.query import calls
from moorage.query.session_names import SessionRef, find
from moorage.render.digest import build, shorten
from moorage.render.timeline import outline, pages
from moorage.services import show_results
from moorage.services.context import Context
from moorage.services.sessions import as_result, summarise
from moorage.store import entries, sessions
from moorage.store.events import Event, EventReader, Selection, select

_DIGEST_BYTES = 6_000  # about as much as one answer of the MCP tools
_LATEST = 2**62
_PAGE_CHARACTERS = 8 * 2**20  # a page of very long events ends early


def event_result(event: Event, *, with_payload: bool = False) -> show_results.Event:
    row, content = event.row, event.content
    return show_results.Event(
        seq=row.seq,
        id=row.id or derived_id(row.fingerprint or 0),
        parent_id=row.parent_id,
        kind=row.kind,
        role=content.role if content else None,
        at=times.iso(row.at),
        text=event.text,
        parts=content.parts if content else [],
        copied=bool(row.copied),
        payload=event.payload if with_payload else UNSET,
    )


def page_of_events(
    context: Context, ref: SessionRef, *, before: int | None, limit: int, bookkeeping: bool
) -> show_results.Events:
    """Return a session's last events, or the last of those before a seq."""
    with context.database.read() as transaction:
        session = find(transaction, ref)
        reader = EventReader(transaction)
        [summary] = summarise(context, transaction, [session])
        end = _LATEST if before is None else before
        events = []
        size = 0
        for row in reversed(entries.before(transaction, session.key, end, limit, bookkeeping=bookkeeping)):
            event = event_result(reader.event(session.agent, row))
            events.append(event)
            size += len(event.text) + sum(len(part.data) for part in event.parts)
            if size > _PAGE_CHARACTERS:
                break
        oldest = entries.oldest(transaction, session.key, bookkeeping=bookkeeping)
        total = entries.count(transaction, session.key, bookkeeping=True) if bookkeeping else session.event_count
    next_before = events[-1].seq if events and events[-1].seq != oldest else None
    return show_results.Events(as_result(summary), events[::-1], total, oldest, next_before)


def one_event(context: Context, ref: SessionRef, seq: int) -> show_results.Event:
    with context.database.read() as transaction:
        session = find(transaction, ref)
        rows = entries.at_seqs(transaction, session.key, [seq])
        if not rows:
            raise NotFound(f"this session has no event {seq}")
        return event_result(EventReader(transaction).event(session.agent, rows[0]), with_payload=True)


def timeline(context: Context, ref: SessionRef, window: pages.Window) -> show_results.Timeline:
    with context.database.read() as transaction:
        session = find(transaction, ref)
        [summary] = summarise(context, transaction, [session])
        page = pages.read(transaction, context.prices, session, window)
    return show_results.Timeline(as_result(summary), page.items, page.next_before, page.next_after, page.settled_seq)


def session_outline(context: Context, ref: SessionRef) -> show_results.Outline:
    with context.database.read() as transaction:
        session = find(transaction, ref)
        overview = outline.read(transaction, session)
        children = summarise(context, transaction, sessions.children(transaction, session))
    return show_results.Outline(
        overview.landmarks, overview.total_prompts, overview.context, list(map(as_result, children))
    )


def session_digest(context: Context, ref: SessionRef, *, since: int | None, whole: bool) -> show_results.Digest:
    """Return a session's digest. Unless it is to be `whole`, it is shortened to about two pages."""
    with context.database.read() as transaction:
        session = find(transaction, ref)
        [summary] = summarise(context, transaction, [session])
        digest = build.read(transaction, session, select(transaction, session, Selection(since=since)), redacts=False)
    if not whole:
        digest = shorten.shorten(digest, _DIGEST_BYTES)
    return show_results.Digest(as_result(summary), digest.turns, digest.files, digest.commands, digest.left_out)


def list_calls(context: Context, ref: SessionRef) -> list[calls.NumberedCall]:
    with context.database.read() as transaction:
        return calls.numbered_calls(transaction, find(transaction, ref).key)


def calls_result(listed: list[calls.NumberedCall]) -> show_results.Calls:
    return show_results.Calls([msgspec.convert(call.as_json(), show_results.Call) for call in listed])


def one_call(context: Context, ref: SessionRef, number: int) -> show_results.Call:
    """Return a recorded call with its request and its reply."""
    with context.database.read() as transaction:
        return msgspec.convert(calls.call_details(transaction, find(transaction, ref).key, number), show_results.Call)
