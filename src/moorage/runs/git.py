"""Every call of git. One that fails is an error, never a clean or an empty answer."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from moorage.core.errors import InvalidInput, MoorageError, Unproven
from moorage.core.text import one_line

# Set while git runs a hook or an alias. They would turn each of our calls on some other repository.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE")
OURS = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Moorage"), ("EMAIL", ""))
}


class GitError(Unproven):
    """git could not answer."""


class Checkout(Struct, frozen=True):
    top: str
    own: str  # its git folder
    common: str  # the repository's

    @property
    def is_linked(self) -> bool:
        return self.own != self.common


def program() -> str:
    if (found := shutil.which("git")) is None:
        raise GitError("git is not on the PATH", hint="Worktrees need git 2.38 or newer; install it, and try again.")
    return os.path.abspath(found)


def environment() -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name not in _REDIRECTING}
    return own | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}  # a question leaves the index as it is


def attempt(folder: str, *arguments: str, variables: Mapping[str, str] = {}, data: bytes = b"") -> tuple[int, str, str]:
    """Exit status, output and complaint."""
    command = [program(), "-C", folder, *arguments]
    done = subprocess.run(command, input=data, capture_output=True, env=environment() | dict(variables), cwd="/")
    return done.returncode, os.fsdecode(done.stdout), one_line(done.stderr.decode(errors="replace"), 600)


def raw(folder: str, *arguments: str, variables: Mapping[str, str] = {}, data: bytes = b"") -> str:
    status, output, complaint = attempt(folder, *arguments, variables=variables, data=data)
    if status:
        raise failure(folder, complaint)
    return output


def run(folder: str, *arguments: str, variables: Mapping[str, str] = {}) -> str:
    return raw(folder, *arguments, variables=variables).removesuffix("\n")


def ask(folder: str, *arguments: str) -> str | None:
    """The output of a question that git answers with status 1 for no; None for no."""
    status, output, complaint = attempt(folder, *arguments)
    if status not in (0, 1):
        raise failure(folder, complaint)
    return None if status else output.removesuffix("\n")


def failure(folder: str, complaint: str) -> GitError:
    return GitError(f"git failed in {folder}: {complaint.removeprefix('fatal: ')}", hint="Mend that, and try again.")


def checkout(folder: str) -> Checkout:
    """The checkout that a folder is in."""
    program()
    try:
        places = ("--show-toplevel", "--absolute-git-dir", "--git-common-dir")
        return Checkout(*(os.path.realpath(Path(folder, run(folder, "rev-parse", place))) for place in places))
    except GitError as error:
        cause = error.message.removeprefix(f"git failed in {folder}: ")
        raise MoorageError(f"{folder} is in no git checkout: {cause}", hint="This needs one.") from None


def commit(folder: str, name: str) -> str | None:
    return ask(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")


def branch_tip(folder: str, branch: str | None) -> str | None:
    return commit(folder, f"refs/heads/{branch}") if branch else None


def current_branch(folder: str) -> str | None:
    name = ask(folder, "symbolic-ref", "--quiet", "HEAD")
    return name and name.removeprefix("refs/heads/")


def is_ancestor(folder: str, older: str, newer: str) -> bool:
    return ask(folder, "merge-base", "--is-ancestor", older, newer) is not None


def checked_out(folder: str) -> dict[str, str]:
    """For each branch that is checked out, where."""
    places, path = {}, ""
    for field in raw(folder, "worktree", "list", "--porcelain", "-z").split("\0"):
        if field.startswith("worktree "):
            path = field.removeprefix("worktree ")
        elif field.startswith("branch refs/heads/"):
            places[field.removeprefix("branch refs/heads/")] = path
    return places


def merged_tree(folder: str, ours: str, theirs: str) -> tuple[str | None, list[str]]:
    """The tree that merging would give, or None and the paths that conflict. It touches no file and no branch."""
    status, output, complaint = attempt(
        folder, "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs
    )
    if status not in (0, 1) or not output:
        raise failure(folder, f"{complaint} (this needs git 2.38 or newer)" if status == 129 else complaint)
    tree, *paths = filter(None, output.split("\0"))
    return (None if status else tree), paths


def check_branch_name(folder: str, name: str) -> None:
    if name.startswith("-") or name in ("HEAD", "@") or ask(folder, "check-ref-format", f"refs/heads/{name}") is None:
        hint = "It cannot start with a dash, or hold a space, `..` or any of ~^:?*[\\"
        raise InvalidInput(f"git does not allow a branch called {one_line(name, 80)!r}", hint=hint)
