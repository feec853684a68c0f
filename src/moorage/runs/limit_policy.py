"""What a run is to do when it meets a usage limit: nothing, wait for the reset, or go on in another agent."""

import shlex

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.launcher import launcher_of
from moorage.core.errors import InvalidInput
from moorage.core.text import one_line
from moorage.platform.config import RunSettings
from moorage.runs.records import Run

WAIT, NOTHING = "wait", "none"


def of_run(run: Run, settings: RunSettings) -> str | None:
    """Return the policy for the run's next launch, or None if there is nothing to do."""
    policy = run.on_limit or settings.on_limit
    if policy == NOTHING or run.agent not in AGENTS or not launcher_of(AGENTS[run.agent]).reports_limits:
        return None
    return policy if policy == WAIT or successor(policy)[0].name != run.agent else None


def successor(policy: str) -> tuple[Agent, list[str]]:
    """Return the agent that a policy names, and its flags."""
    try:
        name, *flags = shlex.split(policy)
    except ValueError:
        name, flags = policy, []
    if name in AGENTS and AGENTS[name].spec.launcher and AGENTS[name].spec.writer:
        return AGENTS[name], flags
    names = [name for name, agent in AGENTS.items() if agent.spec.launcher and agent.spec.writer]
    hint = f"For --on-limit and runs.on_limit, choose {WAIT}, {NOTHING}, or one of {', '.join(names)}."
    raise InvalidInput(f"{one_line(policy, 60)!r} is nothing that a run can do at a usage limit", hint=hint)
