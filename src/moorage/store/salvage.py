"""The recovery of every readable row from a damaged file, and the replacement of that file with the result."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from moorage.core.errors import Refused, StorageError
from moorage.platform import descriptors, locks
from moorage.platform.files import add_file, flush, move_into_place
from moorage.store import library_sessions, schema, tables
from moorage.store.database import Row, Transaction
from moorage.store.sqlite.damaged_tables import DAMAGE, Scan

_LOCK_BYTES = 0x40000000, 512  # where each connection that has the file open holds a lock
_CHUNK = 2**20
_UNDER_WAY = b"Moorage: a repair is under way"  # instead of SQLite's header, so that nothing reads half of each file


class LockedStoreFile:
    """A store's file, locked so that no other process can open it. Closing any other handle of it drops the lock."""

    def __init__(self, path: Path, handle: int) -> None:
        self._path, self._handle = path, handle
        self._salvaged = Path(f"{path}-salvaged")

    def copy_to(self, copy: Path) -> None:
        size = os.fstat(self._handle).st_size
        add_file(copy, (descriptors.read_at(self._handle, _CHUNK, start) for start in range(0, size, _CHUNK)))
        with suppress(FileNotFoundError):
            add_file(Path(f"{copy}-wal"), [Path(f"{self._path}-wal").read_bytes()])

    def overwrite(self, source: Path) -> None:
        """Overwrite the file in place, since a process that is waiting to open the store already has it open."""
        self._salvaged.unlink(missing_ok=True)
        move_into_place(source, self._salvaged)
        self._write([_UNDER_WAY], 0)
        self.finish()

    def finish(self) -> bool:
        """Complete an overwrite that has begun, and return whether there was one. The header is written last."""
        if descriptors.read_at(self._handle, len(_UNDER_WAY), 0) != _UNDER_WAY or not self._salvaged.exists():
            return False
        for suffix in ("-wal", "-shm", "-journal"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        os.ftruncate(self._handle, self._salvaged.stat().st_size)
        with self._salvaged.open("rb") as new:
            header = new.read(len(_UNDER_WAY))
            self._write(iter(lambda: new.read(_CHUNK), b""), len(header))
        self._write([header], 0)
        self._salvaged.unlink()
        return True

    def _write(self, chunks: Iterable[bytes], start: int) -> None:
        with open(self._handle, "wb", closefd=False) as file:
            file.seek(start)
            file.writelines(chunks)
        flush(self._handle)


@contextmanager
def lock_store_file(path: Path) -> Iterator[LockedStoreFile]:
    """Lock a store's file. This process must have no connection to it."""
    handle = os.open(path, os.O_RDWR | getattr(os, "O_BINARY", 0))
    try:
        if not locks.try_lock_bytes(handle, *_LOCK_BYTES):
            hint = "Nothing was changed. Stop `moorage serve`, `top` and any program that uses it, then repair again."
            raise Refused(f"another program has the damaged store {path} open", hint=hint)
        yield LockedStoreFile(path, handle)
    finally:
        locks.close(handle)


def salvage(damaged: Path, new: Path) -> list[str]:
    """Make a new store, of the same format, from a copy of a damaged one.

    Return the tables of which some part could not be read.
    """
    connection, version = _open(damaged)
    with closing(connection), closing(tables.new_file(str(new), version)) as database, database.write() as transaction:
        damaged_tables, layout = [], tables.layout(version)
        for table, columns in layout.items():
            defaults = transaction.rows(f"DELETE FROM {table} RETURNING *")  # of a table that always has one row
            scan = Scan(connection, table, columns)
            _insert_valid_rows(transaction, table, list(columns), scan.rows())
            if not transaction.value(f"SELECT 1 FROM {table}"):
                tables.fill(transaction, table, columns, defaults)
            if scan.is_damaged:
                damaged_tables.append(table)
        if "sessions" in damaged_tables:
            _recreate_sessions(connection, transaction)
        _repair_heads(transaction)
        transaction.execute("UPDATE erasing SET marked = 1 WHERE marked = 0 AND EXISTS (SELECT 1 FROM marks)")
        tables.finish(database, transaction, layout)
    return damaged_tables


def _insert_valid_rows(transaction: Transaction, table: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
    sql = f"INSERT OR IGNORE INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    for row in rows:
        transaction.execute(sql, *row)


def _open(path: Path) -> tuple[apsw.Connection, int]:
    """Return a connection and the file's format. A header that is damaged is first replaced by a new store's."""
    for attempt in ("as it is", "with a new header"):
        if attempt != "as it is":
            _write_header(path)
        connection = apsw.Connection(str(path))
        with suppress(*DAMAGE):
            connection.execute("PRAGMA writable_schema = ON")  # which allows a file that is cut short
            connection.execute("PRAGMA cell_size_check = ON")
            names = {name for (name,) in connection.execute("SELECT name FROM sqlite_schema").fetchall()}
            versions = [
                version for version in range(1, schema.FORMAT_VERSION + 1) if names >= tables.layout(version).keys()
            ]
            if versions and connection.pragma("user_version") in (versions[-1], schema.FORMAT_VERSION):
                return connection, versions[-1]
        connection.close()
    hint = "It was left as it was. If it is your store, move it aside, and load a backup or sync again."
    raise StorageError("nothing in the file can be told to be of a Moorage store", hint=hint)


def _write_header(path: Path) -> None:
    model = path.with_name("model.db")
    tables.new_file(str(model)).close()
    header = bytearray(model.read_bytes()[:100])
    header[28:40] = bytes(12)  # its size and its free pages, which are then not relied on
    with path.open("r+b") as file:
        file.write(header)


def _recreate_sessions(connection: apsw.Connection, transaction: Transaction) -> None:
    """Recreate lost session rows from the index of their names, which is enough to read their content again."""
    sql = "SELECT key, id, agent, scope FROM sessions INDEXED BY sqlite_autoindex_sessions_1 ORDER BY id"
    pushed = {row[0] for row in transaction.rows("SELECT session FROM pushed")}
    with suppress(*DAMAGE):
        for key, name, agent, scope in connection.execute(sql):
            if key in pushed:
                kept_by = "push"
            elif str(scope).startswith(library_sessions.INTERNAL):
                kept_by = "store"
            else:
                kept_by = "library" if agent == "library" else "sync"
            columns = ("key", "kept_by", "id", "agent", "scope", "modified_at")
            _insert_valid_rows(transaction, "sessions", columns, [(key, kept_by, name, agent, scope, 0)])


def _repair_heads(transaction: Transaction) -> None:
    """Make each session's row agree with the entries that are left, so that no seq is used twice."""
    for table, column in (("entries", "seq"), ("state", "seq"), ("ledger", "seq"), ("changes", "last_seq")):
        used = f"(SELECT session, max({column}) AS seq FROM {table} GROUP BY session) AS used"
        transaction.execute(
            f"UPDATE sessions SET last_seq = used.seq FROM {used} WHERE key = used.session AND last_seq < used.seq"
        )
    has_tip = "EXISTS (SELECT 1 FROM entries WHERE session = sessions.key AND seq = sessions.tip)"
    last = (
        "SELECT seq, seq, id, run_start, run_parent FROM entries WHERE session = sessions.key ORDER BY seq DESC LIMIT 1"
    )
    transaction.execute(
        f"UPDATE sessions SET (tip, last_entry, last_id, run_start, run_parent) = ({last}) WHERE kept_by = 'library'"
        f" AND NOT {has_tip} AND (tip > 0 OR modified_at = 0) AND key IN (SELECT session FROM entries)"
    )
    transaction.execute(
        "INSERT OR IGNORE INTO entry_ids SELECT session, e.id, seq FROM entries e JOIN sessions s ON s.key = session"
        " WHERE kept_by = 'library' AND e.id IS NOT NULL"
    )
    transaction.execute("UPDATE sessions SET ids_to = last_entry")
