"""Repairing a store, after making a backup of its current state."""

import os
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from msgspec import Struct

from moorage import store
from moorage.core import times
from moorage.core.errors import Damaged, StorageError
from moorage.core.model import Filters
from moorage.core.text import count
from moorage.ingest import reparse
from moorage.platform.config import Config
from moorage.platform.files import make_folder
from moorage.services import backup, damaged_blocks, integrity
from moorage.services.findings import Finding, about_sessions
from moorage.store import backups, blob_references, checks, sessions
from moorage.store.database import ERASED_SESSION, Database
from moorage.store.session_batches import ProgressCallback, batches

_FROM_A_BACKUP = "Only an earlier backup has that."
_SYNC_AGAIN = "What the agents' folders tell is read again; sync any other folder again yourself."
_ERASURE_TABLES = ("marks", "erased_sessions")


class Repaired(Struct):
    backup: Path
    blocks_reread: int = 0  # how many blocks were read again
    lost: list[Finding] = []


def repair(config: Config, on_progress: ProgressCallback) -> Repaired:
    """Back up the store, repair what can be repaired, and report what was lost."""
    path = config.home / "store.db" if "://" in config.store else Path(os.path.realpath(config.store))
    suffix = f"{times.local(times.now()):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
    result = Repaired(path.with_name(f"{path.name}.backup-{suffix}"))
    if "://" in config.store:
        make_folder(path.parent)
    if not _back_up_if_sound(config.store, result.backup, on_progress):
        _salvage(path, result)
    with closing(store.connect(config.store, create=False)) as database:
        backups.record_backup(database, result.backup)
        with database.job_lock("sync", lambda: None):
            before = _event_counts(database)
            _drop_orphans(database, result)
            _repair_blocks(database, on_progress, result)
            _repair_payloads(database, result)
            reparse.rebuild(database, on_progress)
            with database.write() as transaction:
                transaction.lock("import")
                checks.recount(transaction, checks.miscounted(transaction))
                checks.reassign_ownership(transaction)
        _report_loss(
            database, result, "entries", before - _event_counts(database), ("entry", "entries"), _FROM_A_BACKUP
        )
    return result


def _back_up_if_sound(target: str, path: Path, on_progress: ProgressCallback) -> bool:
    """Make a backup and return True, unless the database file itself is damaged."""
    with suppress(Damaged), closing(store.connect(target, create=False)) as database:
        if not database.faults():
            backup.back_up(database, path, on_progress, verifies=False)
            return True
    return False


def _salvage(path: Path, result: Repaired) -> None:
    """Replace a damaged SQLite file with one that has its readable rows. The damaged file becomes the backup."""
    from moorage.store import salvage

    try:
        with salvage.lock_store_file(path) as store_file, backup.scratch_file(path.parent) as new:
            if store_file.finish():
                result.backup = max(path.parent.glob(f"{path.name}.backup-*[!l]"), default=result.backup)
                return
            damaged_copy = new.with_name("damaged.db")
            store_file.copy_to(damaged_copy)
            damaged_tables = salvage.salvage(damaged_copy, new)
            damaged_copy.unlink()
            store_file.copy_to(result.backup)
            store_file.overwrite(new)
    except OSError as error:
        hint = "Nothing more is lost. This needs free space of twice the store's size; then repair again."
        raise StorageError(f"cannot salvage {path}: {error.strerror}", hint=hint) from None
    if damaged_tables:
        result.lost.append(Finding("integrity", f"some rows of the tables {', '.join(damaged_tables)}", _SYNC_AGAIN))
    if set(damaged_tables) & set(_ERASURE_TABLES):
        fix = "Erased lines can come back from the agents' files. Delete those files, or erase again."
        result.lost.append(Finding("integrity", "part of what is remembered of erasures", fix))


def _event_counts(database: Database) -> Counter[int]:
    """Return the number of entries in each library session."""
    with database.read() as transaction:
        rows = sessions.newest(transaction, Filters(), everything=True, limit=None)
    return Counter({row.key: row.event_count for row in rows if row.kept_by == "library"})


def _drop_orphans(database: Database, result: Repaired) -> None:
    with database.write() as transaction:
        transaction.lock("import")
        if dropped := checks.orphans(transaction, remove=True):
            what = f"{count(dropped.total(), 'row')} that belonged to lost ones, of {', '.join(dropped)}"
            result.lost.append(Finding("integrity", what, _SYNC_AGAIN))
        transaction.unindex(transaction.orphaned_index_keys(), [ERASED_SESSION])


def _repair_blocks(database: Database, on_progress: ProgressCallback, result: Repaired) -> None:
    lost = Counter[int]()
    for keys in batches(database, on_progress):
        with database.read() as transaction:
            keys = [key for key in keys if damaged_blocks.find(transaction, key)]
        with database.write() as transaction:
            transaction.lock("import")
            for session in sessions.by_keys(transaction, keys).values():
                for generation, number in damaged_blocks.find(transaction, session.key):
                    is_new = not damaged_blocks.is_lost(transaction, generation, number)
                    if damaged_blocks.repair_block(transaction, session, generation, number):
                        result.blocks_reread += 1
                    elif is_new:
                        lost[session.key] += 1
    _report_loss(database, result, "blocks", lost, ("block of 256 KiB", "blocks of 256 KiB"), integrity.LOST_BLOCK_FIX)


def _repair_payloads(database: Database, result: Repaired) -> None:
    with database.write() as transaction:
        damaged = blob_references.damaged(transaction)
        for row in damaged:
            blob_references.drop_damaged_payload(transaction, row)
        blob_references.recount(transaction)
    _report_loss(
        database, result, "payloads", Counter(row.session for row in damaged), ("payload", "payloads"), _FROM_A_BACKUP
    )


def _report_loss(
    database: Database, result: Repaired, check: str, lost: Counter[int], nouns: tuple[str, str], fix: str
) -> None:
    """Add a finding that names the sessions which lost something, if any did."""
    if lost:
        with database.read() as transaction:
            result.lost.append(about_sessions(transaction, check, count(lost.total(), *nouns) + " of {}", lost, fix))
