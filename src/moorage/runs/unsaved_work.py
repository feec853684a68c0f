"""Find what removing a worktree would lose: work that is uncommitted, unmerged, or ignored and hard to recreate."""

import filecmp
import os
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct

from moorage.core.text import count, one_line
from moorage.platform import git
from moorage.runs import worktrees
from moorage.runs.records import Workspace
from moorage.runs.squashes import with_earlier_squash

# A build recreates ignored files and folders with these names. Any other ignored file is precious.
DISPOSABLE = (
    *("node_modules", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", "*.tsbuildinfo", ".eslintcache"),
    *("__pycache__", "*.py[co]", ".venv", "venv", ".tox", ".nox", "*.egg-info", ".coverage", "htmlcov", ".hypothesis"),
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"),
    *("target", "build", "dist", ".gradle", "*.o", "*.class"),
)
# These are precious even directly inside a disposable folder.
_PRECIOUS_ANYWHERE = (".env*", ".git", "*.pem", "*.key", "*.keystore", "*.jks", "*.p12")
_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "BISECT_LOG")
_LOSSLESS_FILTERS = ("unspecified", "unset", "set", "lfs", "annex")
_ON_NO_BRANCH = ("--not", "--branches", "--remotes", "--tags")
_NAMES_SHOWN = 5
_BASE_COMMITS_TRIED = 200


class Work(Struct):
    """Everything in a worktree that its base lacks. Paths are relative to the worktree's top folder."""

    head: str
    branch: str | None
    uncommitted: list[str]
    precious: list[str]
    # Saved, but no reason to refuse: unchanged copies of the source's files, and clean submodules.
    replaceable: list[str]
    disposable: list[str]  # not saved
    unmerged: str | None
    unfinished: str | None
    stamps: list[tuple[int, int]]  # the size and time of each path, to detect a later change
    strays: list[str] = []  # the tips of commits that are only in the worktree's reflog

    @property
    def paths(self) -> list[str]:
        return sorted({*self.uncommitted, *self.precious, *self.replaceable})

    def at_risk(self) -> list[str]:
        """Describe each kind of work that would be lost."""
        risks = [
            _describe_paths(self.uncommitted, "uncommitted change"),
            _describe_paths(self.precious, "precious ignored file"),
        ]
        return [risk for risk in (*risks, self.unmerged, self.unfinished) if risk]


def examine(workspace: Workspace, disposable: Sequence[str]) -> Work:
    """Sort a worktree's contents by what removing it would lose. `disposable` adds patterns of build output."""
    top = workspace.path
    # Each flag overrides a setting that would hide something.
    flags = ("--untracked-files=all", "--ignored=matching", "--ignore-submodules=none", "--no-renames")
    listing = git.call_raw(top, "-c", "core.fsmonitor=false", "status", "--porcelain", "-z", *flags).split("\0")[:-1]
    head = git.resolve_commit(top, "HEAD") or workspace.start or git.call(top, "rev-parse", "--verify", "HEAD")
    work = Work(head, git.current_branch(top), [], [], [], [], _unmerged(workspace, head), None, [])
    work.unfinished = _unfinished(worktrees.git_folder(top))
    work.strays = stray_commits(top, head)
    for code, name in ((line[:2], line[3:].rstrip("/")) for line in listing):
        if code in ("??", "!!") and _is_unchanged_copy(workspace, name):
            work.replaceable.append(name)
        elif code != "!!":
            work.uncommitted.append(name)
        elif _is_disposable(Path(top, name), (*DISPOSABLE, *disposable)):
            work.disposable.append(name)
            work.precious += _precious_within(top, name)
        else:
            work.precious.append(name)
    _add_unlisted(work, top)
    work.uncommitted += [name for name in _stripped_by_filters(top) if name not in work.uncommitted]
    work.stamps = [stamp for name in work.paths for stamp in _stamps(Path(top, name))]
    return work


def only_in_git_folder(workspace: Workspace) -> str | None:
    """Describe any work that git's folder still has for a worktree that is missing from its path."""
    if (folder := worktrees.leftover_git_folder(workspace)) is None:
        return None
    contents = {
        "its lock": os.path.lexists(f"{folder}/locked"),
        "its submodules": os.path.lexists(f"{folder}/modules"),
        "commits that are on no branch": git.call(
            folder, "rev-list", "-1", "HEAD", *worktree_ref_tips(folder), *_ON_NO_BRANCH
        ),
        "commits that only its reflog has": stray_commits(folder, "HEAD"),
        "staged changes": git.ask(folder, "diff-index", "--cached", "--quiet", "HEAD") is None,
    }
    return _unfinished(folder) or next((what for what, is_present in contents.items() if is_present), None)


def stray_commits(folder: str, head: str) -> list[str]:
    """Return the tips of the commits that are in the worktree's reflog but on no branch, the latest first."""
    visited = git.try_call(folder, "rev-list", "--walk-reflogs", "HEAD", "--")[1]  # this fails before the first commit
    listing = git.call_raw(folder, "rev-list", "--parents", "--stdin", *_ON_NO_BRANCH, head, data=visited.encode())
    commits = [line.split() for line in listing.splitlines()]
    parents = {parent for commit in commits for parent in commit[1:]}
    return [commit[0] for commit in commits if commit[0] not in parents]


def worktree_ref_tips(folder: str) -> list[str]:
    """Return the commits of the refs that belong to this worktree alone."""
    names = git.call(folder, "for-each-ref", "--format=%(refname)", "refs/worktree").split()
    return list(filter(None, (git.resolve_commit(folder, name) for name in names)))


def _stripped_by_filters(top: str) -> list[str]:
    """Return the files that contain more than git stored of them, such as a notebook with its outputs."""
    names = os.fsencode(git.call_raw(top, "ls-files", "-z", "--deduplicate"))
    fields = git.call_raw(top, "check-attr", "-z", "--stdin", "filter", data=names).split("\0")
    filtered = (name for name, kind in zip(fields[::3], fields[2::3], strict=False) if kind not in _LOSSLESS_FILTERS)
    stripped = []
    for name in filtered:
        file = Path(top, name)
        if file.is_file() and not file.is_symlink():
            stored = git.try_call(top, "cat-file", "--filters", f":0:{name}")[1]
            if stored != os.fsdecode(file.read_bytes()):
                stripped.append(name)
    return stripped


def _add_unlisted(work: Work, top: str) -> None:
    """Add the work that `git status` never lists, such as submodules and files that are assumed unchanged."""
    folders: set[str] = set()
    for line in git.call_raw(top, "ls-files", "-z", "-v", "--stage").split("\0")[:-1]:
        entry, _, name = line.partition("\t")
        tag, mode, blob, _ = entry.split()
        path = f"{top}/{name}"
        if mode == "160000" and os.path.lexists(f"{path}/.git"):
            work.replaceable.append(name)
            if git.try_call(path, "rev-list", "-1", "HEAD", "--branches", "--not", "--remotes", "--tags")[1]:
                work.unmerged = work.unmerged or f"commits in {one_line(name, 60)} that are on none of its remotes"
        # Files in a submodule that was never set up.
        elif mode == "160000" and os.path.isdir(path) and os.listdir(path):
            work.uncommitted.append(name)
        elif (tag.islower() or tag == "S") and os.path.lexists(path):  # git was told not to look at it
            is_same = not os.path.islink(path) and git.call(top, "hash-object", "--", name) == blob
            if not is_same:
                work.uncommitted.append(name)
        parent = os.path.dirname(name)
        while parent and parent not in folders:
            folders.add(parent)
            parent = os.path.dirname(parent)
    work.precious += [f"{folder}/.git" for folder in sorted(folders) if os.path.lexists(f"{top}/{folder}/.git")]


def base_tips(workspace: Workspace) -> list[str]:
    """Return the base branch's current commits: locally, and upstream, where a pull request lands."""
    if not (base := workspace.base):
        return []
    upstream = git.call(workspace.repository, "for-each-ref", "--format=%(upstream)", f"refs/heads/{base}")
    names = (f"refs/heads/{base}", f"refs/remotes/{base}", *upstream.split())
    return list(filter(None, (git.resolve_commit(workspace.repository, name) for name in names)))


def adds_nothing(folder: str, tip: str, base: str) -> bool:
    """Return whether merging `tip` would leave the base's files unchanged."""
    return git.merged_tree(folder, base, tip)[0] == git.call(folder, "rev-parse", f"{base}^{{tree}}")


def is_merged(folder: str, tip: str, base: str) -> bool:
    """Return whether all the work reached the base by a merge, rebase or squash, even if it was changed since."""
    if git.is_ancestor(folder, tip, base):
        return True
    if (fork_point := git.ask(folder, "merge-base", base, tip)) is None:
        return False
    # A later commit that undoes part of a squash would seem to be in an earlier one.
    ours = with_earlier_squash(folder, base, tip)
    if ours != base:
        return adds_nothing(folder, tip, ours)
    changed = git.call_raw(folder, "diff-tree", "-r", "-z", "--name-only", fork_point, tip).split("\0")[:-1]
    if not changed:
        return False  # its commits cancel out, so any base would seem to contain them
    # `git cherry` is not used, because it ignores changes of indentation.
    authored_at = int(git.call(folder, "log", "-1", "--no-show-signature", "--format=%at", tip))
    search = ("rev-list", "--reverse", f"--max-age={max(authored_at - 86_400, 0)}", f"{tip}..{base}", "--")
    landings = git.call(folder, "--literal-pathspecs", *search, *changed[:500]).split()
    return any(adds_nothing(folder, tip, commit) for commit in dict.fromkeys([base, *landings[:_BASE_COMMITS_TRIED]]))


def _unmerged(workspace: Workspace, head: str) -> str | None:
    top = workspace.path
    bases = base_tips(workspace) or list(filter(None, [workspace.start]))
    for tip in dict.fromkeys(filter(None, (head, git.branch_tip(top, workspace.branch), *worktree_ref_tips(top)))):
        if not any(is_merged(top, tip, base) for base in bases):
            ahead = int(git.call(top, "rev-list", "--count", tip, "--not", *bases))
            return f"{count(ahead, 'commit')} not merged into {workspace.base or 'its base'}"
    return None


def _unfinished(folder: str | None) -> str | None:
    is_under_way = any(os.path.lexists(f"{folder}/{name}") for name in _UNFINISHED)
    return "a merge, rebase or bisection that is under way" if is_under_way else None


def _is_disposable(path: Path, patterns: Sequence[str]) -> bool:
    names = [path.name]
    with suppress(OSError):  # some tools' folders ignore themselves, and git then lists what is in them
        if b"*" in path.with_name(".gitignore").read_bytes().split() and not _is_precious_anywhere(path.name):
            names.append(path.parent.name)
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _precious_within(top: str, name: str) -> list[str]:
    path = f"{top}/{name}"
    children = os.listdir(path) if os.path.isdir(path) and not os.path.islink(path) else []
    return [f"{name}/{child}" for child in sorted(children) if _is_precious_anywhere(child)]


def _is_precious_anywhere(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _PRECIOUS_ANYWHERE)


def was_copied(workspace: Workspace, name: str) -> bool:
    """Tell whether a path is, has or is within one of those that were copied into the worktree."""
    return any(f"{name}/".startswith(f"{copied}/") or copied.startswith(f"{name}/") for copied in workspace.copy)


def _is_unchanged_copy(workspace: Workspace, name: str) -> bool:
    return was_copied(workspace, name) and _is_subset_of(Path(workspace.path, name), Path(workspace.source or "", name))


def _is_subset_of(copy: Path, original: Path) -> bool:
    """Return whether `original` contains everything that `copy` does."""
    if copy.is_symlink() or original.is_symlink():
        return copy.is_symlink() and original.is_symlink() and os.readlink(copy) == os.readlink(original)
    if copy.is_dir():
        return all(_is_subset_of(child, original / child.name) for child in copy.iterdir())
    filecmp.clear_cache()
    return original.is_file() and filecmp.cmp(copy, original, shallow=False)


def _stamps(path: Path) -> list[tuple[int, int]]:
    if not os.path.lexists(path):
        return []
    status = path.lstat()
    children = sorted(path.iterdir()) if path.is_dir() and not path.is_symlink() else []
    return [(status.st_size, status.st_mtime_ns), *(stamp for child in children for stamp in _stamps(child))]


def _describe_paths(names: list[str], noun: str) -> str | None:
    shown = ", ".join(one_line(name, 60) for name in names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        shown += ", …"
    return f"{count(len(names), noun)} ({shown})" if names else None
