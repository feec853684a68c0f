"""Putting a run away: stop it, save its work, and remove the worktree that we made for it."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.errors import Refused, Unproven
from moorage.platform import process_scan
from moorage.runs import records, saved_work, stop, unsaved_work, worktrees
from moorage.runs.observe import observe
from moorage.runs.ownership import classify
from moorage.runs.records import LAUNCH_VARIABLE, Run, Workspace
from moorage.runs.stop import Stopped
from moorage.runs.supervisor import Supervisor
from moorage.runs.unsaved_work import Work


class Decommissioned(Struct):
    stopped: Stopped
    removed: str | None = None
    saved: str | None = None
    left: str | None = None  # what stays where it is, and why
    discarded: list[str] = []  # build output, which is not saved
    stray_commits: list[str] = []  # that only the worktree's reflog held, and that are saved with its work

    def as_json(self) -> dict[str, Any]:
        return self.stopped.as_json() | {
            "removed": self.removed,
            "saved": self.saved,
            "left": self.left,
            "discarded": self.discarded,
            "strayCommits": self.stray_commits,
        }


def decommission(supervisor: Supervisor, run: Run, *, force: bool, grace: int | None = None) -> Decommissioned:
    with supervisor.holding(run) as run:
        if (verdict := classify(run)).kind == "unverifiable":
            return Decommissioned(stop.unproven(verdict))
        if not force:
            _refuse_in_mid_turn(run)
        workspace, left = _to_remove(supervisor, run)
        if workspace:
            _cleared(supervisor, run, workspace, force, "Nothing was changed.")
        result = Decommissioned(stop.stop_held(supervisor, run, grace), left=left)
        if result.stopped.outcome == "unproven":
            return result
        state = run.state if run.is_terminal else "decommissioned"
        if workspace is None:
            records.transition(supervisor.database, run, state)
            return result
        # Looked at again, because the agent could write until it stopped.
        so_far = "The run was stopped, and its worktree left as it is."
        found = _cleared(supervisor, run, workspace, force, so_far)
        if not force and (user := process_scan.using(workspace.path, but_us=True)):
            raise Refused(f"{user} still uses {workspace.path}", hint=f"{so_far} End that first, or give --force.")
        result.saved = str(save_unchanged(supervisor, workspace, found))
        # A worktree that never came back whole does not stand for the work that it was to get.
        saved = (not workspace.is_whole and run.saved) or result.saved
        as_left = replace(workspace, branch=found.branch or workspace.branch)
        records.transition(supervisor.database, run, state, saved=saved, workspace=as_left)
        worktrees.remove(workspace)
        result.removed, result.discarded = workspace.path, found.disposable
        result.stray_commits = found.strays
        return result


def _refuse_in_mid_turn(run: Run) -> None:
    if run.pane and run.pane.token and os.environ.get(LAUNCH_VARIABLE) == run.pane.token:
        return  # the agent itself is asking
    for sign in observe(run).signs[:1]:
        is_in_a_turn = sign.activity == "working" or (sign.activity == "waiting" and sign.source != "screen")
        if is_in_a_turn or (sign.source, sign.activity) == ("launch", "unknown"):
            hint = f"Nothing was changed. Let it finish with `moorage wait {run.num}`, or give --force."
            raise Refused(f"{run} is in the middle of a turn", hint=hint)


def save_unchanged(supervisor: Supervisor, workspace: Workspace, found: Work) -> Path:
    saved = saved_work.save(supervisor.saved_work(), workspace, found)
    if unsaved_work.examine(workspace, supervisor.config.settings.worktrees.disposable) != found:
        hint = "It was left as it is. End whatever is writing there, and try again."
        raise Refused(f"{workspace.path} changed while its work was being saved", hint=hint)
    return saved


def names(run: Run, path: str) -> bool:
    """Whether a record has that folder as its workspace, or works anywhere within it."""
    places = [run.cwd, run.workspace.path] if run.workspace else [run.cwd]
    return any(Path(os.path.realpath(place)).is_relative_to(os.path.realpath(path)) for place in places)


def hindrance(path: str) -> str | None:
    """Why not even saving would make it right to remove a worktree."""
    if os.path.lexists(f"{worktrees.git_folder(path)}/locked"):
        return "it is locked with `git worktree lock`"
    unread: list[OSError] = []  # git only warns of those
    for parent, _, _ in os.walk(path, onerror=unread.append):
        if os.path.ismount(parent):
            return f"{parent} is a mount point"
    return f"{unread[0].filename} cannot be read ({unread[0].strerror})" if unread else None


def _to_remove(supervisor: Supervisor, run: Run) -> tuple[Workspace | None, str | None]:
    """The worktree to remove; or why the run's folder stays."""
    if (workspace := run.workspace) is None:
        return None, None
    if (exists := worktrees.exists(workspace)) is None:
        raise Unproven(f"cannot tell whether {workspace.path} is there", hint="Nothing was changed. Check its disk.")
    if not exists:
        if workspace.made and run.saved:
            worktrees.clear_remains(workspace)
        return None, None
    others = [other for other in records.read_all(supervisor.database) if other.id != run.id and other.is_local]
    sharing = [other for other in others if names(other, workspace.path)]
    if not worktrees.is_ours(workspace, supervisor.store_id(), run.id):
        why = "it is no longer the worktree that Moorage made" if workspace.made else "Moorage did not make it"
    elif user := next(
        (other for other in sharing if not other.is_terminal or classify(other).alive is not False), None
    ):
        why = f"{user} works there too; decommission that, then this one again"
    elif not (why := hindrance(workspace.path) or ""):
        return workspace, None
    return None, f"{workspace.path} stays: {why}"


def _cleared(supervisor: Supervisor, run: Run, workspace: Workspace, force: bool, so_far: str) -> Work:
    found = unsaved_work.examine(workspace, supervisor.config.settings.worktrees.disposable)
    if (risks := found.at_risk()) and not force:
        hint = f"{so_far} With --force, this is saved first, and `moorage resume {run.num}` brings it back."
        raise Refused(f"the worktree of {run} holds:\n" + "\n".join(f"  {risk}" for risk in risks), hint=hint)
    return found
