"""The background job that keeps the standby process running. See `cli/standby.py`."""

import subprocess
import sys
from contextlib import suppress

from moorage.platform import systems
from moorage.server.state import ServerState

_RESTART_SECONDS = 5
_FINISH_SECONDS = 2


def run(server: ServerState) -> None:
    """Start the process again if it ends, as it does when Moorage's code has changed."""
    if not (server.has_own_store and systems.HAS_FORK):
        return
    command = [sys.executable, "-P", "-m", "moorage.cli.standby"]
    while not server.stopping.is_set():
        # In a session of its own, Ctrl+C for the server does not end the commands that are under way.
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
        while not server.stopping.wait(_RESTART_SECONDS) and process.poll() is None:
            pass
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_FINISH_SECONDS)  # closing its stdin tells it to end
        if process.returncode:
            return
