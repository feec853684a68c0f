"""A run's work beside its base: showing the difference, and merging it."""

import os
import shutil
import tempfile
from typing import Literal

from msgspec import Struct

from moorage.errors import InvalidInput, MoorageError, NotFound, Refused
from moorage.runs import git, work
from moorage.runs.records import Run, Workspace
from moorage.text import count

_COMMITS_TRIED, _SQUASHES_TRIED = 200, 20


class Change(Struct):
    path: str
    added: int | None  # None for a binary file
    removed: int | None


class Difference(Struct):
    base: str
    files: list[Change]
    patch: str


class Merged(Struct):
    outcome: Literal["merged", "fast-forwarded", "squashed", "unchanged"]
    branch: str
    base: str
    commit: str
    uncommitted: int  # changes in the worktree, which a merge does not carry


def diff(run: Run) -> Difference:
    """All that the run changed since it left its base: committed, uncommitted and untracked."""
    workspace = _local(run).workspace
    if workspace and not os.path.isdir(workspace.path):
        raise NotFound(f"the worktree of {run} is gone", hint=f"`moorage resume {run.num}` brings it back.")
    checkout = git.checkout(workspace.path if workspace else run.cwd)
    top, since = checkout.top, "HEAD"
    if workspace and (bases := work.base_tips(workspace) or list(filter(None, [workspace.start]))):
        since = git.ask(top, "merge-base", "HEAD", *bases) or bases[0]
    with tempfile.TemporaryDirectory() as scratch:
        own = {"GIT_INDEX_FILE": f"{scratch}/index"}  # so that untracked files show without being added
        if os.path.exists(f"{checkout.own}/index"):
            shutil.copy2(f"{checkout.own}/index", own["GIT_INDEX_FILE"])
        git.attempt(top, "add", "--intent-to-add", "--all", "--ignore-errors", variables=own)
        plain = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
        patch = git.raw(top, *plain, since, "--", variables=own)
        counts = git.raw(top, *plain, "--numstat", "-z", "--no-renames", since, "--", variables=own)
    rows = (line.split("\t", 2) for line in counts.split("\0")[:-1])
    files = [
        Change(path, *(None if each == "-" else int(each) for each in (added, removed)))
        for added, removed, path in rows
    ]
    return Difference((workspace and workspace.base) or since, files, patch)


def merge(run: Run, *, into: str | None = None, squash: bool = False, message: str | None = None) -> Merged:
    """The result is worked out apart from any checkout, and the base only ever moves forward to it."""
    workspace, branch, base = _branches(_local(run), into)
    repository = workspace.repository
    tip, base_tip = git.branch_tip(repository, branch), git.branch_tip(repository, base)
    if tip is None or base_tip is None:
        raise NotFound(
            f"there is no local branch {base if tip else branch}", hint="Name one to merge into with --into."
        )
    is_there = os.path.isdir(workspace.path)
    changes = git.raw(workspace.path, "status", "--porcelain", "-z", "--no-renames", "-unormal") if is_there else ""
    merged = Merged("unchanged", branch, base, base_tip, changes.count("\0"))
    # git reads .gitattributes, which can name a way of merging, from the checkout that it runs in.
    places = (git.checked_out(repository).get(base), workspace.path, workspace.source)
    checkout = next((place for place in places if place and os.path.exists(f"{place}/.git")), repository)
    ours = base_tip if git.is_ancestor(repository, tip, base_tip) else _with_earlier_squash(checkout, base_tip, tip)
    if git.is_ancestor(repository, tip, ours) or work.adds_nothing(checkout, tip, ours):
        if merged.uncommitted:
            hint = f"Commit them in {workspace.path}, or ask the agent to, and merge again."
            changes = count(merged.uncommitted, "uncommitted change")
            raise Refused(f"nothing was merged: all that {run} has for {base} is {changes}", hint=hint)
        return merged
    if git.is_ancestor(repository, base_tip, tip) and not squash:
        merged.outcome, merged.commit = "fast-forwarded", tip
    else:
        tree, conflicts = git.merged_tree(checkout, ours, tip)
        if tree is None:
            listed = "\n".join(f"  {path}" for path in conflicts)
            hint = f"Nothing was changed. Merge {base} into {branch} in the run's worktree, and resolve them there."
            raise Refused(f"{branch} conflicts with {base} in {count(len(conflicts), 'file')}:\n{listed}", hint=hint)
        parents = ["-p", base_tip] if squash else ["-p", base_tip, "-p", tip]
        signing = ["-S"] * (git.ask(repository, "config", "--type=bool", "commit.gpgSign") == "true")
        message = message or (f"Squash branch '{branch}'" if squash else f"Merge branch '{branch}' into {base}")
        merged.outcome = "squashed" if squash else "merged"
        merged.commit = git.run(repository, "commit-tree", *signing, *parents, "-m", message, tree)
    _advance(repository, base, merged.commit)
    return merged


def _with_earlier_squash(checkout: str, base_tip: str, tip: str) -> str:
    """Return a commit with the base's files that also has, as a parent, what of the branch was squashed into it.

    git keeps no record of a squash, so it would merge those commits a second time.
    """
    own = _changed_files(checkout, f"{base_tip}..{tip}", "--first-parent")
    touched = set().union(*own.values())
    landed = _changed_files(checkout, f"{tip}..{base_tip}")
    likely = [commit for commit, files in landed.items() if files and files <= touched][:_SQUASHES_TRIED]
    squashes = [commit for commit in likely if not _is_reverted(checkout, commit, base_tip)]
    for commit in list(own)[:_COMMITS_TRIED] if squashes else ():
        if any(work.adds_nothing(checkout, commit, squash) for squash in squashes):
            making = ("commit-tree", "--no-gpg-sign", "-p", base_tip, "-p", commit, "-m", "Squashed before")
            return git.run(checkout, *making, f"{base_tip}^{{tree}}", variables=git.OURS)
    return base_tip


def _is_reverted(checkout: str, commit: str, base_tip: str) -> bool:
    """Tell whether each file that the commit changed is again as it was before."""
    if (before := git.commit(checkout, f"{commit}^")) is None:
        return False
    changed, still_changed = (
        set(git.raw(checkout, "diff-tree", "-r", "-z", "--name-only", before, later).split("\0")[:-1])
        for later in (commit, base_tip)
    )
    return changed.isdisjoint(still_changed)


def _changed_files(checkout: str, span: str, *flags: str) -> dict[str, set[str]]:
    """Return the files that each of those commits changed, the latest commit first."""
    options = ("--no-show-signature", "--no-renames", "--no-color", "--name-only", "--format=%x00%H")
    commits = (each.split("\n") for each in git.raw(checkout, "log", *options, *flags, span, "--").split("\0")[1:])
    return {commit: set(filter(None, files)) for commit, *files in commits}


def _local(run: Run) -> Run:
    if not run.is_local:
        raise MoorageError(f"{run} is a run of another machine, {run.machine}", hint="Do it there.")
    return run


def _branches(run: Run, into: str | None) -> tuple[Workspace, str, str]:
    if (workspace := run.workspace) is None:
        raise InvalidInput(f"{run} has no worktree of its own", hint="Its changes are in its folder already.")
    branch = git.current_branch(workspace.path) if os.path.isdir(workspace.path) else workspace.branch
    if branch is None:
        raise MoorageError(f"the worktree of {run} is on no branch", hint="Finish any rebase there, or make a branch.")
    if (base := into or workspace.base) is None:
        raise InvalidInput(f"{run} did not start from a branch", hint="Name one to merge into with --into.")
    git.check_branch_name(workspace.repository, base)
    return workspace, branch, base


def _advance(repository: str, base: str, commit: str) -> None:
    """git refuses either way if the branch has moved meanwhile, or a file of the user's is in the way."""
    if place := git.checked_out(repository).get(base):
        status, _, complaint = git.attempt(
            place, "merge", "--quiet", "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore", commit
        )
    else:
        fetching = ("fetch", "--no-write-fetch-head", "--no-recurse-submodules", "--no-tags", "--no-prune")
        status, _, complaint = git.attempt(repository, *fetching, ".", f"{commit}:refs/heads/{base}")
    if status:
        raise Refused(f"cannot move {base}: {complaint}", hint="Nothing was changed.")
