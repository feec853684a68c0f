"""Mending a store, after a backup of it as it is."""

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
from moorage.store.database import Database
from moorage.store.session_batches import ProgressCallback, batches

_FROM_A_BACKUP = "Only an earlier backup has that."
_SYNC_AGAIN = "What the agents' folders tell is read again; sync any other folder again yourself."
_OF_ERASURES = ("marks", "erased_sessions")


class Repaired(Struct):
    backup: Path
    reread: int = 0  # blocks
    lost: list[Finding] = []


def repair(chosen: Config, shown: ProgressCallback) -> Repaired:
    path = chosen.home / "store.db" if "://" in chosen.store else Path(os.path.realpath(chosen.store))
    moment = f"{times.local(times.now()):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
    done = Repaired(path.with_name(f"{path.name}.backup-{moment}"))
    if "://" in chosen.store:
        make_folder(path.parent)
    if not _back_up_if_sound(chosen.store, done.backup, shown):
        _salvage(path, done)
    with closing(store.connect(chosen.store, create=False)) as database:
        backups.record_backup(database, done.backup)
        with database.job_lock("sync", lambda: None):
            before = _event_counts(database)
            _drop_orphans(database, done)
            _mend_blocks(database, shown, done)
            _mend_payloads(database, done)
            reparse.rebuild(database, shown)
            with database.write() as transaction:
                transaction.lock("import")
                checks.recount(transaction, checks.miscounted(transaction))
                checks.reassign_ownership(transaction)
        _name(database, done, "entries", before - _event_counts(database), ("entry", "entries"), _FROM_A_BACKUP)
    return done


def _back_up_if_sound(target: str, path: Path, shown: ProgressCallback) -> bool:
    with suppress(Damaged), closing(store.connect(target, create=False)) as database:
        if not database.faults():
            backup.back_up(database, path, shown, verifies=False)
            return True
    return False


def _salvage(path: Path, done: Repaired) -> None:
    from moorage.store import salvage

    try:
        with salvage.lock_store_file(path) as held, backup.scratch_file(path.parent) as new:
            if held.finish():
                done.backup = max(path.parent.glob(f"{path.name}.backup-*[!l]"), default=done.backup)
                return
            held.copy_to(work := new.with_name("damaged.db"))
            torn = salvage.salvage(work, new)
            work.unlink()
            held.copy_to(done.backup)
            held.overwrite(new)
    except OSError as error:
        hint = "Nothing more is lost. This needs free space of twice the store's size; then repair again."
        raise StorageError(f"cannot salvage {path}: {error.strerror}", hint=hint) from None
    if torn:
        done.lost.append(Finding("integrity", f"some rows of the tables {', '.join(torn)}", _SYNC_AGAIN))
    if set(torn) & set(_OF_ERASURES):
        fix = "Erased lines can come back from the agents' files. Delete those files, or erase again."
        done.lost.append(Finding("integrity", "part of what is remembered of erasures", fix))


def _event_counts(database: Database) -> Counter[int]:
    with database.read() as transaction:
        rows = sessions.newest(transaction, Filters(), everything=True, limit=None)
    return Counter({row.key: row.event_count for row in rows if row.kept_by == "library"})


def _drop_orphans(database: Database, done: Repaired) -> None:
    with database.write() as transaction:
        transaction.lock("import")
        if dropped := checks.orphans(transaction, remove=True):
            what = f"{count(dropped.total(), 'row')} that belonged to lost ones, of {', '.join(dropped)}"
            done.lost.append(Finding("integrity", what, _SYNC_AGAIN))
        transaction.unindex(transaction.orphaned_index_keys())


def _mend_blocks(database: Database, shown: ProgressCallback, done: Repaired) -> None:
    lost = Counter[int]()
    for keys in batches(database, shown):
        with database.read() as transaction:
            keys = [key for key in keys if damaged_blocks.damaged(transaction, key)]
        with database.write() as transaction:
            transaction.lock("import")
            for session in sessions.by_keys(transaction, keys).values():
                for kept, number in damaged_blocks.damaged(transaction, session.key):
                    is_new = not damaged_blocks.is_given_up(transaction, kept, number)
                    is_mended = damaged_blocks.mend(transaction, session, kept, number)
                    done.reread += is_mended
                    lost[session.key] += is_new and not is_mended
    _name(database, done, "blocks", +lost, ("block of 256 KiB", "blocks of 256 KiB"), integrity.IS_LOST)


def _mend_payloads(database: Database, done: Repaired) -> None:
    with database.write() as transaction:
        for row in (damaged := blob_references.damaged(transaction)):
            blob_references.drop_damaged_payload(transaction, row)
        blob_references.recount(transaction)
    _name(database, done, "payloads", Counter(row.session for row in damaged), ("payload", "payloads"), _FROM_A_BACKUP)


def _name(database: Database, done: Repaired, check: str, lost: Counter[int], nouns: tuple[str, str], fix: str) -> None:
    if lost:
        with database.read() as transaction:
            done.lost.append(about_sessions(transaction, check, count(lost.total(), *nouns) + " of {}", lost, fix))
