"""Getting the user's attention, with a notification on the desktop or a terminal's bell."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

from moorage.platform.systems import NeedsWsl

_SECONDS = 5
_APPLE_SCRIPT = ("on run arguments", 'display notification (item 1 of arguments) with title "Moorage"', "end run")


def show(message: str) -> None:
    if sys.platform == "win32":  # where only an application that is registered with the system can show one
        return
    if sys.platform == "darwin":
        command = ["osascript", *(part for line in _APPLE_SCRIPT for part in ("-e", line)), message]
    else:
        from html import escape

        command = ["notify-send", "--", "Moorage", escape(message, quote=False)]  # it reads markup
    if shutil.which(command[0]):
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False)


def ring_bell(terminal: str) -> None:
    """Ring the bell of the terminal with that device path, if it can be opened."""
    if sys.platform == "win32":
        raise NeedsWsl
    with suppress(OSError), open(os.open(terminal, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK), "wb", 0) as device:
        device.write(b"\a")
