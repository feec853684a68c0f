"""Give a run its worktree: a new one, a copy of another checkout's work, or one restored from saved work."""

import os
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from moorage.core.errors import MoorageError, Refused, Unproven
from moorage.platform import git
from moorage.platform.files import copy_exactly
from moorage.runs import records, saved_work, unsaved_work, worktrees
from moorage.runs.records import Run, Workspace
from moorage.runs.supervisor import Supervisor


def ensure_worktree(supervisor: Supervisor, run: Run) -> Run:
    """Create or restore the run's worktree, if Moorage manages one for it. An interrupted attempt is continued."""
    workspace = run.workspace
    if workspace is None or not workspace.made:
        return run
    if (exists := worktrees.exists(workspace)) is None:
        raise Unproven(f"cannot tell whether {workspace.path} is there", hint="Check its disk, and try again.")
    if exists and workspace.ready:
        return records.amend(supervisor.database, run, saved=None)
    try:
        saved = saved_work.read(Path(run.saved)) if run.saved else None
        if run.saved and saved:
            return _restore(supervisor, run, workspace, Path(run.saved), saved)
        if run.saved:
            supervisor.notify(f"the saved work of {run} is no longer in {run.saved}")
        if workspace.ready:
            _refuse_if_moved(run, workspace)
            supervisor.notify(f"the worktree of {run} had gone; it is made again from {workspace.branch}")
            workspace = replace(workspace, ready=False)
            run = records.amend(supervisor.database, run, workspace=workspace)
        is_remote = workspace.branch and worktrees.is_only_remote(workspace.repository, workspace.branch)
        return populate(supervisor, run, workspace, None if is_remote else workspace.start)
    except MoorageError as error:
        retry = f"`moorage resume {run.num}` tries again, and `moorage decommission {run.num}` clears it away."
        error.hint = error.hint or retry
        raise


def create_worktree_copy(supervisor: Supervisor, run: Run) -> Run:
    """Create a worktree that also has the uncommitted work of the checkout that it starts from."""
    workspace = run.workspace
    if workspace is None or workspace.source is None:
        return run
    source = Path(workspace.source)
    work = unsaved_work.examine(replace(workspace, path=str(source)), ())
    paths = [*work.uncommitted, *(path for path in workspace.copy if path in work.precious)]
    return populate(
        supervisor, run, workspace, workspace.start, lambda: saved_work.restore_paths(workspace.path, paths, source)
    )


def _refuse_if_moved(run: Run, workspace: Workspace) -> None:
    """Refuse to recreate a missing worktree while git has work of it: it may only have been moved.

    Recreating it would delete git's own folder for it.
    """
    if leftovers := unsaved_work.only_in_git_folder(workspace):
        removal = shlex.join(["git", "worktree", "remove", "-f", "-f", workspace.path])
        hint = f"If it was moved, move it back. If none of that is wanted, run `{removal}` in its repository."
        raise Refused(f"the worktree of {run} has gone from {workspace.path}, but git still has {leftovers}", hint=hint)


def _restore(supervisor: Supervisor, run: Run, workspace: Workspace, folder: Path, saved: saved_work.Manifest) -> Run:
    """Restore a worktree from saved work, first saving anything that is already at its path."""
    if not os.path.lexists(workspace.path):
        worktrees.finish_removal(workspace)
        workspace = saved_work.workspace_for(saved)
        run = records.amend(supervisor.database, run, workspace=workspace)
    elif worktrees.is_ours(workspace, supervisor.store_id(), run.id):  # someone may have worked there since
        work = unsaved_work.examine(workspace, supervisor.config.settings.worktrees.disposable)
        newer = saved_work.save(supervisor.saved_work(), workspace, work)
        current = saved_work.read(newer) if workspace.has_work else None
        if current:
            supervisor.notify(f"the worktree is taken as it is now; its earlier work stays in {folder}")
            run = records.amend(supervisor.database, run, saved=str(newer))
            folder, saved = newer, current
        else:
            supervisor.notify(f"the worktree had not come back whole; what it held is saved in {newer}")
    run = populate(supervisor, run, workspace, saved.head, lambda: saved_work.restore(folder, saved, workspace.path))
    branch = git.current_branch(workspace.path) or "no branch"
    supervisor.notify(f"brought back the worktree {workspace.path}, on {branch}")
    return run


def populate(
    supervisor: Supervisor,
    run: Run,
    workspace: Workspace,
    commit: str | None,
    write_work: Callable[[], None] | None = None,
) -> Run:
    """Check the worktree out, write any work into it, and execute its set-up command."""
    if not os.path.lexists(workspace.path):
        worktrees.add(workspace, commit)
    if not worktrees.is_ours(workspace, supervisor.store_id(), run.id):
        raise Refused(f"{workspace.path} is not the worktree of {run}", hint="Move it away, and resume again.")
    worktrees.write_marker(workspace, supervisor.store_id(), run.id)

    def apply_work() -> None:
        if write_work:
            records.amend(supervisor.database, run, workspace=replace(workspace, has_work=False))
            write_work()
            records.amend(supervisor.database, run, workspace=replace(workspace, has_work=True))

    apply_work()
    copy_untracked_files(workspace)
    try:
        status = run_setup_command(workspace, {"MOORAGE_NUM": str(run.num), "MOORAGE_NAME": run.name})
    finally:
        if workspace.setup:
            apply_work()  # the set-up command had to see the work, but must not overwrite it
    if status:
        failure = f"the set-up command exited with status {status}"
        if not write_work:
            raise MoorageError(failure)
        supervisor.notify(failure)  # the work itself may be the cause, and must be restored anyway
    cwd = run.cwd if os.path.isdir(run.cwd) else workspace.path  # the caller's subfolder may not be in git
    ready = replace(workspace, ready=True, has_work=False)
    return records.amend(supervisor.database, run, workspace=ready, cwd=cwd, saved=None)


def copy_untracked_files(workspace: Workspace) -> None:
    """Copy in the configured files that git does not track. No file is replaced, and no link is followed."""
    pending = list(workspace.copy)
    for name in pending:
        original, target = Path(workspace.source or "", name), Path(workspace.path, name)
        if not os.path.lexists(original) or os.path.realpath(target.parent) != str(target.parent):
            continue
        if not os.path.lexists(target):
            copy_exactly(original, target)
        elif original.is_dir() and target.is_dir():
            pending += (f"{name}/{child}" for child in os.listdir(original))


def run_setup_command(workspace: Workspace, variables: dict[str, str]) -> int:
    """Execute the set-up command, if there is one, with its output on stderr. Return its exit status."""
    if not workspace.setup:
        return 0
    variables = git.environment() | variables | {"PWD": workspace.path, "MOORAGE_SOURCE": workspace.source or ""}
    return subprocess.call(
        workspace.setup, shell=True, cwd=workspace.path, env=variables, stdin=subprocess.DEVNULL, stdout=2
    )
