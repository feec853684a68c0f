"""Find and end the processes that descend from a run's pane."""

import os
import signal
from contextlib import suppress

from moorage.platform import processes
from moorage.platform.process_scan import ProcessInfo, all_processes
from moorage.platform.processes import Process
from moorage.runs.records import LAUNCH_VARIABLE, Pane

_KILL_SECONDS = 5


def process_tree(pane: Pane, known: list[Process]) -> list[ProcessInfo]:
    """Return the pane's process, those `known` to come from it, and all their descendants, parents first.

    A tmux server among them is left out, with everything that it runs, because its other sessions are not ours.
    """
    candidates = [info for info in all_processes() if not info.is_tmux_server()]
    leader = pane.process.pid if pane.process and not pane.is_borrowed and processes.is_alive(pane.process) else None
    tree = [info for info in candidates if info.process in pane.processes]
    tree += [
        info
        for info in candidates
        if info not in tree and (info.process in known or _came_from_pane(info, pane, leader))
    ]
    for parent in tree:
        tree += [info for info in candidates if info.parent == parent.process.pid and info not in tree]
    return [info for info in tree if info.process.pid != os.getpid()]


def end_process_tree(pane: Pane, known: list[Process], grace: float) -> list[Process]:
    """Terminate, then kill, what is left of a pane's processes. Return those that are not proven gone."""
    for number, seconds in ((signal.SIGTERM, grace), *[(processes.kill_signal(), _KILL_SECONDS)] * 3):
        known = [info.process for info in process_tree(pane, known)]
        if not known:
            return []
        for process in known:
            processes.send_signal(process, number)
        known = processes.wait_for_exit(known, seconds)
    return [info.process for info in process_tree(pane, known)]


def _came_from_pane(info: ProcessInfo, pane: Pane, leader: int | None) -> bool:
    """Return whether an orphaned process came from the pane: it is in its process session, or has its launch token."""
    with suppress(OSError):
        if processes.session_leader(info.process.pid) == leader:
            return True
    variables = info.environment()
    # A tmux server that the agent started passes the token on to its own panes, but changes TMUX and TMUX_PANE.
    in_our_pane = variables.get("TMUX_PANE") == pane.id and f",{pane.server_pid}," in variables.get("TMUX", "")
    return bool(pane.token) and variables.get(LAUNCH_VARIABLE) == pane.token and in_our_pane
