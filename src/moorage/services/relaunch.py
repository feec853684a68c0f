"""Starting a run's agent again, after restoring whatever it lacks of its session."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.agents.base.launcher import LaunchRequest
from moorage.core.errors import InvalidInput, NotFound, Refused, Unproven
from moorage.core.text import count
from moorage.runs import (
    activity,
    launch,
    observe,
    occupancy,
    records,
    stop,
    transcript_sync,
    worktree_setup,
)
from moorage.runs.hooks import LaunchFiles
from moorage.runs.ownership import classify
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor
from moorage.services.resume import (
    incomplete_warning,
    preparation_arguments,
    restore_whole,
)
from moorage.store import sessions, sources
from moorage.store.sessions import SessionRow
from moorage.store.sources import JOURNAL, TRANSCRIPT


def resume_locked(
    supervisor: Supervisor, run: Run, *, flags: Sequence[str] = (), folder: Path | None = None, fresh: bool = False
) -> Run:
    """Do as `resume` does, for a run whose lock the caller holds."""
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
            run = launch.launch(supervisor, run, replace(request, flags=[*request.flags, *flags], cwd=Path(run.cwd)))
        return records.amend(supervisor.database, run, arguments=(*request.flags, *flags))  # now that they work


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
    if transcript := restore_transcript(supervisor, run, run.session_id, run.transcript):
        return replace(request, session_id=run.session_id, transcript=transcript)
    last_prompt = files.payload("last-prompt")[0]
    if last_prompt and last_prompt.get("session_id") == run.session_id:
        hint = "Sync it from a backup if you have one, or start a new conversation there with --fresh."
        raise NotFound(f"the transcript of {run} is gone, and was never kept", hint=hint)
    # Nothing was said in this session yet, so it starts as it would have.
    if not last_prompt and not run.earlier:
        parent = restore_transcript(supervisor, run, run.fork_of, None)
        if parent:
            return replace(request, session_id=run.fork_of, transcript=parent, forking=True)
    return replace(request, session_id=run.session_id, prompt=None if last_prompt else files.text("prompt"))


def restore_transcript(supervisor: Supervisor, run: Run, session_id: str | None, known_path: str | None) -> Path | None:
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
    if session := run.session_among(rows):
        return restore_session(supervisor, run, session) if session.event_count or session.base_id else None
    return transcript_sync.transcript_of(run, session_id, known_path)


def restore_session(supervisor: Supervisor, run: Run, session: SessionRow) -> Path | None:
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
