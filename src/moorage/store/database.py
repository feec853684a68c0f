"""The seam between the store's SQL and a database.

Statements use `?` for a parameter, and `= ANY(?)` for a list of integers or strings.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

Row = tuple[Any, ...]


class Term(Struct, frozen=True):
    """Words that must stand next to each other; with `prefix`, the last may go on."""

    words: tuple[str, ...]
    prefix: bool = False


class Matching(Struct, frozen=True):
    """Pieces of SQL that find the entries, called `e`, which hold some terms."""

    source: str
    condition: str
    parameter: str
    score: str  # higher is better


class Transaction(Protocol):
    def rows(self, sql: str, *parameters: Any) -> list[Row]: ...

    def value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""

    def run(self, sql: str, *parameters: Any) -> None: ...

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "") -> None:
        """Insert many rows. `conflict` is an ON CONFLICT clause."""

    def reserve_keys(self, table: str, count: int) -> int:
        """The first of `count` consecutive unused keys."""

    def index(self, keys: Sequence[int], words: Sequence[str]) -> None:
        """Make the entries with those keys findable by their folded words."""

    def matching(self, terms: Sequence[Term]) -> Matching: ...


class Database(Protocol):
    name: str  # safe to show
    notes: list[str]  # what a person should know about how it was opened

    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent view. It never waits for a writer."""

    def write(self) -> AbstractContextManager[Transaction]:
        """All or nothing, and durable once it ends."""

    def syncing(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        """Take turns with other syncs. A holder that is killed frees it."""

    def format_version(self, transaction: Transaction) -> int:
        """0 for an empty database."""

    def migrate(self, transaction: Transaction, script: str, version: int) -> None: ...

    def files(self) -> list[Path]:
        """The files that nothing else in this process may open: closing one would drop SQLite's locks."""

    def close(self) -> None: ...
