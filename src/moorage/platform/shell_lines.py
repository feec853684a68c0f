"""Commands as text for the user to paste: for PowerShell on Windows, and for a POSIX shell elsewhere."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence

_IS_POWERSHELL = sys.platform == "win32"


def join(command: Sequence[str]) -> str:
    if not _IS_POWERSHELL:
        return shlex.join(command)
    if command[0] == "cd":  # which would take brackets for a pattern
        return f"Set-Location -LiteralPath {_quoted(command[1])}"
    words = [
        word if re.fullmatch(r"--?[A-Za-z][\w-]*|[A-Za-z][\w./\\:-]*", word) else _quoted(word) for word in command
    ]
    return ("& " if words[0].startswith("'") else "") + " ".join(words)


def in_sequence(commands: Iterable[Sequence[str]]) -> str:
    """Return one line that runs each command only if the one before it succeeded."""
    first, *rest = map(join, commands)
    if not _IS_POWERSHELL:
        return " && ".join([first, *rest])
    # The PowerShell that comes with Windows has no `&&`.
    return "".join([first, *(f"; if ($?) {{ {line}" for line in rest), " }" * len(rest)])


def set_variable(name: str, value: str) -> str:
    return f"$env:{name} = {_quoted(value)}" if _IS_POWERSHELL else f"export {name}={shlex.quote(value)}"


def _quoted(word: str) -> str:
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"  # PowerShell takes each of these for a quote


def for_hook(command: Sequence[str]) -> str | None:
    """Return the line with which an agent's shell runs a command, or None if there is none.

    On Windows that shell may be bash, PowerShell or cmd.exe. They share no quoting, so the line has none.
    """
    if sys.platform == "win32":
        words = [_short_name(word).replace("\\", "/") for word in command]
        return " ".join(words) if all(re.fullmatch(r"[\w./:=~-]+", word) for word in words) else None
    return shlex.join(command)


def ignoring_failure(line: str) -> str:
    """Make a hook's line end with status 0, except on Windows, whose own PowerShell does not understand `||`."""
    return line if sys.platform == "win32" else f"{line} || true"


def split(line: str) -> list[str]:
    """Split a command that the user has set, such as a pager. On Windows, a backslash is part of a path."""
    return shlex.split(line, posix=sys.platform != "win32")


if sys.platform == "win32":

    def _short_name(word: str) -> str:
        """Replace a path that has a space, alone or after `NAME=`, by the short name that Windows may keep for it."""
        import win32api

        name, equals, path = word.rpartition("=")
        return name + equals + win32api.GetShortPathName(path) if " " in path and os.path.exists(path) else word
