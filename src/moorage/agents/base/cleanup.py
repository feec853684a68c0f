"""Finding out when an agent will delete its own transcripts."""

import os

from moorage.agents.base.agent import Agent
from moorage.formats.documents import read_settings


def cleanup_days(agent: Agent) -> int | None:
    """Return the days after which the agent deletes an unused transcript.

    Return None if it never does, or if it has no transcript folder on this machine.
    """
    cleanup = agent.spec.cleanup
    if cleanup is None or not any(map(os.path.isdir, agent.folders())):
        return None
    days = cleanup.days(read_settings(agent.home() / "settings.json"))
    return cleanup.default_days if days == 0 else days
