"""Which version of each agent's parser has read its stored sessions, and how far a newer one has got."""

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.store.database import Transaction

# Raise this when code that all agents share gets more out of the same bytes. It adds to each agent's own version.
SHARED_VERSION = 1
OTHERS = ""  # stands for the sessions that no known agent wrote, such as the library's
_COLUMNS = ("agent", "version", "target", "reached")


class Progress(Struct):
    version: int = 0  # the version that has parsed every session
    target: int = 0  # a newer version that has started
    reached: int = 0  # the key of the last session that `target` has read


def current() -> dict[str, int]:
    """Return the versions that this installation has."""
    versions = {name: SHARED_VERSION + agent.spec.parser_version for name, agent in AGENTS.items()}
    return {OTHERS: SHARED_VERSION, **versions}


def group_of(agent: str) -> str:
    return agent if agent in AGENTS else OTHERS


def stored(transaction: Transaction) -> dict[str, Progress]:
    rows = transaction.rows("SELECT agent, version, target, reached FROM parser_versions")
    return {agent: Progress(version, target, reached) for agent, version, target, reached in rows}


def stored_version(transaction: Transaction, agent: str) -> int:
    return int(transaction.value("SELECT version FROM parser_versions WHERE agent = ?", group_of(agent)) or 0)


def is_current(transaction: Transaction, agent: str) -> bool:
    return stored_version(transaction, agent) == current()[group_of(agent)]


def outdated(transaction: Transaction) -> dict[str, int]:
    """Return the agents whose sessions have to be parsed again, each with the key after which to continue."""
    progress, starts = stored(transaction), {}
    for agent, version in current().items():
        done = progress.get(agent, Progress())
        if done.version < version:
            starts[agent] = done.reached if done.target == version else 0
    return starts


def save_progress(transaction: Transaction, starts: dict[str, int], reached: int) -> None:
    """Note that the sessions of these agents have been parsed again, up to the one with that key."""
    versions = current()
    rows = [(agent, 0, versions[agent], max(start, reached)) for agent, start in starts.items()]
    update = "ON CONFLICT (agent) DO UPDATE SET target = excluded.target, reached = excluded.reached"
    transaction.insert("parser_versions", _COLUMNS, rows, update)


def mark_current(transaction: Transaction, agents: list[str]) -> None:
    versions = current()
    transaction.execute("DELETE FROM parser_versions WHERE agent = ANY(?)", agents)
    transaction.insert("parser_versions", _COLUMNS, [(agent, versions[agent], versions[agent], 0) for agent in agents])
