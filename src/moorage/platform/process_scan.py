"""Looking through all processes: for a pane's descendants, and for whatever uses a folder or a session."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import psutil
from msgspec import Struct

from moorage.platform import processes
from moorage.platform.processes import Process

_T = TypeVar("_T")


class Member(Struct):
    """A process. What the system will not show of it is empty."""

    process: Process
    parent: int
    name: str
    details: psutil.Process

    def __str__(self) -> str:
        return f"process {self.process.pid} ({self.name})"

    def is_tmux_server(self) -> bool:
        """On Linux a server gives itself a name. Elsewhere it is the tmux that leads a session without a terminal."""
        if sys.platform == "linux":
            return self.name == "tmux: server" and os.path.basename(_shown(self.details.exe, "tmux")).startswith("tmux")
        is_leader = self.name == "tmux" and _shown(lambda: os.getsid(self.process.pid), 0) == self.process.pid
        return is_leader and _shown(self.details.terminal, None) is None

    def command(self) -> list[str]:
        return _shown(self.details.cmdline, [])

    def environment(self) -> dict[str, str]:
        return _shown(self.details.environ, {})

    def cwd(self) -> str:
        return _shown(self.details.cwd, "")

    def files(self) -> list[str]:
        return _shown(lambda: [file.path for file in self.details.open_files()], [])


def everyone() -> Iterator[Member]:
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            # Identified first: should the pid pass to another in between, nothing can be done to that one.
            if process := processes.identify(pid):
                details = psutil.Process(pid)
                yield Member(process, details.ppid(), details.name(), details)


def using(folder: str, *, but_us: bool = False) -> Member | None:
    """A process that works in the folder, or has a file there open, or was started from one.

    `but_us` leaves out this command, its pipeline, and the shell that it was typed in.
    """
    inside = os.path.realpath(folder) + "/"
    callers = {parent.pid for parent in psutil.Process().parents()} if but_us else set()
    for member in everyone():
        with suppress(OSError):
            if but_us and (member.process.pid in callers or os.getpgid(member.process.pid) == os.getpgrp()):
                continue
        # A tmux server keeps the command line of its first session, whose folder it does not use.
        command = [] if member.is_tmux_server() else member.command()
        if any(f"{path}/".startswith(inside) for path in (member.cwd(), *command, *member.files())):
            return member
    return None


def _shown(read: Callable[[], _T], hidden: _T) -> _T:
    try:
        return read()
    except (psutil.Error, OSError):
        return hidden
