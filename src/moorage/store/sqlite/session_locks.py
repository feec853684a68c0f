"""Write lines between processes, as locks on two bytes for each session in a file beside the store.

The kernel frees them when their holder dies. One byte is the line. The other is a turnstile, held while waiting for the
line, so that a process which has just let go cannot take the line straight back.
"""

import fcntl
import os
import threading
from collections import Counter

from moorage.core.errors import StorageError

_TRY = fcntl.LOCK_EX | fcntl.LOCK_NB

# Closing any descriptor of a file drops all of a process's locks on it, so stores on one path share one.
_descriptors: dict[str, int] = {}
_users: Counter[str] = Counter()
_sharing = threading.Lock()


class FileLines:
    in_row = False

    def __init__(self, path: str | None) -> None:
        self._path = path  # None for a store in memory, which no other process can reach
        self._descriptor: int | None = None

    def try_take(self, session: int, *, politely: bool) -> int | None:
        if self._path is None:
            return 0
        descriptor = self._descriptor or self._open(self._path)
        try:
            if politely:
                fcntl.lockf(descriptor, _TRY, 1, 2 * session + 1)
            fcntl.lockf(descriptor, _TRY, 1, 2 * session)
        except (BlockingIOError, PermissionError):
            return None
        if politely:
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, 2 * session + 1)
        return 0

    def give_back(self, session: int, token: int | None) -> None:
        if self._descriptor is not None:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 2, 2 * session)

    def close(self) -> None:
        with _sharing:
            if self._descriptor is not None and self._path is not None:
                self._descriptor = None
                _users[self._path] -= 1
                if not _users[self._path]:
                    os.close(_descriptors.pop(self._path))

    def _open(self, path: str) -> int:
        with _sharing:
            if self._descriptor is None:
                if path not in _descriptors:
                    _descriptors[path] = open_lock_file(path)
                self._descriptor = _descriptors[path]
                _users[path] += 1
            return self._descriptor


def open_lock_file(path: str) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        hint = "Make the store and its folder writable; to only read, pass --no-sync."
        raise StorageError(f"cannot write beside the store, to {path}: {error.strerror}", hint=hint) from None


os.register_at_fork(before=_sharing.acquire, after_in_parent=_sharing.release, after_in_child=_sharing.release)
