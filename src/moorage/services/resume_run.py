"""Continuing a conversation in a pane: in the run that had it, in a new run, or in a fork of it."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.errors import InvalidInput, MoorageError, NotFound, Unproven
from moorage.runs import (
    activity,
    launch,
    observe,
    occupancy,
    records,
    saved_work,
    worktree_setup,
)
from moorage.runs.ownership import classify
from moorage.runs.records import Run
from moorage.runs.start import draft, record_and_lock, task_from_prompt, with_worktree
from moorage.runs.supervisor import Supervisor
from moorage.runs.worktrees import WorktreeOptions
from moorage.services.relaunch import restore_session, restore_transcript, resume_locked
from moorage.services.resume import (
    folder_for,
    require_resumable,
)
from moorage.store.sessions import SessionRow


class Resumed(Struct):
    runs: list[Run] = []
    failures: list[tuple[Run, MoorageError]] = []


def resume(
    supervisor: Supervisor, run: Run, *, flags: Sequence[str] = (), folder: Path | None = None, fresh: bool = False
) -> Run:
    """Start a run again, in its session. `flags` are added to its own; `fresh` starts a new session instead."""
    with supervisor.lock_run(run) as run:
        records.require_accepted(run)
        if run.moved:
            from moorage.services.move.settle import require_not_moved

            run = require_not_moved(supervisor, run)
        return resume_locked(supervisor, run, flags=flags, folder=folder, fresh=fresh)


def resume_all(supervisor: Supervisor) -> Resumed:
    """Resume each of this machine's runs that neither exited nor was stopped."""
    result = Resumed()
    for run in records.read_all(supervisor.database):
        if not run.is_local or run.state != "active":
            continue
        verdict = classify(run)
        if verdict.kind == "unverifiable":
            result.failures.append((run, Unproven(f"{run} may still be running: {verdict.why}", hint=verdict.hint)))
    observe.reconcile_all(supervisor)
    unverifiable = {run.id for run, _ in result.failures}
    for run in records.read_all(supervisor.database):
        if run.is_local and run.interrupted and not (run.is_terminal or run.is_on_trial) and run.id not in unverifiable:
            try:
                result.runs.append(resume(supervisor, run))
            except MoorageError as error:
                result.failures.append((run, error))
            except OSError as error:
                result.failures.append((run, MoorageError(f"cannot resume {run}: {error}")))
    return result


def from_history(
    supervisor: Supervisor,
    session: SessionRow,
    *,
    flags: Sequence[str] = (),
    folder: Path | None = None,
    name: str | None = None,
) -> Run:
    """Continue a stored session in the run that last had it, if that is still on record, or else in a new run."""
    require_resumable(session)
    runs = [run for run in map(activity.follow_session, records.read_all(supervisor.database)) if run.is_local]
    session_runs = [run for run in runs if (run.agent, run.session_id) == (session.agent, session.id)]
    session_runs = [run for run in session_runs if not run.is_on_trial]
    if name is None and session_runs:
        return resume(supervisor, max(session_runs, key=lambda run: run.active_at or 0), flags=flags, folder=folder)
    is_gone = folder is None and session.cwd and not os.path.isdir(session.cwd)
    saved = saved_work.latest_save_for(supervisor.saved_work(), session.cwd or "") if is_gone else None
    if any(run.saved == str(saved) for run in runs):
        saved = None  # that saved work belongs to another run
    cwd = session.cwd if saved and session.cwd else str(folder_for(session, folder))
    run = draft(supervisor, session.agent, flags, cwd, session_id=session.id, task=session.title)
    work = saved_work.read(saved) if saved else None
    if work:
        run = replace(run, saved=str(saved), workspace=work.workspace, project=session.project or run.project)
    launch.locate_program(run)
    with occupancy.claim_session(supervisor, run, session.id):
        transcript = restore_session(supervisor, run, session)
        with record_and_lock(supervisor, run, name) as run:
            run = worktree_setup.ensure_worktree(supervisor, run)
            request = replace(launch.launch_request(run, None), session_id=session.id, transcript=transcript)
            return launch.launch(supervisor, run, request)


def fork(
    supervisor: Supervisor,
    source: Run,
    *,
    name: str | None,
    prompt: str | None,
    worktree_options: WorktreeOptions | None,
) -> Run:
    """Start a new run with a copy of the conversation. It can also get a worktree with a copy of the work."""
    launch.check_prompt(prompt)
    source = activity.follow_session(source)
    if not source.is_local:
        raise MoorageError(f"{source} is a run of another machine, {source.machine}", hint="Do it there.")
    if not os.path.isdir(source.cwd):
        hint = source.how_to_reach_copy() if source.moved else f"`moorage resume {source.num}` brings a worktree back."
        raise NotFound(f"the folder of {source} is gone", hint=hint)
    launcher = activity.launcher_of_run(source)
    if launcher and not launcher.can_fork:
        raise InvalidInput(
            f"{launcher.agent.label} cannot fork a session", hint="`moorage handoff` makes a copy of one."
        )
    transcript = restore_transcript(supervisor, source, source.session_id, source.transcript)
    if launcher and transcript is None:
        raise NotFound(f"{source} has no conversation to fork yet", hint="Start another run with `moorage new`.")
    run = draft(supervisor, source.agent, activity.relaunch_flags(source), source.cwd, fork_of=source.session_id)
    task = task_from_prompt(prompt) or source.task
    run = replace(run, variables=source.variables, task=task, is_recorded=source.is_recorded, on_limit=source.on_limit)
    if worktree_options:
        run = with_worktree(supervisor, run, worktree_options)
    if run.workspace and source.workspace:
        origin = source.workspace
        inherited = {"base": origin.base, "setup": origin.setup, "copy": tuple({*origin.copy, *run.workspace.copy})}
        run = replace(run, workspace=replace(run.workspace, **inherited))
    launch.locate_program(run)
    with record_and_lock(supervisor, run, name) as run:
        run = worktree_setup.create_worktree_copy(supervisor, run)
        request = replace(
            launch.launch_request(run, prompt), session_id=source.session_id, transcript=transcript, forking=True
        )
        return launch.launch(supervisor, run, request)
