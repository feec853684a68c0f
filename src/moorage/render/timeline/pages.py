"""Reading a timeline a page at a time. A page costs the same in a session of any length, and pages join up."""

from bisect import bisect_right
from collections.abc import Iterator

from msgspec import Struct

from moorage.core import times
from moorage.core.text import count, one_line
from moorage.query.prices.book import PriceBook
from moorage.query.sessions import with_totals
from moorage.render import formatting
from moorage.render.conversation import steps
from moorage.render.timeline import branches, call_costs
from moorage.render.timeline.items import items_of_step, shorten
from moorage.render.timeline.model import Item, Ref
from moorage.store import entries, sessions
from moorage.store.database import Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow

MAX_ITEM_CHARS, MAX_WHOLE_ITEM_CHARS = 12_000, 1_000_000  # characters of an item

_MARGIN = 40  # entries that are read beyond each end, so that a call there meets its result
_LATEST = 2**62


class Window(Struct, frozen=True):
    """The range of entries to read. With no seq given, it is the newest entries."""

    limit: int
    before: int | None = None
    after: int | None = None
    around: int | None = None
    whole: int | None = None  # the seq of an entry that is not to be truncated
    at: int | None = None  # a time, in place of `around`


class Page(Struct, rename="camel"):
    items: list[Item]
    next_before: int | None  # None at the session's start
    next_after: int | None  # None at its end
    settled_seq: int  # items up to this seq cannot be changed by later entries


def read(transaction: Transaction, prices: PriceBook, session: SessionRow, window: Window) -> Page:
    earlier, own, later = _rows(transaction, session.key, window)
    newest = entries.before(transaction, session.key, _LATEST, _MARGIN + 1, bookkeeping=False)
    settled = newest[0].seq if len(newest) > _MARGIN else 0
    if not own:
        return Page([], None, None, settled)
    rows = [*earlier, *own, *later]
    low, high = own[0].seq, own[-1].seq
    whole_outputs = window.whole is not None and low <= window.whole <= high
    reader = EventReader(transaction, whole_outputs=whole_outputs)
    events = (reader.event(session.agent, row) for row in rows)
    visible_steps = (step for step in steps(events, reach=_MARGIN) if low <= step.event.row.seq <= high)
    items = [
        *branches.branch_items(transaction, session, low, high),
        *(item for step in visible_steps for item in items_of_step(step, session.cwd)),
        *call_costs.usage(transaction, prices, session.key, rows, rows[-1].seq if later else _LATEST),
        *_subagents(transaction, prices, session, rows, low, high),
    ]
    items = sorted((item for item in items if low <= item.seq <= high), key=lambda item: item.seq)
    for item in items:
        is_whole = window.whole is not None and window.whole in (item.seq, item.result_seq)
        shorten(item, MAX_WHOLE_ITEM_CHARS if is_whole else MAX_ITEM_CHARS)
    return Page(items, low if earlier else None, high if later else None, settled)


def _rows(transaction: Transaction, key: int, window: Window) -> tuple[list[EntryRow], list[EntryRow], list[EntryRow]]:
    """Return the margin before the window, the window's own entries, and the margin after it."""
    if window.at is not None:
        window = Window(window.limit, around=entries.last_seq_until(transaction, key, window.at))
    if window.after is not None:
        split, back, forth = window.after + 1, 0, window.limit
    elif window.around is not None:
        split, back, forth = window.around, window.limit // 2, window.limit - window.limit // 2
    else:
        split, back, forth = _LATEST if window.before is None else window.before, window.limit, 0
    below = entries.before(transaction, key, split, back + _MARGIN, bookkeeping=False)
    above = entries.after(transaction, key, split - 1, forth + _MARGIN, bookkeeping=False)
    cut = max(len(below) - back, 0)
    return below[:cut], below[cut:] + above[:forth], above[forth:]


def _subagents(
    transaction: Transaction, prices: PriceBook, session: SessionRow, rows: list[EntryRow], low: int, high: int
) -> Iterator[Item]:
    """Yield an item for each subagent, placed after the entry that was the latest when it started."""
    entry_times = sorted(row.at or 0 for row in rows)
    children = {}
    for child in sessions.subagents(transaction, session):
        seq = rows[max(bisect_right(entry_times, child.created_at) - 1, 0)].seq
        if low <= seq <= high:
            children[child.key] = child, seq
    for summary in with_totals(transaction, prices, [child for child, _ in children.values()]):
        child, seq = children[summary.row.key]
        yield Item(
            "subagent",
            seq,
            at=times.iso(child.created_at),
            name="Subagent",
            subject=one_line(child.title or child.id, 200),
            outcome=f"{count(child.event_count, 'entry', 'entries')} · {formatting.dollars(summary.totals)}",
            session=Ref(child.id, child.agent, child.scope),
        )
