"""The background job that syncs the configured SSH hosts on a timer."""

from moorage.core import times
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.ingest.ssh import pull
from moorage.ingest.ssh.shell import Shell
from moorage.render import formatting
from moorage.server.state import ServerState, log

_FIRST_DELAY_SECONDS = 1.0
_MIN_INTERVAL_SECONDS = 0.1


class Puller:
    def __init__(self, server: ServerState) -> None:
        self._server = server
        self._shell: Shell | None = None
        self._stale_hosts: set[str] = set()

    def run(self) -> None:
        server = self._server
        pause = _FIRST_DELAY_SECONDS
        while not server.stopping.wait(pause):
            settings = server.config().settings.sync
            pause = max(times.parse_duration(settings.every) / 1000, _MIN_INTERVAL_SECONDS)
            for host in settings.hosts:
                try:
                    if server.is_capturing() and not server.stopping.is_set():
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
        _, host = pull.pull(self._server.database, ssh, name, on_connect=self._remember_shell)
        self._server.changed.set()
        if host.failure and name not in self._stale_hosts:
            log.warning("%s", formatting.staleness(host))
        self._stale_hosts = self._stale_hosts | {name} if host.failure else self._stale_hosts - {name}

    def _remember_shell(self, shell: Shell) -> None:
        """Remember the open connection, so that `stop` can interrupt it."""
        self._shell = shell
        if self._server.stopping.is_set():
            shell.disconnect()
