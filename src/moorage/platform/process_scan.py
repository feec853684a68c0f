"""Scan all processes, to find a pane's descendants or whatever is using a folder or a session."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import psutil
from msgspec import Struct

from moorage.platform import paths, processes
from moorage.platform.processes import Process
from moorage.platform.systems import NeedsWsl

_T = TypeVar("_T")


class ProcessInfo(Struct):
    """A running process. Any detail that the system refuses to show is empty."""

    process: Process
    parent: int
    name: str
    details: psutil.Process

    def __str__(self) -> str:
        return f"process {self.process.pid} ({self.name})"

    def is_tmux_server(self) -> bool:
        """Return whether this is a tmux server.

        On Linux a server renames itself. Elsewhere it is the tmux process that leads a session without a terminal.
        """
        if sys.platform == "linux":
            return self.name == "tmux: server" and os.path.basename(
                _read_or_default(self.details.exe, "tmux")
            ).startswith("tmux")
        if sys.platform == "win32":
            return False
        is_leader = self.name == "tmux" and _read_or_default(lambda: os.getsid(self.process.pid), 0) == self.process.pid
        return is_leader and _read_or_default(self.details.terminal, None) is None

    def command(self) -> list[str]:
        return _read_or_default(self.details.cmdline, [])

    def environment(self) -> dict[str, str]:
        return _read_or_default(self.details.environ, {})

    def cwd(self) -> str:
        return _read_or_default(self.details.cwd, "")

    def files(self) -> list[str]:
        return _read_or_default(lambda: [file.path for file in self.details.open_files()], [])


def all_processes() -> Iterator[ProcessInfo]:
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            # Identify it first: if the pid is reused in between, nothing can be done to the new process.
            if process := processes.identify(pid):
                details = psutil.Process(pid)
                yield ProcessInfo(process, details.ppid(), details.name(), details)


def process_using(folder: str, *, ignore_caller: bool = False) -> ProcessInfo | None:
    """Return a process that works in the folder, has a file open there, or was started with a path there.

    `ignore_caller` leaves out this command, its pipeline, and the shell that it was typed in.
    """
    if sys.platform == "win32":
        raise NeedsWsl
    prefix = paths.real(folder) + "/"
    callers = {parent.pid for parent in psutil.Process().parents()} if ignore_caller else set()
    for info in all_processes():
        with suppress(OSError):
            if ignore_caller and (info.process.pid in callers or os.getpgid(info.process.pid) == os.getpgrp()):
                continue
        # A tmux server keeps the command line of its first session, whose folder it does not use.
        command = [] if info.is_tmux_server() else info.command()
        if any(f"{path}/".startswith(prefix) for path in (info.cwd(), *command, *info.files())):
            return info
    return None


def _read_or_default(read: Callable[[], _T], default: _T) -> _T:
    try:
        return read()
    except (psutil.Error, OSError, SystemError):  # psutil raises the last on macOS, for some protected processes
        return default
