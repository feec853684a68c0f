"""The two background commands that a run starts for itself, so that no daemon is needed.

`keep` syncs the run's transcripts after a turn. `watch` alerts the user when the agent starts waiting for an answer,
syncs for an agent that has no hooks, and exits with the run. Live runs call both by name, so the names must not change.
"""

import os
import subprocess
import sys
import time
from contextlib import closing, suppress

from moorage import store
from moorage.core.errors import MoorageError
from moorage.platform import config
from moorage.runs import activity, observe, records, tmux, transcript_sync
from moorage.runs.observe import Observed
from moorage.runs.records import Pane, Run
from moorage.runs.supervisor import Busy, Supervisor

_POLL_SECONDS = 0.5
_COMMAND_SECONDS = 30


def sync_run(supervisor: Supervisor, run: Run) -> None:
    """Record which session the run is in now, and sync its transcripts into the store."""
    with suppress(Busy), supervisor.lock_run(run, wait=False) as run:
        run = observe.with_current_session(supervisor, run)
    transcript_sync.sync_transcripts(supervisor, run)


def watch(supervisor: Supervisor, run: Run) -> None:
    """Poll a run until its pane ends, alerting when it waits and syncing between turns if it has no hooks."""
    pane = run.pane
    launcher = activity.launcher_of_run(run)
    was_waiting = False
    synced_times = None
    while pane and pane.is_alive():
        with suppress(MoorageError):
            observed = observe.observe(records.reread(supervisor.database, run.id))
            if observed.activity == "waiting" and not was_waiting:
                _alert(supervisor.config.settings.runs, observed, pane)
            was_waiting = observed.activity == "waiting" or (was_waiting and observed.activity == "unknown")
            sign_times = [sign.at for sign in observed.signs if sign.at]
            if (
                launcher
                and not launcher.hooks
                and observed.activity in activity.BETWEEN_TURNS
                and sign_times != synced_times
            ):
                sync_run(supervisor, observed.run)
                synced_times = sign_times
        time.sleep(_POLL_SECONDS)


def _alert(settings: config.RunSettings, observed: Observed, pane: Pane) -> None:
    if settings.bell:
        with suppress(MoorageError):
            for terminal in tmux.call(pane.socket, ["list-clients", "-F", "#{client_tty}"]).split():
                _ring_bell(terminal)
    if settings.on_waiting:
        details = {
            "NUM": observed.run.num,
            "NAME": observed.run.name,
            "AGENT": observed.run.agent,
            "WHY": observed.signs[0].detail,
        }
        variables = os.environ | {f"MOORAGE_{name}": str(value) for name, value in details.items()}
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(settings.on_waiting, shell=True, env=variables, timeout=_COMMAND_SECONDS, check=False)


def _ring_bell(terminal: str) -> None:
    with suppress(OSError), open(os.open(terminal, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK), "wb", 0) as device:
        device.write(b"\a")


if __name__ == "__main__":
    configuration = config.load()
    with closing(store.connect(configuration.store, create=False)) as database:
        command = {"keep": sync_run, "watch": watch}[sys.argv[1]]
        command(Supervisor(database, configuration), records.reread(database, sys.argv[2]))
