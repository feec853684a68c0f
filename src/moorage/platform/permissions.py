"""Keeping files from other users: by their mode, or on Windows by their access control list."""

import os
import sys
from contextlib import suppress
from pathlib import Path

__all__ = ["HAS_MODES", "copy", "is_exposed", "make_private", "match_store_file"]

HAS_MODES = sys.platform != "win32"  # the permission bits that `chmod` sets

if sys.platform == "win32":
    from moorage.platform.windows.permissions import copy, is_exposed, make_private

    def match_store_file(store: Path) -> None:
        for suffix in ("-wal", "-shm"):
            with suppress(OSError):  # it may not exist yet, or the file system may have no permissions
                copy(store, Path(f"{store}{suffix}"))

else:

    def is_exposed(path: Path) -> bool:
        """Tell whether other users have any access to a file or folder."""
        return bool(path.stat().st_mode & 0o077)

    def make_private(path: Path) -> None:
        path.chmod(path.stat().st_mode & 0o700)

    def copy(original: Path, target: Path) -> None:
        """Give a file the permissions of another, and its owner if that is allowed."""
        status = original.stat()
        with suppress(PermissionError):
            os.chown(target, status.st_uid, status.st_gid)
        target.chmod(status.st_mode & 0o7777)

    def match_store_file(store: Path) -> None:
        """Give SQLite's log the permissions of its main file. SQLite does that itself, except on Windows."""
