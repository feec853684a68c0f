"""Which project a folder belongs to: its repository, across worktrees; failing that, the folder itself."""

import os
from collections.abc import Iterable
from pathlib import Path

from moorage.errors import InvalidInput


def project_of(folder: str) -> str:
    # Read from git's files, not by running git: the folder may be gone, and its config is not ours to trust.
    if not os.path.isabs(folder):
        return folder
    path = Path(os.path.normpath(folder))
    for candidate in (path, *path.parents):
        marker = candidate / ".git"
        if os.path.isfile(marker / "HEAD"):
            return os.path.realpath(candidate)
        if os.path.isfile(marker):
            return _main_worktree(marker) or os.path.realpath(candidate)
    return str(path)


def checkout_of(folder: str) -> str:
    """The top of the worktree that a folder is in; failing that, the folder itself."""
    path = Path(folder)
    return str(next((each for each in (path, *path.parents) if os.path.lexists(each / ".git")), path))


def _main_worktree(marker: Path) -> str | None:
    """The repository that a `.git` file points into; None for a submodule, which is a project of its own."""
    try:
        with marker.open("rb") as file:
            pointer = os.fsdecode(file.readline(8192)).strip().removeprefix("gitdir: ")
        git_folder = Path(os.path.realpath(marker.parent / pointer))
    except (OSError, ValueError):
        return None
    if git_folder.parent.name != "worktrees":
        return None
    common = git_folder.parent.parent
    return str(common.parent if common.name in (".git", ".bare") else common)


def matching(typed: str, known: Iterable[str]) -> tuple[str, ...]:
    """The projects that a person means by a name such as `shop`, or by any folder within one."""
    known = list(known)
    ending = "/" + typed.rstrip("/").casefold()
    if named := [project for project in known if project == typed or project.casefold().endswith(ending)]:
        return tuple(named)
    if "\0" in typed:
        return ()
    folder = os.path.abspath(os.path.expanduser(typed))
    if folder in known:
        return (folder,)
    return (project_of(folder),) if os.path.isdir(folder) else ()


def only(typed: str, known: Iterable[str]) -> tuple[str, ...]:
    """As `matching`, where a second project of that name would be shared by mistake."""
    if len(found := matching(typed, known)) > 1:
        raise InvalidInput(
            f"{len(found)} projects are called {typed!r}", hint=f"Name one by its path: {', '.join(sorted(found))}"
        )
    return found
