"""Decide whether a tmux pane still belongs to a run. This is checked before any signal, kill or keystroke."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from moorage.core.errors import MoorageError, Refused, Unproven
from moorage.core.text import one_line
from moorage.platform import processes
from moorage.runs import tmux
from moorage.runs.records import Pane, Run
from moorage.runs.tmux import PaneInfo

Kind = Literal["absent", "owned", "foreign", "unverifiable"]

_EXIT_SECONDS = 3  # how long an agent may take to exit once its terminal has closed


class Verdict(Struct, frozen=True):
    """Whether a run's pane is absent, owned by the run, someone else's, or impossible to verify, and why."""

    kind: Kind
    why: str
    alive: bool | None  # whether the run's own process is alive, or None if that is unknown
    pane_info: PaneInfo | None = None  # the run's pane, if it is owned
    hint: str | None = None
    only_process_left: bool = False  # the pane has closed, and its process may be about to exit


class PaneSnapshot:
    """A snapshot of tmux's panes. Each server is asked once, however many runs are classified."""

    def __init__(self, phrases: Sequence[str] = ()) -> None:
        self._phrases = phrases
        self._answers: dict[str, list[PaneInfo] | MoorageError] = {}

    def classify(self, run: Run) -> Verdict:
        if not run.is_local:
            return Verdict("unverifiable", f"it is a run of another machine, {run.machine}", None, hint="Do it there.")
        if (pane := run.pane) is None:
            return Verdict("absent", "it has no pane", False)
        if None in (pane.id, pane.token, pane.server_pid, pane.server_started, pane.process):
            return Verdict("unverifiable", "its record lacks one of its pane's ids", pane.is_alive())
        answer = self._panes(pane.socket)
        alive = pane.is_alive()
        if isinstance(answer, tmux.NoSocket) and processes.is_alive(pane.server) is not False:
            hint = f"If process {pane.server_pid} is that server, `kill -USR1 {pane.server_pid}` brings it back."
            return Verdict("unverifiable", f"{answer.message}, and its server is not proven gone", alive, hint=hint)
        if isinstance(answer, tmux.NoServer | tmux.NoSocket):
            return _without_pane(pane, [], alive)
        if isinstance(answer, MoorageError):
            return Verdict("unverifiable", answer.message, alive, hint=answer.hint)
        ours = [pane_info for pane_info in answer if is_ours(pane_info, pane)]
        if pane_info := next((pane_info for pane_info in ours if pane_info.session == pane.session), None):
            if pane.is_borrowed and not alive:
                kind: Kind = "foreign" if alive is False else "unverifiable"
                return Verdict(kind, "its agent is gone from the pane, which is someone else's shell again", alive)
            alive = not pane_info.dead if alive is None else alive
            return Verdict(
                "owned", "it is running" if alive else "its pane is there, but it has exited", alive, pane_info
            )
        if moved := next((pane_info for pane_info in ours if not pane_info.dead), None):
            why = f"its pane is now in the tmux session {one_line(moved.session)!r}, not in {pane.session!r}"
            return Verdict("unverifiable", why, True, hint="Rename that session back, or end the agent yourself.")
        return _without_pane(pane, answer, alive)

    def _panes(self, socket: str) -> list[PaneInfo] | MoorageError:
        if socket not in self._answers:
            try:
                self._answers[socket] = tmux.panes(socket, self._phrases)
            except MoorageError as error:
                self._answers[socket] = error
        return self._answers[socket]


def is_ours(pane_info: PaneInfo, pane: Pane) -> bool:
    same_server = (pane_info.server_pid, pane_info.server_started) == (pane.server_pid, pane.server_started)
    same_process = pane.process is not None and pane_info.pid == pane.process.pid  # `respawn-pane` changes only the pid
    return same_server and pane_info.id == pane.id and pane_info.token == pane.token and same_process


def classify(run: Run) -> Verdict:
    """Return a fresh verdict on the run, after giving an agent that has just lost its terminal time to exit."""
    verdict = PaneSnapshot().classify(run)
    if verdict.only_process_left and run.pane:
        processes.wait_for_exit(run.pane.processes, _EXIT_SECONDS)
        return PaneSnapshot().classify(run)
    return verdict


def owned_pane(run: Run, *, live: bool = True) -> Pane:
    """Return the run's pane, or raise an error that says why it must not be touched."""
    verdict = classify(run)
    if verdict.kind == "unverifiable":
        raise Unproven(f"cannot tell that the pane of {run} is ours: {verdict.why}", hint=verdict.hint)
    hint = run.how_to_reach_copy() if run.moved else f"`moorage resume {run.num}` starts it again."
    if verdict.kind == "foreign":
        raise Refused(f"{run} is not running: {verdict.why}", hint=hint)
    if not (run.pane and verdict.pane_info) or (live and not verdict.alive):
        raise MoorageError(f"{run} is not running: {verdict.why}", hint=hint)
    return run.pane


def _without_pane(pane: Pane, panes: list[PaneInfo], alive: bool | None) -> Verdict:
    """Return the verdict for a run whose pane is not among the server's `panes`."""
    pid = pane.processes[-1].pid
    if alive:
        why, hint = f"its pane cannot be reached, but its process {pid} is alive", "Look at it, and end it yourself."
        return Verdict("unverifiable", why, True, hint=hint, only_process_left=True)
    if alive is None:
        return Verdict("unverifiable", f"its pane cannot be reached, nor its process {pid} be checked from here", None)
    if namesake := next((pane_info for pane_info in panes if pane_info.session == pane.session), None):
        is_same_server = (namesake.server_pid, namesake.server_started) == (pane.server_pid, pane.server_started)
        cause = "it no longer holds the run's pane" if is_same_server else "the server has restarted"
        return Verdict("foreign", f"the tmux session {pane.session!r} is someone else's now ({cause})", False)
    return Verdict("absent", "its pane and its process are gone", False)
