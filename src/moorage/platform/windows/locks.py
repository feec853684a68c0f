"""File locks on Windows, made to behave like those of POSIX. See `platform/locks.py`.

Windows refuses a range that the same handle has locked already, and unlocks only the exact ranges that were locked. So
this module remembers them.
"""

import os
import sys
from collections import defaultdict
from typing import Any

assert sys.platform == "win32"

import msvcrt

import pywintypes
import win32con
import win32file
import winerror

from moorage.platform.windows.errors import as_os_errors

_held = defaultdict[int, set[tuple[int, int]]](set)  # each range's start and length, by descriptor


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    return try_lock_bytes(descriptor, 0, 1, shared=shared)


def unlock(descriptor: int) -> None:
    unlock_bytes(descriptor, 0, 1)


def try_lock_bytes(descriptor: int, start: int, length: int, *, shared: bool = False) -> bool:
    if (start, length) in _held[descriptor]:
        return True
    flags = win32con.LOCKFILE_FAIL_IMMEDIATELY | (0 if shared else win32con.LOCKFILE_EXCLUSIVE_LOCK)
    try:
        with as_os_errors():
            win32file.LockFileEx(msvcrt.get_osfhandle(descriptor), flags, length, 0, _position(start))
    except OSError as error:
        if error.winerror != winerror.ERROR_LOCK_VIOLATION:
            raise
        return False
    _held[descriptor].add((start, length))
    return True


def unlock_bytes(descriptor: int, start: int, length: int) -> None:
    for held_start, held_length in list(_held[descriptor]):
        if start <= held_start < start + length:
            _held[descriptor].discard((held_start, held_length))
            with as_os_errors():
                win32file.UnlockFileEx(msvcrt.get_osfhandle(descriptor), held_length, 0, _position(held_start))


def close(descriptor: int) -> None:
    unlock_bytes(descriptor, 0, 2**63)  # Windows may take its time to free the locks of a closed file
    del _held[descriptor]
    os.close(descriptor)


def _position(offset: int) -> Any:
    position = pywintypes.OVERLAPPED()
    position.OffsetHigh, position.Offset = divmod(offset, 2**32)
    return position
