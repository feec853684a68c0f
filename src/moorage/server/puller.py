"""The background job that syncs the configured SSH hosts and other home folders on a timer."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from moorage.core import times
from moorage.core.errors import MoorageError, NotFound
from moorage.core.text import one_line
from moorage.ingest.other_homes import sync_home
from moorage.ingest.progress import WaitLimit
from moorage.ingest.ssh import pull
from moorage.ingest.ssh.shell import Shell
from moorage.render import formatting
from moorage.server.state import ServerState, log
from moorage.store.database import JobLocked

_FIRST_DELAY_SECONDS = 1.0
_MIN_INTERVAL_SECONDS = 0.1


class _Stopped(Exception):
    """The server is stopping, or capture has been turned off."""


class _UntilStopped(WaitLimit):
    def __init__(self, server: ServerState) -> None:
        super().__init__()
        self._server = server

    def reading(self, done: int, total: int) -> None:
        if self._server.stopping.is_set() or not self._server.is_capturing():
            raise _Stopped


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
                self._try(host, partial(self._pull, settings.ssh, host))
            for home in settings.homes:
                self._try(home, partial(self._sync_home, home))

    def _try(self, name: str, sync: Callable[[], None]) -> None:
        try:
            if self._server.is_capturing() and not self._server.stopping.is_set():
                sync()
        except Exception as error:
            is_a_fault = not isinstance(error, MoorageError)
            log.error("Syncing %s failed: %s", one_line(name), one_line(str(error)), exc_info=is_a_fault)

    def _sync_home(self, home: str) -> None:
        with suppress(JobLocked, NotFound, _Stopped):  # WSL may be shut down. The next round tries again
            report = sync_home(
                self._server.database, self._server.config().path(home), progress=_UntilStopped(self._server)
            )
            self._server.changed.set()
            for problem in report.problems:
                log.warning("%s", one_line(str(problem)))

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
