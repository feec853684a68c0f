"""Finding and starting other programs, so that each argument reaches them as text."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

_BATCH_SUFFIXES = (".cmd", ".bat")
_WINDOWS_SUFFIXES = (".exe", ".com", *_BATCH_SUFFIXES)
_LONGEST_WINDOWS_COMMAND = 32_000  # characters


def find(name: str) -> str | None:
    """Return the absolute path of a program on the PATH."""
    if sys.platform != "win32":
        import shutil

        path = shutil.which(name)
        return path and os.path.abspath(path)
    # There, `shutil.which` looks in the current folder first, which may be a stranger's repository.
    folders = [""] if os.path.dirname(name) else filter(os.path.isabs, os.get_exec_path())
    names = [name] if name.lower().endswith(_WINDOWS_SUFFIXES) else [name + suffix for suffix in _WINDOWS_SUFFIXES]
    paths = (os.path.abspath(os.path.join(folder, file)) for folder in folders for file in names)
    return next(filter(os.path.isfile, paths), None)


def never_from_current_folder(name: str) -> str:
    """Return a program's name in a form that the system looks up only on the PATH."""
    if sys.platform == "win32":
        return find(name) or os.path.join(os.environ.get("SYSTEMROOT", "C:\\Windows"), "System32", name)
    return name


def name_of(program: str) -> str:
    """Return what a user types to start a program, such as `claude` for `claude.cmd`."""
    name = os.path.basename(program)
    if sys.platform == "win32" and name.lower().endswith(_WINDOWS_SUFFIXES):
        return name[:-4].lower()
    return name


def for_subprocess(command: Sequence[str]) -> list[str] | str:
    """Return what to give `subprocess` for a command whose first word came from `find`."""
    if sys.platform == "win32":
        from moorage.core.errors import Refused
        from moorage.platform.windows import batch_files

        if len(" ".join(command)) > _LONGEST_WINDOWS_COMMAND:
            raise Refused("that command is too long for Windows", hint="Start the agent yourself, and paste the text.")
        if command[0].lower().endswith(_BATCH_SUFFIXES):
            return batch_files.command_for(command, find)
    return list(command)


def for_spawn(program: str, command: Sequence[str]) -> list[str] | str:
    """Return the arguments for a program that `find` gave. It sees the name that was typed, except on Windows."""
    return for_subprocess([program, *command[1:]] if sys.platform == "win32" else command)


def own_script(name: str) -> list[str]:
    """Return the command for the script of that name in this Python's environment, or nothing if there is none."""
    import shutil
    import sysconfig
    from pathlib import Path

    script = Path(sysconfig.get_path("scripts"), f"{name}.exe" if sys.platform == "win32" else name)
    if not script.is_file():
        return []
    if sys.platform == "win32":  # which would look for a bare name in the current folder first
        return [str(script)]
    # A virtual environment is on the PATH only while it is active, so it does not count.
    lasting = [folder for folder in os.get_exec_path() if os.path.isabs(folder) and Path(folder) != script.parent]
    found = shutil.which(name, path=os.pathsep.join(lasting))
    return [name] if found and script.samefile(found) else [str(script)]


def replace_process(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Give the terminal to a program, and end as it does."""
    import signal

    if sys.platform == "win32":  # where `execve` would return to the shell at once
        from moorage.platform import foreground

        with foreground.started(command[0], for_subprocess(command), environment) as wait:
            sys.exit(wait())
    else:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
        os.execve(command[0], list(command), environment)


def detached() -> dict[str, Any]:
    """Return the options for `subprocess` with which a child outlives Ctrl+C and the closing of the terminal."""
    if sys.platform == "win32":
        import subprocess

        return {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}
