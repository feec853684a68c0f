"""Sends long text through the user's pager as it is produced."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterable

from moorage.platform import console, programs


def page(texts: Iterable[str], *, enabled: bool, is_live: bool = False) -> None:
    """Print texts. With `is_live`, the next one may be long in coming, so none waits in a buffer."""
    command = _pager_command() if enabled and sys.stdout.isatty() else None
    if command is None:
        for text in texts:
            sys.stdout.write(text)
            if is_live:
                sys.stdout.flush()
        return
    # Flags for less. F: exit at once if the text fits. R: show colours. X: leave the text on the screen.
    flags = os.environ.get("LESS", "-FX") + " -R"
    pager = subprocess.Popen(command, stdin=subprocess.PIPE, env={**os.environ, "LESS": flags}, bufsize=0)
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # let the pager handle Ctrl+C
    try:
        for text in texts:
            if pager.stdin:
                pager.stdin.write(text.encode(sys.stdout.encoding, errors="replace"))
    except OSError as error:
        if not console.is_closed_pipe(error):
            raise
    finally:
        pager.communicate()
        signal.signal(signal.SIGINT, previous_handler)


def _pager_command() -> list[str] | None:
    try:
        command = shlex.split(os.environ.get("PAGER", "less"), posix=os.name == "posix")
    except ValueError:
        return None
    program = programs.find(command[0].strip('"')) if command else None
    return [program, *command[1:]] if program else None
