"""Reporting how much of each subscription's quota is used."""

from moorage.agents.base.capabilities import Quota
from moorage.core import times
from moorage.query import quotas
from moorage.services import results
from moorage.services.context import Context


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
