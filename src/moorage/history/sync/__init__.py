"""Bringing the store up to date with the agents' files."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from moorage.config import machine_name
from moorage.history.sync.discovery import Discovery
from moorage.model import Problem
from moorage.store import problems, sources
from moorage.store.database import Database


class Report(Struct):
    """What one sync added."""

    files: int = 0
    sessions: int = 0
    entries: int = 0
    problems: list[Problem] = []
    skipped: list[str] = []  # JSON lines files of some other program


class Progress:
    """Told how a sync is going. This one tells nobody."""

    def waiting(self) -> None:
        """Another sync has the store."""

    def reading(self, done: int, total: int) -> None:
        """`done` of `total` bytes have been read."""


def sync(
    database: Database, paths: Sequence[Path] = (), *, reimport: bool = False, progress: Progress | None = None
) -> Report:
    """Keep what is new in `paths`, or else in every agent's own folders.

    With `reimport`, each file is compared with what is kept from its first byte, however unchanged it looks.
    """
    progress = progress or Progress()
    discovery = Discovery(database.files())
    if paths:
        discovery.add_paths(paths)
    else:
        discovery.add_agent_folders()
    machine = machine_name()
    with database.read() as transaction:
        known = {} if reimport else sources.signatures(transaction, machine)
        unreported = problems.unreported(transaction, discovery.problems)
    changed = [found for found in discovery.files if known.get(os.fsencode(found.path)) != found.signature]
    if not changed and not unreported:
        return Report()

    from moorage.history.sync.importer import Importer

    with database.syncing(machine, progress.waiting):
        return Importer(database, machine, progress, reimport).run(changed, unreported)
