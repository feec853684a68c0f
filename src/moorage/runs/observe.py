"""Find a run's real state, whatever its record says. Observing changes nothing; reconciling stores what was proven."""

import os
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage.agents.base.launcher import Activity
from moorage.core import times
from moorage.core.errors import NotFound, Refused
from moorage.platform.processes import is_alive
from moorage.runs import activity, records
from moorage.runs.activity import Sign
from moorage.runs.hooks import LaunchFiles
from moorage.runs.ownership import PaneSnapshot, Verdict
from moorage.runs.records import LAUNCH_VARIABLE, Run
from moorage.runs.supervisor import Busy, Supervisor, is_run_locked

_SHUTDOWN_STATUSES = ("129", "137", "143")  # the exit statuses after SIGHUP, SIGKILL and SIGTERM


class Observed(Struct):
    """A run together with the evidence about its pane and its activity."""

    run: Run
    verdict: Verdict | None = None  # set only for a run that should have a pane
    signs: list[Sign] = []

    @property
    def activity(self) -> Activity:
        return self.signs[0].activity if self.signs else "unknown"

    @property
    def resets_at(self) -> int | None:
        """When the usage limit that stopped it ends, if it is limited and the agent said."""
        return self.signs[0].resets_at if self.activity == "limited" else None

    @property
    def on_limit(self) -> str | None:
        """What Moorage will do at a usage limit, if it is still going to do anything."""
        pane = self.run.pane
        return pane.on_limit if pane and pane.on_limit and not self.is_over and is_alive(pane.watcher) else None

    @property
    def is_over(self) -> bool:
        return self.run.state not in ("provisioning", "active")

    @property
    def unverifiable_reason(self) -> str | None:
        """The reason why the run's pane could not be checked, if it could not."""
        return self.verdict.why if self.verdict and self.verdict.kind == "unverifiable" else None

    def as_json(self) -> dict[str, Any]:
        run, pane, workspace = self.run, self.run.pane, self.run.workspace
        return {
            "num": run.num,
            "name": run.name,
            "state": run.state,
            "activity": self.activity,
            "resetsAt": times.iso(self.resets_at),
            "onLimit": self.on_limit,
            "agent": run.agent,
            "sessionId": run.session_id,
            "workspace": workspace and workspace.path,
            "cwd": run.cwd,
            "project": run.project,
            "machine": run.machine,
            "branch": workspace and workspace.branch,
            "base": workspace and workspace.base,
            "task": run.task,
            "why": run.why or self.unverifiable_reason,
            "saved": run.saved,
            "createdAt": times.iso(run.created_at),
            "terminalAt": times.iso(run.terminal_at),
            "log": [{"at": times.iso(line.at), "text": line.text} for line in run.log],
            "movedTo": run.moved and {"host": run.moved.host, "num": run.moved.num},
            "ownership": self.verdict and self.verdict.kind,
            "ownershipWhy": self.verdict and self.verdict.why,
            "isLocal": run.is_local,
            "tmux": {"socket": pane and pane.socket, "session": pane and pane.session, "pane": pane and pane.id},
        }


def observe(run: Run, survey: PaneSnapshot | None = None) -> Observed:
    """Return the run's real state and activity, without changing its record."""
    if run.state not in ("provisioning", "active") or (
        run.state == "provisioning" and run.is_local and is_run_locked(run)
    ):
        return Observed(run)
    verdict = (survey or PaneSnapshot(activity.screen_phrases([run]))).classify(run)
    run = activity.follow_session(run)
    if run.is_local:
        run = replace(run, **_proven_changes(run, verdict.alive))
    return Observed(
        run, verdict, activity.signs(run, verdict.pane_info) if run.state == "active" and verdict.alive else []
    )


def refuse_in_mid_turn(run: Run, advice: str) -> None:
    """Raise Refused if the run's agent is in the middle of a turn, unless that agent is the caller."""
    if run.pane and run.pane.token and os.environ.get(LAUNCH_VARIABLE) == run.pane.token:
        return
    for sign in observe(run).signs[:1]:
        is_in_a_turn = sign.activity == "working" or (sign.activity == "waiting" and sign.source != "screen")
        if is_in_a_turn or (sign.source, sign.activity) == ("launch", "unknown"):
            raise Refused(f"{run} is in the middle of a turn", hint=f"Nothing was changed. {advice}")


def reconcile(supervisor: Supervisor, run: Run, *, dry_run: bool = False) -> Run:
    """Update the record of a locked run to match its processes. tmux is not asked: a process is proof enough."""
    if not run.is_local or run.state not in ("provisioning", "active"):
        return run
    changes = _proven_changes(run, run.is_alive())
    if dry_run:
        return replace(run, **changes)
    run = with_current_session(supervisor, run)
    return records.transition(supervisor.database, run, **changes) if changes else run


def reconcile_all(supervisor: Supervisor) -> list[Run]:
    """Reconcile every local run that is not locked, and return those whose state changed."""
    changed = []
    for listed in records.read_all(supervisor.database):
        if listed.is_local and listed.state in ("provisioning", "active"):
            with suppress(Busy, NotFound), supervisor.lock_run(listed, wait=False) as run:
                updated = reconcile(supervisor, run)
                if updated.state != run.state:
                    changed.append(updated)
    return changed


def with_current_session(supervisor: Supervisor, run: Run) -> Run:
    """Store the session that the run's agent is in now, and return the updated run."""
    current = activity.follow_session(run)
    if current == run:
        return run
    return records.amend(
        supervisor.database, run, session_id=current.session_id, transcript=current.transcript, earlier=current.earlier
    )


def _proven_changes(run: Run, alive: bool | None) -> dict[str, Any]:
    """Return the changes to a run's record that the evidence proves, given that no command is working on the run."""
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
