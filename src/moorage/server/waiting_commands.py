"""The commands that wait for the watcher to catch up. `ingest/watched_folders.py` is their side."""

import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from moorage.ingest import watched_folders
from moorage.platform import descriptors, local_sockets
from moorage.store.database import Database


class WaitingCommands:
    def __init__(self, home: Path, database: Database) -> None:
        self._path, self._database = home / watched_folders.SOCKET_NAME, database
        self._stack = ExitStack()
        self._listener: socket.socket | None = None
        self._waiting: list[socket.socket] = []

    def listen(self) -> None:
        """Let commands ask from now on. Until then, and if this fails, they look at the files themselves."""
        if self._listener is None:
            with suppress(OSError):
                self._listener = self._stack.enter_context(local_sockets.listening(self._path))
                self._listener.setblocking(False)

    def wait(self, seconds: float) -> bool:
        """Wait that long at most for commands to ask, and return whether any has."""
        if self._listener is None:
            time.sleep(seconds)
            return False
        if descriptors.is_ready(self._listener.fileno(), seconds):
            with suppress(OSError):
                while True:
                    self._waiting.append(self._listener.accept()[0])
        return bool(self._waiting)

    def answer(self, current_folders: list[str]) -> None:
        """Tell those that `wait` has seen which folders the store is now up to date with."""
        while self._waiting:
            with suppress(OSError), self._waiting.pop() as connection:
                connection.sendall(watched_folders.answer(self._database, current_folders))

    def close(self) -> None:
        self.answer([])
        self._stack.close()
        self._listener = None
