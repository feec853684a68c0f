"""How a run's branch stands against its base, and removing a branch that is proven to be merged."""

import os
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.platform import git
from moorage.runs import records, unsaved_work
from moorage.runs.records import Run, Workspace
from moorage.runs.squashes import with_earlier_squash
from moorage.runs.supervisor import Supervisor

_OUR_PREFIXES = ("moorage/", "moorage-")


class Standing(Struct, frozen=True):
    state: Literal["ahead", "merged", "conflict", "unknown"]
    ahead: int = 0  # how many commits the base lacks


def standings(runs: list[Run], checked_out: list[str | None]) -> list[Standing | None]:
    """Return how each run's branch stands, or None if it has no commits. `checked_out` names their current branches."""
    tips_of = cache(_tips)
    found: list[Standing | None] = []
    for run, branch in zip(runs, checked_out, strict=True):
        workspace = run.workspace
        if not (workspace and workspace.base and run.is_local) or run.state in ("provisioning", "deleted"):
            found.append(None)
            continue
        try:
            found.append(_standing(workspace, branch or workspace.branch, tips_of(workspace.repository)))
        except MoorageError:
            found.append(Standing("unknown"))
    return found


def _tips(repository: str) -> dict[str, tuple[str, str]]:
    """Return each branch's commit and upstream, by its full name."""
    listing = git.call(
        repository, "for-each-ref", "--format=%(refname) %(objectname) %(upstream)", "refs/heads", "refs/remotes"
    )
    lines = (line.split(" ") for line in listing.split("\n") if line)
    return {name: (commit, upstream) for name, commit, upstream in lines}


def _standing(workspace: Workspace, branch: str | None, tips: dict[str, tuple[str, str]]) -> Standing | None:
    if (own := tips.get(f"refs/heads/{branch}")) is None:
        return Standing("merged") if workspace.merged_tip not in (None, workspace.start) else None
    if own[0] == workspace.start:
        return None
    local = f"refs/heads/{workspace.base}"
    names = (local, f"refs/remotes/{workspace.base}", tips[local][1] if local in tips else "")
    bases = tuple(dict.fromkeys(tips[name][0] for name in names if name in tips))
    # git reads .gitattributes, which can name a merge driver, from the checkout that it is called in.
    folder = workspace.path if os.path.isdir(workspace.path) else workspace.repository
    return _compare(folder, own[0], bases) if bases else Standing("unknown")


@lru_cache(maxsize=1024)  # a dashboard asks every second, and the answer for the same commits never changes
def _compare(folder: str, tip: str, bases: tuple[str, ...]) -> Standing:
    counts = git.call(folder, "rev-list", "--left-right", "--count", f"{bases[0]}...{tip}", "--")
    behind, ahead = map(int, counts.split())
    could_have_it = bases if behind else bases[1:]
    if not ahead or any(unsaved_work.is_merged(folder, tip, base) for base in could_have_it):
        return Standing("merged")
    if behind and git.merged_tree(folder, with_earlier_squash(folder, bases[0], tip), tip)[0] is None:
        return Standing("conflict", ahead)
    return Standing("ahead", ahead)


def removable_tip(run: Run, others: list[Run]) -> str | None:
    """Return the commit of the run's branch, if Moorage named that branch, it is merged, and nothing needs it."""
    workspace = run.workspace
    if not (workspace and workspace.made and workspace.branch and workspace.branch.startswith(_OUR_PREFIXES)):
        return None
    repository, branch = workspace.repository, workspace.branch
    for other in others:
        theirs = other.workspace
        if other.id != run.id and theirs and theirs.repository == repository and branch in (theirs.base, theirs.branch):
            return None
    with suppress(MoorageError, OSError):  # what cannot be checked stays
        tip = git.branch_tip(repository, branch)
        is_in_use = branch in git.checked_out_branches(repository) or _is_being_rebased(repository, branch)
        if tip and not is_in_use and branch != workspace.base:
            bases = unsaved_work.base_tips(workspace)
            return tip if any(unsaved_work.is_merged(repository, tip, base) for base in bases) else None
    return None


def remove(supervisor: Supervisor, run: Run, tip: str) -> bool:
    """Remove the run's branch, unless it has moved from `tip`. The caller holds the run's lock."""
    assert run.workspace
    repository, branch = run.workspace.repository, run.workspace.branch
    if git.try_call(repository, "update-ref", "-d", f"refs/heads/{branch}", tip)[0]:
        return False
    git.try_call(repository, "config", "--remove-section", f"branch.{branch}")
    text = f"Removed the branch {branch}, which was merged into {run.workspace.base}. It was at {tip}."
    records.log(supervisor.database, run, text, workspace=replace(run.workspace, merged_tip=tip))
    return True


def _is_being_rebased(repository: str, branch: str) -> bool:
    """Tell whether a worktree is rebasing the branch. git then lists that worktree as being on no branch."""
    markers = [*Path(repository).glob("rebase-*/head-name"), *Path(repository).glob("worktrees/*/rebase-*/head-name")]
    return any(os.fsdecode(marker.read_bytes()).strip() == f"refs/heads/{branch}" for marker in markers)
