"""Splitting a cost into causes that add up to it, and finding its largest single items."""

import heapq
from collections import defaultdict

from msgspec import Struct

from moorage.core.model import Filters, Totals
from moorage.query.cost import UNKNOWN
from moorage.query.prices.book import PriceBook
from moorage.query.prices.rates import PICO
from moorage.query.spend import replies
from moorage.query.spend.context_costs import Cause, ContextCosts, Item
from moorage.query.spend.replies import PricedReply
from moorage.store import entries, sessions, tool_queries
from moorage.store.database import Transaction
from moorage.store.events import EventReader
from moorage.store.sessions import SessionRow

_SHORT_RECORD = 2_000  # bytes


class Explanation(Struct):
    micros: dict[tuple[Cause, str], int]  # by cause and tool
    items: list[tuple[SessionRow, Item]]  # the largest first
    total: Totals
    unpriced: dict[str, int]


def explain(
    transaction: Transaction, prices: PriceBook, filters: Filters, most_items: int, subject: int | None
) -> Explanation:
    """Explain a cost. Subagents are one cause, unless one of them is the `subject`, the session that is asked about."""
    picodollars = defaultdict[tuple[Cause, str], float](float)
    largest: list[tuple[SessionRow, Item]] = []
    total, unpriced = Totals(), defaultdict[str, int](int)
    for key, priced in replies.by_session(transaction, prices, filters):
        session = sessions.by_keys(transaction, [key])[key]
        spent = Totals()
        for reply in priced:
            if reply.totals:
                spent += reply.totals
                if reply.totals.unpriced_tokens:
                    unpriced[reply.model or UNKNOWN] += reply.totals.unpriced_tokens
        total += spent
        if session.kept_by == "store":  # erased, so that only its totals are left
            picodollars["erased", ""] += spent.cost_micros * PICO
            continue
        if session.parent_kind == "subagent" and key != subject:
            items = [
                Item("subagents", priced[0].row.seq, spent.total_tokens, spent.cost_micros * PICO, replies=len(priced))
            ]
        else:
            items = _items(transaction, session, priced)
        for item in items:
            picodollars[item.cause, item.tool] += item.picodollars
        candidates = [*largest, *((session, item) for item in items if item.picodollars >= PICO)]
        # Every session has a fixed prompt, so those would fill the list with one piece of advice.
        fixed = heapq.nlargest(1, (pair for pair in candidates if pair[1].cause == "fixed prompt"), key=_cost)
        others = (pair for pair in candidates if pair[1].cause != "fixed prompt")
        largest = heapq.nlargest(most_items, [*fixed, *others], key=_cost)
    return Explanation(_whole_micros(picodollars, total.cost_micros), largest, total, dict(unpriced))


def _cost(pair: tuple[SessionRow, Item]) -> float:
    return pair[1].picodollars


def _items(transaction: Transaction, session: SessionRow, priced: list[PricedReply]) -> list[Item]:
    only = Filters(sessions=(session.key,))
    calls = tool_queries.calls(transaction, only, with_copies=True)
    compactions = [compaction.seq for compaction in tool_queries.compactions(transaction, only)]
    first_seq = next((reply.row.seq for reply in priced if reply.row.seq), 0)
    reader = EventReader(transaction)
    # Reading a prompt is slow, and a short one hardly changes the size of the fixed prompt.
    prompts = entries.prompts_before(transaction, session.key, first_seq, 10)
    opening = [row for row in prompts if row.length is None or row.length > _SHORT_RECORD]
    return ContextCosts(
        priced, calls, compactions, sum(len(reader.event(session.agent, row).text) for row in opening)
    ).items


def _whole_micros(picodollars: dict[tuple[Cause, str], float], total: int) -> dict[tuple[Cause, str], int]:
    """Round the causes, the largest first. The total was rounded in pieces, so the largest takes the difference."""
    ordered = sorted(picodollars, key=lambda cause: -picodollars[cause])
    micros = {cause: round(picodollars[cause] / PICO) for cause in ordered}
    if ordered:
        apportioned = (cause for cause in ordered if cause[0] in ("fixed prompt", "tool output", "conversation"))
        micros[next(apportioned, ordered[0])] += total - sum(micros.values())
    return {cause: amount for cause, amount in micros.items() if amount}
