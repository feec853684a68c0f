"""Opening and reading files by descriptor, and waiting for a socket, in the same way on every system."""

import os
import sys
from pathlib import Path

__all__ = ["changed_at", "is_ready", "open_private", "open_to_read", "read_at"]

if sys.platform == "win32":
    import select

    from moorage.platform.systems import NeedsWsl
    from moorage.platform.windows.files import open_private, open_to_read

    def read_at(descriptor: int, length: int, start: int) -> bytes:
        os.lseek(descriptor, start, os.SEEK_SET)
        return os.read(descriptor, length)

    def changed_at(status: os.stat_result) -> int:
        return status.st_mtime_ns  # here, st_ctime is when the file was created

    def make_named_pipe(path: str) -> int:
        raise NeedsWsl

    def is_ready(socket: int, seconds: float, *, or_writable: bool = False) -> bool:
        return any(select.select([socket], [socket] if or_writable else [], [socket], seconds))

else:

    def open_to_read(path: str | Path) -> int:
        """Open a file without hindering its writer. A named pipe in the file's place does not block."""
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def open_private(path: str | Path, *, is_new: bool) -> int:
        """Open a file to read and write, creating it for this user alone. With `is_new`, it must not exist yet."""
        return os.open(path, os.O_RDWR | os.O_CREAT | (os.O_EXCL if is_new else 0), 0o600)

    read_at = os.pread

    def changed_at(status: os.stat_result) -> int:
        """Return when a file last changed, in nanoseconds. No program can set this time."""
        return status.st_ctime_ns

    def make_named_pipe(path: str) -> int:
        """Create a private pipe at a path, and open it for reading and writing without waiting."""
        os.mkfifo(path, 0o600)
        return os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def is_ready(socket: int, seconds: float, *, or_writable: bool = False) -> bool:
        """Wait that long at most, and tell whether a socket can be read."""
        import select

        poller = select.poll()  # `select` cannot take the high descriptors of a busy server
        poller.register(socket, select.POLLIN | (select.POLLOUT if or_writable else 0))
        return bool(poller.poll(seconds * 1000))
