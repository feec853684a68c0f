"""Start, stop and probe the service through systemd, launchd, or the programs that Windows starts at login."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from moorage.core.text import one_line
from moorage.platform import service_units
from moorage.platform.service_units import LABEL, UNIT

if sys.platform == "win32":
    from moorage.platform import windows_service as windows

_CALL_SECONDS = 120  # stopping waits for the server to drain
_NOT_LOADED = 113  # launchctl's status for a label that it does not know


class ServiceManagerError(Exception):
    """The service manager could not be reached, or refused. The message says why."""


def probe() -> tuple[bool, str | None]:
    """Return whether the service is running and, if it is not, the state that the manager reports."""
    if sys.platform == "win32":
        with _as_manager_errors():
            return windows.is_running(), None
    if service_units.is_launchd():
        output = _call("launchctl", "print", _target(), absent_status=_NOT_LOADED)
        state = re.search(r"^\s*state = (.+)$", output or "", re.MULTILINE)
        if output is not None and state is None:
            raise ServiceManagerError("launchctl named no state")
        if state and state[1] == "running":
            return True, None
        return False, f"launchd: {state[1] if state else 'not loaded'}"
    output = systemctl("show", "--property=ActiveState,SubState", UNIT)
    states = dict(line.partition("=")[::2] for line in (output or "").splitlines())
    if "ActiveState" not in states:
        raise ServiceManagerError("systemctl named no state")
    if states["ActiveState"] in ("active", "reloading", "deactivating"):
        return True, None
    return False, f"systemd: {states['ActiveState']} ({states.get('SubState')})"


def start(file: Path) -> None:
    if sys.platform == "win32":
        stop()
        with _as_manager_errors():
            windows.start()
    elif service_units.is_launchd():
        stop()
        _call("launchctl", "enable", _target())  # launchd remembers a `disable`, and would refuse to load it
        _call("launchctl", "bootstrap", _domain(), str(file))
    else:
        for arguments in (["daemon-reload"], ["enable", UNIT], ["restart", UNIT]):
            systemctl(*arguments)


def stop() -> None:
    if sys.platform == "win32":
        with _as_manager_errors():
            windows.stop(_CALL_SECONDS)
    elif not service_units.is_launchd():
        systemctl("disable", "--now", UNIT)
    elif _is_loaded():
        _call("launchctl", "bootout", _target())
        deadline = time.monotonic() + _CALL_SECONDS
        while _is_loaded() and time.monotonic() < deadline:
            time.sleep(0.1)  # bootout returns before the program has exited


def _is_loaded() -> bool:
    return _call("launchctl", "print", _target(), absent_status=_NOT_LOADED) is not None


@contextmanager
def _as_manager_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ServiceManagerError(str(error)) from None


def _domain() -> str:
    if sys.platform == "win32":
        raise ServiceManagerError("Windows has no launchd")
    return f"gui/{os.getuid()}"


def _target() -> str:
    return f"{_domain()}/{LABEL}"


def systemctl(*arguments: str) -> str | None:
    return _call("systemctl", "--user", *arguments)


def _call(*command: str, absent_status: int | None = None) -> str | None:
    """Execute a command and return its output, or None if it exits with `absent_status`."""
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CALL_SECONDS)
    except FileNotFoundError:
        raise ServiceManagerError(f"`{command[0]}` is not on the PATH") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ServiceManagerError(str(error)) from None
    if result.returncode not in (0, absent_status):
        raise ServiceManagerError(
            one_line(result.stderr.decode(errors="replace"), 300) or f"`{command[0]}` exited {result.returncode}"
        )
    return None if result.returncode else result.stdout.decode(errors="replace")
