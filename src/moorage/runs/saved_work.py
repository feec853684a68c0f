"""Saving a worktree's work before it goes, and bringing it back.

Commits and staged content are held by a ref. All else is copied as plain files, not committed: git's filters can
drop bytes, it skips nested repositories, and secrets in ignored files must not become objects that a push could send.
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
from moorage.platform.files import copy_exactly, make_folder, replace_file
from moorage.runs import git, worktrees
from moorage.runs.records import Workspace
from moorage.runs.unsaved_work import Work, own_tips

_MANIFEST, _REFLOG = "saved.json", "logs/HEAD"
# In a worktree's git folder, these say where it is and what it has checked out, and git writes them anew.
_MADE_ANEW = ("gitdir", "commondir", "HEAD", "logs", "locked", "index.lock", worktrees.MARK)
_PAUSED_WORK = ("MERGE_HEAD", "MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")


class Saved(Struct):
    workspace: Workspace
    head: str
    branch: str | None
    ref: str
    paths: list[str]  # under `files`; one that is not there had been deleted
    has_changes: bool
    at: int


def save(folder: Path, workspace: Workspace, work: Work) -> Path:
    """Returns where the work is now, for good."""
    top, own = workspace.path, worktrees.own_folder(workspace.path)
    name = f"{os.path.basename(top)}-{times.local(times.now()):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
    target, ref = folder / name, f"refs/moorage/saved/{name}"
    make_folder(target)
    try:
        for path in work.paths:
            if _is_there(Path(top), path) and not os.path.lexists(target / "files" / path):
                copy_exactly(Path(top, path), target / "files" / path)
        has_changes = bool(work.uncommitted or work.unfinished or (own / "modules").exists() or own_tips(top))
        if has_changes:
            copy_exactly(own, target / "git")
        durable = ("-c", "core.fsync=all", "-c", "core.fsyncMethod=fsync")  # git's default on macOS is weaker
        holder = _holder(top, own, [work.head, *work.strays], durable) if has_changes or work.strays else work.head
        git.run(top, *durable, "update-ref", ref, holder)
        if work.strays and (own / _REFLOG).is_file():
            copy_exactly(own / _REFLOG, target / "reflog")
        saved = Saved(workspace, work.head, work.branch, ref, work.paths, has_changes, times.now())
        replace_file(target / _MANIFEST, [json.dumps(msgspec.to_builtins(saved), indent=1).encode()])
    except OSError as error:
        shutil.rmtree(target, ignore_errors=True)
        cause = f"{error.filename or target}: {error.strerror}"
        raise MoorageError(f"cannot save the work of {top}: {cause}", hint="The worktree was left as it is.") from None
    return target


def read(folder: Path) -> Saved | None:
    with suppress(OSError, ValueError):
        return msgspec.convert(json.loads((folder / _MANIFEST).read_bytes()), Saved)
    return None


def latest_holding(folder: Path, cwd: str) -> Path | None:
    """The last save of the worktree that `cwd` was in, which may have outlived its run's record."""
    found = [
        (saved.workspace.is_whole, saved.at, each)
        for each in folder.glob("*")
        if (saved := read(each)) and Path(cwd).is_relative_to(saved.workspace.path)
    ]
    return max(found)[-1] if found else None


def restore(folder: Path, saved: Saved, top: str) -> None:
    """Make a fresh checkout of the saved commit what the worktree was. It can be done twice."""
    if saved.has_changes:
        names = [name for name in os.listdir(folder / "git") if name not in _MADE_ANEW]
        put_back(str(worktrees.own_folder(top)), names, folder / "git")
        git.attempt(top, "checkout-index", "--all", "--quiet")  # those that the new checkout was too sparse for
    if (folder / "reflog").is_file():
        make_folder((reflog := worktrees.own_folder(top) / _REFLOG).parent)
        replace_file(reflog, [(folder / "reflog").read_bytes()])
    put_back(top, saved.paths, folder / "files")


def workspace_for(saved: Saved) -> Workspace:
    """With the branch that it was on; or a new one, if that has moved under saved changes or is in use elsewhere."""
    repository, branch = saved.workspace.repository, saved.branch
    if branch and (tip := git.branch_tip(repository, branch)):
        has_lost_commits = not git.is_ancestor(repository, saved.head, tip)
        is_in_use = git.checked_out(repository).get(branch) not in (None, saved.workspace.path)
        if is_in_use or has_lost_commits or (saved.has_changes and tip != saved.head):
            branch = worktrees.free_branch(repository, f"{branch}-restored")
    return replace(saved.workspace, branch=branch, ready=False, has_work=False)


def put_back(top: str, paths: list[str], originals: Path) -> None:
    """Make those paths in a fresh checkout what they are under `originals`, absent ones included."""
    for path in sorted(paths, reverse=True):
        if _is_there(Path(top), path):
            target = Path(top, path)
            shutil.rmtree(target) if target.is_dir() and not target.is_symlink() else target.unlink()
    for path in sorted(paths):
        if _is_there(originals, path) and not os.path.lexists(Path(top, path)):
            copy_exactly(originals / path, Path(top, path))


def _is_there(top: Path, path: str) -> bool:
    """As git sees it: what lies beyond a link is not in the tree."""
    return os.path.lexists(top / path) and not any((top / parent).is_symlink() for parent in Path(path).parents[:-1])


def _holder(top: str, own: Path, tips: list[str], settings: tuple[str, ...]) -> str:
    """Make a commit that keeps git from collecting those tips, the saved index, and a paused merge or rebase."""
    head = tips[0]
    entries = (line.partition("\t")[0].split() for line in git.raw(top, "ls-files", "-z", "--stage").split("\0")[:-1])
    known = {line.split()[2] for line in git.raw(top, "ls-tree", "-r", "-z", head).split("\0")[:-1]}
    staged = sorted({blob for mode, blob, _ in entries if mode != "160000"} - known)
    listing = "".join(f"100644 blob {blob}\t{blob}\n" for blob in staged)
    tree = git.raw(top, *settings, "mktree", "--missing", data=listing.encode()).strip()
    parents = [*tips, *own_tips(top)]
    for name in _PAUSED_WORK:
        with suppress(FileNotFoundError):
            parents += (own / name).read_text(encoding="ascii").split()
    flags = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
    return git.run(
        top, *settings, "commit-tree", "--no-gpg-sign", *flags, "-m", "Saved by Moorage", tree, variables=git.OURS
    )
