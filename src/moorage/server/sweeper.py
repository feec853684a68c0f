"""The background job that sweeps runs and applies the retention limits on a timer."""

import threading

from moorage.core import times
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.platform.config import Config
from moorage.runs.supervisor import Supervisor
from moorage.runs.sweep import sweep
from moorage.server.state import ServerState, log
from moorage.services.erase import retention
from moorage.store import feed_limit, scrub

_FIRST_DELAY_SECONDS = 60.0
_MIN_INTERVAL_SECONDS = 0.1


def run(server: ServerState, *, enabled: bool) -> None:
    max_wait = _FIRST_DELAY_SECONDS
    while not server.stopping.wait(min(_interval(server), max_wait)):
        max_wait = threading.TIMEOUT_MAX
        config = server.config_if_readable()
        try:
            scrub.catch_up(server.database)
            feed_limit.prune(server.database)
            if enabled and config and config.settings.server.sweep:
                _sweep(server, config)
        except Exception as error:
            log.error(
                "The sweep failed: %s", one_line(str(error)), exc_info=not isinstance(error, MoorageError | OSError)
            )
        while server.database.notes:
            log.warning("%s", server.database.notes.pop())


def _interval(server: ServerState) -> float:
    return max(times.parse_duration(server.config().settings.server.sweep_every) / 1000, _MIN_INTERVAL_SECONDS)


def _sweep(server: ServerState, config: Config) -> None:
    report = sweep(Supervisor(server.database, config))
    for action, affected in (
        ("evicted runs", report.evicted),
        ("decommissioned runs", report.decommissioned),
        ("removed worktrees", report.removed_worktrees),
        ("removed merged branches", report.removed_branches),
    ):
        if affected:
            log.info("The sweep %s: %s", action, one_line(", ".join(map(str, affected))))
    if server.is_capturing() and not server.is_caught_up:  # a session that is in use could still look old
        return
    erased = retention.apply(server.database, retention.Limits.of(config)).erased
    if erased.sessions:
        server.changed.set()
        log.info("Retention erased %s", erased)
