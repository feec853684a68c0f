"""Mending a store, after a backup of it as it is."""

import os
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from msgspec import Struct

from moorage import store, times
from moorage.config import Config, machine_name
from moorage.errors import Damaged
from moorage.history.sync import rereading
from moorage.history.sync.opening import OpenFile, Unreadable
from moorage.history.sync.rereading import Shown
from moorage.model import Filters
from moorage.recovery import Finding, about_sessions, backing_up, checking
from moorage.store import blocks, sessions, sources, upkeep
from moorage.store.blocks import BLOCK_BYTES, Block
from moorage.store.database import Database, Transaction
from moorage.store.sources import JOURNAL, TRANSCRIPT, Generation
from moorage.text import count

_FROM_A_BACKUP = "Only an earlier backup has it."


class Repaired(Struct):
    backup: Path
    reread: int = 0  # blocks, from the agents' files
    lost: list[Finding] = []


def repair(chosen: Config, shown: Shown) -> Repaired:
    beside = chosen.home / "store.db" if "://" in chosen.store else Path(os.path.realpath(chosen.store))
    done = Repaired(
        beside.with_name(f"{beside.name}.backup-{times.local(times.now()):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}")
    )
    if not _back_up_if_sound(chosen.store, done.backup, shown):
        _salvage(beside, done)
    with (
        closing(store.connect(chosen.store, create=False)) as database,
        database.turn("sync", machine_name(), lambda: None),
    ):
        backing_up.note(database, done.backup)
        before = _event_counts(database)
        with database.write() as transaction:
            transaction.lock("import")
            for table, number in upkeep.orphans(transaction, remove=True).items():
                done.lost.append(
                    Finding(
                        "integrity",
                        f"{count(number, 'row')} of {table}, whose owner is gone",
                        "They are in the backup.",
                    )
                )
            transaction.unindex(transaction.stray_words())
        for keys in rereading.batches(database, shown):
            _mend_blocks(database, keys, done)
        _mend_blobs(database, done)
        rereading.rebuild(database, shown)
        with database.write() as transaction:
            transaction.lock("import")
            upkeep.recount(transaction, upkeep.miscounted(transaction))
            upkeep.settle_all(transaction)
        if fewer := before - _event_counts(database):
            with database.read() as transaction:
                what = count(fewer.total(), "entry", "entries") + " of {}"
                done.lost.append(about_sessions(transaction, "entries", what, fewer, _FROM_A_BACKUP))
    return done


def _back_up_if_sound(target: str, path: Path, shown: Shown) -> bool:
    with suppress(Damaged), closing(store.connect(target, create=False)) as database:
        if not database.faults():
            backing_up.back_up(database, path, shown, verifies=False)
            return True
    return False


def _salvage(path: Path, done: Repaired) -> None:
    from moorage.store.sqlite import salvage

    with salvage.holding(path) as held, backing_up.scratch_file(path.parent) as new:
        held.copy_to(work := new.with_name("damaged.db"))
        with closing(store.connect(str(new))) as database:
            torn = salvage.salvage(work, database)
        held.copy_to(done.backup)
        held.overwrite(new)
    fix = "What the agents' files tell is read again. For the rest, only an earlier backup will do."
    done.lost += [Finding("integrity", f"some rows of the table {table}", fix) for table in torn]


def _event_counts(database: Database) -> Counter[int]:
    with database.read() as transaction:
        rows = sessions.newest(transaction, Filters(), everything=True, limit=None)
    return Counter({row.key: row.event_count for row in rows if row.kept_by == "library"})


def _mend_blocks(database: Database, keys: list[int], done: Repaired) -> None:
    with database.read() as transaction:
        damaged = [key for key in keys if any(checking.damaged_blocks(transaction, key))]
    for key in damaged:
        with database.write() as transaction:
            transaction.lock("import")
            for kept, number in list(checking.damaged_blocks(transaction, key)):
                checksum, was_blanked, is_given_up = blocks.state(transaction, kept.key, number) or (None, False, False)
                # The file of a block in which lines were erased has those lines.
                data = None if was_blanked or kept.is_partial else _from_source(transaction, kept, number, checksum)
                blocks.put(
                    transaction,
                    kept.key,
                    blocks.Packer().pack(number, data, None) if data else Block(number, checksum or 0, None, b""),
                )
                done.reread += bool(data)
                if not (data or is_given_up):
                    start = number * BLOCK_BYTES
                    what = f"bytes {start:,} to {min(start + BLOCK_BYTES, kept.size):,} of a file of " + "{}"
                    done.lost.append(about_sessions(transaction, "blocks", what, [key], _FROM_A_BACKUP))


def _from_source(transaction: Transaction, kept: Generation, number: int, checksum: int | None) -> bytes | None:
    """Where even the checksum is lost, the file has to be the very one that was read, and no shorter."""
    length = min(kept.size - number * BLOCK_BYTES, BLOCK_BYTES)
    for path, signature in () if kept.slot == JOURNAL else sources.of_generation(transaction, machine_name(), kept.key):
        with suppress(OSError, Unreadable), closing(OpenFile(path)) as file:
            data = next((file.blocks if kept.slot == TRANSCRIPT else file.raw_blocks)(number), b"")[:length]
            is_same = blocks.checksum(data) == checksum if checksum else signature.startswith(f"{file.status.st_ino} ")
            if is_same and len(data) == length:
                return data
    return None


def _mend_blobs(database: Database, done: Repaired) -> None:
    with database.write() as transaction:
        upkeep.recount_holders(transaction)
        for digest, is_given_up, holders in upkeep.damaged_blobs(transaction):
            if not is_given_up:
                upkeep.give_up_blob(transaction, digest)
                done.lost.append(about_sessions(transaction, "blobs", "a large payload of {}", holders, _FROM_A_BACKUP))
