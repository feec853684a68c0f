"""The operating system's limits on this process."""

import os
import sys
from contextlib import suppress

_LOW_PRIORITY = 10
_DARWIN_THREAD, _DARWIN_BACKGROUND = 3, 0x1000  # Python names these only from 3.12


def allow_open_files(wanted: int) -> None:
    """Raise the limit on open files to that number, or as near to it as is allowed."""
    if sys.platform == "win32":  # which has no such limit for sockets
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


def disable_core_dumps() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def lower_thread_priority() -> None:
    """Make the calling thread give way to other work, for the rest of its life."""
    with suppress(OSError):  # its priority may be lower already
        if sys.platform == "darwin":
            os.setpriority(_DARWIN_THREAD, 0, _DARWIN_BACKGROUND)
        elif sys.platform == "win32":
            import win32api
            import win32process

            win32process.SetThreadPriority(win32api.GetCurrentThread(), win32process.THREAD_PRIORITY_LOWEST)
        else:
            os.setpriority(os.PRIO_PROCESS, 0, _LOW_PRIORITY)  # on Linux, this affects only the one thread


def lower_process_priority() -> None:
    """Let other processes have a core first. Unlike `lower_thread_priority`, this slows nothing on an idle Mac."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.nice(_LOW_PRIORITY)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def enlarge_pipe(descriptor: int) -> None:
    """Let a pipe hold 1 MiB, where the system allows that, so that its writer waits less often."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 2**20)
