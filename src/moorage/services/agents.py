"""Listing the agents that Moorage knows, and what it has of each."""

import os

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.core.model import Filters
from moorage.platform import systems
from moorage.services import results
from moorage.store import sessions
from moorage.store.database import Database


def list_agents(database: Database) -> results.Agents:
    with database.read() as transaction:
        counts = {name: sessions.count(transaction, Filters(agent=name), everything=True) for name in AGENTS}
    listed = []
    for name, agent in AGENTS.items():
        searched = list(dict.fromkeys(str(path) for source in agent.spec.sources for path in agent.paths(source)))
        found = [path for path in searched if os.path.exists(path)]
        listed.append(results.Agent(name, agent.label, bool(found), found, searched, counts[name], _features(agent)))
    return results.Agents(listed)


def _features(agent: Agent) -> list[str]:
    spec = agent.spec
    optional = {
        "follow": spec.home,
        "restore": spec.restore,
        "resume": spec.resume,
        "handoff-to": spec.writer,
        "runs": spec.launcher and systems.HAS_TMUX,
        "setup": spec.integration,
        "limits": spec.quota,
    }
    return ["sync", "search", "cost", "erase", "handoff-from", *(name for name, needed in optional.items() if needed)]
