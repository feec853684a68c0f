"""Starting, stopping and probing the user's service through systemd or launchd."""

import os
import re
import subprocess
import time
from pathlib import Path

from moorage.core.text import one_line
from moorage.platform import service_units
from moorage.platform.service_units import LABEL, UNIT

_CALL_SECONDS = 120  # stopping waits for the server to drain


_NOT_LOADED = 113  # launchctl's status for a label that it does not know


class NoAnswer(Exception):
    """The service manager could not be asked, or refused. The message is why."""


def probe() -> tuple[bool, str | None]:
    """Whether it is running, and if not, what the manager says of it."""
    if service_units.is_launchd():
        shown = _call("launchctl", "print", _target(), also=_NOT_LOADED)
        state = re.search(r"^\s*state = (.+)$", shown or "", re.MULTILINE)
        if shown is not None and state is None:
            raise NoAnswer("launchctl named no state")
        return (
            (True, None)
            if state and state[1] == "running"
            else (False, f"launchd: {state[1] if state else 'not loaded'}")
        )
    shown = systemctl("show", "--property=ActiveState,SubState", UNIT)
    states = dict(line.partition("=")[::2] for line in (shown or "").splitlines())
    if "ActiveState" not in states:
        raise NoAnswer("systemctl named no state")
    if states["ActiveState"] in ("active", "reloading", "deactivating"):
        return True, None
    return False, f"systemd: {states['ActiveState']} ({states.get('SubState')})"


def start(file: Path) -> None:
    if service_units.is_launchd():
        stop()
        _call("launchctl", "bootstrap", f"gui/{os.getuid()}", str(file))
    else:
        for arguments in (["daemon-reload"], ["enable", UNIT], ["restart", UNIT]):
            systemctl(*arguments)


def stop() -> None:
    if not service_units.is_launchd():
        systemctl("disable", "--now", UNIT)
    elif _call("launchctl", "print", _target(), also=_NOT_LOADED) is not None:
        _call("launchctl", "bootout", _target())
        deadline = time.monotonic() + _CALL_SECONDS
        while _call("launchctl", "print", _target(), also=_NOT_LOADED) is not None and time.monotonic() < deadline:
            time.sleep(0.1)  # it returns before the program has ended


def _target() -> str:
    return f"gui/{os.getuid()}/{LABEL}"


def systemctl(*arguments: str) -> str | None:
    return _call("systemctl", "--user", *arguments)


def _call(*command: str, also: int | None = None) -> str | None:
    """Its output; None if it exits with the status `also`."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CALL_SECONDS)
    except FileNotFoundError:
        raise NoAnswer(f"`{command[0]}` is not on the PATH") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoAnswer(str(error)) from None
    if done.returncode not in (0, also):
        raise NoAnswer(
            one_line(done.stderr.decode(errors="replace"), 300) or f"`{command[0]}` exited {done.returncode}"
        )
    return None if done.returncode else done.stdout.decode(errors="replace")
