"""Polling the files of active sessions. macOS and Windows report no change to a file while its agent holds it open."""

import os
import time
from collections.abc import Iterable

from moorage.ingest.discovery import DiscoveredFile, signature

_ACTIVE_SECONDS = 86_400  # an agent may wait for its user all night
_MOST_FILES = 200


class ActiveFiles:
    def __init__(self) -> None:
        self._modified: dict[str, float] = {}
        self._signatures: dict[str, str] = {}

    def note(self, files: Iterable[DiscoveredFile]) -> None:
        """Take in the files that a sync has found, and keep those that changed most recently."""
        since = time.time() - _ACTIVE_SECONDS
        for file in (file for file in files if file.modified > since):
            self._modified[file.path] = file.modified
            if file.is_journaled:  # its signature covers other files, and a database changes through its log
                self._modified[f"{file.path}-wal"] = file.modified
            else:
                self._signatures[file.path] = file.signature
        newest = sorted(self._modified, key=self._modified.__getitem__)[-_MOST_FILES:]
        self._modified = {path: self._modified[path] for path in newest if self._modified[path] > since}

    def changed(self) -> set[str]:
        """Return the files that have changed since the last call."""
        before, self._signatures = self._signatures, {path: _signature(path) for path in self._modified}
        return {path for path, now in self._signatures.items() if now and now != before.get(path)}


def _signature(path: str) -> str:
    try:
        return signature(os.stat(path))
    except OSError:
        return ""
