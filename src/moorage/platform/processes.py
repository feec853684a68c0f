"""Knowing a process for certain. Its pid alone is not enough, because pids come again."""

import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from msgspec import Struct
from msgspec.structs import force_setattr

_LINUX = sys.platform == "linux"


class Process(Struct, frozen=True):
    pid: int
    started: str  # by the kernel's count, which a change of the clock does not move
    boot: str
    namespace: str  # the same pid means another process in a container

    def __post_init__(self) -> None:
        if "." in self.started:  # format 1 stored psutil's create_time
            force_setattr(self, "started", f"#{hash((self.pid, float(self.started)))}")


def identify(pid: int) -> Process | None:
    """The process that has this pid now; None if it is proven that none has. Raises OSError if that is unknown."""
    started = _started_by_proc(pid) if _LINUX else _started_by_psutil(pid)
    return None if started is None else Process(pid, started, *_whereabouts())


def is_alive(process: Process | None) -> bool | None:
    """None: can't tell."""
    if process is None:
        return None
    boot, namespace = _whereabouts()
    if boot and process.boot and process.boot != boot:
        return False
    if process.namespace != namespace:
        return None
    try:
        found = identify(process.pid)
    except OSError:
        return None
    return found is not None and found.started == process.started


def send(process: Process, number: signal.Signals) -> bool:
    """Signal that very process, or none. Returns whether it did."""
    handle = None
    with suppress(AttributeError, OSError):  # a handle, where there are such, leaves no moment for the pid to be reused
        handle = os.pidfd_open(process.pid)
    try:
        if not is_alive(process):
            return False
        if handle is None:
            os.kill(process.pid, number)
        else:
            signal.pidfd_send_signal(handle, number)
    except OSError:
        return False
    finally:
        if handle is not None:
            os.close(handle)
    return True


def outlasting(processes: Iterable[Process], seconds: float) -> list[Process]:
    """Wait for those to end. Returns the ones that are not proven gone after so long."""
    deadline, left = time.monotonic() + seconds, list(processes)
    while (left := [each for each in left if is_alive(each) is not False]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return left


def foreground(pid: int) -> int | None:
    """The process group that has the terminal of that process."""
    with suppress(OSError, ValueError, IndexError):
        if _LINUX:
            return int(_read(f"/proc/{pid}/stat").rpartition(")")[2].split()[5])
        import subprocess

        return int(subprocess.run(["ps", "-o", "tpgid=", "-p", str(pid)], capture_output=True, check=False).stdout)
    return None


@cache
def _whereabouts() -> tuple[str, str]:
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
    # Not psutil's create_time, which shifts when the clock is set.
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        try:
            os.kill(pid, 0)  # /proc can hide what is there
        except ProcessLookupError:
            return None
        raise
    has_ended = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1  # a zombie's other threads may still run
    return None if has_ended else fields[19].decode()


def _started_by_psutil(pid: int) -> str | None:
    import psutil

    try:
        found = psutil.Process(pid)
        # Its hash is of the pid and the kernel's own start time. Its create_time moves when the clock is set.
        return None if found.status() == psutil.STATUS_ZOMBIE else f"#{hash(found)}"
    except psutil.NoSuchProcess:
        return None
    except psutil.Error as error:
        raise OSError(str(error)) from None
