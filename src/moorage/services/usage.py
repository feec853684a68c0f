"""Reports of what history cost, and of how much of each subscription is used."""

from msgspec import UNSET
from msgspec.structs import asdict

from moorage.agents.base.capabilities import Quota
from moorage.core import times
from moorage.core.model import Filters
from moorage.query import cost, quotas
from moorage.services import results
from moorage.services.context import Context


def cost_report(context: Context, by: str, filters: Filters, split: str | None = None) -> cost.CostReport:
    with context.database.read() as transaction:
        return cost.report(transaction, context.prices, by, filters, split)


def as_result(report: cost.CostReport) -> results.Usage:
    rows = [results.UsageRow(key=row.key, part=row.part or UNSET, **asdict(row.totals)) for row in report.rows]
    return results.Usage(rows, report.total, sorted(report.unpriced), report.project_labels or UNSET)


def latest_quotas(context: Context) -> list[Quota]:
    with context.database.read() as transaction:
        return quotas.latest(transaction, context.config.home)


def limits_result(latest: list[Quota]) -> results.Limits:
    limits = [
        results.Limit(
            agent=quota.agent,
            window=quotas.window_label(quota),
            window_minutes=quota.minutes,
            used_percent=quota.used_percent,
            resets_at=times.iso(quota.resets_at),
            read_at=results.time(quota.at),
            age_seconds=max(times.now() - quota.at, 0) // 1000,
            expired=quotas.has_reset(quota),
        )
        for quota in latest
    ]
    return results.Limits(limits)
