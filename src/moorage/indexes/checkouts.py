"""The detection of which repository a folder is a checkout of, by git's own files or, if it is gone, by its name."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from moorage.core import portable_paths
from moorage.core.codec import replace_surrogates
from moorage.core.model import Checkout
from moorage.platform import paths

# Where tools and people put a repository's worktrees. The group is the repository's own folder.
# These patterns are compiled on first use, since most commands need none of them.
_INSIDE = r"(.+?)/(?:\.(?:worktrees?|trees|conductor|wt)|\.?(?:claude|gemini|qwen|git)/worktrees)/[^/]+"
_BESIDE = r"(.+?[^/.])(?:\.|-|__)worktrees/[^/]+"
# These worktrees are not near their repository, so the group is only the repository's name.
_ELSEWHERE = (
    r"/(?:\.codex/worktrees/[^/]+|\.cursor/worktrees|conductor/workspaces|\.(?:claude-)?worktrees"
    r"|worktrees(?=/[^/]+/))/([^/]+)"
)
_HOME = r"(?:[A-Z]:|/mnt/[a-z])?/(?:(?:home|Users)/[^/]+|root)(?:/\.[^/]+.*)?"
_LARGEST_CONFIG = 2**20


def of_folder(folder: str) -> Checkout:
    """Return the checkout that a folder is in. A folder outside any repository is a checkout of its own."""
    # Read git's files instead of running git: the folder may be gone, and its config cannot be trusted.
    if not paths.is_local(folder):
        return by_name(folder) if portable_paths.is_absolute(folder) else Checkout(replace_surrogates(folder))
    path = Path(os.path.normpath(folder))
    for candidate in (path, *path.parents):
        marker = candidate / ".git"
        if os.path.isfile(marker / "HEAD"):
            return _repository(paths.real(candidate), marker)
        if os.path.isfile(marker):
            return _follow_git_file(marker)
    folder = portable_paths.normal(folder)
    if os.path.isdir(path):
        return Checkout(replace_surrogates(folder))
    guessed = by_name(folder)
    is_elsewhere = guessed.folder != folder and os.path.lexists(f"{guessed.folder}/.git")
    return of_folder(guessed.folder) if is_elsewhere else guessed


def by_name(folder: str) -> Checkout:
    """Guess a folder's checkout from the usual names of worktree folders alone."""
    folder = portable_paths.normal(folder)
    match = re.match(_INSIDE, folder) or re.match(_BESIDE, folder)
    return Checkout(replace_surrogates(match[1] if match and not re.fullmatch(_HOME, match[1]) else folder))


def in_main_worktree(path: str) -> str:
    """Return where a file in a worktree with one of the usual names would be in its repository's own folder."""
    match = re.match(_INSIDE, path) or re.match(_BESIDE, path)
    return match[1] + path[match.end() :] if match and not re.fullmatch(_HOME, match[1]) else path


def above_worktrees(folder: str) -> str | None:
    """Return what is above a folder called `worktrees`. That may be the repository, or a home for several."""
    above, separator, _ = folder.partition("/worktrees/")
    return above if separator and not re.fullmatch(_HOME, above) else None


def repository_name(folder: str) -> str | None:
    """Return the name of the repository, if the folder is where some tool keeps worktrees apart from it."""
    match = re.search(_ELSEWHERE, folder)
    return match[1] if match else None


def recorded_worktrees(repository: str) -> Iterator[str]:
    """Yield the worktrees that git has a record of, which it keeps for a while after a folder is deleted."""
    for record in Path(repository, ".git/worktrees").glob("*/gitdir"):
        with suppress(OSError, ValueError):
            worktree = os.path.dirname(os.path.normpath(record.parent / _first_line(record)))
            yield replace_surrogates(portable_paths.portable(worktree))


def local_origins(repository: str) -> set[str]:
    """Return a repository's own folder, and the folders on this machine that it has as remotes."""
    from moorage.indexes.remotes import urls_in_config

    urls = urls_in_config(_config(Path(repository, ".git"))).values()
    local = (url for url in urls if (url.startswith((".", "file://")) or paths.is_local(url)) and "\0" not in url)
    folders = (os.path.join(repository, url.removeprefix("file://")) for url in (".", *local))
    return {paths.real(folder).removesuffix("/.git") for folder in folders}


def top_of(folder: str) -> str:
    """Return the top of the worktree that a folder is in, or else the folder itself."""
    path = Path(folder)
    top = next((candidate for candidate in (path, *path.parents) if os.path.lexists(candidate / ".git")), path)
    return portable_paths.portable(top.as_posix())


def _follow_git_file(marker: Path) -> Checkout:
    """Follow a `.git` file. A worktree's leads to its repository, and a submodule is a project of its own."""
    own = paths.real(marker.parent)
    try:
        git_folder = Path(paths.real(marker.parent / _first_line(marker).removeprefix("gitdir: ")))
    except (OSError, ValueError):
        return Checkout(replace_surrogates(own), "")
    if git_folder.parent.name != "worktrees":
        return _repository(own, git_folder)
    common = git_folder.parent.parent
    return _repository((common.parent if common.name in (".git", ".bare") else common).as_posix(), common)


def _repository(folder: str, git_folder: Path) -> Checkout:
    from moorage.indexes.remotes import in_config

    return Checkout(replace_surrogates(folder), in_config(_config(git_folder)) or "")


def _config(git_folder: Path) -> str:
    config = git_folder / "config"
    if os.path.isfile(config):
        with suppress(OSError), config.open(encoding="utf-8", errors="replace") as file:
            return file.read(_LARGEST_CONFIG)
    return ""


def _first_line(path: Path) -> str:
    with path.open("rb") as file:
        return os.fsdecode(file.readline(8192)).strip()
