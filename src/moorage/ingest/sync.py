"""Bringing the store up to date with the agents' files."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from moorage.core.errors import Refused, StorageError
from moorage.core.model import Problem
from moorage.ingest.discovery import DiscoveredFile, Discovery
from moorage.ingest.progress import Progress, Report, WaitLimit
from moorage.ingest.project_files import project_files
from moorage.ingest.source_files import Origin
from moorage.store import machines, parser_versions, problems, sources
from moorage.store.database import Database, JobLocked


class Listed(Protocol):
    """The result of a local or remote discovery."""

    files: list[DiscoveredFile]
    problems: dict[int, Problem]


def sync(
    database: Database,
    paths: Sequence[Path] = (),
    *,
    reimport: bool = False,
    progress: Progress | None = None,
    synced_folders: Sequence[str] = (),
) -> Report:
    """Store what is new in `paths`, or else in every agent's own folders, of which `synced_folders` have nothing new.

    With `reimport`, each file is compared with the store from its first byte, however unchanged it looks, and anything
    that was erased from `paths` is stored again.
    """
    discovery = Discovery(database.files())
    if paths:
        discovery.add_paths(paths)
        if reimport:  # an erased session's title is brought back too
            discovery.add_title_indexes(paths)
    else:
        discovery.add_agent_folders(synced_folders)
        for path in project_files(database):
            discovery.add_file(path)
    return sync_discovered(database, discovery, progress, reimport=reimport, revive=reimport and bool(paths))


def upgrade(database: Database, progress: Progress) -> None:
    """Parse the stored history again if older parsers read it last. Otherwise this only reads one small table."""
    with database.read() as transaction:
        if not parser_versions.outdated(transaction) or transaction.member:
            return
    from moorage.ingest import reparse

    machines.register(database)
    with database.job_lock("sync", progress.waiting):
        reparse.catch_up(database, progress.rereading)


def upgrade_if_free(database: Database, progress: Progress | None = None) -> None:
    """Upgrade on behalf of a command that only reads. A store that cannot be written now is left as it is."""
    with suppress(StorageError, JobLocked), database.waiting_briefly():
        upgrade(database, progress or WaitLimit(0))


def sync_discovered(
    database: Database,
    discovery: Listed,
    progress: Progress | None = None,
    *,
    reimport: bool = False,
    revive: bool = False,
    origin: Origin | None = None,
) -> Report:
    """Store what is new in the discovered files."""
    if database.member:
        hint = "Sync into your own store, and send sessions here with `moorage push`."
        raise Refused(f"a member cannot sync straight into {database.name}", hint=hint)
    origin, progress = origin or Origin(machines.register(database)), progress or Progress()
    upgrade(database, progress)
    machine = origin.machine
    with database.read() as transaction:
        known = sources.signatures(transaction, machine, [] if reimport else [file.path for file in discovery.files])
        unreported = problems.unreported(transaction, discovery.problems)

    # Os.fsencode is too slow to call for every file.
    encoding = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
    changed = [file for file in discovery.files if known.get(file.path.encode(*encoding)) != file.signature]
    if not changed and not unreported:
        return Report()

    from moorage.ingest.importer import Importer
    from moorage.store import feed_limit
    from moorage.store.sync_commits import StaleBatch

    report = Report()
    with database.job_lock(origin.job, progress.waiting, machine):
        while True:
            importer = Importer(database, origin, progress, reimport, revive)
            with suppress(StaleBatch):
                importer.import_files(changed, unreported)
                with suppress(StorageError):  # it is tried again after the next sync
                    feed_limit.prune(database)
                return report + importer.report()
            report += importer.report()
