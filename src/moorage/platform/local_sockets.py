"""Unix sockets, through which this user's commands reach a running server."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NONE_ON_WINDOWS = "Python has no Unix sockets on Windows"


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    """Listen at a path that only this user can connect to. Raise OSError if the path is too long for a socket."""
    if sys.platform == "win32":
        raise OSError(_NONE_ON_WINDOWS)
    with socket.socket(socket.AF_UNIX) as listener:
        path.unlink(missing_ok=True)  # a server that was killed leaves it behind
        listener.bind(str(path))
        inode = path.stat().st_ino
        try:
            path.chmod(0o600)  # nobody can connect before `listen`
            listener.listen(128)
            yield listener
        finally:
            with suppress(OSError):
                if path.stat().st_ino == inode:  # and not the socket of a server that has started since
                    path.unlink()


def read_all(path: Path, seconds: float) -> bytes:
    """Connect, and return all that the other side sends before it closes. Raise OSError if it takes too long."""
    if sys.platform == "win32":
        raise OSError(_NONE_ON_WINDOWS)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(seconds)
        connection.connect(str(path))
        with connection.makefile("rb") as reader:
            return reader.read()
