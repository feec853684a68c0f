"""What history cost. Prices are applied as it is read, so new ones hold for old replies too."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cache

from msgspec import Struct

from moorage.core import times
from moorage.core.model import Filters, Totals
from moorage.indexes import projects
from moorage.query.prices import PriceBook, price
from moorage.store import ledger, sessions
from moorage.store.database import Transaction

TIME_GROUPS = ("day", "week", "month")
GROUPS = (*TIME_GROUPS, "session", "project", "model", "agent", "user")
UNKNOWN = "unknown"


class Cell(Struct, gc=False):
    """One session's replies from one model in one quarter of an hour. Rounded here, every grouping adds up alike."""

    session: int
    at: int
    model: str
    totals: Totals


class CostRow(Struct):
    key: str
    totals: Totals
    title: str | None = None
    part: str | None = None  # its key in a second grouping


class CostReport(Struct):
    rows: list[CostRow]
    total: Totals
    unpriced: dict[str, int]  # tokens, by model
    project_labels: dict[str, str] = {}  # if the rows are of projects


def report(
    transaction: Transaction, prices: PriceBook, by: str, filters: Filters, split: str | None = None
) -> CostReport:
    priced = list(cells(transaction, prices, filters))
    needs_sessions = not {by, split} <= {*TIME_GROUPS, "model", None}
    known = sessions.by_keys(transaction, list({cell.session for cell in priced})) if needs_sessions else {}
    period = cache(lambda at: _period(at, by))
    keys: dict[str, Callable[[Cell], str | None]] = {
        "session": lambda cell: known[cell.session].id,
        "project": lambda cell: known[cell.session].project,
        "agent": lambda cell: known[cell.session].agent,
        "user": lambda cell: known[cell.session].user,
        "model": lambda cell: cell.model,
    }
    key_of = keys.get(by, lambda cell: period(cell.at))
    rows: dict[object, CostRow] = {}
    total = Totals()
    unpriced: dict[str, int] = {}
    for cell in priced:
        key = key_of(cell) or UNKNOWN
        is_one = by == "session" and known[cell.session].kept_by != "store"
        part = split and (keys[split](cell) or UNKNOWN)
        group = cell.session if is_one else key, part  # two sessions can have one id, and all erased ones have
        if group not in rows:
            rows[group] = CostRow(key, Totals(), known[cell.session].title if by == "session" else None, part)
        rows[group].totals += cell.totals
        total += cell.totals
        if cell.totals.unpriced_tokens:
            model = cell.model or UNKNOWN
            unpriced[model] = unpriced.get(model, 0) + cell.totals.unpriced_tokens
    ordered = sorted(rows.values(), key=lambda row: (row.key, row.part or ""))
    if by not in TIME_GROUPS:
        ordered.sort(key=lambda row: (row.totals.cost_micros, row.totals.total_tokens), reverse=True)
    shown = {name for row in ordered for name in (row.key, row.part)}
    labels = projects.labels(transaction) if "project" in (by, split) else {}
    return CostReport(ordered, total, unpriced, {name: label for name, label in labels.items() if name in shown})


def by_session(
    transaction: Transaction, prices: PriceBook, keys: list[int], since: int | None = None, until: int | None = None
) -> dict[int, Totals]:
    totals = {key: Totals() for key in keys}
    for cell in cells(transaction, prices, Filters(since=since, until=until, sessions=tuple(keys))):
        totals[cell.session] += cell.totals
    return totals


def cells(transaction: Transaction, prices: PriceBook, filters: Filters) -> Iterator[Cell]:
    rows, price_keys = ledger.cells(transaction, filters), ledger.price_keys(transaction)
    schedules = prices.schedules(price_keys[key] for key in {row.price_key for row in rows})
    for row in rows:
        schedule, at = schedules[price_keys[row.price_key]], row.period * ledger.PERIOD
        if schedule.tier(at, row.least_context) == schedule.tier(at, row.most_context):
            sums = [(schedule.at(at, row.least_context), row.figures)]
        else:
            sums = [
                (schedule.at(at, reply.context), reply.figures) for reply in ledger.in_cell(transaction, filters, row)
            ]
        if any(row.figures):
            yield Cell(row.session, at, price_keys[row.price_key].model, price(sums))


def _period(at: int, by: str) -> str:
    day = times.local(at).date()
    if by == "week":
        return str(day - timedelta(days=day.weekday()))
    return str(day)[:7] if by == "month" else str(day)
