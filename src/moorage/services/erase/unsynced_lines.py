"""Erasing the lines that a session's files have gained since the last sync, along with the rest.

They are synced first, so that each gets a tombstone and its tokens stay in the totals. A file that cannot be read is
forgotten instead. A later sync then treats it as new, and skips whatever is dated before the erasure. It
skips the same in a new fork of that session.
"""

import os
from collections import defaultdict
from contextlib import suppress
from itertools import chain
from pathlib import Path

from moorage.core.errors import Damaged, MoorageError
from moorage.core.text import count
from moorage.ingest import progress, sync
from moorage.ingest.discovery import Discovery
from moorage.ingest.parse import cursor_of
from moorage.platform import config
from moorage.services.erase import unknown_files
from moorage.store import erasure, hosts, machines, sources, tombstones
from moorage.store.database import Database, JobLocked, Transaction
from moorage.store.sessions import SessionRow
from moorage.store.sources import SourceFile


def sync_files(database: Database, rows: list[SessionRow]) -> set[str]:
    """Sync those sessions' files, even if capture is off. Return the machines on which that worked."""
    keys = [row.key for row in rows]
    with database.read() as transaction:
        own_machine = machines.own_name(transaction)
        local = erasure.source_paths(transaction, own_machine, keys)
        known_hosts = hosts.everything(transaction)
        paths = defaultdict(list)
        for source in erasure.sources_of(transaction, keys):
            paths[source.machine].append(source.path)
    if names := [row.name for row in rows if row.kept_by == "sync"]:
        local += unknown_files.find(database, names)
    reached = set()
    # A failure must not stop the erasure, since a full disk is one reason to erase.
    with suppress(MoorageError, JobLocked):
        discovery = Discovery(database.files())
        discovery.add_paths([Path(path) for path in local if os.path.lexists(path)])
        sync.sync_discovered(database, discovery, progress.WaitLimit())
        reached.add(own_machine)
    return reached | {
        host.machine
        for host in known_hosts
        if host.machine in paths and _pull(database, host.name, paths[host.machine])
    }


def keep_out_of_forks(database: Database, transaction: Transaction, rows: list[SessionRow], reached: set[str]) -> None:
    """Mark each session that may have lines which were never read, so that no fork can bring them back."""
    synced = [row for row in rows if row.kept_by == "sync"]
    if machines.own_name(transaction) in reached:
        synced = [row for row in synced if not _is_read_to_the_end(database, transaction, row.key, reached)]
    tombstones.mark_unread(transaction, [row.name for row in synced])


def forget_unread(database: Database, transaction: Transaction, keys: list[int], reached: set[str]) -> str | None:
    """Forget each of those sessions' files that is not proven to be as it was when it was last read.

    Return what to tell the user, if any of them is still there.
    """
    own_machine = machines.own_name(transaction)
    unread = []
    for source in _unread_files(database, transaction, keys, reached):
        machine, path = source.machine, source.path
        erasure.forget_source(transaction, machine, path)
        if machine != own_machine or os.path.lexists(path):
            unread.append(path if machine == own_machine else f"{machine}:{path}")
    if not unread:
        return None
    files = unread[0]
    if len(unread) > 1:
        files += f" and {count(len(unread) - 1, 'more file')}"
    return f"{files} could not be read to the end. Lines dated before now stay out, but their tokens may not be counted"


def _is_read_to_the_end(database: Database, transaction: Transaction, key: int, reached: set[str]) -> bool:
    """Tell whether each of a session's files has been read. One that is gone counts only if it was read elsewhere."""
    unread = _unread_files(database, transaction, [key], reached)
    own_machine = machines.own_name(transaction)
    read_names = {
        os.path.basename(source.path)
        for source in erasure.sources_of(transaction, [key])
        if source.machine == own_machine and source not in unread
    }
    return all(
        source.machine == own_machine
        and not os.path.lexists(source.path)
        and os.path.basename(source.path) in read_names
        for source in unread
    )


def _unread_files(database: Database, transaction: Transaction, keys: list[int], reached: set[str]) -> list[SourceFile]:
    """Return each of those sessions' files that is not proven to be as it was when it was last read."""
    own_machine = machines.own_name(transaction)
    half_written = _half_written_files(transaction, keys)
    unread = []
    for source in erasure.sources_of(transaction, keys):
        machine, path = source.machine, source.path
        is_read = _is_unchanged(database, transaction, machine, path) if machine == own_machine else machine in reached
        if not is_read or path in half_written:
            unread.append(source)
    return unread


def _half_written_files(transaction: Transaction, keys: list[int]) -> set[str]:
    """Return the files whose last line is still being written, and so cannot get a tombstone yet."""
    paths = set()
    for key in keys:
        for generation in chain.from_iterable(sources.of_session(transaction, key).values()):
            with suppress(Damaged):
                if generation.form == "lines" and cursor_of(generation).position.offset < generation.size:
                    paths.update(sources.paths_of(transaction, generation.key))
    return paths


def _is_unchanged(database: Database, transaction: Transaction, machine: str, path: str) -> bool:
    # The source of a session in an agent's database is named `file#id`.
    file = path if os.path.lexists(path) else path.rpartition("#")[0]
    if not os.path.lexists(file):
        return False
    discovery = Discovery(database.files())
    discovery.add_file(file)
    stored_signature = sources.signatures(transaction, machine, [file]).get(os.fsencode(file), "")
    return [discovered.signature for discovered in discovery.files] == [stored_signature.removesuffix(" unsettled")]


def _pull(database: Database, host: str, paths: list[str]) -> bool:
    """Sync those files from another machine, and tell whether all of them could be read."""
    from moorage.ingest.ssh.pull import pull

    try:
        report, state = pull(database, config.load().settings.sync.ssh, host, paths, progress=progress.WaitLimit())
    except (MoorageError, JobLocked):
        return False
    return state.failure is None and all(problem.line for problem in report.problems)
