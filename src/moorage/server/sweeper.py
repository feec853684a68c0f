"""The sweep and retention, on a timer."""

import threading

from moorage.core import times
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.platform.config import Config
from moorage.runs.supervisor import Supervisor
from moorage.runs.sweep import sweep
from moorage.server.state import ServerState, log
from moorage.services.erase import retention
from moorage.store import scrub

_FIRST_SECONDS = 60.0
_SHORTEST_SECONDS = 0.1


def run(site: ServerState, *, enabled: bool) -> None:
    longest = _FIRST_SECONDS
    while not site.stopping.wait(min(_interval(site), longest)):
        longest, current = threading.TIMEOUT_MAX, site.sure_config()
        try:
            scrub.catch_up(site.database)
            if enabled and current and current.settings.server.sweep:
                _sweep(site, current)
        except Exception as error:
            log.error(
                "The sweep failed: %s", one_line(str(error)), exc_info=not isinstance(error, MoorageError | OSError)
            )
        while site.database.notes:
            log.warning("%s", site.database.notes.pop())


def _interval(site: ServerState) -> float:
    return max(times.parse_duration(site.config().settings.server.sweep_every) / 1000, _SHORTEST_SECONDS)


def _sweep(site: ServerState, current: Config) -> None:
    report = sweep(Supervisor(site.database, current))
    for what, found in (
        ("evicted runs", report.evicted),
        ("decommissioned runs", report.decommissioned),
        ("removed worktrees", report.removed_worktrees),
    ):
        if found:
            log.info("The sweep %s: %s", what, one_line(", ".join(map(str, found))))
    if site.captures() and not site.is_caught_up:  # a session that is in use could still look old
        return
    erased = retention.apply(site.database, retention.Limits.of(current)).erased
    if erased.sessions:
        site.changed.set()
        log.info("Retention erased %s", erased)
