"""How much of each subscription is used, as the agents themselves last reported. Nothing is estimated."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.capabilities import Quota
from moorage.core import times
from moorage.core.model import Filters
from moorage.platform.files import make_folder, replace_file
from moorage.store import entries, sessions
from moorage.store.database import Transaction
from moorage.store.events import EventReader

_FILE = "quotas.json"  # those that an agent tells only its status line
_SESSIONS, _LINES = 30, 100  # of the newest, that are looked through
_WINDOWS = {300: "5h", 10_080: "weekly"}


def latest(transaction: Transaction, home: Path) -> list[Quota]:
    logged = [quota for agent in AGENTS.values() for quota in _in_transcripts(transaction, agent)]
    return _newest([*_noted(home), *logged])


def note(home: Path, quotas: list[Quota]) -> None:
    """Keep them, unless later ones are kept: an idle session goes on showing what it was last told."""
    if (newest := _newest([*(kept := _noted(home)), *quotas])) != kept:
        make_folder(home)
        replace_file(home / _FILE, [msgspec.json.encode(newest)])


def window(quota: Quota) -> str:
    """Early versions of Codex say 299 minutes for five hours."""
    named = _WINDOWS.get(quota.minutes) or _WINDOWS.get(quota.minutes + 1) or times.duration(quota.minutes * 60_000)
    return f"{quota.name} {named}".lstrip()


def has_reset(quota: Quota) -> bool:
    return (quota.resets_at or quota.at + quota.minutes * 60_000) <= times.now()


def _newest(quotas: Iterable[Quota]) -> list[Quota]:
    """Of each limit, the windows of its last reading: a change of plan can take a window away."""
    last: dict[tuple[str, str], dict[int, Quota]] = {}
    for quota in sorted(quotas, key=lambda quota: quota.at):
        same = {
            minutes: each for minutes, each in last.get((quota.agent, quota.name), {}).items() if each.at == quota.at
        }
        last[quota.agent, quota.name] = same | {quota.minutes: quota}
    return [last[limit][minutes] for limit in sorted(last) for minutes in sorted(last[limit])]


def _noted(home: Path) -> list[Quota]:
    with suppress(OSError, ValueError):
        return msgspec.json.decode((home / _FILE).read_bytes(), type=list[Quota])
    return []


def _in_transcripts(transaction: Transaction, agent: Agent) -> Iterator[Quota]:
    reports = agent.spec.quota
    if reports is None or not reports.in_transcripts:
        return
    reader, newest = EventReader(transaction), 0
    for session in sessions.newest(transaction, Filters(agent=agent.name), everything=True, limit=_SESSIONS):
        if session.updated_at < newest:
            return
        rows = [] if session.pusher else entries.before(transaction, session.key, 2**62, _LINES, bookkeeping=True)
        for row in reversed(rows):
            if row.role == "user" and row.copied:  # what a fork replays has the fork's time, and old readings
                break
            payload = reader.event(agent.name, row).payload if row.at and not row.role else None
            if isinstance(payload, dict) and (found := reports.quotas(payload, row.at or 0)):
                yield from found
                newest = max(newest, found[0].at)
                break
