"""Named events, with which one process tells another to stop. An event exists while any process has it open."""

import sys

assert sys.platform == "win32"

import win32event

from moorage.platform.windows.errors import as_os_errors


class Event:
    def __init__(self, name: str) -> None:
        with as_os_errors():
            self._handle = win32event.CreateEvent(None, True, False, name)

    def wait(self, seconds: float | None) -> bool:
        """Wait that long at most, and tell whether the event has been set."""
        milliseconds = win32event.INFINITE if seconds is None else int(seconds * 1000)
        return bool(win32event.WaitForSingleObject(self._handle, milliseconds) == win32event.WAIT_OBJECT_0)


def exists(name: str, *, sets_it: bool = False) -> bool:
    try:
        with as_os_errors():
            handle = win32event.OpenEvent(win32event.EVENT_MODIFY_STATE, False, name)
            if sets_it:
                win32event.SetEvent(handle)
    except FileNotFoundError:
        return False
    return True
