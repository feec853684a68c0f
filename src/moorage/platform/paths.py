"""The standard locations of files on this operating system, and how it spells a path."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path, PurePath

from moorage.core import portable_paths
from moorage.core.errors import Refused
from moorage.platform.systems import NeedsWsl

_FORBIDS_NAMES = sys.platform == "win32"


def moorage_folders() -> tuple[Path, Path]:
    """Return the folder for Moorage's data, and the one for its settings."""
    if override := os.environ.get("MOORAGE_HOME"):
        home = Path(override).expanduser().absolute()
        return home, home
    import platformdirs

    folders = platformdirs.PlatformDirs("moorage", appauthor=False)
    return folders.user_data_path, folders.user_config_path


def private_short_folder() -> Path:
    """Return a folder that only this user can enter, and whose path is short enough for a socket."""
    if sys.platform == "win32":
        raise NeedsWsl
    folder = Path(f"/tmp/moorage-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise Refused(f"{folder} is not a private folder of yours", hint="Set runs.socket to a short path elsewhere.")
    return folder


def default_tmux_socket() -> str:
    if sys.platform == "win32":
        return ""
    return os.path.join(os.environ.get("TMUX_TMPDIR") or "/tmp", f"tmux-{os.getuid()}", "default")


def current_folder() -> str | None:
    """Return the current folder, or None if it has been removed."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def expand_home(path: str | os.PathLike[str]) -> str:
    """Replace a leading `~` with the home folder. Pass the typed text, because `Path` turns `./~` into `~`."""
    typed = os.fspath(path)
    # A name such as `~notes.txt` is a file, and not the home folder of a user called `notes.txt`.
    return os.path.expanduser(typed) if typed[:2] in ("~", "~/", f"~{os.sep}") else typed


def with_slashes(path: str | os.PathLike[str]) -> str:
    """Return a path of this system with forward slashes, to search it for a text."""
    return os.fspath(path).replace(os.sep, "/")


def is_local(path: str) -> bool:
    """Tell whether a path is absolute, and of the kind that this system has."""
    return portable_paths.is_absolute(path) and portable_paths.is_windows(path) == (sys.platform == "win32")


def real(path: str | os.PathLike[str]) -> str:
    """Return the portable path of a file, without links, and in the case that its file system has stored."""
    resolved = os.path.realpath(path)
    if sys.platform == "darwin":  # whose file system ignores case, while `realpath` keeps it as it was typed
        import fcntl

        with suppress(OSError):
            handle = os.open(resolved, os.O_EVTONLY | os.O_NONBLOCK)
            try:
                stored = os.fsdecode(fcntl.fcntl(handle, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
            finally:
                os.close(handle)
            if stored.casefold() == resolved.casefold():  # a file with several names may answer with another
                return stored
    return portable_paths.portable(resolved)


def is_across_wsl(path: str | os.PathLike[str]) -> bool:
    """Tell whether a file is on the other side of WSL. A lock does not reach from one side to the other."""
    resolved = portable_paths.portable(os.path.realpath(path))
    if sys.platform == "win32":
        return resolved.lower().startswith("//wsl")
    return portable_paths.as_seen_from_windows(resolved) != resolved and "microsoft" in os.uname().release.lower()


def can_be_created(path: PurePath) -> bool:
    """Tell whether this system allows a relative path. On Windows, `a:b` would write into a file `a`, unseen."""
    if not _FORBIDS_NAMES:
        return True
    import re

    forbidden = r'(?is).*[<>:"|?*\x00-\x1f].*|.*[ .]|(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?'
    return not any(re.fullmatch(forbidden, part) for part in path.parts)
