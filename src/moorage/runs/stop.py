"""`stop` and `delete`: ending a run's processes, and ending its record."""

import os
import signal
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from moorage.core import times
from moorage.core.errors import MoorageError, Refused
from moorage.platform import processes
from moorage.platform.process_scan import Member
from moorage.runs import activity, observe, pane_io, pane_processes, records, transcript_sync
from moorage.runs.ownership import Verdict, classify
from moorage.runs.records import Pane, Run
from moorage.runs.supervisor import Supervisor

_DESCENDANTS_SECONDS = 2


class Stopped(Struct, kw_only=True):
    outcome: Literal["terminated", "absent", "foreign", "unproven"]
    why: str
    alive: bool | None = False  # None: can't tell
    signal_sent: bool = False
    hint: str | None = None

    def as_json(self) -> dict[str, Any]:
        facts = {"livenessKnown": self.alive is not None, "alive": self.alive, "signalSent": self.signal_sent}
        return {"outcome": self.outcome, "why": self.why, **facts}


def stop(supervisor: Supervisor, run: Run, grace: int | None = None) -> Stopped:
    with supervisor.holding(run) as run:
        return stop_held(supervisor, run, grace)


def stop_held(supervisor: Supervisor, run: Run, grace: int | None) -> Stopped:
    verdict = classify(run)
    if verdict.kind == "unverifiable":
        return unproven(verdict)
    run = activity.followed(run)  # while the agent's status file is still there
    if verdict.kind == "owned" and run.pane:
        grace = times.parse_duration(supervisor.config.settings.runs.grace) if grace is None else grace
        result = _end(run, run.pane, verdict, grace / 1000)
        if result.outcome == "unproven":
            return result
    else:
        result = Stopped(outcome="foreign" if verdict.kind == "foreign" else "absent", why=verdict.why)
        if run.pane and not run.pane.adopted and (strays := pane_processes.family(run.pane, [])):
            result.why += f"; left running from it: {', '.join(map(str, strays))}"
    now = activity.followed(run)
    changes: dict[str, Any] = {"session_id": now.session_id, "transcript": now.transcript, "earlier": now.earlier}
    if run.state in ("provisioning", "active", "errored") or run.interrupted:
        changes |= {"interrupted": False, "why": "it was stopped" if result.signal_sent else result.why}
        changes |= {"active_at": times.now()} if result.signal_sent else {}
    run = records.transition(supervisor.database, run, run.state if run.is_terminal else "stopped", **changes)
    transcript_sync.sync_transcripts(supervisor, run)
    return result


def unproven(verdict: Verdict, *, signal_sent: bool = False) -> Stopped:
    return Stopped(outcome="unproven", why=verdict.why, alive=verdict.alive, signal_sent=signal_sent, hint=verdict.hint)


def delete(supervisor: Supervisor, run: Run, *, force: bool) -> str | None:
    """Make the record a tombstone. Returns what was left running, if anything was."""
    with supervisor.holding(run) as run:
        verdict = classify(run)
        if verdict.kind in ("owned", "unverifiable") and not force:
            doubt = "may still be running" if verdict.kind == "unverifiable" else "still has its pane"
            hint = f"`moorage stop {run.num}` ends it. With --force, only the record goes, and nothing is stopped."
            raise Refused(f"{run} {doubt}: {verdict.why}", hint=hint)
        run = observe.with_current_session(supervisor, run)
        records.transition(supervisor.database, run, "deleted", interrupted=False)
    if run.pane is None or verdict.kind == "absent":
        return None
    where = f"the tmux session {run.pane.session!r} on {run.pane.socket}"
    if verdict.kind == "owned":
        what = "The run's own agent is still running" if verdict.alive else "The run's own dead pane is still"
        return f"{what} in {where}; `moorage stop {run.num}` ends it."
    if verdict.kind == "foreign":
        return f"Someone else's program is running in {where}; it is not this run's."
    return f"Whatever is in {where} was left alone; whether it is this run's is unknown, because {verdict.why}."


def _end(run: Run, pane: Pane, verdict: Verdict, grace: float) -> Stopped:
    # Listed first: once the agent is gone, its children are no longer its children.
    members = pane_processes.family(pane, [])
    known = [member.process for member in members]
    asked = [member.process for member in members if _is_in_front(member, pane)] if verdict.alive else []
    sent = any([processes.send(process, signal.SIGTERM) for process in asked])  # noqa: C419 (each must be sent)
    stubborn = processes.outlasting(asked, grace)
    known = [member.process for member in pane_processes.family(pane, known)]
    again = classify(run)
    if again.kind == "owned" and not pane.is_borrowed:
        try:
            pane_io.close(run, pane)
        except MoorageError as error:
            return Stopped(outcome="unproven", why=error.message, alive=pane.is_alive(), signal_sent=sent)
    elif again.kind == "unverifiable":
        return unproven(again, signal_sent=sent)
    if left := pane_processes.end_family(pane, known, min(grace, _DESCENDANTS_SECONDS)):
        why = f"its processes {', '.join(str(process.pid) for process in left)} did not end when killed"
        return Stopped(outcome="unproven", why=why, alive=pane.is_alive(), signal_sent=True)
    if again.kind == "foreign" and not pane.is_borrowed:
        return Stopped(outcome="foreign", why=f"it has ended, and {again.why}", signal_sent=sent)
    if (last := classify(run)).kind in ("owned", "unverifiable"):
        return unproven(last, signal_sent=sent)
    why = "it did not exit in time, and was killed" if stubborn else "it exited when asked to"
    return Stopped(outcome="terminated", why=why if sent else "it had exited; its pane is closed", signal_sent=sent)


def _is_in_front(member: Member, pane: Pane) -> bool:
    """The agent and its process group, but not the wrapper or shell that it runs under."""
    if member.process == pane.agent:
        return True
    with suppress(OSError):
        return member.process != pane.process and os.getpgid(member.process.pid) == os.getpgid(pane.processes[-1].pid)
    return False
