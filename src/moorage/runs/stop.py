"""Stop a run's processes (`moorage stop`), and delete its record (`moorage delete`)."""

import signal
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from moorage.core import times
from moorage.core.errors import MoorageError, Refused
from moorage.platform import processes
from moorage.platform.process_scan import ProcessInfo
from moorage.runs import activity, observe, pane_io, pane_processes, records, transcript_sync
from moorage.runs.ownership import Verdict, classify
from moorage.runs.records import Pane, Run
from moorage.runs.supervisor import Supervisor

_DESCENDANTS_SECONDS = 2


class Stopped(Struct, kw_only=True):
    """The result of stopping a run."""

    outcome: Literal["terminated", "absent", "foreign", "unproven"]
    why: str
    alive: bool | None = False  # None if unknown
    signal_sent: bool = False
    hint: str | None = None

    def as_json(self) -> dict[str, Any]:
        facts = {"livenessKnown": self.alive is not None, "alive": self.alive, "signalSent": self.signal_sent}
        return {"outcome": self.outcome, "why": self.why, **facts}


def stop(supervisor: Supervisor, run: Run, grace: int | None = None) -> Stopped:
    with supervisor.lock_run(run) as run:
        return stop_locked(supervisor, run, grace)


def stop_locked(supervisor: Supervisor, run: Run, grace: int | None) -> Stopped:
    """Stop a run whose lock the caller holds, then sync its transcripts. `grace` is in milliseconds."""
    verdict = classify(run)
    if verdict.kind == "unverifiable":
        return unproven(verdict)
    run = activity.follow_session(run)  # while the agent's status file is still there
    if verdict.kind == "owned" and run.pane:
        grace = times.parse_duration(supervisor.config.settings.runs.grace) if grace is None else grace
        result = _terminate(run, run.pane, verdict, grace / 1000)
        if result.outcome == "unproven":
            return result
    else:
        result = Stopped(outcome="foreign" if verdict.kind == "foreign" else "absent", why=verdict.why)
        strays = pane_processes.process_tree(run.pane, []) if run.pane and not run.pane.adopted else []
        if strays:
            result.why += f"; left running from it: {', '.join(map(str, strays))}"
    current = activity.follow_session(run)
    changes: dict[str, Any] = {
        "session_id": current.session_id,
        "transcript": current.transcript,
        "earlier": current.earlier,
    }
    if run.state in ("provisioning", "active", "errored") or run.interrupted:
        changes |= {"interrupted": False, "why": "it was stopped" if result.signal_sent else result.why}
        if result.signal_sent:
            changes["active_at"] = times.now()
    run = records.transition(supervisor.database, run, run.state if run.is_terminal else "stopped", **changes)
    transcript_sync.sync_transcripts(supervisor, run)
    return result


def unproven(verdict: Verdict, *, signal_sent: bool = False) -> Stopped:
    return Stopped(outcome="unproven", why=verdict.why, alive=verdict.alive, signal_sent=signal_sent, hint=verdict.hint)


def delete(supervisor: Supervisor, run: Run, *, force: bool) -> str | None:
    """Mark the run's record as deleted. Return a description of anything that was left running."""
    with supervisor.lock_run(run) as run:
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


def _terminate(run: Run, pane: Pane, verdict: Verdict, grace: float) -> Stopped:
    """Send SIGTERM to the agent, wait up to `grace` seconds, then close the pane and kill what is left."""
    # List the processes first, because the agent's children are reparented once it exits.
    tree = pane_processes.process_tree(pane, [])
    known = [info.process for info in tree]
    foreground = [info.process for info in tree if _is_in_agent_group(info, pane)] if verdict.alive else []
    sent = any([processes.send_signal(process, signal.SIGTERM) for process in foreground])  # noqa: C419 (each must be sent)
    survivors = processes.wait_for_exit(foreground, grace)
    known = [info.process for info in pane_processes.process_tree(pane, known)]
    second_verdict = classify(run)
    if second_verdict.kind == "owned" and not pane.is_borrowed:
        try:
            pane_io.close(run, pane)
        except MoorageError as error:
            return Stopped(outcome="unproven", why=error.message, alive=pane.is_alive(), signal_sent=sent)
    elif second_verdict.kind == "unverifiable":
        return unproven(second_verdict, signal_sent=sent)
    if unkillable := pane_processes.end_process_tree(pane, known, min(grace, _DESCENDANTS_SECONDS)):
        why = f"its processes {', '.join(str(process.pid) for process in unkillable)} did not end when killed"
        return Stopped(outcome="unproven", why=why, alive=pane.is_alive(), signal_sent=True)
    if second_verdict.kind == "foreign" and not pane.is_borrowed:
        return Stopped(outcome="foreign", why=f"it has ended, and {second_verdict.why}", signal_sent=sent)
    final_verdict = classify(run)
    if final_verdict.kind in ("owned", "unverifiable"):
        return unproven(final_verdict, signal_sent=sent)
    why = "it did not exit in time, and was killed" if survivors else "it exited when asked to"
    return Stopped(outcome="terminated", why=why if sent else "it had exited; its pane is closed", signal_sent=sent)


def _is_in_agent_group(info: ProcessInfo, pane: Pane) -> bool:
    """Return whether a process is the agent or in its process group, but not the wrapper or shell above it."""
    if info.process == pane.agent:
        return True
    with suppress(OSError):
        return info.process != pane.process and processes.process_group(info.process.pid) == processes.process_group(
            pane.processes[-1].pid
        )
    return False
