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

_FILE = "quotas.json"  # readings that an agent gives only to its status line
_SESSIONS_SEARCHED = 30  # the newest of each agent
_ENTRIES_SEARCHED = 100  # the last of each session
_WINDOWS = {300: "5h", 10_080: "weekly"}


def latest(transaction: Transaction, home: Path) -> list[Quota]:
    """Return the newest reading of each quota, from transcripts and from status lines."""
    logged = [quota for agent in AGENTS.values() for quota in _in_transcripts(transaction, agent)]
    return _newest([*_load_saved(home), *logged])


def save_readings(home: Path, quotas: list[Quota]) -> None:
    """Save readings, unless later ones are saved already: an idle session continues to show its last reading."""
    saved = _load_saved(home)
    newest = _newest([*saved, *quotas])
    if newest != saved:
        make_folder(home)
        replace_file(home / _FILE, [msgspec.json.encode(newest)])


def window_label(quota: Quota) -> str:
    """Return the name of a quota's window. Early versions of Codex report five hours as 299 minutes."""
    length = _WINDOWS.get(quota.minutes) or _WINDOWS.get(quota.minutes + 1) or times.duration(quota.minutes * 60_000)
    return f"{quota.name} {length}".lstrip()


def has_reset(quota: Quota) -> bool:
    return (quota.resets_at or quota.at + quota.minutes * 60_000) <= times.now()


def _newest(quotas: Iterable[Quota]) -> list[Quota]:
    """Return only the windows of each limit's last reading, since a change of plan can remove a window."""
    last: dict[tuple[str, str], dict[int, Quota]] = {}
    for quota in sorted(quotas, key=lambda quota: quota.at):
        same = {
            minutes: other for minutes, other in last.get((quota.agent, quota.name), {}).items() if other.at == quota.at
        }
        last[quota.agent, quota.name] = same | {quota.minutes: quota}
    return [last[limit][minutes] for limit in sorted(last) for minutes in sorted(last[limit])]


def _load_saved(home: Path) -> list[Quota]:
    with suppress(OSError, ValueError):
        return msgspec.json.decode((home / _FILE).read_bytes(), type=list[Quota])
    return []


def _in_transcripts(transaction: Transaction, agent: Agent) -> Iterator[Quota]:
    """Yield the last readings in an agent's newest sessions."""
    reports = agent.spec.quota
    if reports is None or not reports.in_transcripts:
        return
    reader = EventReader(transaction)
    newest = 0
    for session in sessions.newest(transaction, Filters(agent=agent.name), everything=True, limit=_SESSIONS_SEARCHED):
        if session.updated_at < newest:
            return
        rows = (
            []
            if session.pusher
            else entries.before(transaction, session.key, 2**62, _ENTRIES_SEARCHED, bookkeeping=True)
        )
        for row in reversed(rows):
            if row.role == "user" and row.copied:  # what a fork replays has the fork's time, and old readings
                break
            payload = reader.event(agent.name, row).payload if row.at and not row.role else None
            readings = reports.quotas(payload, row.at or 0) if isinstance(payload, dict) else None
            if readings:
                yield from readings
                newest = max(newest, readings[0].at)
                break
