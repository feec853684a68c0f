"""Looking through all processes: for a pane's descendants, and for whatever uses a folder or a session."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import psutil
from msgspec import Struct

from moorage.platform import processes
from moorage.platform.processes import Process
from moorage.runs.records import LAUNCH_VARIABLE, Pane

_T = TypeVar("_T")
_KILL_SECONDS = 5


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


def family(pane: Pane, known: list[Process]) -> list[Member]:
    """The pane's process, those `known` to stem from it, and all their descendants; parents come first.

    A tmux server among them is left out with all that it runs: its other sessions are not ours.
    """
    members = [member for member in everyone() if not member.is_tmux_server()]
    leader = pane.process.pid if pane.process and not pane.is_borrowed and processes.is_alive(pane.process) else None
    found = [member for member in members if member.process in pane.processes]
    found += [m for m in members if m not in found and (m.process in known or _stems_from(m, pane, leader))]
    for parent in found:
        found += [member for member in members if member.parent == parent.process.pid and member not in found]
    return [member for member in found if member.process.pid != os.getpid()]


def end_family(pane: Pane, known: list[Process], grace: float) -> list[Process]:
    """End what is left of a pane's processes. Returns those that are not proven gone."""
    for number, seconds in ((signal.SIGTERM, grace), *[(signal.SIGKILL, _KILL_SECONDS)] * 3):
        if not (known := [member.process for member in family(pane, known)]):
            return []
        for process in known:
            processes.send(process, number)
        known = processes.outlasting(known, seconds)
    return [member.process for member in family(pane, known)]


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


def _stems_from(member: Member, pane: Pane, leader: int | None) -> bool:
    """For a process that has lost its parent: it is still in the pane's session, or has the launch's own mark."""
    with suppress(OSError):
        if os.getsid(member.process.pid) == leader:
            return True
    variables = member.environment()
    # A tmux server that the agent started hands the mark on to its own panes, but changes the other two.
    in_our_pane = variables.get("TMUX_PANE") == pane.id and f",{pane.server_pid}," in variables.get("TMUX", "")
    return bool(pane.token) and variables.get(LAUNCH_VARIABLE) == pane.token and in_our_pane


def _shown(read: Callable[[], _T], hidden: _T) -> _T:
    try:
        return read()
    except (psutil.Error, OSError):
        return hidden
