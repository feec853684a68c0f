"""Decommission a run: stop it, save its work, and remove the worktree that Moorage made for it."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.errors import Refused, Unproven
from moorage.platform import paths, process_scan
from moorage.runs import branches, records, saved_work, stop, unsaved_work, worktrees
from moorage.runs.observe import refuse_in_mid_turn
from moorage.runs.ownership import classify
from moorage.runs.records import Run, Workspace
from moorage.runs.stop import Stopped
from moorage.runs.supervisor import Supervisor
from moorage.runs.unsaved_work import Work


class Decommissioned(Struct):
    """The result of decommissioning a run."""

    stopped: Stopped
    removed: str | None = None
    saved: str | None = None
    left_in_place: str | None = None  # which folder was left in place, and why
    discarded: list[str] = []  # build output, which is not saved
    stray_commits: list[str] = []  # commits that only the worktree's reflog had; they are saved with its work
    removed_branch: str | None = None  # it was merged

    def as_json(self) -> dict[str, Any]:
        return self.stopped.as_json() | {
            "removed": self.removed,
            "saved": self.saved,
            "left": self.left_in_place,
            "discarded": self.discarded,
            "strayCommits": self.stray_commits,
            "removedBranch": self.removed_branch,
        }


def decommission(supervisor: Supervisor, run: Run, *, force: bool, grace: int | None = None) -> Decommissioned:
    """Stop a run and remove its worktree. Without `force`, refuse if it is in mid-turn or has unsaved work."""
    with supervisor.lock_run(run) as run:
        verdict = classify(run)
        if verdict.kind == "unverifiable":
            return Decommissioned(stop.unproven(verdict))
        if not force:
            refuse_in_mid_turn(run, f"Let it finish with `moorage wait {run.num}`, or give --force.")
        workspace, left = _worktree_to_remove(supervisor, run)
        if workspace:
            _examine_or_refuse(supervisor, run, workspace, force, "Nothing was changed.")
        result = Decommissioned(stop.stop_locked(supervisor, run, grace), left_in_place=left)
        if result.stopped.outcome == "unproven":
            return result
        state = run.state if run.is_terminal else "decommissioned"
        if workspace is None:
            records.transition(supervisor.database, run, state)
            return result
        # Examine the worktree again, because the agent could write to it until it stopped.
        progress = "The run was stopped, and its worktree left as it is."
        work = _examine_or_refuse(supervisor, run, workspace, force, progress)
        process = None if force else process_scan.process_using(workspace.path, ignore_caller=True)
        if process:
            hint = f"{progress} End that first, or give --force."
            raise Refused(f"{process} still uses {workspace.path}", hint=hint)
        result.saved = str(save_unchanged(supervisor, workspace, work))
        # A worktree that was only partly restored must not replace the save that it was being restored from.
        saved = (not workspace.is_whole and run.saved) or result.saved
        final_workspace = replace(workspace, branch=work.branch or workspace.branch)
        run = records.transition(supervisor.database, run, state, saved=saved, workspace=final_workspace)
        worktrees.remove(workspace)
        result.removed, result.discarded = workspace.path, work.disposable
        result.stray_commits = work.strays
        needs_branch = work.uncommitted or work.unfinished  # its saved changes are to go back on that branch
        tip = None if needs_branch else branches.removable_tip(run, records.read_all(supervisor.database))
        if tip and branches.remove(supervisor, run, tip):
            result.removed_branch = final_workspace.branch
        return result


def save_unchanged(supervisor: Supervisor, workspace: Workspace, work: Work) -> Path:
    """Save a worktree's work and return the folder. Raise `Refused` if the worktree changed meanwhile."""
    saved = saved_work.save(supervisor.saved_work(), workspace, work)
    if unsaved_work.examine(workspace, supervisor.config.settings.worktrees.disposable) != work:
        hint = "It was left as it is. End whatever is writing there, and try again."
        raise Refused(f"{workspace.path} changed while its work was being saved", hint=hint)
    return saved


def uses_folder(run: Run, path: str) -> bool:
    """Return whether the run's worktree or working folder is at or below `path`."""
    folders = [run.cwd, run.workspace.path] if run.workspace else [run.cwd]
    return any(Path(paths.real(folder)).is_relative_to(paths.real(path)) for folder in folders)


def removal_blocker(path: str) -> str | None:
    """Return the reason why a worktree must not be removed even after its work is saved, if there is one."""
    if os.path.lexists(f"{worktrees.git_folder(path)}/locked"):
        return "it is locked with `git worktree lock`"
    read_errors: list[OSError] = []  # git only warns about unreadable folders
    for parent, _, _ in os.walk(path, onerror=read_errors.append):
        if os.path.ismount(parent):
            return f"{parent} is a mount point"
    return f"{read_errors[0].filename} cannot be read ({read_errors[0].strerror})" if read_errors else None


def _worktree_to_remove(supervisor: Supervisor, run: Run) -> tuple[Workspace | None, str | None]:
    """Return the worktree to remove, or else the reason why the run's folder stays."""
    if (workspace := run.workspace) is None:
        return None, None
    if (exists := worktrees.exists(workspace)) is None:
        raise Unproven(f"cannot tell whether {workspace.path} is there", hint="Nothing was changed. Check its disk.")
    if not exists:
        if workspace.made and run.saved:
            worktrees.finish_removal(workspace)
        return None, None
    others = [other for other in records.read_all(supervisor.database) if other.id != run.id and other.is_local]
    sharing = [other for other in others if uses_folder(other, workspace.path)]
    if not worktrees.is_ours(workspace, supervisor.store_id(), run.id):
        why = "it is no longer the worktree that Moorage made" if workspace.made else "Moorage did not make it"
    elif sharer := next(filter(_may_need_its_folder, sharing), None):
        why = f"{sharer} works there too; decommission that, then this one again"
    elif blocker := removal_blocker(workspace.path):
        why = blocker
    else:
        return workspace, None
    return None, f"{workspace.path} stays: {why}"


def _may_need_its_folder(run: Run) -> bool:
    return not run.is_terminal or classify(run).alive is not False


def _examine_or_refuse(supervisor: Supervisor, run: Run, workspace: Workspace, force: bool, progress: str) -> Work:
    """Return the worktree's work. Without `force`, raise `Refused` if any of it is at risk."""
    work = unsaved_work.examine(workspace, supervisor.config.settings.worktrees.disposable)
    risks = work.at_risk()
    if risks and not force:
        hint = f"{progress} With --force, this is saved first, and `moorage resume {run.num}` brings it back."
        if run.moved:
            hint = f"{progress} It was moved to {run.moved.host}. With --force, a copy of this is saved here first."
        raise Refused(f"the worktree of {run} holds:\n" + "\n".join(f"  {risk}" for risk in risks), hint=hint)
    return work
