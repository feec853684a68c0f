"""Going through the changes one at a time: plan it, show it, ask, and make it.

Each change is planned only when its turn comes, because several can be in one file.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.integration import Integration
from moorage.agents.base.lazy import load
from moorage.core.errors import MoorageError, Unproven
from moorage.platform import programs, service_units
from moorage.platform.config import Config
from moorage.services.setup import agent_files, service
from moorage.services.setup.changes import MCP_SERVER, PROMPT_HOOK, SERVICE, STATUS_LINE, Change, Plan
from moorage.services.setup.own_command import own_command
from moorage.services.setup.receipts import Receipts, ServiceUnit

# Shows a change, and says whether to make it. None means that it was only shown.
Ask = Callable[[Change], bool | None]


def installed_agents() -> list[Agent]:
    """Return the agents that setup supports, and whose program or folder is on this machine."""
    supported = (agent for agent in AGENTS.values() if agent.spec.integration)
    return [agent for agent in supported if programs.find(agent.program) or os.path.isdir(agent.home())]


def set_up(
    config: Config, agents: Sequence[Agent], ask: Ask, *, with_prompt_hook: bool, with_service: bool
) -> Iterator[Change]:
    """Offer each change, and yield it with its outcome. One that fails does not stop the others."""
    receipts, command = Receipts(config.home), own_command(config)
    receipts.all()  # if they are unreadable, say so once
    for agent in agents:
        integration: Integration = load(agent.spec.integration or Integration)(agent)
        additions = {
            MCP_SERVER: integration.mcp_server([*command, "mcp"]),
            STATUS_LINE: integration.status_line([*command, "statusline"]),
        }
        if with_prompt_hook:
            additions[PROMPT_HOOK] = integration.prompt_hook([*command, "recall", "--agent", agent.name])
        for part, addition in additions.items():
            if addition:
                change = Change(agent.name, part, str(addition.file))
                yield _carry_out(change, partial(agent_files.plan_adding, receipts, addition), ask)
    if with_service:
        change = Change(None, SERVICE, str(service_units.unit_file()))
        yield _carry_out(change, partial(service.plan_installing, receipts, config), ask)


def undo(config: Config, ask: Ask, is_wanted: Callable[[Change], bool], *, is_dry_run: bool) -> Iterator[Change]:
    """Offer to take back what setup has added, newest first, so that a file that it made is empty at the end."""
    receipts = Receipts(config.home)
    for receipt in reversed(receipts.all()):
        change = Change(receipt.agent, receipt.part, str(receipt.added.file))
        if not is_wanted(change):
            continue
        if isinstance(receipt.added, ServiceUnit):
            _carry_out(change, partial(service.plan_removing, receipts, receipt), ask)
        else:
            _carry_out(change, partial(agent_files.plan_removing, receipts, receipt, receipt.added), ask)
        if change.outcome == "unchanged" and not is_dry_run:
            receipts.replace(receipt, None)
        yield change


def _carry_out(change: Change, plan: Plan, ask: Ask) -> Change:
    try:
        action = plan(change)
    except MoorageError as error:
        return _failed(change, error)
    if action is None or (is_agreed := ask(change)) is None:
        return change
    if not is_agreed:
        change.outcome, change.note = "declined", None
        return change
    try:
        action()
    except MoorageError as error:
        return _failed(change, error)
    change.outcome = "done"
    return change


def _failed(change: Change, error: MoorageError) -> Change:
    change.outcome = "unknown" if isinstance(error, Unproven) else "refused"
    change.note = str(error)
    return change
