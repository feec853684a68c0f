"""Compare a run's work with its base branch, and merge it."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Literal

from msgspec import Struct

from moorage.core.errors import InvalidInput, MoorageError, NotFound, Refused
from moorage.core.text import count, one_line
from moorage.platform import git
from moorage.runs import saved_work, unsaved_work
from moorage.runs.observe import refuse_in_mid_turn
from moorage.runs.records import Run, Workspace
from moorage.runs.squashes import with_earlier_squash
from moorage.runs.supervisor import Supervisor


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
    uncommitted: int  # the number of uncommitted changes in the worktree, which a merge leaves out
    committed: str | None = None  # the commit that was first made of the uncommitted work

    def describe(self) -> str:
        if self.outcome == "unchanged":
            return f"{self.base} already has all that is committed on {self.branch}."
        verb = "Squashed" if self.outcome == "squashed" else "Merged"
        return f"{verb} {self.branch} into {self.base}, now at {self.commit[:10]}."


def diff(run: Run) -> Difference:
    """Return everything that the run changed since it left its base: committed, uncommitted and untracked."""
    workspace = _require_local(run).workspace
    if workspace and not os.path.isdir(workspace.path):
        raise NotFound(f"the worktree of {run} is gone", hint=f"`moorage resume {run.num}` brings it back.")
    checkout = git.checkout(workspace.path if workspace else run.cwd)
    top = checkout.top
    since = "HEAD"
    if workspace:
        bases = unsaved_work.base_tips(workspace) or list(filter(None, [workspace.start]))
        if bases:
            since = git.ask(top, "merge-base", "HEAD", *bases) or bases[0]
    with tempfile.TemporaryDirectory() as scratch:
        variables = {"GIT_INDEX_FILE": f"{scratch}/index"}  # a scratch index shows untracked files without staging them
        if os.path.exists(f"{checkout.own}/index"):
            shutil.copy2(f"{checkout.own}/index", variables["GIT_INDEX_FILE"])
        git.try_call(top, "add", "--intent-to-add", "--all", "--ignore-errors", variables=variables)
        plain_diff = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
        patch = git.call_raw(top, *plain_diff, since, "--", variables=variables)
        counts = git.call_raw(top, *plain_diff, "--numstat", "-z", "--no-renames", since, "--", variables=variables)
    rows = (line.split("\t", 2) for line in counts.split("\0")[:-1])
    files = [
        Change(path, *(None if number == "-" else int(number) for number in (added, removed)))
        for added, removed, path in rows
    ]
    return Difference((workspace and workspace.base) or since, files, patch)


def commit(supervisor: Supervisor, run: Run, message: str, into: str | None = None) -> str | None:
    """Commit the uncommitted work in the run's worktree. Return the commit, or None if there was nothing to commit."""
    if not message.strip():
        raise InvalidInput("the commit's message is empty", hint="Nothing was changed. Say what the work does.")
    with supervisor.lock_run(run) as run:
        workspace, _, base = _branches(_require_latest_work(run), into)
        top = workspace.path
        if git.branch_tip(workspace.repository, base) is None:
            raise NotFound(f"there is no local branch {base}", hint="Name one to merge into with --into.")
        if not os.path.isdir(top):
            return None
        refuse_in_mid_turn(run, f"Its work may be half done. Let it finish with `moorage wait {run.num}`.")
        work = unsaved_work.examine(workspace, ())
        if work.unfinished:
            raise Refused(f"the worktree of {run} has {work.unfinished}", hint="Nothing was changed. Finish it there.")
        staged_before = git.call(top, "write-tree")
        git.call(top, "add", "--all")
        # The files that were copied in, such as .env, are the user's own even if git does not ignore them.
        tracked = set(git.call_raw(top, "ls-tree", "-r", "-z", "--name-only", staged_before).split("\0"))
        added = git.call_raw(top, "diff-index", "--cached", "-z", "--name-only", "HEAD").split("\0")[:-1]
        copied = [name for name in added if name not in tracked and unsaved_work.was_copied(workspace, name)]
        git.call_raw(top, "update-index", "--force-remove", "-z", "--stdin", data=os.fsencode("\0".join(copied)))
        if len(copied) == len(added):
            return None
        status, output, stderr = git.try_call(top, "commit", "--quiet", "--file=-", data=os.fsencode(message))
        if status:
            git.call(top, "read-tree", staged_before)
            cause = stderr or one_line(output, 600)
            raise MoorageError(f"git did not make the commit: {cause}", hint="Nothing was committed or merged.")
        return git.call(top, "rev-parse", "HEAD")


def merge(run: Run, *, into: str | None = None, squash: bool = False, message: str | None = None) -> Merged:
    """Merge the run's branch into its base. The result is computed outside any checkout, then fast-forwarded to."""
    workspace, branch, base = _branches(_require_latest_work(run), into)
    repository = workspace.repository
    tip, base_tip = git.branch_tip(repository, branch), git.branch_tip(repository, base)
    if tip is None and base_tip and workspace.merged_tip:
        tip = workspace.merged_tip
    if tip is None or base_tip is None:
        raise NotFound(
            f"there is no local branch {base if tip else branch}", hint="Name one to merge into with --into."
        )
    has_worktree = os.path.isdir(workspace.path)
    merged = Merged("unchanged", branch, base, base_tip, _count_uncommitted(workspace) if has_worktree else 0)
    # git reads .gitattributes, which can name a merge driver, from the checkout that it is called in.
    candidates = (git.checked_out_branches(repository).get(base), workspace.path, workspace.source)
    checkout = next((path for path in candidates if path and os.path.exists(f"{path}/.git")), repository)
    ours = base_tip if git.is_ancestor(repository, tip, base_tip) else with_earlier_squash(checkout, base_tip, tip)
    if git.is_ancestor(repository, tip, ours) or unsaved_work.adds_nothing(checkout, tip, ours):
        if merged.uncommitted:
            hint = f"`moorage merge {run.num} --commit MESSAGE` commits them first."
            changes = count(merged.uncommitted, "uncommitted change")
            raise Refused(f"nothing was merged: all that {run} has for {base} is {changes}", hint=hint)
        saved = saved_work.read(Path(run.saved)) if not has_worktree and run.saved else None
        if saved and saved.has_changes:
            hint = f"`moorage resume {run.num}` brings them back, to be committed and merged."
            raise Refused(f"nothing was merged: {run} had uncommitted changes, which are in {run.saved}", hint=hint)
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
        signing = ["-S"] if git.ask(repository, "config", "--type=bool", "commit.gpgSign") == "true" else []
        message = message or (f"Squash branch '{branch}'" if squash else f"Merge branch '{branch}' into {base}")
        merged.outcome = "squashed" if squash else "merged"
        merged.commit = git.call(repository, "commit-tree", *signing, *parents, "-m", message, tree)
    _fast_forward(repository, base, merged.commit)
    return merged


def commit_and_merge(
    supervisor: Supervisor, run: Run, work: str | None, *, into: str | None, squash: bool, message: str | None
) -> Merged:
    """Merge the run's branch. If `work` is a message, first commit the uncommitted work with it."""
    committed = None if work is None else commit(supervisor, run, work, into)
    try:
        merged = merge(run, into=into, squash=squash, message=message or (work if squash else None))
    except MoorageError as error:
        if committed:
            advice = (error.hint or "").removeprefix("Nothing was changed.").strip()
            error.hint = f"The work was committed as {committed[:10]}, but not merged. {advice}".strip()
        raise
    merged.committed = committed
    return merged


def _require_local(run: Run) -> Run:
    if not run.is_local:
        raise MoorageError(f"{run} is a run of another machine, {run.machine}", hint="Do it there.")
    return run


def _require_latest_work(run: Run) -> Run:
    if run.moved:
        raise Refused(f"{run} was moved, so its work here may be out of date", hint=run.how_to_reach_copy())
    return _require_local(run)


def _count_uncommitted(workspace: Workspace) -> int:
    lines = git.call_raw(workspace.path, "status", "--porcelain", "-z", "--no-renames", "-unormal").split("\0")[:-1]
    return sum(not (line.startswith("??") and line[3:].rstrip("/") in workspace.copy) for line in lines)


def _branches(run: Run, into: str | None) -> tuple[Workspace, str, str]:
    """Return the run's worktree, its branch, and the branch to merge it into."""
    if (workspace := run.workspace) is None:
        raise InvalidInput(f"{run} has no worktree of its own", hint="Its changes are in its folder already.")
    branch = git.current_branch(workspace.path) if os.path.isdir(workspace.path) else workspace.branch
    if branch is None:
        raise MoorageError(f"the worktree of {run} is on no branch", hint="Finish any rebase there, or make a branch.")
    if (base := into or workspace.base) is None:
        raise InvalidInput(f"{run} did not start from a branch", hint="Name one to merge into with --into.")
    git.check_branch_name(workspace.repository, base)
    return workspace, branch, base


def _fast_forward(repository: str, base: str, commit: str) -> None:
    """Fast-forward the base to `commit`. git refuses if the branch has moved, or a user's file is in the way."""
    if path := git.checked_out_branches(repository).get(base):
        status, _, stderr = git.try_call(
            path, "merge", "--quiet", "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore", commit
        )
    else:
        fetch = ("fetch", "--no-write-fetch-head", "--no-recurse-submodules", "--no-tags", "--no-prune")
        status, _, stderr = git.try_call(repository, *fetch, ".", f"{commit}:refs/heads/{base}")
    if status:
        raise Refused(f"cannot move {base}: {stderr}", hint="Nothing was changed.")
