"""A run as it really is, whatever its record says. Observing changes nothing; reconciling records what was proven."""

from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage.agents.base.launcher import Activity
from moorage.core import times
from moorage.core.errors import NotFound
from moorage.platform.processes import is_alive
from moorage.runs import activity, records
from moorage.runs.activity import Sign
from moorage.runs.hooks import LaunchFiles
from moorage.runs.ownership import Survey, Verdict
from moorage.runs.records import Run
from moorage.runs.supervisor import Busy, Supervisor, is_held

_SHUTDOWN_STATUSES = ("129", "137", "143")  # of a process that was hung up on, killed or terminated


class Observed(Struct):
    run: Run
    verdict: Verdict | None = None  # of a run that should have a pane
    signs: list[Sign] = []

    @property
    def activity(self) -> Activity:
        return self.signs[0].activity if self.signs else "unknown"

    @property
    def is_over(self) -> bool:
        return self.run.state not in ("provisioning", "active")

    @property
    def doubt(self) -> str | None:
        """Why its pane could not be checked."""
        return self.verdict.why if self.verdict and self.verdict.kind == "unverifiable" else None

    def as_json(self) -> dict[str, Any]:
        run, pane, workspace = self.run, self.run.pane, self.run.workspace
        return {
            "num": run.num,
            "name": run.name,
            "state": run.state,
            "activity": self.activity,
            "agent": run.agent,
            "sessionId": run.session_id,
            "workspace": workspace and workspace.path,
            "cwd": run.cwd,
            "project": run.project,
            "machine": run.machine,
            "branch": workspace and workspace.branch,
            "base": workspace and workspace.base,
            "task": run.task,
            "why": run.why or self.doubt,
            "saved": run.saved,
            "createdAt": times.iso(run.created_at),
            "terminalAt": times.iso(run.terminal_at),
            "ownership": self.verdict and self.verdict.kind,
            "tmux": {"socket": pane and pane.socket, "session": pane and pane.session, "pane": pane and pane.id},
        }


def observe(run: Run, survey: Survey | None = None) -> Observed:
    if run.state not in ("provisioning", "active") or (run.state == "provisioning" and run.is_local and is_held(run)):
        return Observed(run)
    verdict = (survey or Survey(activity.phrases([run]))).classify(run)
    run = activity.followed(run)
    if run.is_local:
        run = replace(run, **_proven(run, verdict.alive))
    return Observed(run, verdict, activity.signs(run, verdict.seen) if run.state == "active" and verdict.alive else [])


def reconciled(supervisor: Supervisor, run: Run, *, dry_run: bool = False) -> Run:
    """Record what has become of a run that the caller holds. It needs no tmux: a process is proof enough."""
    if not run.is_local or run.state not in ("provisioning", "active"):
        return run
    changes = _proven(run, run.is_alive())
    if dry_run:
        return replace(run, **changes)
    run = with_current_session(supervisor, run)
    return records.transition(supervisor.database, run, **changes) if changes else run


def reconcile_all(supervisor: Supervisor) -> list[Run]:
    """Returns the runs whose state changed."""
    changed = []
    for listed in records.read_all(supervisor.database):
        if listed.is_local and listed.state in ("provisioning", "active"):
            with suppress(Busy, NotFound), supervisor.holding(listed, wait=False) as run:
                if (after := reconciled(supervisor, run)).state != run.state:
                    changed.append(after)
    return changed


def with_current_session(supervisor: Supervisor, run: Run) -> Run:
    if (now := activity.followed(run)) == run:
        return run
    return records.amend(
        supervisor.database, run, session_id=now.session_id, transcript=now.transcript, earlier=now.earlier
    )


def _proven(run: Run, alive: bool | None) -> dict[str, Any]:
    """The changes that the evidence proves, for a run that no command is at work on."""
    if alive is not False:
        return {"state": "active"} if alive and run.state == "provisioning" else {}
    ending = LaunchFiles(run).ending()
    if ending and not (ending.was_signalled and run.state == "provisioning"):
        is_cut_short = ending.was_signalled or ending.status in _SHUTDOWN_STATUSES
        return {
            "state": "stopped" if ending.status == "0" or is_cut_short else "errored",
            "why": "it was ended from outside" if is_cut_short else f"it exited with status {ending.status}",
            "interrupted": is_cut_short,
            "stopped_at": ending.at,
            "active_at": ending.at,
        }
    if run.state == "provisioning":
        return {"state": "errored", "why": "the command that was starting it did not finish", "interrupted": True}
    if run.pane and run.pane.is_borrowed and is_alive(run.pane.process):
        return {"state": "stopped", "why": "it exited"}
    return {"state": "stopped", "why": "its pane is gone, as after a reboot", "interrupted": True}
