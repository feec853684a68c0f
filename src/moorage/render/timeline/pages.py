"""A stretch of a conversation for a screen. It costs the same in a session of any length, and pages join up."""

from bisect import bisect_right
from collections.abc import Iterator

from msgspec import Struct

from moorage.core import times
from moorage.core.text import count, one_line
from moorage.query import sessions as summaries
from moorage.query.prices import PriceBook
from moorage.render import formatting
from moorage.render.conversation import steps
from moorage.render.timeline import branches, call_costs
from moorage.render.timeline.items import Item, Ref, of_step, shorten
from moorage.store import entries, sessions
from moorage.store.database import Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow

LONGEST, LONGEST_WHOLE = 12_000, 1_000_000  # characters of an item

_REACH = 40  # entries that are read beyond each end, so that a call there meets its result
_LATEST = 2**62


class Window(Struct, frozen=True):
    """With no seq, the newest entries."""

    limit: int
    before: int | None = None
    after: int | None = None
    around: int | None = None
    whole: int | None = None  # the seq of an entry that is not to be cut


class Page(Struct, rename="camel"):
    items: list[Item]
    next_before: int | None  # None at the session's start
    next_after: int | None  # None at its end
    settled_seq: int  # later entries change no item up to this


def read(transaction: Transaction, prices: PriceBook, session: SessionRow, window: Window) -> Page:
    earlier, own, later = _rows(transaction, session.key, window)
    newest = entries.before(transaction, session.key, _LATEST, _REACH + 1, bookkeeping=False)
    settled = newest[0].seq if len(newest) > _REACH else 0
    if not own:
        return Page([], None, None, settled)
    rows, low, high = [*earlier, *own, *later], own[0].seq, own[-1].seq
    usual, whole = EventReader(transaction), EventReader(transaction, whole_outputs=True)
    is_near = window.whole is not None and low <= window.whole <= high
    events = ((whole if is_near else usual).event(session.agent, row) for row in rows)
    said = (step for step in steps(events, reach=_REACH) if low <= step.event.row.seq <= high)
    items = [
        *branches.marks(transaction, session, low, high),
        *(item for step in said for item in of_step(step, session.cwd)),
        *call_costs.usage(transaction, prices, session.key, rows, rows[-1].seq if later else _LATEST),
        *_subagents(transaction, prices, session, rows, low, high),
    ]
    items = sorted((item for item in items if low <= item.seq <= high), key=lambda item: item.seq)
    for item in items:
        is_whole = window.whole is not None and window.whole in (item.seq, item.result_seq)
        shorten(item, LONGEST_WHOLE if is_whole else LONGEST)
    return Page(items, low if earlier else None, high if later else None, settled)


def _rows(transaction: Transaction, key: int, window: Window) -> tuple[list[EntryRow], list[EntryRow], list[EntryRow]]:
    """Those that are asked for, between their margins."""
    if window.after is not None:
        split, back, forth = window.after + 1, 0, window.limit
    elif window.around is not None:
        split, back, forth = window.around, window.limit // 2, window.limit - window.limit // 2
    else:
        split, back, forth = _LATEST if window.before is None else window.before, window.limit, 0
    below = entries.before(transaction, key, split, back + _REACH, bookkeeping=False)
    above = entries.after(transaction, key, split - 1, forth + _REACH, bookkeeping=False)
    cut = max(len(below) - back, 0)
    return below[:cut], below[cut:] + above[:forth], above[forth:]


def _subagents(
    transaction: Transaction, prices: PriceBook, session: SessionRow, rows: list[EntryRow], low: int, high: int
) -> Iterator[Item]:
    """Each after the entry that was the latest when it started."""
    moments = sorted(row.at or 0 for row in rows)
    places = {
        child.key: (child, seq)
        for child in sessions.subagents(transaction, session)
        if low <= (seq := rows[max(bisect_right(moments, child.created_at) - 1, 0)].seq) <= high
    }
    for summary in summaries.summarise(transaction, prices, [child for child, _ in places.values()]):
        child, seq = places[summary.row.key]
        yield Item(
            "subagent",
            seq,
            at=times.iso(child.created_at),
            name="Subagent",
            subject=one_line(child.title or child.id, 200),
            outcome=f"{count(child.event_count, 'entry', 'entries')} · {formatting.dollars(summary.totals)}",
            session=Ref(child.id, child.agent, child.scope),
        )
