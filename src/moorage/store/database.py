"""The seam between the store's SQL and a database.

Statements use `?` for a parameter, and `= ANY(?)` for a list of integers or strings.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import chain, starmap
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Struct

_T = TypeVar("_T")
Row = tuple[Any, ...]
Job = Literal["sync", "scrub", "serve", "pull", "push"]

SQLITE_MAGIC = b"SQLite format 3\0"


SHORT_WAIT_SECONDS = 3.0  # for a write that a reader can do without


class JobTaken(Exception):
    """Another process is at that job."""


def refuse_to_wait() -> None:
    """An `on_wait` for `Database.turn`."""
    raise JobTaken


class EntryText(Struct, gc=False):
    """What can be searched of one entry."""

    key: int
    is_prose: bool  # a person or the model wrote it, and not a tool
    words: str  # folded


class Term(Struct, frozen=True):
    """Words that must stand next to each other; with `prefix`, the last may go on."""

    words: tuple[str, ...]
    prefix: bool = False


class Matching(Struct, frozen=True):
    """Pieces of SQL that find the entries, called `e`, which hold some terms."""

    source: str
    condition: str
    parameters: list[str]  # of those two
    score: str  # higher is better, and prose counts double
    # Quick ways to the best keys, to be tried in turn. Their last parameter is how many. A row has a key, its score,
    # and the most that an entry could score which was not considered, or null if all were.
    shortlists: Sequence[str] = ()


class Transaction(Protocol):
    for_update: str  # ends a SELECT whose rows no one else may change before this transaction is over

    def rows(self, sql: str, *parameters: Any) -> list[Row]: ...

    def value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""

    def stream(self, sql: str) -> Iterator[Row]:
        """Rows that may not all fit in memory."""

    def execute(self, sql: str, *parameters: Any) -> int:
        """Returns how many rows it changed."""

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "") -> None:
        """Insert many rows. `conflict` is an ON CONFLICT clause."""

    def lock(self, name: str, *, shared: bool = False) -> None:
        """Keep out other writing transactions that lock this name, until this one is over."""

    def lock_table(self, table: str) -> None:
        """Keep out all other writers of it, until this transaction is over."""

    def now(self) -> int:
        """The time, by a clock that every user of the store shares."""

    def announce(self) -> None:
        """Wake other processes' readers of the feed when this commits."""

    def free_keys(self, table: str) -> int:
        """The first of as many consecutive keys as a sync's batch needs."""

    def draw_keys_after(self, table: str, key: int) -> None:
        """For a table whose rows came from another store."""

    def indexed(self, keys: list[int]) -> set[int]:
        """Those of the entries that can be found."""

    def stray_words(self) -> list[int]:
        """The keys in the index that no entry has."""

    def index(self, entries: Sequence[EntryText]) -> None:
        """Make entries findable. Their keys rise."""

    def unindex(self, keys: list[int]) -> None: ...

    def compact_index(self, *, begin: bool) -> bool:
        """A short step of merging the index. Returns whether there was any to do."""

    def matching(self, terms: Sequence[Term]) -> Matching: ...


class SessionLocks(Protocol):
    """Each session's write line between processes. Within a process, only one caller at a time asks for a line."""

    in_row: bool  # it shows in `sessions.lock_token`, so a single commit need not take it, but only look

    def try_acquire(self, session: int, *, fair: bool) -> int | None:
        """A token, or None if another process has it. `fair` lets one that is already waiting go first."""

    def release(self, session: int, token: int | None) -> None:
        """Free the line, or with None, stop waiting for it."""


class Database(Protocol):
    name: str  # safe to show
    identity: object  # equal for two of these that are open on one store
    session_locks: SessionLocks
    feed_order: str  # the column of `changes` that is its cursor
    loses_answers: bool  # a commit can land without its caller hearing of it
    scrubs: bool  # what it deletes can be taken out of its files
    notes: list[str]  # what a person should know about how it was opened

    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent view. It never waits for a writer."""

    def write(self) -> AbstractContextManager[Transaction]:
        """All or nothing, and durable once it ends."""

    def turn(self, job: Job, on_wait: Callable[[], None], machine: str | None = None) -> AbstractContextManager[None]:
        """Take turns at a job with the other processes that do it for this machine, or for the one that is named.

        A holder that is killed frees it. While another has it, `on_wait` is called again and again, and can raise.
        """

    def waiting_briefly(self) -> AbstractContextManager[None]:
        """Make every write fail with a StorageError after a short wait for a lock, and not after a minute."""

    def size(self, transaction: Transaction) -> int:
        """The bytes that the store needs, without the space that it has freed."""

    def faults(self) -> list[str]:
        """What is wrong with the structure of its file. A server's files are its own to check."""

    def snapshot(self, path: str) -> bool:
        """Write one consistent view to an empty file, as a SQLite store, if it has a quick way to."""

    def rewrite(self) -> None:
        """Write the store anew without what was deleted, if it `scrubs`."""

    def empty_log(self, seconds: float) -> bool:
        """Drop the old pages that readers were kept. False if one still needs them after so long."""

    def publish_changes(self) -> None:
        """Give every committed change its place in the feed."""

    def watch(self, on_change: Callable[[], None]) -> float:
        """Call `on_change` for other processes' commits, if that can be done. Returns how often to look anyway."""

    def format_version(self, transaction: Transaction) -> int:
        """0 for an empty database."""

    def migrate(self, transaction: Transaction, script: str, version: int) -> None: ...

    def files(self) -> list[Path]:
        """The files that nothing else in this process may open: closing one would drop SQLite's locks."""

    def close(self) -> None: ...


def insert_statements(
    table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str
) -> Iterator[tuple[str, Sequence[Any]]]:
    """INSERTs of many rows each, in few and short enough sizes to stay prepared."""
    done = 0
    for size in (256, 64, 16, 4, 1):
        while len(rows) - done >= size:
            yield (
                insert_sql(table, tuple(columns), size, conflict),
                tuple(chain.from_iterable(rows[done : done + size])),
            )
            done += size


@lru_cache(maxsize=128)
def insert_sql(table: str, columns: tuple[str, ...], count: int, conflict: str) -> str:
    row = f"({','.join('?' * len(columns))})"
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES {','.join([row] * count)} {conflict}"


def upsert(
    transaction: Transaction,
    table: str,
    columns: Sequence[str],
    rows: Sequence[Row],
    unique: int = 1,
    *,
    only_if_changed: bool = False,
) -> None:
    """Insert or overwrite rows, which their first `unique` columns identify."""
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns[unique:])
    conflict = f"ON CONFLICT ({', '.join(columns[:unique])}) DO UPDATE SET {updates}"
    if only_if_changed:
        changes = (f"{table}.{column} IS DISTINCT FROM excluded.{column}" for column in columns[unique:])
        conflict += f" WHERE {' OR '.join(changes)}"
    transaction.insert(table, columns, rows, conflict)


def typed_rows(row_type: Callable[..., _T], transaction: Transaction, sql: str, *parameters: Any) -> list[_T]:
    """Run a query whose columns are the fields of `row_type`, in order."""
    return list(starmap(row_type, transaction.rows(sql, *parameters)))


def first_row(row_type: Callable[..., _T], transaction: Transaction, sql: str, *parameters: Any) -> _T | None:
    rows = transaction.rows(sql, *parameters)
    return row_type(*rows[0]) if rows else None
