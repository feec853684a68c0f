"""Create a run's git worktree, recognise it later, and remove it."""

import glob
import json
import os
import shutil
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePath

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.core.errors import InvalidInput, MoorageError, NotFound, Refused
from moorage.core.text import one_line
from moorage.platform import git
from moorage.platform.config import Config, ProjectSettings
from moorage.platform.files import make_folder, replace_file
from moorage.runs.records import Workspace
from moorage.runs.supervisor import locked

MARKER_FILE = "moorage.json"  # in the worktree's git folder, where no commit or `git clean` reaches it
REMOVING_SUFFIX = ".removing"
_LOCK_WAIT_SECONDS = 600


class WorktreeOptions(Struct, frozen=True):
    """The user's options for a new worktree."""

    base: str | None = None
    branch: str | None = None
    copy: tuple[str, ...] = ()
    setup: str | None = None


class Marker(Struct):
    """The contents of the marker file, which says which store and run a worktree was made for."""

    store: str
    run: str
    workspace: Workspace


def plan(config: Config, source: git.Checkout, project: str, options: WorktreeOptions) -> Workspace:
    """Validate the options and decide everything but the path and the default branch. Nothing is created yet."""
    top = source.top
    settings = config.settings
    base = options.base or git.current_branch(top)
    if (start := git.resolve_commit(top, base or "HEAD")) is None:
        if options.base:
            raise NotFound(f"{top} has no branch or commit {one_line(options.base, 80)!r}", hint="Check --base.")
        raise MoorageError(f"{top} has no commit yet", hint="A worktree starts from one. Commit, and try again.")
    if options.base:  # a name such as HEAD~2 would mean another commit later
        full_name = git.call(top, "rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", options.base)
        base = full_name.split("/", 2)[2] if full_name.startswith(("refs/heads/", "refs/remotes/")) else None
    if options.branch is not None:
        git.check_branch_name(top, options.branch)
        if path := git.checked_out_branches(top).get(options.branch):
            hint = f"Choose another, or start from it with --base {options.branch}."
            raise Refused(f"the branch {options.branch} is checked out in {path}", hint=hint)
    overrides = settings.projects.get(project) or settings.projects.get(os.path.basename(project)) or ProjectSettings()
    patterns = [*(settings.worktrees.copy if overrides.copy is None else overrides.copy), *options.copy]
    setup = next(
        (command for command in (options.setup, overrides.setup, settings.worktrees.setup) if command is not None), None
    )
    return Workspace(
        path="",
        repository=source.common,
        made=True,
        source=top,
        branch=options.branch,
        base=base if base != options.branch else None,
        start=start,
        copy=_expand_patterns(top, patterns),
        setup=setup or None,
        ready=False,
    )


def free_branch(repository: str, wanted: str) -> str:
    """Return `wanted`, or a variant of it that clashes with no existing branch."""
    taken = git.call(repository, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split("\n")
    taken = [branch.casefold() for branch in taken]  # on macOS, two names that differ in case are one file
    if wanted.partition("/")[0].casefold() in taken:  # git cannot have both `a` and `a/b`
        wanted = wanted.replace("/", "-")
    names = (f"{wanted}-{serial}" if serial > 1 else wanted for serial in range(1, len(taken) + 3))
    return next(name for name in names if not any(f"{branch}/".startswith(f"{name.casefold()}/") for branch in taken))


def add(workspace: Workspace, commit: str | None) -> None:
    """Check the workspace's branch out at its path. A branch that is not there yet starts at `commit`."""
    repository, branch = workspace.repository, workspace.branch
    make_folder(Path(workspace.path).parent)
    with _repository_lock(repository):
        _remove_git_folder(workspace)
        if branch is None:
            arguments = ["--detach", workspace.path, str(commit)]
        elif git.branch_tip(repository, branch):
            arguments = [workspace.path, branch]
        elif commit is None:
            arguments = ["--guess-remote", workspace.path, branch]
        else:
            arguments = ["--no-track", "-b", branch, workspace.path, commit]
        status, _, stderr = git.try_call(repository, "worktree", "add", "--quiet", *arguments)
        if status:
            raise MoorageError(f"cannot make the worktree {workspace.path}: {stderr.removeprefix('fatal: ')}")
    _backdate_files(workspace.path)


def _backdate_files(path: str) -> None:
    """Make a new checkout's files older than its index.

    Otherwise git rereads every file from the same second as the index, at each `ls`, until the index is rewritten.
    """
    earlier = int(time.time()) - 1
    for name in git.try_call(path, "ls-files", "-z")[1].split("\0")[:-1]:
        with suppress(OSError):
            file = f"{path}/{name}"
            if os.lstat(file).st_mtime >= earlier + 1:
                os.utime(file, (earlier, earlier), follow_symlinks=False)
    git.try_call(path, "update-index", "-q", "--refresh", "--force-write-index")


def is_only_remote(repository: str, branch: str) -> bool:
    remote = git.call(repository, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes").split("\n")
    return branch in remote and not git.branch_tip(repository, branch)


def write_marker(workspace: Workspace, store_id: str, run_id: str) -> None:
    data = json.dumps(msgspec.to_builtins(Marker(store_id, run_id, workspace))).encode()
    replace_file(Path(require_git_folder(workspace.path), MARKER_FILE), [data])


def require_git_folder(path: str) -> Path:
    if (folder := git_folder(path)) is None:
        raise MoorageError(f"{path} is not a git worktree", hint="`git worktree repair` may mend it.")
    return Path(folder)


def git_folder(path: str) -> str | None:
    """Return the git folder of the linked worktree at exactly this path, if git's pointers agree in both directions."""
    with suppress(OSError, ValueError):
        folder = os.path.realpath(Path(path, _read_pointer(f"{path}/.git").removeprefix("gitdir: ")))
        if not os.path.islink(path) and _points_at(folder, path):
            return folder
    return None


def leftover_git_folder(workspace: Workspace) -> str | None:
    """Return the git folder of a worktree that is no longer at its path, if git still has it."""
    entry = os.path.join(workspace.repository, "worktrees", os.path.basename(workspace.path))
    with suppress(FileNotFoundError):
        if _points_at(entry, workspace.path) and not os.path.lexists(workspace.path):
            return entry
    return None


def read_marker(path: str) -> Marker | None:
    with suppress(OSError, ValueError):
        if folder := git_folder(path):
            marker = msgspec.convert(json.loads(Path(folder, MARKER_FILE).read_bytes()), Marker)
            return marker if marker.workspace.path == path else None
    return None


def is_ours(workspace: Workspace, store_id: str, run_id: str) -> bool:
    """Return whether the folder at the workspace's path is the worktree that Moorage made for this run."""
    if not workspace.made:
        return False
    if marker := read_marker(workspace.path):
        return (marker.store, marker.run) == (store_id, run_id)
    # A crash can come before the marker is written. The path is random, and was recorded first.
    return not workspace.ready and (git_folder(workspace.path) or "").startswith(f"{workspace.repository}/")


def exists(workspace: Workspace) -> bool | None:
    """Return whether the worktree exists, or None if that is unknown, as when its disk is not mounted."""
    try:
        os.lstat(workspace.path)
    except FileNotFoundError:
        return False if os.path.ismount(workspace.mount) else None
    except OSError:
        return None
    return True


def with_path(workspace: Workspace, path: str) -> Workspace:
    mount = next(str(folder) for folder in Path(path).parents if os.path.ismount(folder))
    return replace(workspace, path=path, mount=mount)


def remove(workspace: Workspace) -> None:
    """Remove a worktree whose work is saved. It is renamed first, so that a crash leaves no partial worktree."""
    os.rename(workspace.path, workspace.path + REMOVING_SUFFIX)
    finish_removal(workspace)


def finish_removal(workspace: Workspace) -> None:
    """Finish removing a worktree that has been moved away from its path."""
    if os.path.isdir(workspace.repository):
        with _repository_lock(workspace.repository):
            _remove_git_folder(workspace)
    remains = workspace.path + REMOVING_SUFFIX
    if os.path.isdir(remains) and not os.path.islink(remains):
        for parent, folders, _ in os.walk(remains):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(0o700)  # some package caches are read-only
        shutil.rmtree(remains)


def _repository_lock(repository: str) -> AbstractContextManager[None]:
    """Lock the repository's worktrees, because git can fail on another worktree that is half created."""
    return locked(Path(repository), f"the worktrees of {repository}", _LOCK_WAIT_SECONDS)


def _remove_git_folder(workspace: Workspace) -> None:
    """Drop git's entry for this one worktree, whose folder is gone. `git worktree prune` would drop others' too."""
    if entry := leftover_git_folder(workspace):
        shutil.rmtree(entry)


def _points_at(folder: str, path: str) -> bool:
    return os.path.realpath(Path(folder, _read_pointer(f"{folder}/gitdir"))) == os.path.realpath(f"{path}/.git")


def _read_pointer(file: str) -> str:
    return os.fsdecode(Path(file).read_bytes()).removesuffix("\n")


def _expand_patterns(top: str, patterns: list[str]) -> tuple[str, ...]:
    for pattern in patterns:
        if not pattern or os.path.isabs(pattern) or ".." in PurePath(pattern).parts:
            hint = "Name files by their path from the checkout's top, such as .env or config/*.local."
            raise InvalidInput(f"cannot copy {pattern!r}: it is not within the checkout", hint=hint)
    names = (
        name for pattern in patterns for name in glob.glob(pattern, root_dir=top, recursive=True, include_hidden=True)
    )
    return tuple(sorted({name for name in map(os.path.normpath, names) if name.split("/")[0] not in (".git", ".")}))
