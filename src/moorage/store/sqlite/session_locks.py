"""Session locks between processes, as locks on two bytes for each session in a file beside the store.

The kernel frees them when their holder dies. One byte is the session lock. The other is a turnstile, held while waiting
for the first, so that a process which has just released the lock cannot take it straight back.
"""

import threading
from collections import Counter

from moorage.core.errors import StorageError
from moorage.platform import descriptors, forks, locks

# Closing any descriptor of a file drops all of a process's locks on it, so stores on one path share one.
_descriptors: dict[str, int] = {}
_users: Counter[str] = Counter()
_sharing = threading.Lock()


class FileSessionLocks:
    in_row = False

    def __init__(self, path: str | None) -> None:
        self._path = path  # None for a store in memory, which no other process can reach
        self._descriptor: int | None = None

    def try_acquire(self, session: int, *, fair: bool) -> int | None:
        if self._path is None:
            return 0
        descriptor = self._descriptor or self._open(self._path)
        lock_byte, waiting_byte = 2 * session, 2 * session + 1
        if fair and not locks.try_lock_bytes(descriptor, waiting_byte, 1):
            return None
        if not locks.try_lock_bytes(descriptor, lock_byte, 1):
            return None
        if fair:
            locks.unlock_bytes(descriptor, waiting_byte, 1)
        return 0

    def release(self, session: int, token: int | None) -> None:
        if self._descriptor is not None:
            locks.unlock_bytes(self._descriptor, 2 * session, 2)

    def close(self) -> None:
        with _sharing:
            if self._descriptor is not None and self._path is not None:
                self._descriptor = None
                _users[self._path] -= 1
                if not _users[self._path]:
                    locks.close(_descriptors.pop(self._path))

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
        return descriptors.open_private(path, is_new=False)
    except OSError as error:
        hint = "Make the store and its folder writable; to only read, pass --no-sync."
        raise StorageError(f"cannot write beside the store, to {path}: {error.strerror}", hint=hint) from None


forks.register(before=_sharing.acquire, after_in_parent=_sharing.release, after_in_child=_sharing.release)
