"""Cost reports. Prices are applied when the ledger is read, so new prices also apply to old replies."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cache

from msgspec import Struct

from moorage.core import times
from moorage.core.model import Filters, Totals
from moorage.indexes import projects
from moorage.query.prices.book import PriceBook
from moorage.query.prices.totals import price
from moorage.store import ledger, sessions
from moorage.store.database import Transaction

TIME_GROUPS = ("day", "week", "month")
GROUPS = (*TIME_GROUPS, "session", "project", "model", "agent", "user")
CODE_GROUPS = ("branch", "commit")  # see spend/by_code.py
UNKNOWN = "unknown"


class Cell(Struct, gc=False):
    """The totals of one session's replies from one model in one quarter of an hour.

    Costs are rounded per cell, so that every grouping adds up to the same total.
    """

    session: int
    at: int
    model: str
    totals: Totals


class CostRow(Struct):
    key: str
    totals: Totals
    title: str | None = None
    part: str | None = None  # its key in a second grouping
    user: str | None = None  # set if it is grouped by user and has one, since a user can be named "unknown" too


class CostReport(Struct):
    rows: list[CostRow]
    total: Totals
    unpriced: dict[str, int]  # tokens, by model
    project_labels: dict[str, str] = {}  # set if the report is grouped by project


def report(
    transaction: Transaction, prices: PriceBook, by: str, filters: Filters, split: str | None = None
) -> CostReport:
    """Add up costs, grouped by one of `GROUPS`, and within each group by `split` if that is given."""
    priced = list(cells(transaction, prices, filters))
    needs_sessions = not {by, split} <= {*TIME_GROUPS, "model", None}
    session_rows = sessions.by_keys(transaction, list({cell.session for cell in priced})) if needs_sessions else {}
    period = cache(lambda at: _period(at, by))
    key_functions: dict[str, Callable[[Cell], str | None]] = {
        "session": lambda cell: session_rows[cell.session].id,
        "project": lambda cell: session_rows[cell.session].project,
        "agent": lambda cell: session_rows[cell.session].agent,
        "user": lambda cell: session_rows[cell.session].user,
        "model": lambda cell: cell.model,
    }
    key_of = key_functions.get(by, lambda cell: period(cell.at))
    rows: dict[object, CostRow] = {}
    total = Totals()
    unpriced: dict[str, int] = {}
    for cell in priced:
        key = key_of(cell) or UNKNOWN
        # Erased sessions all have the same id, and are reported as one row.
        has_own_row = by == "session" and session_rows[cell.session].kept_by != "store"
        part = split and (key_functions[split](cell) or UNKNOWN)
        user = session_rows[cell.session].user if "user" in (by, split) else None
        group = cell.session if has_own_row else key, part, user  # two sessions can share an id
        if group not in rows:
            title = session_rows[cell.session].title if by == "session" else None
            rows[group] = CostRow(key, Totals(), title, part, user)
        rows[group].totals += cell.totals
        total += cell.totals
        if cell.totals.unpriced_tokens:
            model = cell.model or UNKNOWN
            unpriced[model] = unpriced.get(model, 0) + cell.totals.unpriced_tokens
    ordered = sorted(rows.values(), key=lambda row: (row.key, row.part or ""))
    if by not in TIME_GROUPS:
        ordered.sort(key=lambda row: (row.totals.cost_micros, row.totals.total_tokens), reverse=True)
    reported = {name for row in ordered for name in (row.key, row.part)}
    labels = projects.labels(transaction) if "project" in (by, split) else {}
    return CostReport(ordered, total, unpriced, {name: label for name, label in labels.items() if name in reported})


def by_session(
    transaction: Transaction, prices: PriceBook, keys: list[int], since: int | None = None, until: int | None = None
) -> dict[int, Totals]:
    """Return the totals of each of those sessions, optionally within a period."""
    totals: dict[int, Totals] = {}
    for cell in cells(transaction, prices, Filters(since=since, until=until, sessions=tuple(keys))):
        if cell.session in totals:
            totals[cell.session] += cell.totals
        else:
            totals[cell.session] = cell.totals
    return {key: totals.get(key) or Totals() for key in keys}


def cells(transaction: Transaction, prices: PriceBook, filters: Filters) -> Iterator[Cell]:
    """Yield the ledger's cells with their prices. A cell that spans two price tiers is priced reply by reply."""
    rows = ledger.cells(transaction, filters)
    price_keys = ledger.price_keys(transaction)
    schedules = prices.schedules(price_keys[key] for key in {row.price_key for row in rows})
    for row in rows:
        schedule = schedules[price_keys[row.price_key]]
        at = row.period * ledger.PERIOD
        threshold, rates = schedule.tier(at, row.most_context)
        if row.least_context > threshold:
            sums = [(rates, row.figures)]
        else:
            sums = [
                (schedule.at(at, reply.context), reply.figures) for reply in ledger.in_cell(transaction, filters, row)
            ]
        if any(row.figures):
            yield Cell(row.session, at, price_keys[row.price_key].model, price(sums))


def _period(at: int, by: str) -> str:
    """Return the label of the local day, week or month that a time falls in."""
    day = times.local(at).date()
    if by == "week":
        return str(day - timedelta(days=day.weekday()))
    return str(day)[:7] if by == "month" else str(day)
