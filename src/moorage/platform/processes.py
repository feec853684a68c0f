"""Identify and signal processes safely. A pid alone is not enough, because pids are reused."""

import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from msgspec import Struct
from msgspec.structs import force_setattr

from moorage.platform.systems import NeedsWsl

_LINUX = sys.platform == "linux"


class Process(Struct, frozen=True):
    """The identity of one process, which a later process with the same pid does not share."""

    pid: int
    started: str  # the kernel's own start time, which setting the clock does not change
    boot: str
    namespace: str  # the same pid means another process in a container

    def __post_init__(self) -> None:
        if "." in self.started:  # format 1 stored psutil's create_time
            force_setattr(self, "started", f"#{hash((self.pid, float(self.started)))}")


def identify(pid: int) -> Process | None:
    """Return the process that has this pid now, or None if none has. Raise OSError if that is unknown."""
    started = _started_by_proc(pid) if _LINUX else _started_by_psutil(pid)
    return None if started is None else Process(pid, started, *_boot_and_namespace())


def is_alive(process: Process | None) -> bool | None:
    """Return whether exactly this process is alive, or None if that is unknown."""
    if process is None:
        return None
    boot, namespace = _boot_and_namespace()
    if boot and process.boot and process.boot != boot:
        return False
    if process.namespace != namespace:
        return None
    try:
        current = identify(process.pid)
    except OSError:
        return None
    return current is not None and current.started == process.started


def send_signal(process: Process, number: signal.Signals) -> bool:
    """Signal exactly this process, never a successor with its pid. Return whether the signal was sent."""
    handle = None
    # A pidfd, where available, leaves no moment in which the pid could be reused.
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            handle = os.pidfd_open(process.pid)
    try:
        if not is_alive(process):
            return False
        if handle is None:
            os.kill(process.pid, number)
        elif sys.platform == "linux":
            signal.pidfd_send_signal(handle, number)
    except OSError:
        return False
    finally:
        if handle is not None:
            os.close(handle)
    return True


def wait_for_exit(processes: Iterable[Process], seconds: float) -> list[Process]:
    """Wait up to `seconds` for the processes to exit, and return those that are not proven gone."""
    deadline = time.monotonic() + seconds
    remaining = list(processes)
    while True:
        remaining = [process for process in remaining if is_alive(process) is not False]
        if not remaining or time.monotonic() >= deadline:
            return remaining
        time.sleep(0.02)


def session_leader(pid: int) -> int:
    """Return the id of the process's session, which all that was started in one terminal shares."""
    if sys.platform == "win32":
        return pid
    return os.getsid(pid)


def process_group(pid: int) -> int:
    if sys.platform == "win32":
        raise NeedsWsl
    return os.getpgid(pid)


def kill_group(group: int) -> None:
    """Kill every process of a group. The caller has to know that the group is still its own."""
    if sys.platform == "win32":
        raise NeedsWsl
    os.killpg(group, signal.SIGKILL)


def kill_signal() -> signal.Signals:
    """Return the signal that no process can ignore."""
    if sys.platform == "win32":
        raise NeedsWsl
    return signal.SIGKILL


def foreground_group(pid: int) -> int | None:
    """Return the foreground process group of the terminal that this process is attached to."""
    with suppress(OSError, ValueError, IndexError):
        if _LINUX:
            return int(_read(f"/proc/{pid}/stat").rpartition(")")[2].split()[5])
        import subprocess

        return int(subprocess.run(["ps", "-o", "tpgid=", "-p", str(pid)], capture_output=True, check=False).stdout)
    return None


@cache
def _boot_and_namespace() -> tuple[str, str]:
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return _read("/proc/sys/kernel/random/boot_id"), namespace


def _read(path: str) -> str:
    try:
        with open(path, encoding="ascii", errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def _started_by_proc(pid: int) -> str | None:
    # psutil's create_time is not used, because it shifts when the clock is set.
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        try:
            os.kill(pid, 0)  # /proc can hide a process that exists
        except ProcessLookupError:
            return None
        raise
    has_ended = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1  # a zombie's other threads may still run
    return None if has_ended else fields[19].decode()


def _started_by_psutil(pid: int) -> str | None:
    import psutil

    try:
        process = psutil.Process(pid)
        # psutil hashes the pid and the kernel's own start time, whereas create_time shifts when the clock is set.
        return None if process.status() == psutil.STATUS_ZOMBIE else f"#{hash(process)}"
    except psutil.NoSuchProcess:
        return None
    except psutil.Error as error:
        raise OSError(str(error)) from None
