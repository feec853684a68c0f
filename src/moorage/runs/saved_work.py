"""Save a worktree's work before the worktree is removed, and restore it later.

A ref protects commits and staged content. Everything else is copied as plain files, not committed: git's filters can
drop bytes, git skips nested repositories, and secrets in ignored files must not become objects that a push could send.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.core import times
from moorage.core.errors import MoorageError
from moorage.platform import git
from moorage.platform.files import copy_exactly, make_folder, replace_file
from moorage.runs import worktrees
from moorage.runs.records import Workspace
from moorage.runs.unsaved_work import Work, worktree_ref_tips

_MANIFEST, _REFLOG = "saved.json", "logs/HEAD"
# In a worktree's git folder, these say where it is and what it has checked out. git recreates them.
_RECREATED_BY_GIT = ("gitdir", "commondir", "HEAD", "logs", "locked", "index.lock", worktrees.MARKER_FILE)
_PAUSED_WORK = ("MERGE_HEAD", "MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")


class Manifest(Struct):
    """The manifest of a folder of saved work."""

    workspace: Workspace
    head: str
    branch: str | None
    ref: str
    paths: list[str]  # relative to `files`; a path that is missing there had been deleted
    has_changes: bool
    at: int


def save(folder: Path, workspace: Workspace, work: Work) -> Path:
    """Durably copy a worktree's work into a new subfolder of `folder`, and return that subfolder."""
    top = workspace.path
    git_folder = worktrees.require_git_folder(top)
    name = f"{os.path.basename(top)}-{times.local(times.now()):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
    target = folder / name
    ref = f"refs/moorage/saved/{name}"
    make_folder(target)
    try:
        for path in work.paths:
            if exists_in_tree(Path(top), path) and not os.path.lexists(target / "files" / path):
                copy_exactly(Path(top, path), target / "files" / path)
        has_changes = bool(
            work.uncommitted or work.unfinished or (git_folder / "modules").exists() or worktree_ref_tips(top)
        )
        if has_changes:
            copy_exactly(git_folder, target / "git")
        durable = ("-c", "core.fsync=all", "-c", "core.fsyncMethod=fsync")  # git's default on macOS is weaker
        anchor = work.head
        if has_changes or work.strays:
            anchor = _anchor_commit(top, git_folder, [work.head, *work.strays], durable)
        git.call(top, *durable, "update-ref", ref, anchor)
        if work.strays and (git_folder / _REFLOG).is_file():
            copy_exactly(git_folder / _REFLOG, target / "reflog")
        saved = Manifest(workspace, work.head, work.branch, ref, work.paths, has_changes, times.now())
        replace_file(target / _MANIFEST, [json.dumps(msgspec.to_builtins(saved), indent=1).encode()])
    except OSError as error:
        shutil.rmtree(target, ignore_errors=True)
        cause = f"{error.filename or target}: {error.strerror}"
        raise MoorageError(f"cannot save the work of {top}: {cause}", hint="The worktree was left as it is.") from None
    return target


def read(folder: Path) -> Manifest | None:
    with suppress(OSError, ValueError):
        return msgspec.convert(json.loads((folder / _MANIFEST).read_bytes()), Manifest)
    return None


def latest_save_for(folder: Path, cwd: str) -> Path | None:
    """Return the latest save of the worktree that contained `cwd`. A save can outlive its run's record."""
    saves = []
    for path in folder.glob("*"):
        saved = read(path)
        if saved and Path(cwd).is_relative_to(saved.workspace.path):
            saves.append((saved.workspace.is_whole, saved.at, path))
    return max(saves)[-1] if saves else None


def restore(folder: Path, saved: Manifest, top: str) -> None:
    """Restore saved work into a fresh checkout of the saved commit. It is safe to repeat."""
    if saved.has_changes:
        names = [name for name in os.listdir(folder / "git") if name not in _RECREATED_BY_GIT]
        restore_paths(str(worktrees.require_git_folder(top)), names, folder / "git")
        git.try_call(top, "checkout-index", "--all", "--quiet")  # adds the files that the new, sparser checkout lacks
    if (folder / "reflog").is_file():
        reflog = worktrees.require_git_folder(top) / _REFLOG
        make_folder(reflog.parent)
        replace_file(reflog, [(folder / "reflog").read_bytes()])
    restore_paths(top, saved.paths, folder / "files")


def workspace_for(saved: Manifest) -> Workspace:
    """Return the workspace to restore into.

    It is on the saved branch, or on a new one if that branch has moved under the saved changes or is in use elsewhere.
    """
    repository, branch = saved.workspace.repository, saved.branch
    tip = git.branch_tip(repository, branch)
    if branch and tip:
        has_lost_commits = not git.is_ancestor(repository, saved.head, tip)
        is_in_use = git.checked_out_branches(repository).get(branch) not in (None, saved.workspace.path)
        if is_in_use or has_lost_commits or (saved.has_changes and tip != saved.head):
            branch = worktrees.free_branch(repository, f"{branch}-restored")
    return replace(saved.workspace, branch=branch, ready=False, has_work=False)


def restore_paths(top: str, paths: list[str], originals: Path) -> None:
    """Make these paths in a fresh checkout match `originals`, deleting the ones that are absent there."""
    for path in sorted(paths, reverse=True):
        if exists_in_tree(Path(top), path):
            target = Path(top, path)
            if target.is_dir() and not target.is_symlink():
                shutil.rmtree(target)
            else:
                target.unlink()
    for path in sorted(paths):
        if exists_in_tree(originals, path) and not os.path.lexists(Path(top, path)):
            copy_exactly(originals / path, Path(top, path))


def exists_in_tree(top: Path, path: str) -> bool:
    """Return whether a path exists as git sees it: anything behind a symbolic link is not in the tree."""
    return os.path.lexists(top / path) and not any((top / parent).is_symlink() for parent in Path(path).parents[:-1])


def _anchor_commit(top: str, git_folder: Path, tips: list[str], settings: tuple[str, ...]) -> str:
    """Make a commit that keeps git from collecting those tips, the saved index, and a paused merge or rebase."""
    head = tips[0]
    entries = (
        line.partition("\t")[0].split() for line in git.call_raw(top, "ls-files", "-z", "--stage").split("\0")[:-1]
    )
    committed = {line.split()[2] for line in git.call_raw(top, "ls-tree", "-r", "-z", head).split("\0")[:-1]}
    staged = sorted({blob for mode, blob, _ in entries if mode != "160000"} - committed)
    listing = "".join(f"100644 blob {blob}\t{blob}\n" for blob in staged)
    tree = git.call_raw(top, *settings, "mktree", "--missing", data=listing.encode()).strip()
    parents = [*tips, *worktree_ref_tips(top)]
    for name in _PAUSED_WORK:
        with suppress(FileNotFoundError):
            parents += (git_folder / name).read_text(encoding="ascii").split()
    flags = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
    return git.call(
        top,
        *settings,
        "commit-tree",
        "--no-gpg-sign",
        *flags,
        "-m",
        "Saved by Moorage",
        tree,
        variables=git.MOORAGE_IDENTITY,
    )
