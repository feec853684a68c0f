"""Continuing a conversation in a pane: in the run that had it, in a new run, or in a fork of it."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.agents.base.launcher import LaunchRequest
from moorage.core.errors import InvalidInput, MoorageError, NotFound, Refused, Unproven
from moorage.core.text import count
from moorage.runs import (
    activity,
    launch,
    observe,
    occupancy,
    records,
    saved_work,
    stop,
    transcript_sync,
    worktree_setup,
)
from moorage.runs.hooks import LaunchFiles
from moorage.runs.ownership import classify
from moorage.runs.records import Run
from moorage.runs.start import draft, record_and_lock, task_from_prompt, with_worktree
from moorage.runs.supervisor import Supervisor
from moorage.runs.worktrees import WorktreeOptions
from moorage.services.resume import (
    folder_for,
    incomplete_warning,
    preparation_arguments,
    require_resumable,
    restore_whole,
)
from moorage.store import sessions, sources
from moorage.store.sessions import SessionRow
from moorage.store.sources import JOURNAL, TRANSCRIPT


class Resumed(Struct):
    runs: list[Run] = []
    failures: list[tuple[Run, MoorageError]] = []


def resume(
    supervisor: Supervisor, run: Run, *, flags: Sequence[str] = (), folder: Path | None = None, fresh: bool = False
) -> Run:
    """Start a run again, in its session. `flags` are added to its own; `fresh` starts a new session instead."""
    with supervisor.lock_run(run) as run:
        verdict = classify(run)
        if verdict.kind == "unverifiable":
            raise Unproven(f"{run} may still be running: {verdict.why}", hint=verdict.hint)
        if verdict.alive is not False:
            raise Refused(f"{run} is running already", hint=f"Join it: moorage attach {run.num}")
        run = observe.with_current_session(supervisor, observe.reconcile(supervisor, run))
        launch.locate_program(run)
        _check_folder(run, folder)
        with occupancy.claim_session(supervisor, run, None if fresh else run.session_id):
            request = _resume_request(supervisor, run, fresh)
            request.unfinished = None if fresh else activity.unfinished_turn(run)
            if verdict.kind == "owned":
                closed = stop.stop_locked(supervisor, run, None)
                if closed.outcome == "unproven":
                    raise Unproven(f"cannot close the old pane of {run}: {closed.why}", hint=closed.hint)
            run = records.transition(
                supervisor.database,
                run,
                "provisioning",
                revive=True,
                pane=None,
                arguments=tuple(request.flags),
                cwd=str(folder.absolute()) if folder else run.cwd,
                earlier=run.earlier | ({run.session_id: run.transcript} if fresh and run.session_id else {}),
            )
            with launch.provisioning(supervisor, run):
                run = worktree_setup.ensure_worktree(supervisor, run)
                run = launch.launch(
                    supervisor, run, replace(request, flags=[*request.flags, *flags], cwd=Path(run.cwd))
                )
            return records.amend(supervisor.database, run, arguments=(*request.flags, *flags))  # now that they work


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
        if run.is_local and run.interrupted and not run.is_terminal and run.id not in unverifiable:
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
        transcript = _restore_session(supervisor, run, session)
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
        raise NotFound(f"the folder of {source} is gone", hint=f"`moorage resume {source.num}` brings a worktree back.")
    launcher = activity.launcher_of_run(source)
    if launcher and not launcher.can_fork:
        raise InvalidInput(
            f"{launcher.agent.label} cannot fork a session", hint="`moorage handoff` makes a copy of one."
        )
    transcript = _restore_transcript(supervisor, source, source.session_id, source.transcript)
    if launcher and transcript is None:
        raise NotFound(f"{source} has no conversation to fork yet", hint="Start another run with `moorage new`.")
    run = draft(supervisor, source.agent, activity.relaunch_flags(source), source.cwd, fork_of=source.session_id)
    task = task_from_prompt(prompt) or source.task
    run = replace(run, variables=source.variables, task=task, is_recorded=source.is_recorded)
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


def _check_folder(run: Run, folder: Path | None) -> None:
    can_be_made = run.workspace and run.workspace.made and os.path.isdir(run.workspace.repository)
    if not (folder or os.path.isdir(run.cwd) or can_be_made):
        raise NotFound(f"cannot resume {run}: its folder, {run.cwd}, is gone", hint="Choose one with --in DIR.")
    if (
        folder
        and run.workspace
        and not Path(os.path.realpath(folder)).is_relative_to(run.workspace.path)
        and can_be_made
    ):
        raise InvalidInput(f"{run} works in its own worktree", hint="Leave out --in; the worktree is brought back.")


def _resume_request(supervisor: Supervisor, run: Run, fresh: bool) -> LaunchRequest:
    """Build the launch request that resumes a run."""
    files = LaunchFiles(run)
    launcher = activity.launcher_of_run(run)
    request = replace(launch.launch_request(run, None), flags=activity.relaunch_flags(run))
    if launcher is None:
        return replace(request, prompt=files.text("prompt"))
    if fresh:
        return request
    if transcript := _restore_transcript(supervisor, run, run.session_id, run.transcript):
        return replace(request, session_id=run.session_id, transcript=transcript)
    last_prompt = files.payload("last-prompt")[0]
    if last_prompt and last_prompt.get("session_id") == run.session_id:
        hint = "Sync it from a backup if you have one, or start a new conversation there with --fresh."
        raise NotFound(f"the transcript of {run} is gone, and was never kept", hint=hint)
    # Nothing was said in this session yet, so it starts as it would have.
    if not last_prompt and not run.earlier:
        parent = _restore_transcript(supervisor, run, run.fork_of, None)
        if parent:
            return replace(request, session_id=run.fork_of, transcript=parent, forking=True)
    return replace(request, session_id=run.session_id, prompt=None if last_prompt else files.text("prompt"))


def _restore_transcript(
    supervisor: Supervisor, run: Run, session_id: str | None, known_path: str | None
) -> Path | None:
    """Restore a session's files and return its transcript, or None if it never had one or that is lost."""
    if session_id is None:
        return None
    transcript_sync.sync_transcripts(supervisor, run)
    with supervisor.database.read() as transaction:
        rows = [
            row
            for row in sessions.by_id(transaction, session_id)
            if row.agent == run.agent and row.kept_by in ("sync", "push")
        ]
        rows = [row for row in rows if sources.of_session(transaction, row.key).keys() & {TRANSCRIPT, JOURNAL}]
    # A pi id that a person chose can be in several projects.
    if session := next((row for row in rows if row.cwd == run.cwd), rows[0] if rows else None):
        return _restore_session(supervisor, run, session) if session.event_count or session.base_id else None
    return transcript_sync.transcript_of(run, session_id, known_path)


def _restore_session(supervisor: Supervisor, run: Run, session: SessionRow) -> Path | None:
    """Restore a session's files, let the agent prepare to resume it, and return the transcript's path."""
    launcher = activity.launcher_of_run(run)
    if launcher is None:
        return None
    with supervisor.database.read() as transaction:
        restored = restore_whole(transaction, session, launcher.agent, run.cwd)
    if restored.written:
        supervisor.notify(f"restored {count(len(restored.written), 'file')} of the session {session.id}")
    if restored.lacks_turns:
        supervisor.notify(incomplete_warning(restored))
    if arguments := preparation_arguments(launcher.agent, session.id, restored.transcript):
        command = [launch.locate_program(run), *arguments]
        subprocess.run(
            command, env=launch.environment(run), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False
        )
    return restored.transcript
