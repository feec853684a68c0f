"""Asking a running server which folders the store is up to date with, so that a sync need not look at their files."""

import os
from contextlib import suppress
from pathlib import Path

from moorage.store.database import Database

SOCKET_NAME = "watcher.sock"

_ANSWER_SECONDS = 1.0
_END = "end"


def ask(home: Path, database: Database) -> list[str]:
    """Have the server store what has changed, and return the folders that it has done that for, if any."""
    if not os.path.exists(home / SOCKET_NAME):
        return []
    from moorage.platform import local_sockets

    with suppress(OSError, ValueError):
        store, *folders, end = os.fsdecode(local_sockets.read_all(home / SOCKET_NAME, _ANSWER_SECONDS)).split("\0")
        if store == ascii(database.identity) and end == _END:
            return folders
    return []


def answer(database: Database, folders: list[str]) -> bytes:
    return os.fsencode("\0".join([ascii(database.identity), *folders, _END]))
