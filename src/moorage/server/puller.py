"""Syncing the configured hosts, on a timer."""

from moorage.core import times
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.ingest.ssh import pull
from moorage.ingest.ssh.shell import Shell
from moorage.render import formatting
from moorage.server.state import ServerState, log

_FIRST_SECONDS, _SHORTEST_SECONDS = 1.0, 0.1


class Puller:
    def __init__(self, site: ServerState) -> None:
        self._site = site
        self._shell: Shell | None = None
        self._stale: set[str] = set()

    def run(self) -> None:
        site, pause = self._site, _FIRST_SECONDS
        while not site.stopping.wait(pause):
            settings = site.config().settings.sync
            pause = max(times.parse_duration(settings.every) / 1000, _SHORTEST_SECONDS)
            for host in settings.hosts:
                try:
                    if site.captures() and not site.stopping.is_set():
                        self._pull(settings.ssh, host)
                except Exception as error:
                    log.error(
                        "Syncing %s failed: %s",
                        one_line(host),
                        one_line(str(error)),
                        exc_info=not isinstance(error, MoorageError),
                    )

    def stop(self) -> None:
        if self._shell:
            self._shell.disconnect()

    def _pull(self, ssh: tuple[str, ...], name: str) -> None:
        _, host = pull.pull(self._site.database, ssh, name, on_connect=self._hold)
        self._site.changed.set()
        if host.failure and name not in self._stale:
            log.warning("%s", formatting.staleness(host))
        self._stale = self._stale | {name} if host.failure else self._stale - {name}

    def _hold(self, shell: Shell) -> None:
        self._shell = shell
        if self._site.stopping.is_set():
            shell.disconnect()
