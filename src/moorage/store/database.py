"""The interface between the store's SQL and a database backend.

Statements use `?` for a parameter, and `= ANY(?)` for a list of integers or strings.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import chain, starmap
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Struct

from moorage.core.errors import StorageError
from moorage.core.pool_stats import PoolStats

_T = TypeVar("_T")
Row = tuple[Any, ...]
Job = Literal["sync", "scrub", "serve", "pull", "push", "embed"]

ERASED_SESSION = 0  # no session has this key, so it can stand for any that was erased
# A lock for code that reads one session's entries to write rows that depend on them. Take it before any row lock.
SHARING = "sharing"
NO_STORE_HINT = "`moorage sync` or `moorage migrate` with that store makes one."
SQLITE_MAGIC = b"SQLite format 3\0"


SHORT_WAIT_SECONDS = 3.0  # for an optional write, such as indexing before a search


class JobLocked(Exception):
    """Another process holds the lock for that job."""


def refuse_to_wait() -> None:
    """Raise JobLocked. Pass this as `on_wait` to give up at once if a job's lock is held."""
    raise JobLocked


def migrated_under_us(name: str, version: int) -> StorageError:
    hint = "Nothing was written. Upgrade Moorage in this program, and start it again."
    return StorageError(f"the store {name} has been migrated to format {version} since it was opened", hint=hint)


class EntryText(Struct, gc=False):
    """The searchable text of one entry."""

    key: int
    is_prose: bool  # a person or the model wrote it, and not a tool
    words: bytes  # from `identifiers.index_text`


class Term(Struct, frozen=True):
    """A search term: words that must be adjacent. With `prefix`, the last one may be the start of a longer word."""

    words: tuple[str, ...]
    prefix: bool = False


Clause = Sequence[Term]  # an entry matches a clause if it has any of its terms


class Matching(Struct, frozen=True):
    """SQL fragments that find the entries, aliased `e`, which match every one of some clauses."""

    source: str
    is_prose: str  # an expression that is 1 or 0
    age_order: str  # an expression that is higher for a newer entry
    condition: str
    parameters: list[str]  # for `source` and `condition`
    score: str  # higher is better, and prose counts double
    # The same entries without their rows, which is quicker if only `key` and `is_prose` are needed.
    bare_source: str
    key: str
    is_original: str  # a condition on `bare_source` that leaves out copies
    # Faster queries for the best keys, to be tried in order. Their last parameter is the limit. Each row has a key, its
    # score, and the best score possible for an entry that the query left out, or null if it left none out.
    shortlists: Sequence[str] = ()


class Transaction(Protocol):
    backend: str  # "sqlite" or "postgres"
    for_update: str  # append this to a SELECT to lock its rows until the transaction ends
    member: str | None  # the user whom a team's rules confine this connection to, if they do; see members.py
    has_members: bool

    def rows(self, sql: str, *parameters: Any) -> list[Row]: ...

    def value(self, sql: str, *parameters: Any) -> Any:
        """Return the first column of the first row, or None if there are no rows."""

    def integers(self, sql: str, *parameters: Any) -> list[int]:
        """Return the rows of a query whose one column, called `number`, holds integers. This is quicker than `rows`."""

    def stream(self, sql: str) -> Iterator[Row]:
        """Yield the rows of a query whose result may not fit in memory."""

    def execute(self, sql: str, *parameters: Any) -> int:
        """Execute a statement, and return how many rows it changed."""

    def ask(self, sql: str, *parameters: Any) -> Callable[[], list[Row]]:
        """Start a query without waiting for it, so that several share a round trip. Call the result for its rows."""

    def send(self, sql: str, *parameters: Any) -> None:
        """Execute a statement without waiting for it, to save a round trip. A later call raises its error."""

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "") -> None:
        """Insert many rows, as `send` does. `conflict` is an ON CONFLICT clause."""

    def lock(self, name: str, *, shared: bool = False) -> None:
        """Take a named lock, which blocks other writers that ask for it until this transaction ends."""

    def lock_table(self, table: str) -> None:
        """Block all other writers of a table until this transaction ends."""

    def now(self) -> int:
        """Return the time by a clock that every user of the store shares."""

    def announce(self) -> None:
        """Wake other processes' readers of the feed when this commits."""

    def next_free_key(self, table: str) -> int:
        """Return the first unused key of a table. All the keys after it are free too."""

    def advance_keys_past(self, table: str, key: int) -> None:
        """Make a table generate only keys above `key`, after its rows were loaded from another store."""

    def indexed(self, keys: list[int]) -> set[int]:
        """Return those of these entries that are in the search index."""

    def orphaned_index_keys(self) -> list[int]:
        """Return the keys that are in the search index but belong to no entry."""

    def index(self, entries: Sequence[EntryText]) -> None:
        """Add entries to the search index. They must be in ascending order of key."""

    def unindex(self, keys: list[int], sessions: Collection[int]) -> None:
        """Remove entries of these sessions from the search index."""

    def prepare_to_erase_words(self, entries: Sequence[EntryText]) -> None:
        """Name the words of entries that are about to be erased, so that `purge_index` is quick."""

    def compact_index(self, *, begins_full_merge: bool) -> bool:
        """Do one short step of merging the search index. Return whether there was anything to merge.

        Unless a full merge has begun, only segments of a similar size are merged.
        """

    def matching(self, clauses: Sequence[Clause]) -> Matching: ...

    def indexed_words(self, words: list[str]) -> set[str]:
        """Return those of these folded words that any entry has."""

    def word_counts(self, keys: list[int]) -> dict[int, int]:
        """Return about how many words each of these entries has, by key."""


class SessionLocks(Protocol):
    """The session locks between processes. Within a process, only one caller at a time asks for a session's lock."""

    in_row: bool  # the lock is stored in `sessions.lock_token`, so a lone commit only has to check that it is free

    def try_acquire(self, session: int, *, fair: bool) -> int | None:
        """Return a token, or None if another process holds the lock. `fair` lets a waiting process go first."""

    def release(self, session: int, token: int | None) -> None:
        """Release the lock. If `token` is None, stop waiting for it instead."""


class Database(Protocol):
    name: str  # safe to show
    identity: object  # equal for all instances that are open on the same store
    session_locks: SessionLocks
    feed_order: str  # the column of `changes` that is its cursor
    can_lose_commit_result: bool  # a commit can succeed although its caller sees a lost connection
    scrubs: bool  # deleted data can be removed from its files
    member: str | None  # as in a transaction
    notes: list[str]  # what a person should know about how it was opened

    def read(self) -> AbstractContextManager[Transaction]:
        """Start a transaction that sees one consistent snapshot. It never waits for a writer."""

    def write(self) -> AbstractContextManager[Transaction]:
        """Start a write transaction, which is atomic, and durable once it ends."""

    def require_format(self, version: int) -> None:
        """Make every later write fail if the store no longer has this format."""

    def commit_at_once(self, request: Any) -> Any:
        """Commit a library's request in one round trip, or return None if this backend or that request cannot."""

    def pool_stats(self) -> PoolStats: ...

    def job_lock(
        self, job: Job, on_wait: Callable[[], None], machine: str | None = None
    ) -> AbstractContextManager[None]:
        """Hold the lock that lets one process at a time do a job for this machine, or for the named one.

        The lock is released if its holder is killed. While another process holds it, `on_wait` is called repeatedly,
        and may raise.
        """

    def waiting_briefly(self) -> AbstractContextManager[None]:
        """Make every write fail with a StorageError after a short wait for a lock, and not after a minute."""

    def size(self, transaction: Transaction) -> int:
        """Return the store's size in bytes, not counting freed space."""

    def faults(self) -> list[str]:
        """Return what is wrong with the structure of the store's file. A server checks its own files."""

    def snapshot(self, path: str) -> bool:
        """Copy the store to an empty file as a SQLite store. Return False if this backend has no quick way to."""

    def can_scrub_in_place(self) -> bool:
        """Return whether `purge_index` and `empty_log` are enough to remove deleted data, without a `rewrite`."""

    def rewrite(self) -> None:
        """Rewrite the store's file without its deleted data, if this backend `scrubs`. Writers wait meanwhile."""

    def purge_index(self) -> None:
        """Take erased entries' words out of the search index, in short transactions."""

    def empty_log(self, seconds: float) -> bool:
        """Remove old versions of pages from the files. Return False if a reader still needs them after `seconds`."""

    def publish_changes(self) -> None:
        """Give every committed change its place in the feed."""

    def watch(self, on_change: Callable[[], None]) -> float:
        """Call `on_change` when another process commits, if possible. Return how often to poll anyway, in seconds."""

    def format_version(self, transaction: Transaction) -> int:
        """Return the store's format version, or 0 for an empty database."""

    def migrate(self, transaction: Transaction, script: str, version: int) -> None: ...

    def after_migration(self, transaction: Transaction) -> None:
        """Extend a team's rules to the tables that a migration has added."""

    def files(self) -> list[Path]:
        """Return the files that nothing else in this process may open: closing one would drop SQLite's locks."""

    def close(self) -> None: ...


def insert_statements(
    table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str
) -> Iterator[tuple[str, Sequence[Any]]]:
    """Yield multi-row INSERTs with their parameters. They come in only a few sizes, so that they stay prepared."""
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


def distinct_values(transaction: Transaction, table: str, column: str) -> list[Any]:
    """Return the values of an indexed column, but for NULL. Unlike DISTINCT, this does not read each row."""
    rows = transaction.rows(
        f"WITH RECURSIVE found(value) AS (SELECT min({column}) FROM {table} WHERE {column} IS NOT NULL UNION ALL"
        f" SELECT (SELECT min({column}) FROM {table} WHERE {column} > value) FROM found WHERE value IS NOT NULL)"
        " SELECT value FROM found WHERE value IS NOT NULL"
    )
    return [value for (value,) in rows]


def typed_rows(row_type: Callable[..., _T], transaction: Transaction, sql: str, *parameters: Any) -> list[_T]:
    """Execute a query whose columns are the fields of `row_type`, in order."""
    return list(starmap(row_type, transaction.rows(sql, *parameters)))


def first_row(row_type: Callable[..., _T], transaction: Transaction, sql: str, *parameters: Any) -> _T | None:
    rows = transaction.rows(sql, *parameters)
    return row_type(*rows[0]) if rows else None
