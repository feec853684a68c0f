"""Bringing the store up to date with the agents' files."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from moorage.core.errors import StorageError
from moorage.core.model import Problem
from moorage.ingest.discovery import Discovery, Found
from moorage.ingest.progress import Impatient, Progress, Report
from moorage.ingest.source_files import Origin
from moorage.store import machines, parser_versions, problems, sources
from moorage.store.database import Database, JobTaken


class Listed(Protocol):
    files: list[Found]
    problems: dict[int, Problem]


def sync(
    database: Database, paths: Sequence[Path] = (), *, reimport: bool = False, progress: Progress | None = None
) -> Report:
    """Keep what is new in `paths`, or else in every agent's own folders.

    With `reimport`, each file is compared with what is kept from its first byte, however unchanged it looks; and what
    was erased of `paths` comes back.
    """
    discovery = Discovery(database.files())
    if paths:
        discovery.add_paths(paths)
        if reimport:  # an erased session's title is brought back too
            discovery.add_title_indexes(paths)
    else:
        discovery.add_agent_folders()
    return keep(database, discovery, progress, reimport=reimport, revive=reimport and bool(paths))


def upgrade(database: Database, progress: Progress) -> None:
    """Read the kept history again, if older parsers read it last. Otherwise this only reads one small table."""
    with database.read() as transaction:
        if not parser_versions.outdated(transaction):
            return
    from moorage.ingest import reparse

    machines.register(database)
    with database.turn("sync", progress.waiting):
        reparse.catch_up(database, progress.rereading)


def upgrade_if_free(database: Database, progress: Progress | None = None) -> None:
    """Do as `upgrade`, for a reader. A store that cannot be written now is read as it is."""
    with suppress(StorageError, JobTaken), database.waiting_briefly():
        upgrade(database, progress or Impatient(0))


def keep(
    database: Database,
    discovery: Listed,
    progress: Progress | None = None,
    *,
    reimport: bool = False,
    revive: bool = False,
    origin: Origin | None = None,
) -> Report:
    """Keep what is new in the files that were found."""
    origin, progress = origin or Origin(machines.register(database)), progress or Progress()
    upgrade(database, progress)
    machine = origin.machine
    with database.read() as transaction:
        known = sources.signatures(transaction, machine, [] if reimport else [found.path for found in discovery.files])
        unreported = problems.unreported(transaction, discovery.problems)

    spelling = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()  # os.fsencode is slow, for every file
    changed = [found for found in discovery.files if known.get(found.path.encode(*spelling)) != found.signature]
    if not changed and not unreported:
        return Report()

    from moorage.ingest.importer import Importer
    from moorage.store.sync_commits import Overtaken

    report = Report()
    with database.turn(origin.job, progress.waiting, machine):
        while True:
            importer = Importer(database, origin, progress, reimport, revive)
            with suppress(Overtaken):
                importer.run(changed, unreported)
                return report + importer.report()
            report += importer.report()
