"""The background job that pushes to a team's store, retries through outages, and sends erasures to every copy."""

import time
from contextlib import closing, suppress

from moorage import store
from moorage.core import times
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.platform.config import Config, user_name
from moorage.server.state import ServerState, log
from moorage.services.push import push, targets
from moorage.store import feed, scrub

_MIN_INTERVAL_SECONDS = 0.1
_FORCED_PUSH_SECONDS = 600  # the feed does not show a new title, or that the team's store was emptied


class _Stopping(Exception):
    """Raised to abandon a push when the server is stopping."""


class Pusher:
    def __init__(self, server: ServerState) -> None:
        self._server = server
        self._pushed_state: object = None  # the state at the last successful push
        self._erasure_serial = 0  # the serial of the last erasure that reached every copy
        self._unreachable: set[str] = set()

    def run(self) -> None:
        server = self._server
        while not server.stopping.wait(self._interval()):
            try:
                if config := server.config_if_readable():
                    with suppress(_Stopping):
                        self._push_once(config)
            except Exception as error:
                log.error("Pushing failed: %s", one_line(str(error)), exc_info=not isinstance(error, MoorageError))

    def _interval(self) -> float:
        return max(times.parse_duration(self._server.config().settings.push.every) / 1000, _MIN_INTERVAL_SECONDS)

    def _push_once(self, config: Config) -> None:
        local = self._server.database
        settings = config.settings.push
        local.publish_changes()
        with local.read() as transaction:
            end, erasure_serial = feed.end(local, transaction), scrub.serial(transaction)
        if erasure_serial != self._erasure_serial:
            outcomes = [
                self._log_outcome(name, outcome) for name, outcome in targets.forward_to_all_teams(local, config)
            ]
            if all(outcomes):
                self._erasure_serial = erasure_serial
        state = (end, erasure_serial, settings, time.monotonic() // _FORCED_PUSH_SECONDS)
        if (
            settings.url
            and (settings.all or settings.projects)
            and not config.named_store
            and state != self._pushed_state
        ):
            name = targets.url_to_save(settings.url)
            choice = push.PushOptions(user_name(config), settings.selected_projects, settings.redact)
            report = push.Report()
            try:
                with closing(store.connect(settings.url)) as team:
                    push.push(local, team, name, choice, report, self._check_for_stop)
            except MoorageError as error:
                self._log_outcome(name, error)
            else:
                self._pushed_state = state
                self._log_outcome(name, report.erased)

    def _check_for_stop(self, done: int, total: int) -> None:
        if self._server.stopping.is_set():
            raise _Stopping

    def _log_outcome(self, name: str, outcome: int | MoorageError) -> bool:
        """Log the outcome for one target, and return whether it succeeded. An outage is logged only once."""
        if isinstance(outcome, MoorageError):
            if name not in self._unreachable:
                log.warning("Cannot push to %s, and will keep trying: %s", name, one_line(outcome.message))
            self._unreachable.add(name)
            return False
        if name in self._unreachable:
            self._unreachable.remove(name)
            log.info("Reached %s again.", name)
        if outcome:
            log.info("Erased %d of this store's sessions on %s.", outcome, name)
        return True
