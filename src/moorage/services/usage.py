"""Reporting what history cost."""

from msgspec import UNSET
from msgspec.structs import asdict

from moorage.core.model import Filters
from moorage.query import cost
from moorage.services import results
from moorage.services.context import Context


def cost_report(context: Context, by: str, filters: Filters, split: str | None = None) -> cost.CostReport:
    with context.database.read() as transaction:
        return cost.report(transaction, context.prices, by, filters, split)


def as_result(report: cost.CostReport) -> results.Usage:
    rows = [results.UsageRow(key=row.key, part=row.part or UNSET, **asdict(row.totals)) for row in report.rows]
    return results.Usage(rows, report.total, sorted(report.unpriced), report.project_labels or UNSET)
