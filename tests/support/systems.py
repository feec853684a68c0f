"""What the tests do differently on Windows."""

import os
import subprocess
import sys
import time

import pytest

IS_WINDOWS = sys.platform == "win32"
only_on_windows = pytest.mark.skipif(not IS_WINDOWS, reason="only Windows has that; scripts/test-windows runs it")
not_on_windows = pytest.mark.skipif(IS_WINDOWS, reason="Windows does not have that")


def is_wine():
    return IS_WINDOWS and "WINEPREFIX" in os.environ


def use_time_zone(monkeypatch, name):
    monkeypatch.setenv("TZ", name)
    if not IS_WINDOWS:  # where a process cannot change its zone, so the machine has to be on UTC
        time.tzset()


def bytes_on_disk(*paths):
    """Return what files hold. Another process reads them, since on POSIX closing one here drops SQLite's locks."""
    if IS_WINDOWS:  # where SQLite's own bytes of the -shm file, which has no text, cannot be read
        return b"".join(path.read_bytes() for path in paths if not path.name.endswith(("-shm", "-lines", "-serve")))
    return subprocess.run(["cat", *paths], capture_output=True).stdout
