"""The wrapper for calls to git. A failed call raises an error, and is never taken for a clean or empty answer."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from moorage.core.errors import InvalidInput, MoorageError, Unproven
from moorage.core.text import one_line
from moorage.platform import programs

# git sets these while it runs a hook or an alias. They would point our calls at some other repository.
_REDIRECTING_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
)
MOORAGE_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Moorage"), ("EMAIL", ""))
}


class GitError(Unproven):
    """A git command failed."""


class Checkout(Struct, frozen=True):
    top: str
    own: str  # the checkout's own git folder
    common: str  # the git folder that all worktrees of the repository share

    @property
    def is_linked(self) -> bool:
        return self.own != self.common


def program() -> str:
    if (path := programs.find("git")) is None:
        raise GitError("git is not on the PATH", hint="Install git 2.38 or newer, and try again.")
    return path


def environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _REDIRECTING_VARIABLES}
    # Without optional locks, a query does not rewrite the index.
    return inherited | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}


def try_call(
    folder: str, *arguments: str, variables: Mapping[str, str] = {}, data: bytes = b""
) -> tuple[int, str, str]:
    """Call git and return its exit status, stdout and stderr, without raising if it fails."""
    command = [program(), "-C", folder, *arguments]
    result = subprocess.run(command, input=data, capture_output=True, env=environment() | dict(variables), cwd="/")
    return result.returncode, os.fsdecode(result.stdout), one_line(result.stderr.decode(errors="replace"), 600)


def call_raw(folder: str, *arguments: str, variables: Mapping[str, str] = {}, data: bytes = b"") -> str:
    """Call git and return its exact output. Raise `GitError` if it fails."""
    status, output, stderr = try_call(folder, *arguments, variables=variables, data=data)
    if status:
        raise failure(folder, stderr)
    return output


def call(folder: str, *arguments: str, variables: Mapping[str, str] = {}) -> str:
    """Call git and return its output without the final newline. Raise `GitError` if it fails."""
    return call_raw(folder, *arguments, variables=variables).removesuffix("\n")


def ask(folder: str, *arguments: str) -> str | None:
    """Call a git command whose exit status 1 means "no". Return its output, or None for "no"."""
    status, output, stderr = try_call(folder, *arguments)
    if status not in (0, 1):
        raise failure(folder, stderr)
    return None if status else output.removesuffix("\n")


def failure(folder: str, stderr: str) -> GitError:
    return GitError(f"git failed in {folder}: {stderr.removeprefix('fatal: ')}", hint="Mend that, and try again.")


def checkout(folder: str) -> Checkout:
    """Return the checkout that a folder is in."""
    program()
    try:
        flags = ("--show-toplevel", "--absolute-git-dir", "--git-common-dir")
        return Checkout(*(os.path.realpath(Path(folder, call(folder, "rev-parse", flag))) for flag in flags))
    except GitError as error:
        cause = error.message.removeprefix(f"git failed in {folder}: ")
        raise MoorageError(f"{folder} is in no git checkout: {cause}", hint="This needs one.") from None


def resolve_commit(folder: str, name: str) -> str | None:
    """Return the id of the commit that `name` refers to, or None if there is none."""
    return ask(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")


def branch_tip(folder: str, branch: str | None) -> str | None:
    return resolve_commit(folder, f"refs/heads/{branch}") if branch else None


def current_branch(folder: str) -> str | None:
    name = ask(folder, "symbolic-ref", "--quiet", "HEAD")
    return name and name.removeprefix("refs/heads/")


def is_ancestor(folder: str, older: str, newer: str) -> bool:
    return ask(folder, "merge-base", "--is-ancestor", older, newer) is not None


def checked_out_branches(folder: str) -> dict[str, str]:
    """Map each checked-out branch to the path of its worktree."""
    paths, path = {}, ""
    for field in call_raw(folder, "worktree", "list", "--porcelain", "-z").split("\0"):
        if field.startswith("worktree "):
            path = field.removeprefix("worktree ")
        elif field.startswith("branch refs/heads/"):
            paths[field.removeprefix("branch refs/heads/")] = path
    return paths


def merged_tree(folder: str, ours: str, theirs: str) -> tuple[str | None, list[str]]:
    """Return the tree that a merge would produce, or None and the conflicting paths. No file or branch is changed."""
    status, output, stderr = try_call(
        folder, "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs
    )
    if status not in (0, 1) or not output:
        raise failure(folder, f"{stderr} (this needs git 2.38 or newer)" if status == 129 else stderr)
    tree, *paths = filter(None, output.split("\0"))
    return (None if status else tree), paths


def check_branch_name(folder: str, name: str) -> None:
    if name.startswith("-") or name in ("HEAD", "@") or ask(folder, "check-ref-format", f"refs/heads/{name}") is None:
        hint = "It cannot start with a dash, or hold a space, `..` or any of ~^:?*[\\"
        raise InvalidInput(f"git does not allow a branch called {one_line(name, 80)!r}", hint=hint)
