"""The `moorage agents` command."""

import click

from moorage.cli import common, terminal
from moorage.cli.terminal import Column
from moorage.render.terminal_layout import DIM
from moorage.services import results
from moorage.services.agents import list_agents

_COLUMNS = (
    Column("AGENT"),
    Column("SESSIONS", right=True),
    Column("ALSO WORKS"),
    Column("FOUND IN", style=DIM, shrinks=True, paths=True),
)
_SHOWN_FEATURES = ("restore", "resume", "handoff-to", "runs")


@click.command("agents")
@common.reading_options
@common.json_option
def agents_command(as_json: bool) -> None:
    """List the agents that Moorage reads, and say which of them are on this machine.

    Every agent's sessions can be shown, searched, priced, erased and handed off to another agent. The list says what
    else works for each. With --json, it also has every place that Moorage looks in.
    """
    with common.open_store(common.load_config()) as database:
        listed = list_agents(database)
    if as_json:
        return terminal.print_json(listed)
    agents = sorted(listed.agents, key=lambda agent: (-agent.sessions, not agent.found))
    return terminal.say(*terminal.table(_COLUMNS, list(map(_row, agents))))


def _row(agent: results.Agent) -> list[str]:
    features = ", ".join(feature for feature in _SHOWN_FEATURES if feature in agent.features)
    if agent.paths:
        others = len(agent.paths) - 1
        where = terminal.home_relative(agent.paths[0]) + (f" and {others} more" if others else "")
    else:
        where = "not found" if "follow" in agent.features else "use `moorage sync FILE.zip`"
    return [agent.name, f"{agent.sessions:,}", features, where]
