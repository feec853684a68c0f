"""The `moorage limits` command."""

import click

from moorage.agents import AGENTS
from moorage.agents.base.capabilities import Quota
from moorage.cli import common, terminal
from moorage.cli.terminal import Column
from moorage.core import times
from moorage.query import quotas
from moorage.render import formatting
from moorage.render.terminal_layout import DIM
from moorage.services import limits
from moorage.services.context import Context

_COLUMNS = (Column("AGENT"), Column("WINDOW"), Column("USED", right=True), Column("RESETS"), Column("READ", style=DIM))


@click.command("limits")
@click.option("--explain", is_flag=True, help="Also show which sessions used the current five-hour and weekly windows.")
@common.reading_options
@common.json_option
def limits_command(explain: bool, as_json: bool) -> None:
    """Show how much of each subscription's quota is used.

    The figures are the ones that each agent last reported. Moorage does not estimate them.
    """
    config = common.load_config()
    with common.open_store(config) as database:
        context = Context.of(database, config)
        latest = limits.latest_quotas(context)
        if explain:
            from moorage.cli.explain_views import print_windows
            from moorage.query.session_names import short_ids
            from moorage.services.explain import explain_windows

            windows = explain_windows(context, latest)
            with database.read() as transaction:
                abbreviations = short_ids(transaction)
    if as_json:
        result = limits.limits_result(latest)
        return terminal.print_json({"limits": result.limits, "windows": windows} if explain else result)
    if latest:
        terminal.say(*terminal.table(_COLUMNS, list(map(_row, latest))))
    else:
        terminal.say("No agent has reported its quota.")
    if explain:
        print_windows(windows, abbreviations)
    for name, agent in AGENTS.items():
        if agent.spec.quota and all(quota.agent != name for quota in latest):
            terminal.note(agent.spec.quota.hint)
    return None


def _row(quota: Quota) -> list[str]:
    used = f"{quota.used_percent:.0f}%"
    resets = "not told"
    if quotas.has_reset(quota):
        resets = f"has reset since it was at {used}"
        used = "unknown"
    elif quota.resets_at:
        resets = f"{formatting.local_time(quota.resets_at)} (in {times.duration(quota.resets_at - times.now())})"
    age = formatting.age(quota.at)
    return [
        formatting.agent_label(quota.agent),
        quotas.window_label(quota),
        used,
        resets,
        age if age == "now" else f"{age} ago",
    ]
