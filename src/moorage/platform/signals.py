"""The ways in which a process is asked to end."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

STOP_EVENT_VARIABLE = "MOORAGE_STOP_EVENT"  # Windows has no SIGTERM, so its service names an event to wait for

if sys.platform == "win32":
    HANGUP = signal.SIGBREAK  # what a console sends when it closes
else:
    HANGUP = signal.SIGHUP


def ignore_requests_to_end() -> None:
    for number in (signal.SIGTERM, HANGUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, ())


def on_request_to_end(loop: "asyncio.AbstractEventLoop", callback: Callable[[], object]) -> None:
    """Have the loop make a call at Ctrl+C, or when a service manager stops this process."""
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, callback)
        return
    from moorage.platform.windows import events

    for number in (signal.SIGINT, HANGUP):
        signal.signal(number, lambda *arguments: loop.call_soon_threadsafe(callback))
    if name := os.environ.pop(STOP_EVENT_VARIABLE, None):
        event = events.Event(name)

        def wait() -> None:
            event.wait(None)
            loop.call_soon_threadsafe(callback)
            threading.Event().wait()  # the event stays open, which shows that this process has not ended yet

        threading.Thread(target=wait, daemon=True).start()


def end_after(seconds: int) -> None:
    """End this process after that time, even in the middle of a call into C."""
    if sys.platform == "win32":
        import faulthandler

        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        signal.alarm(seconds)
