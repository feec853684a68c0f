"""The two helpers that a run starts for itself, so that no daemon is needed.

`keep` syncs its transcript after a turn. `watch` tells the user when it starts waiting, stands in for the hooks of an
agent that takes none, and ends with the run.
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


def keep(supervisor: Supervisor, run: Run) -> None:
    with suppress(Busy), supervisor.holding(run, wait=False) as run:
        run = observe.with_current_session(supervisor, run)
    transcript_sync.sync_transcripts(supervisor, run)


def watch(supervisor: Supervisor, run: Run) -> None:
    pane, was_waiting = run.pane, False
    launcher, kept = activity.launcher_of_run(run), None
    while pane and pane.is_alive():
        with suppress(MoorageError):
            now = observe.observe(records.reread(supervisor.database, run.id))
            if now.activity == "waiting" and not was_waiting:
                _alert(supervisor.config.settings.runs, now, pane)
            was_waiting = now.activity == "waiting" or (was_waiting and now.activity == "unknown")
            written = [sign.at for sign in now.signs if sign.at]
            if launcher and not launcher.hooks and now.activity in activity.BETWEEN_TURNS and written != kept:
                keep(supervisor, now.run)
                kept = written
        time.sleep(_POLL_SECONDS)


def _alert(settings: config.RunSettings, now: Observed, pane: Pane) -> None:
    if settings.bell:
        with suppress(MoorageError):
            for terminal in tmux.call(pane.socket, ["list-clients", "-F", "#{client_tty}"]).split():
                _ring(terminal)
    if settings.on_waiting:
        told = {"NUM": now.run.num, "NAME": now.run.name, "AGENT": now.run.agent, "WHY": now.signs[0].detail}
        variables = os.environ | {f"MOORAGE_{name}": str(value) for name, value in told.items()}
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(settings.on_waiting, shell=True, env=variables, timeout=_COMMAND_SECONDS, check=False)


def _ring(terminal: str) -> None:
    with suppress(OSError), open(os.open(terminal, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK), "wb", 0) as device:
        device.write(b"\a")


if __name__ == "__main__":
    chosen = config.load()
    with closing(store.connect(chosen.store, create=False)) as database:
        {"keep": keep, "watch": watch}[sys.argv[1]](Supervisor(database, chosen), records.reread(database, sys.argv[2]))
