"""Showing a notification on the desktop, if there is one."""

import shutil
import subprocess
import sys
from contextlib import suppress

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
