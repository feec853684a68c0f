"""Giving a run its worktree: a new one, a copy of another's work, or the one that was saved."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from moorage.core.errors import MoorageError, Refused, Unproven
from moorage.runs import git, records, saved_work, unsaved_work, worktrees
from moorage.runs.records import Run, Workspace
from moorage.runs.supervisor import Supervisor


def provide(supervisor: Supervisor, run: Run) -> Run:
    """See that a run which is to have a worktree of ours has it, whole. It goes on from wherever it was cut short."""
    if (workspace := run.workspace) is None or not workspace.made:
        return run
    if (exists := worktrees.exists(workspace)) is None:
        raise Unproven(f"cannot tell whether {workspace.path} is there", hint="Check its disk, and try again.")
    if exists and workspace.ready:
        return records.amend(supervisor.database, run, saved=None)
    try:
        if run.saved and (saved := saved_work.read(Path(run.saved))):
            return _bring_back(supervisor, run, workspace, Path(run.saved), saved)
        if run.saved:
            supervisor.tell(f"the saved work of {run} is no longer in {run.saved}")
        if workspace.ready:
            _refuse_if_away(run, workspace)
            supervisor.tell(f"the worktree of {run} had gone; it is made again from {workspace.branch}")
            run = records.amend(supervisor.database, run, workspace=(workspace := replace(workspace, ready=False)))
        is_remote = workspace.branch and worktrees.is_only_remote(workspace.repository, workspace.branch)
        return _make(supervisor, run, workspace, None if is_remote else workspace.start)
    except MoorageError as error:
        retry = f"`moorage resume {run.num}` tries again, and `moorage decommission {run.num}` clears it away."
        error.hint = error.hint or retry
        raise


def provide_copy(supervisor: Supervisor, run: Run) -> Run:
    """A new worktree that also has the uncommitted work of the checkout that it starts from."""
    if (workspace := run.workspace) is None or workspace.source is None:
        return run
    source = Path(workspace.source)
    found = unsaved_work.examine(replace(workspace, path=str(source)), ())
    paths = [*found.uncommitted, *(path for path in workspace.copy if path in found.precious)]
    return _make(
        supervisor, run, workspace, workspace.start, lambda: saved_work.put_back(workspace.path, paths, source)
    )


def _refuse_if_away(run: Run, workspace: Workspace) -> None:
    """A worktree that has gone may only have been moved, and making it again drops git's own folder for it."""
    if held := unsaved_work.only_in_git_folder(workspace):
        removal = shlex.join(["git", "worktree", "remove", "-f", "-f", workspace.path])
        hint = f"If it was moved, move it back. If none of that is wanted, run `{removal}` in its repository."
        raise Refused(f"the worktree of {run} has gone from {workspace.path}, but git still has {held}", hint=hint)


def _bring_back(supervisor: Supervisor, run: Run, workspace: Workspace, folder: Path, saved: saved_work.Saved) -> Run:
    if not os.path.lexists(workspace.path):
        worktrees.clear_remains(workspace)
        run = records.amend(supervisor.database, run, workspace=(workspace := saved_work.workspace_for(saved)))
    elif worktrees.is_ours(workspace, supervisor.store_id(), run.id):  # someone may have worked there since
        found = unsaved_work.examine(workspace, supervisor.config.settings.worktrees.disposable)
        newer = saved_work.save(supervisor.saved_work(), workspace, found)
        if workspace.has_work and (as_it_is := saved_work.read(newer)):
            supervisor.tell(f"the worktree is taken as it is now; its earlier work stays in {folder}")
            run, folder, saved = records.amend(supervisor.database, run, saved=str(newer)), newer, as_it_is
        else:
            supervisor.tell(f"the worktree had not come back whole; what it held is saved in {newer}")
    run = _make(supervisor, run, workspace, saved.head, lambda: saved_work.restore(folder, saved, workspace.path))
    branch = git.current_branch(workspace.path) or "no branch"
    supervisor.tell(f"brought back the worktree {workspace.path}, on {branch}")
    return run


def _make(
    supervisor: Supervisor,
    run: Run,
    workspace: Workspace,
    commit: str | None,
    lay_work: Callable[[], None] | None = None,
) -> Run:
    if not os.path.lexists(workspace.path):
        worktrees.add(workspace, commit)
    if not worktrees.is_ours(workspace, supervisor.store_id(), run.id):
        raise Refused(f"{workspace.path} is not the worktree of {run}", hint="Move it away, and resume again.")
    worktrees.mark(workspace, supervisor.store_id(), run.id)

    def lay() -> None:
        if lay_work:
            records.amend(supervisor.database, run, workspace=replace(workspace, has_work=False))
            lay_work()
            records.amend(supervisor.database, run, workspace=replace(workspace, has_work=True))

    lay()
    worktrees.copy_in(workspace)
    try:
        status = worktrees.set_up(workspace, {"MOORAGE_NUM": str(run.num), "MOORAGE_NAME": run.name})
    finally:
        if workspace.setup:
            lay()  # the set-up had to see the work, but must not write over it
    if status:
        failure = f"the set-up command exited with status {status}"
        if not lay_work:
            raise MoorageError(failure)
        supervisor.tell(failure)  # the work itself may be the cause, and has to come back all the same
    cwd = run.cwd if os.path.isdir(run.cwd) else workspace.path  # the caller's subfolder may not be in git
    ready = replace(workspace, ready=True, has_work=False)
    return records.amend(supervisor.database, run, workspace=ready, cwd=cwd, saved=None)
