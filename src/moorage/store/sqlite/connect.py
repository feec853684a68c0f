"""Creating a store's file, and opening connections to it with the settings that make it safe."""

import os
from contextlib import suppress
from pathlib import Path

import apsw

from moorage.core.errors import NotFound, StorageError
from moorage.platform import descriptors
from moorage.platform.files import make_folder
from moorage.store.database import NO_STORE_HINT
from moorage.store.sqlite.busy import BusyHandler
from moorage.store.sqlite.errors import CANNOT_OPEN_HINT
from moorage.store.sqlite.transaction import SqliteTransaction

MEMORY = ":memory:"
WRITER_MEMORY = "PRAGMA cache_size = -32768; PRAGMA temp_store = MEMORY"


def ensure_file(path: Path, store_name: str, *, create: bool) -> None:
    """Check that the store's file exists, or create it so that only its owner can read it."""
    if path.is_dir():
        raise StorageError(f"{store_name} is a folder", hint=f"Name a file, such as {Path(store_name, 'store.db')}.")
    if path.exists():
        return
    if not create:
        raise NotFound(f"there is no store at {store_name}", hint=NO_STORE_HINT)
    try:
        make_folder(path.parent)
        with suppress(FileExistsError):
            os.close(descriptors.open_private(path, is_new=True))
    except OSError as error:
        raise StorageError(f"cannot create the store {store_name}: {error.strerror}", hint=CANNOT_OPEN_HINT) from None


def connect_to_read(path: Path | None) -> SqliteTransaction:
    """Open a connection for reading.

    On a full or read-only disk, SQLite cannot create its lock files. If there is no write-ahead log, the main file
    is complete, so it is then read without locks.
    """
    reader = _connect(path, BusyHandler())
    try:
        reader.value("PRAGMA user_version")
        return reader
    except apsw.Error as error:
        reader.connection.close()
        if path is None or not isinstance(error, apsw.CantOpenError | apsw.IOError | apsw.ReadOnlyError):
            raise
        log = Path(f"{path}-wal")
        if log.exists() and log.stat().st_size:
            raise
    modified, flags = path.stat().st_mtime_ns, apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    return SqliteTransaction(apsw.Connection(f"{path.as_uri()}?immutable=1", flags), modified)


def connect_to_write(path: Path | None, busy_handler: BusyHandler) -> SqliteTransaction:
    writer = _connect(path, busy_handler)
    # fullfsync matters on macOS, where a plain fsync leaves the data in the drive's cache.
    # An append writes several pages, so small ones make it a tenth quicker.
    writer.rows(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA page_size = 2048;"
        "PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 0;"
        f"PRAGMA journal_size_limit = 67108864; {WRITER_MEMORY}"
    )
    return writer


def use_write_ahead_log(writer: SqliteTransaction) -> bool:
    """Return whether the file system allows one."""
    busy_handler, attempts = BusyHandler(), 0
    while True:
        try:
            return bool(writer.value("PRAGMA journal_mode = WAL") == "wal")
        except apsw.BusyError:  # SQLite does not wait here when two first opens meet
            if not busy_handler(attempts):
                raise
            attempts += 1


def _connect(path: Path | None, busy_handler: BusyHandler) -> SqliteTransaction:
    connection = apsw.Connection(str(path or MEMORY), apsw.SQLITE_OPEN_READWRITE, statementcachesize=256)
    connection.set_busy_handler(busy_handler)
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)  # the only ones are those of format1_fence.py
    return SqliteTransaction(connection)
