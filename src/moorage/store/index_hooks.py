"""The one hook through which derived data follows the entries that it is made from.

To add an index, subclass `DerivedIndex` in `moorage.indexes` and name an instance in `_INDEXES`. Every write, erasure
and rebuild then reaches it, in the same transaction.
"""

from collections.abc import Sequence
from functools import cache
from importlib import import_module

from msgspec import Struct

from moorage.core.model import Reply
from moorage.formats.tool_facts import ToolFact
from moorage.store.database import Database, EntryText, Transaction
from moorage.store.sessions import SessionRow

# They are named here and do not register themselves, so that no erasure can run before one of them is imported.
_INDEXES = (
    "moorage.indexes.words:WORDS",
    "moorage.indexes.tool_calls:TOOL_CALLS",
    "moorage.indexes.ledger:LEDGER",
    "moorage.indexes.vectors:VECTORS",
)


class EntryTools(Struct, gc=False):
    """The tool calls and results in one entry."""

    key: int
    session: int
    seq: int
    at: int | None
    facts: Sequence[ToolFact]


class Additions(Struct, gc=False):
    texts: Sequence[EntryText] = ()  # of new entries, in the order of their keys
    tools: Sequence[EntryTools] = ()  # each session's in the order of their seqs
    replies: Sequence[tuple[int, Reply]] = ()  # each with its session's key


class RemovedEntry(Struct, gc=False):
    """An entry that was deleted, or that became bookkeeping."""

    key: int
    session: int
    seq: int
    role: str | None
    blobs: bytes | None


def seqs_by_session(entries: Sequence[RemovedEntry]) -> dict[int, list[int]]:
    seqs: dict[int, list[int]] = {}
    for entry in entries:
        seqs.setdefault(entry.session, []).append(entry.seq)
    return seqs


class DerivedIndex:
    """Data that is derived from entries, and that has to change whenever they do."""

    def add(self, transaction: Transaction, additions: Additions) -> None:
        """Index what has just been written."""

    def remove(self, transaction: Transaction, entries: Sequence[RemovedEntry]) -> None:
        """Forget everything that was derived from these entries."""

    def erase(self, transaction: Transaction, sessions: Sequence[SessionRow]) -> None:
        """Handle the data that belongs to these sessions as a whole. `remove` is then called for their entries."""

    def erase_entries(self, transaction: Transaction, session: int, seqs: list[int]) -> None:
        """Prepare for the erasure of some of a library session's entries. `remove` is then called for them."""

    def rebuild(self, database: Database, transaction: Transaction, sessions: list[SessionRow]) -> None:
        """Derive these sessions' data again from their stored entries."""


@cache
def derived_indexes() -> list[DerivedIndex]:
    references = (reference.split(":") for reference in _INDEXES)
    return [getattr(import_module(module), name) for module, name in references]
