"""Find and end the processes that descend from a run's pane."""

import os
import signal
from contextlib import suppress

from moorage.platform import processes
from moorage.platform.process_scan import Member, everyone
from moorage.platform.processes import Process
from moorage.runs.records import LAUNCH_VARIABLE, Pane

_KILL_SECONDS = 5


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


def _stems_from(member: Member, pane: Pane, leader: int | None) -> bool:
    """For a process that has lost its parent: it is still in the pane's session, or has the launch's own mark."""
    with suppress(OSError):
        if os.getsid(member.process.pid) == leader:
            return True
    variables = member.environment()
    # A tmux server that the agent started hands the mark on to its own panes, but changes the other two.
    in_our_pane = variables.get("TMUX_PANE") == pane.id and f",{pane.server_pid}," in variables.get("TMUX", "")
    return bool(pane.token) and variables.get(LAUNCH_VARIABLE) == pane.token and in_our_pane
