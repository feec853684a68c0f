"""Advisory file locks between processes. The operating system frees a lock when its holder dies.

These are direct calls because lock-file libraries offer neither shared locks nor locks on a range of bytes.
"""

import os
import sys

__all__ = ["close", "try_lock", "try_lock_bytes", "unlock", "unlock_bytes"]

if sys.platform == "win32":
    from moorage.platform.windows.locks import close, try_lock, try_lock_bytes, unlock, unlock_bytes
else:
    import fcntl

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        """Lock a whole file or folder until this descriptor is closed. Return False if another holder is in the way."""
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def try_lock_bytes(descriptor: int, start: int, length: int) -> bool:
        """Lock a range of bytes for this process. Closing any of its descriptors of the file frees the lock."""
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def unlock_bytes(descriptor: int, start: int, length: int) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, length, start)

    def close(descriptor: int) -> None:
        """Close a descriptor that may hold locks."""
        os.close(descriptor)
