"""Sends long text through the user's pager as it is produced."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress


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
        with suppress(BrokenPipeError):
            for text in texts:
                if pager.stdin:
                    pager.stdin.write(text.encode(sys.stdout.encoding, errors="replace"))
    finally:
        pager.communicate()
        signal.signal(signal.SIGINT, previous_handler)


def _pager_command() -> list[str] | None:
    try:
        command = shlex.split(os.environ.get("PAGER", "less"))
    except ValueError:
        return None
    return command if command and shutil.which(command[0]) else None
