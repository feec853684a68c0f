"""Packing a run's commits and uncommitted work, and unpacking them into a new worktree on another machine."""

import os
from pathlib import Path

from msgspec.structs import replace

from moorage.core.errors import MoorageError, NotFound, Refused
from moorage.core.text import one_line
from moorage.platform import git
from moorage.platform.files import copy_exactly
from moorage.platform.paths import real
from moorage.runs import saved_work, unsaved_work, worktrees
from moorage.runs.records import Run, Workspace
from moorage.runs.supervisor import Supervisor
from moorage.runs.unsaved_work import Work
from moorage.services.move.messages import Checkout

_BUNDLE, _FILES = "commits.bundle", "work"
_MOST_COMMITS_OFFERED = 2_000


def workspace_of(run: Run) -> Workspace | None:
    """Return the checkout that a run works in, whether or not it is the run's own, or None if it is in none."""
    if run.workspace:
        return run.workspace
    if not any(os.path.lexists(folder / ".git") for folder in (Path(run.cwd), *Path(run.cwd).parents)):
        return None
    found = git.checkout(run.cwd)
    if (head := git.resolve_commit(found.top, "HEAD")) is None:
        raise Refused(f"{found.top} has no commit yet", hint="Nothing was changed. Commit, and try again.")
    return Workspace(
        path=found.top, repository=found.common, made=False, base=git.current_branch(found.top), start=head
    )


def roots(top: str) -> list[str]:
    return git.call(top, "rev-list", "--max-parents=0", "HEAD").split()


def staged_tree(workspace: Workspace) -> str:
    return git.call(workspace.path, "write-tree")


def examine(supervisor: Supervisor, workspace: Workspace) -> Work:
    work = unsaved_work.examine(workspace, supervisor.config.settings.worktrees.disposable)
    if work.unfinished or git.call(workspace.path, "ls-files", "--unmerged"):
        what = work.unfinished or "conflicts that are not resolved"
        raise Refused(f"{workspace.path} has {what}", hint="Nothing was changed. Finish that first.")
    return work


def pack(supervisor: Supervisor, run: Run, workspace: Workspace, work: Work, theirs: list[str], into: Path) -> Checkout:
    """Put the work in a folder, with the commits that `theirs` do not lead to."""
    top = workspace.path
    # The user's own checkout can have any amount of ignored data, which is not the run's work.
    wanted = work.paths if workspace.made else work.uncommitted
    paths = [path for path in wanted if not os.path.isfile(f"{top}/{path}/.git")]  # that file marks a submodule
    if changed := [path for path in work.uncommitted if path not in paths]:
        hint = "Nothing was changed. Commit and push the work in it, and commit the submodule's new state."
        raise Refused(f"the submodule {one_line(changed[0], 80)} has changes, which cannot be moved", hint=hint)
    if left := [path for path in (*work.precious, *work.replaceable) if path not in paths]:
        supervisor.notify(f"left here, as ignored files or submodules: {one_line(', '.join(left), 200)}")
    for path in paths:
        if saved_work.exists_in_tree(Path(top), path) and not os.path.lexists(into / _FILES / path):
            copy_exactly(Path(top, path), into / _FILES / path)
    base_tip = git.branch_tip(workspace.repository, workspace.base)
    parents = [word for commit in dict.fromkeys(filter(None, (work.head, base_tip))) for word in ("-p", commit)]
    command = ("commit-tree", "--no-gpg-sign", *parents, "-m", "Staged changes", staged_tree(workspace))
    staged = git.call(top, *command, variables=git.MOORAGE_IDENTITY)
    _bundle(top, staged, theirs, into / _BUNDLE, f"refs/moorage/moving/{run.id}")
    is_own_branch = run.workspace is not None
    return Checkout(
        head=work.head,
        staged=staged,
        branch=work.branch if is_own_branch else None,
        base=workspace.base if base_tip else None,
        base_tip=base_tip,
        start=workspace.start,
        subfolder=os.path.relpath(real(run.cwd), top),
        paths=paths,
        copied=workspace.copy,
        setup=workspace.setup,
    )


def _bundle(top: str, tip: str, theirs: list[str], file: Path, ref: str) -> None:
    names = "".join(f"{commit}\n" for commit in theirs).encode()
    found = git.call_raw(top, "cat-file", "--batch-check=%(objecttype) %(objectname)", data=names).splitlines()
    shared = [line.removeprefix("commit ") for line in found if line.startswith("commit ")]
    revisions = "".join(f"{name}\n" for name in (ref, *(f"^{commit}" for commit in shared if commit != tip)))
    git.call(top, "update-ref", ref, tip)  # a bundle can only be made from a ref
    try:
        git.call_raw(top, "bundle", "create", "--quiet", str(file), "--stdin", data=revisions.encode())
    finally:
        git.call(top, "update-ref", "-d", ref)


def known_commits(folder: Path, roots: list[str]) -> list[str]:
    """Return the newest commits of the clone in a folder, or none if there is no folder yet, or an empty one."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return []
    hint = "Name a clone of the repository there, or a folder for a new one, with --in DIR."
    try:
        top = git.checkout(str(folder)).top
    except MoorageError:
        raise NotFound(f"{folder} is there already, and is not a git checkout", hint=hint) from None
    if not any(git.resolve_commit(top, root) for root in roots):
        raise NotFound(f"{folder} is not a full clone of this repository", hint=hint)
    return git.call(top, "rev-list", f"--max-count={_MOST_COMMITS_OFFERED}", "--all").split()


def unpack_commits(supervisor: Supervisor, checkout: Checkout, unpacked: Path, folder: Path, *, is_new: bool) -> None:
    """Add the commits to the clone in a folder, or make one. No branch that is there already is moved."""
    top = str(folder)
    if is_new:
        folder.mkdir(parents=True, exist_ok=True)
        hashes = "sha256" if len(checkout.head) > 40 else "sha1"
        git.call(top, "init", "--quiet", f"--object-format={hashes}", f"--initial-branch={checkout.base or 'main'}")
    git.call(top, "bundle", "unbundle", str(unpacked / _BUNDLE))
    if is_new:
        git.call(top, "reset", "--quiet", "--hard", checkout.base_tip or checkout.head)
        supervisor.notify(f"made a clone of the repository in {folder}. It has no remote")
    elif checkout.base and checkout.base_tip and git.branch_tip(top, checkout.base) is None:
        git.call(top, "branch", "--no-track", checkout.base, checkout.base_tip)


def plan_worktree(supervisor: Supervisor, run: Run, checkout: Checkout, folder: Path) -> Workspace:
    source = git.checkout(str(folder))
    branch = checkout.branch and worktrees.free_branch(source.common, checkout.branch)
    workspace = worktrees.plan(supervisor.config, source, run.project, worktrees.WorktreeOptions(branch=branch))
    has_start = checkout.start and git.resolve_commit(source.top, checkout.start)
    return replace(
        workspace,
        base=checkout.base,
        start=checkout.start if has_start else checkout.head,
        copy=tuple({*workspace.copy, *checkout.copied}),
        setup=workspace.setup or checkout.setup,
    )


def unpack_work(checkout: Checkout, unpacked: Path, top: str) -> None:
    """Bring the staged and unstaged changes into a fresh worktree. It is safe to repeat."""
    git.call(top, "read-tree", checkout.staged)
    saved_work.restore_paths(top, checkout.paths, unpacked / _FILES)
    git.try_call(top, "update-index", "-q", "--refresh")
