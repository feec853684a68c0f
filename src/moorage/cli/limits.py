import click

from moorage.agents import AGENTS
from moorage.agents.base.capabilities import Quota
from moorage.cli import common, terminal
from moorage.cli.terminal import DIM, Column
from moorage.core import times
from moorage.query import quotas
from moorage.render import formatting
from moorage.services import usage
from moorage.services.context import Context

_COLUMNS = (Column("AGENT"), Column("WINDOW"), Column("USED", right=True), Column("RESETS"), Column("READ", style=DIM))


@click.command()
@common.reading_options
@common.json_option
def limits(as_json: bool) -> None:
    """Show how much of each subscription's quota is used, as its agent last reported. Nothing is estimated."""
    chosen = common.settings()
    with common.opened(chosen) as database:
        found = usage.latest_quotas(Context.of(database, chosen))
    if as_json:
        return terminal.emit(usage.limits_result(found))
    terminal.say(*terminal.table(_COLUMNS, list(map(_row, found))) if found else ["No agent has reported its quota."])
    for name, agent in AGENTS.items():
        if agent.spec.quota and all(quota.agent != name for quota in found):
            terminal.note(agent.spec.quota.hint)
    return None


def _row(quota: Quota) -> list[str]:
    used, resets = f"{quota.used_percent:.0f}%", "not told"
    if quotas.has_reset(quota):
        used, resets = "unknown", f"has reset since it was at {used}"
    elif quota.resets_at:
        resets = f"{formatting.local_time(quota.resets_at)} (in {times.duration(quota.resets_at - times.now())})"
    age = formatting.age(quota.at)
    return [
        formatting.agent_label(quota.agent),
        quotas.window(quota),
        used,
        resets,
        age if age == "now" else f"{age} ago",
    ]
