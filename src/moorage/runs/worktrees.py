"""Making a run's worktree, knowing it again, and removing it."""

import glob
import json
import os
import shutil
import subprocess
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePath

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.core.errors import InvalidInput, MoorageError, NotFound, Refused
from moorage.core.text import one_line
from moorage.platform.config import Config, ProjectSettings
from moorage.platform.files import copy_exactly, make_folder, replace_file
from moorage.runs import git
from moorage.runs.records import Workspace
from moorage.runs.supervisor import locked

MARK = "moorage.json"  # in the worktree's git folder, where no commit or `git clean` reaches it
LEAVING = ".removing"
_TURN_SECONDS = 600


class Wish(Struct, frozen=True):
    """What the user asked of a new worktree."""

    base: str | None = None
    branch: str | None = None
    copy: tuple[str, ...] = ()
    setup: str | None = None


class Mark(Struct):
    store: str
    run: str
    workspace: Workspace


def design(config: Config, source: git.Checkout, project: str, wish: Wish) -> Workspace:
    """Check a wish, and settle all of it but the path and a default branch. Nothing is made yet."""
    top, settings = source.top, config.settings
    base = wish.base or git.current_branch(top)
    if (start := git.commit(top, base or "HEAD")) is None:
        if wish.base:
            raise NotFound(f"{top} has no branch or commit {one_line(wish.base, 80)!r}", hint="Check --base.")
        raise MoorageError(f"{top} has no commit yet", hint="A worktree starts from one. Commit, and try again.")
    if wish.base:  # a name such as HEAD~2 would mean another commit later
        full = git.run(top, "rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", wish.base)
        base = full.split("/", 2)[2] if full.startswith(("refs/heads/", "refs/remotes/")) else None
    if wish.branch is not None:
        git.check_branch_name(top, wish.branch)
        if place := git.checked_out(top).get(wish.branch):
            hint = f"Choose another, or start from it with --base {wish.branch}."
            raise Refused(f"the branch {wish.branch} is checked out in {place}", hint=hint)
    own = settings.projects.get(project) or settings.projects.get(os.path.basename(project)) or ProjectSettings()
    patterns = [*(settings.worktrees.copy if own.copy is None else own.copy), *wish.copy]
    setup = next((each for each in (wish.setup, own.setup, settings.worktrees.setup) if each is not None), None)
    return Workspace(
        path="",
        repository=source.common,
        made=True,
        source=top,
        branch=wish.branch,
        base=base if base != wish.branch else None,
        start=start,
        copy=_matches(top, patterns),
        setup=setup or None,
        ready=False,
    )


def free_branch(repository: str, wanted: str) -> str:
    taken = git.run(repository, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split("\n")
    if wanted.partition("/")[0] in taken:  # git cannot have both `a` and `a/b`
        wanted = wanted.replace("/", "-")
    names = (f"{wanted}-{serial}" if serial > 1 else wanted for serial in range(1, len(taken) + 3))
    return next(name for name in names if not any(f"{each}/".startswith(f"{name}/") for each in taken))


def add(workspace: Workspace, commit: str | None) -> None:
    """Check the workspace's branch out at its path. A branch that is not there yet starts at `commit`."""
    repository, branch = workspace.repository, workspace.branch
    make_folder(Path(workspace.path).parent)
    with _taking_turns(repository):
        _forget(workspace)
        if branch is None:
            how = ["--detach", workspace.path, str(commit)]
        elif git.branch_tip(repository, branch):
            how = [workspace.path, branch]
        elif commit is None:
            how = ["--guess-remote", workspace.path, branch]
        else:
            how = ["--no-track", "-b", branch, workspace.path, commit]
        if (failed := git.attempt(repository, "worktree", "add", "--quiet", *how))[0]:
            raise MoorageError(f"cannot make the worktree {workspace.path}: {failed[2].removeprefix('fatal: ')}")
    _settle_index(workspace.path)


def _settle_index(path: str) -> None:
    """Date the files before the index. git reads any of the same second whole, at each `ls`, until it rewrites that."""
    earlier = int(time.time()) - 1
    for name in git.attempt(path, "ls-files", "-z")[1].split("\0")[:-1]:
        with suppress(OSError):
            if os.lstat(file := f"{path}/{name}").st_mtime >= earlier + 1:
                os.utime(file, (earlier, earlier), follow_symlinks=False)
    git.attempt(path, "update-index", "-q", "--refresh", "--force-write-index")


def is_only_remote(repository: str, branch: str) -> bool:
    remote = git.run(repository, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes").split("\n")
    return branch in remote and not git.branch_tip(repository, branch)


def mark(workspace: Workspace, store_id: str, run_id: str) -> None:
    data = json.dumps(msgspec.to_builtins(Mark(store_id, run_id, workspace))).encode()
    replace_file(Path(own_folder(workspace.path), MARK), [data])


def copy_in(workspace: Workspace) -> None:
    """Add the files that git does not carry. Nothing that is there is replaced, and no link is followed."""
    waiting = list(workspace.copy)
    for name in waiting:
        original, target = Path(workspace.source or "", name), Path(workspace.path, name)
        if not os.path.lexists(original) or os.path.realpath(target.parent) != str(target.parent):
            continue
        if not os.path.lexists(target):
            copy_exactly(original, target)
        elif original.is_dir() and target.is_dir():
            waiting += (f"{name}/{inner}" for inner in os.listdir(original))


def set_up(workspace: Workspace, variables: dict[str, str]) -> int:
    """Run the set-up command, if there is one, with its output on stderr. Returns its status."""
    if not workspace.setup:
        return 0
    variables = git.environment() | variables | {"PWD": workspace.path, "MOORAGE_SOURCE": workspace.source or ""}
    return subprocess.call(
        workspace.setup, shell=True, cwd=workspace.path, env=variables, stdin=subprocess.DEVNULL, stdout=2
    )


def own_folder(path: str) -> Path:
    if (folder := git_folder(path)) is None:
        raise MoorageError(f"{path} is not a git worktree", hint="`git worktree repair` may mend it.")
    return Path(folder)


def git_folder(path: str) -> str | None:
    """The git folder of the linked worktree that is at this very path, by git's pointers in both directions."""
    with suppress(OSError, ValueError):
        folder = os.path.realpath(Path(path, _pointer(f"{path}/.git").removeprefix("gitdir: ")))
        if not os.path.islink(path) and _points_at(folder, path):
            return folder
    return None


def abandoned_folder(workspace: Workspace) -> str | None:
    """The git folder of a worktree that is no longer at its path."""
    entry = os.path.join(workspace.repository, "worktrees", os.path.basename(workspace.path))
    with suppress(FileNotFoundError):
        if _points_at(entry, workspace.path) and not os.path.lexists(workspace.path):
            return entry
    return None


def mark_at(path: str) -> Mark | None:
    with suppress(OSError, ValueError):
        if folder := git_folder(path):
            found = msgspec.convert(json.loads(Path(folder, MARK).read_bytes()), Mark)
            return found if found.workspace.path == path else None
    return None


def is_ours(workspace: Workspace, store_id: str, run_id: str) -> bool:
    """Whether what is at the path now is the worktree that we made for that run."""
    if not workspace.made:
        return False
    if found := mark_at(workspace.path):
        return (found.store, found.run) == (store_id, run_id)
    # A crash can come before the mark. The path was drawn at random, and recorded first.
    return not workspace.ready and (git_folder(workspace.path) or "").startswith(f"{workspace.repository}/")


def exists(workspace: Workspace) -> bool | None:
    """None: can't tell."""
    try:
        os.lstat(workspace.path)
    except FileNotFoundError:
        return False if os.path.ismount(workspace.mount) else None
    except OSError:
        return None
    return True


def placed(workspace: Workspace, path: str) -> Workspace:
    mount = next(str(folder) for folder in Path(path).parents if os.path.ismount(folder))
    return replace(workspace, path=path, mount=mount)


def remove(workspace: Workspace) -> None:
    """Remove a worktree whose work is saved. It leaves its path in one step, so that a crash leaves no half of it."""
    os.rename(workspace.path, workspace.path + LEAVING)
    clear_remains(workspace)


def clear_remains(workspace: Workspace) -> None:
    """Finish removing a worktree that has left its path."""
    if os.path.isdir(workspace.repository):
        with _taking_turns(workspace.repository):
            _forget(workspace)
    if os.path.isdir(remains := workspace.path + LEAVING) and not os.path.islink(remains):
        for parent, folders, _ in os.walk(remains):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(0o700)  # some package caches are read-only
        shutil.rmtree(remains)


def _taking_turns(repository: str) -> AbstractContextManager[None]:
    """git itself can trip over another worktree that is half made."""
    return locked(Path(repository), f"the worktrees of {repository}", _TURN_SECONDS)


def _forget(workspace: Workspace) -> None:
    """Drop git's entry for this one worktree, whose folder is gone. `git worktree prune` would drop others' too."""
    if entry := abandoned_folder(workspace):
        shutil.rmtree(entry)


def _points_at(folder: str, path: str) -> bool:
    return os.path.realpath(Path(folder, _pointer(f"{folder}/gitdir"))) == os.path.realpath(f"{path}/.git")


def _pointer(file: str) -> str:
    return os.fsdecode(Path(file).read_bytes()).removesuffix("\n")


def _matches(top: str, patterns: list[str]) -> tuple[str, ...]:
    for pattern in patterns:
        if not pattern or os.path.isabs(pattern) or ".." in PurePath(pattern).parts:
            hint = "Name files by their path from the checkout's top, such as .env or config/*.local."
            raise InvalidInput(f"cannot copy {pattern!r}: it is not within the checkout", hint=hint)
    found = (name for each in patterns for name in glob.glob(each, root_dir=top, recursive=True, include_hidden=True))
    return tuple(sorted({name for name in map(os.path.normpath, found) if name.split("/")[0] not in (".git", ".")}))
