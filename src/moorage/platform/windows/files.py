"""Opening, creating and renaming files on Windows, where an open file usually cannot be renamed or deleted."""

import os
import sys
import time
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

import msvcrt

import win32file

from moorage.platform.windows.errors import as_os_errors
from moorage.platform.windows.permissions import private_attributes

# So an agent can go on writing, renaming and deleting a file that Moorage has open.
_SHARE_ALL = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE
_REPLACE_SECONDS = 2


def open_to_read(path: str | Path) -> int:
    return _open(path, win32file.GENERIC_READ, win32file.OPEN_EXISTING, None)


def open_private(path: str | Path, *, is_new: bool) -> int:
    disposition = win32file.CREATE_NEW if is_new else win32file.OPEN_ALWAYS
    return _open(path, win32file.GENERIC_READ | win32file.GENERIC_WRITE, disposition, private_attributes())


def make_private_folder(path: Path) -> None:
    with as_os_errors(path):
        win32file.CreateDirectoryW(str(path), private_attributes())


def rename(staged: Path, path: Path, *, replaces: bool) -> None:
    """Rename a file durably. A reader or a virus scanner that has either file open is waited for briefly."""
    flags = win32file.MOVEFILE_WRITE_THROUGH | (win32file.MOVEFILE_REPLACE_EXISTING if replaces else 0)
    deadline = time.monotonic() + _REPLACE_SECONDS
    while True:
        try:
            with as_os_errors(path):
                win32file.MoveFileEx(str(staged), str(path), flags)
            return
        except PermissionError as error:
            if time.monotonic() > deadline:
                error.strerror = "it is read-only, or another program has it open"
                raise
        time.sleep(0.02)


def _open(path: str | Path, access: int, disposition: int, attributes: Any) -> int:
    with as_os_errors(path):
        handle: Any = win32file.CreateFileW(os.fspath(path), access, _SHARE_ALL, attributes, disposition, 0, None)
    return msvcrt.open_osfhandle(handle.Detach(), os.O_NOINHERIT)
