"""Comparing spend with the budgets in the settings, and telling the user once when one is crossed."""

import os
import time
from contextlib import suppress
from typing import Literal

from moorage.core.model import Filters, Totals
from moorage.core.text import one_line
from moorage.formats.values import digest
from moorage.platform.config import Config
from moorage.platform.files import make_folder
from moorage.query import cost
from moorage.query.filters import FilterText, resolve
from moorage.render import formatting
from moorage.services import results
from moorage.services.context import Context

_PERIODS = {"daily": "today", "weekly": "this week", "monthly": "this month"}
_MARKERS = "budgets-crossed"  # a folder with an empty file for each crossing that has been announced
_MARKER_SECONDS = 40 * 86_400


def current(context: Context) -> list[results.Budget]:
    """Return each budget with what has been spent in its current day, week or month."""
    settings = context.config.settings.budget
    scopes = [(None, settings), *settings.projects.items()]
    limits = [(name, period, getattr(budget, period)) for name, budget in scopes for period in _PERIODS]
    budgets = []
    for project, period, dollars in (limit for limit in limits if limit[2]):
        with context.database.read() as transaction:
            when = _PERIODS[period]
            filters = resolve(transaction, FilterText(project=project, since=when, until=when))
            spent = cost.report(transaction, context.prices, "model", filters).total
        budgets.append(_budget(period, project, round(dollars * 10**6), spent, filters))
    return budgets


def _budget(period: str, project: str | None, limit: int, spent: Totals, filters: Filters) -> results.Budget:
    is_unknown = spent.unpriced_tokens or spent.uncounted_calls or filters.projects == ()
    state: Literal["under", "over", "unknown"] = "under"
    if spent.cost_micros > limit:
        state = "over"
    elif is_unknown or spent.cost_micros + spent.estimated_cost_micros > limit:
        state = "unknown"
    name = f"{one_line(project, 40)} {period}" if project else period
    figures = f"{formatting.dollars(spent)} of {formatting.dollars(Totals(cost_micros=limit)).removesuffix('.00')}"
    description = f"{name} {'names no project' if filters.projects == () else figures}"
    since, until = results.time(filters.since or 0), results.time(filters.until or 0)
    return results.Budget(period, project, since, until, limit, spent, state, description)


def announce_crossings(config: Config, budgets: list[results.Budget]) -> list[str]:
    """Notify the user of each budget that is over for the first time in its period, and return those messages."""
    messages = []
    for budget in budgets:
        if budget.state == "over" and _claim(config, budget):
            messages.append(f"Over budget: {budget.description}.")
            _notify(config, budget, messages[-1])
    return messages


def _claim(config: Config, budget: results.Budget) -> bool:
    """Tell whether this process is the first to see a crossing. A raised limit can be crossed again."""
    folder = config.home / _MARKERS
    name = digest(f"{config.absolute_store} {budget.period} {budget.project} {budget.since} {budget.limit_micros}")
    try:
        make_folder(folder)
        (folder / f"{name + 2**63:016x}").touch(0o600, exist_ok=False)
    except OSError:  # without a marker, every later check would announce it again
        return False
    for marker in folder.iterdir():
        with suppress(OSError):
            if marker.stat().st_mtime < time.time() - _MARKER_SECONDS:
                marker.unlink()
    return True


def _notify(config: Config, budget: results.Budget, message: str) -> None:
    import subprocess

    from moorage.platform import notifications

    command = config.settings.budget.on_crossed
    if not command:
        return notifications.show(message)
    details = {
        "MESSAGE": message,
        "PERIOD": budget.period,
        "PROJECT": budget.project or "",
        "LIMIT": f"{budget.limit_micros / 10**6:.2f}",
        "SPENT": f"{budget.spent.cost_micros / 10**6:.2f}",
    }
    variables = os.environ | {f"MOORAGE_BUDGET_{name}": value for name, value in details.items()}
    variables["NoDefaultCurrentDirectoryInExePath"] = "1"  # or Windows would run a program of the current folder
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        quiet = subprocess.DEVNULL  # its output would end up in a status line or in JSON
        subprocess.run(
            command, shell=True, env=variables, stdin=quiet, stdout=quiet, stderr=quiet, timeout=10, check=False
        )
    return None
