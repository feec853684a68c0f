"""Paths as text, from any operating system. These functions give the same answer on every system.

A *portable* path has forward slashes, and a capital drive letter if it has one, as in `C:/Users/dev/shop`.
"""

import posixpath
import re

# These patterns are compiled on first use, since most commands need neither.
_WINDOWS_DRIVE_IN_WSL = r"/mnt/([a-z])(?=/|\Z)"
_WSL_IN_WINDOWS = r"(?i)//wsl(?:\$|\.localhost)/[^/]+"


def is_windows(path: str) -> bool:
    """Tell whether a path starts with a drive or with the name of a server."""
    has_drive = path[1:3] in (":/", ":\\") and path[0].isascii() and path[0].isalpha()
    return has_drive or path.startswith("\\\\") or (path.startswith("//") and bool(re.match(_WSL_IN_WINDOWS, path)))


def is_absolute(path: str) -> bool:
    return path.startswith("/") or is_windows(path)


def portable(path: str) -> str:
    """Return the portable form of a Windows path. Any other path stays as it is, since its names may have a `\\`."""
    if not is_windows(path):
        return path
    path = path.replace("\\", "/").replace("//?/UNC/", "//", 1).removeprefix("//?/")
    return path[:1].upper() + path[1:]


def normal(path: str) -> str:
    """Return a portable path without `.`, `..` or a final slash."""
    path = portable(path)
    return path[:2] + posixpath.normpath(path[2:]) if path[1:3] == ":/" else posixpath.normpath(path)


def join(folder: str, path: str) -> str:
    return path if is_windows(path) else posixpath.join(folder, path)


def comparable(path: str) -> str:
    """Return a text that every spelling of a path shares: in any case on Windows, and from either side of WSL."""
    path = as_seen_from_windows(portable(path))
    if inside_wsl := path.startswith("//") and re.match(_WSL_IN_WINDOWS, path):
        return path[inside_wsl.end() :] or "/"
    return path.casefold() if is_windows(path) else path


def as_seen_from_windows(path: str) -> str:
    """Turn WSL's name for a path on a Windows drive, such as `/mnt/c/work`, into `C:/work`."""
    match = re.match(_WINDOWS_DRIVE_IN_WSL, path) if path.startswith("/mnt/") else None
    return f"{match[1].upper()}:{path[match.end() :] or '/'}" if match else path


def as_seen_from_wsl(path: str) -> str:
    """Turn `C:\\work` into `/mnt/c/work`, and `\\\\wsl$\\Debian\\home` into `/home`."""
    path = portable(path)
    if inside_wsl := re.match(_WSL_IN_WINDOWS, path):
        return path[inside_wsl.end() :] or "/"
    return f"/mnt/{path[0].lower()}{path[2:]}" if path[1:3] == ":/" else path


def relative_to(path: str, folder: str) -> str:
    """Return the rest of a path after a folder, or the whole path if it is not within that folder."""
    if not is_windows(folder):
        return path.removeprefix(f"{folder}/") if folder else path
    prefix, full = portable(folder).rstrip("/") + "/", portable(path)
    return full[len(prefix) :] if full[: len(prefix)].lower() == prefix.lower() else path
