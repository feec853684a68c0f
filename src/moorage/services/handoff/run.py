"""Handing a run to another agent. It keeps its number, its name and its worktree."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from moorage.agents.base.agent import Agent
from moorage.core.errors import MoorageError, NotFound, Unproven
from moorage.query.session_names import SessionRef, find
from moorage.runs import activity, launch, observe, records, start, stop, transcript_sync
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor
from moorage.services import relaunch
from moorage.services.handoff import turns
from moorage.services.handoff.session import hand_off


def hand_over(supervisor: Supervisor, run: Run, agent: Agent, flags: Sequence[str], prompt: str) -> Run:
    """Stop the run's agent, and start another in a copy of its conversation. The caller holds the run's lock.

    If the other agent does not start, the first one is started again.
    """
    run = observe.with_current_session(supervisor, run)
    variables = start.folder_variables(agent.name, flags, run.cwd, launch.environment(run))
    changes: dict[str, Any] = {"agent": agent.name, "arguments": tuple(flags), "variables": variables}
    successor = replace(run, **changes)
    launch.locate_program(successor)
    launcher = activity.launcher_of_run(successor)
    assert launcher
    session_id, transcript = _write_copy(supervisor, run, launcher.agent)
    request = replace(launch.launch_request(successor, prompt), session_id=session_id, transcript=transcript)
    launcher.plan(request)  # refuses bad flags while the first agent is still running
    before = {name: getattr(run, name) for name in (*changes, "session_id", "transcript", "earlier", "handed_from")}
    stopped = stop.stop_locked(supervisor, run, None)
    if stopped.outcome == "unproven":
        raise Unproven(f"cannot stop {run}: {stopped.why}", hint=stopped.hint)
    session: dict[str, Any] = {
        "session_id": session_id,
        "transcript": str(transcript),
        "earlier": {},
        "handed_from": tuple(run.visits),
    }
    successor = records.transition(supervisor.database, run, "provisioning", pane=None, **changes, **session)
    try:
        with launch.provisioning(supervisor, successor):
            return launch.launch(supervisor, successor, request)
    except MoorageError:
        if records.reread(supervisor.database, run.id).is_alive() is False:
            # The hooks' record of sessions is now the other agent's.
            Path(run.folder, "sessions").unlink(missing_ok=True)
            with suppress(MoorageError):
                relaunch.resume_locked(supervisor, records.amend(supervisor.database, run, pane=run.pane, **before))
        raise


def _write_copy(supervisor: Supervisor, run: Run, agent: Agent) -> tuple[str, Path]:
    """Write the run's conversation as a new session of an agent, and return that session's id and file."""
    transcript = transcript_sync.transcript_of(run, run.session_id, run.transcript)
    if not (run.session_id and transcript):
        raise NotFound(f"{run} has no conversation to hand over")
    with transcript_sync.current_history(supervisor, run) as database:
        with database.read() as transaction:
            session = find(transaction, SessionRef(run.session_id, "id", run.agent))
        new = hand_off(database, session, agent, Path(run.cwd), turns.DEFAULT_TOKENS)
    return new.session_id, new.path
