"""Keeping a team's copy current, through outages, and taking erasures to every copy."""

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

_SHORTEST_SECONDS = 0.1
_UNPROMPTED_SECONDS = 600  # a new title, or a team's store that was emptied, is not in the feed


class _Stopping(Exception):
    pass


class Pusher:
    def __init__(self, site: ServerState) -> None:
        self._site = site
        self._pushed: object = None  # how things stood at the last push that went through
        self._erasures = 0  # that have reached every copy
        self._unreached: set[str] = set()

    def run(self) -> None:
        site = self._site
        while not site.stopping.wait(
            max(times.parse_duration(site.config().settings.push.every) / 1000, _SHORTEST_SECONDS)
        ):
            try:
                if current := site.sure_config():
                    with suppress(_Stopping):
                        self._round(current)
            except Exception as error:
                log.error("Pushing failed: %s", one_line(str(error)), exc_info=not isinstance(error, MoorageError))

    def _round(self, current: Config) -> None:
        local, settings = self._site.database, current.settings.push
        local.publish_changes()
        with local.read() as transaction:
            end, erasures = feed.end(local, transaction), scrub.serial(transaction)
        if erasures != self._erasures:
            outcomes = [self._note(*each) for each in targets.forward_to_all_teams(local, current)]
            self._erasures = erasures if all(outcomes) else self._erasures
        state = (end, erasures, settings, time.monotonic() // _UNPROMPTED_SECONDS)
        if settings.url and (settings.all or settings.projects) and not current.named_store and state != self._pushed:
            name, choice = (
                targets.url_to_save(settings.url),
                push.PushOptions(user_name(current), settings.selected_projects, settings.redact),
            )
            try:
                with closing(store.connect(settings.url)) as team:
                    push.push(local, team, name, choice, report := push.Report(), self._check_for_stop)
            except MoorageError as error:
                self._note(name, error)
            else:
                self._pushed = state
                self._note(name, report.erased)

    def _check_for_stop(self, done: int, total: int) -> None:
        if self._site.stopping.is_set():
            raise _Stopping

    def _note(self, name: str, outcome: int | MoorageError) -> bool:
        """Each outage is logged once. Returns whether all went well."""
        if isinstance(outcome, MoorageError):
            if name not in self._unreached:
                log.warning("Cannot push to %s, and will keep trying: %s", name, one_line(outcome.message))
            self._unreached.add(name)
            return False
        if name in self._unreached:
            self._unreached.remove(name)
            log.info("Reached %s again.", name)
        if outcome:
            log.info("Erased %d of this store's sessions on %s.", outcome, name)
        return True
