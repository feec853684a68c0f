"""The service on Windows: an entry among the user's programs that start at login, which needs no administrator.

That entry runs this module, without a window. It starts the server, and starts it again if it fails.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

assert sys.platform == "win32"

import winreg

from moorage.platform import descriptors, programs, service_units
from moorage.platform.signals import STOP_EVENT_VARIABLE
from moorage.platform.windows import events

LOGIN_KEY, LOGIN_NAME = r"Software\Microsoft\Windows\CurrentVersion\Run", "Moorage"

_RESTART_SECONDS = 5


def is_running() -> bool:
    return events.exists(_event_name())


def start() -> None:
    python = Path(sys.executable)
    windowless = python.with_name("pythonw.exe")
    command = [str(windowless if windowless.exists() else python), "-P", "-m", "moorage.platform.windows_service"]
    with winreg.CreateKey(winreg.HKEY_CURRENT_USER, LOGIN_KEY) as key:
        winreg.SetValueEx(key, LOGIN_NAME, 0, winreg.REG_SZ, subprocess.list2cmdline(command))
    quiet = subprocess.DEVNULL
    keeper = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, cwd=Path.home(), **programs.detached())
    keeper.returncode = 0  # it is meant to outlive this process, so Python need not warn of that


def stop(seconds: float) -> None:
    with suppress(FileNotFoundError), winreg.CreateKey(winreg.HKEY_CURRENT_USER, LOGIN_KEY) as key:
        winreg.DeleteValue(key, LOGIN_NAME)
    deadline = time.monotonic() + seconds
    while events.exists(_event_name(), sets_it=True) and time.monotonic() < deadline:
        time.sleep(0.1)


def _event_name() -> str:
    # It is global, so that a command over ssh sees the service of the desktop's session.
    return rf"Global\moorage-{xxh3_64_hexdigest(os.fsencode(os.path.normcase(service_units.unit_file())))}"


def _keep_running() -> None:
    if is_running():
        return
    stopping = events.Event(_event_name())
    unit = json.loads(service_units.unit_file().read_bytes())
    variables = {**os.environ, **unit["variables"], STOP_EVENT_VARIABLE: _event_name()}
    with open(descriptors.open_private(unit["log"], is_new=False), "ab") as log:
        while subprocess.call(
            unit["command"], env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **programs.detached()
        ):
            if stopping.wait(_RESTART_SECONDS):
                return


if __name__ == "__main__":
    _keep_running()
