"""The types that the library returns."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from moorage.core.model import Totals

T = TypeVar("T")


def to_datetime(millis: int) -> datetime:
    """Convert milliseconds since the Unix epoch to a datetime in UTC."""
    return datetime.fromtimestamp(millis / 1000, UTC)


class Entry(Struct):
    """A node of a session's tree. An entry staged in a mutation gets its `seq`, `parent_id` and `at` on commit."""

    id: str
    kind: str  # "message", "compaction", "branch_summary", or any other name for a custom entry
    payload: object
    seq: int = 0
    parent_id: str | None = None
    at: datetime | None = None


class Commit(Struct, frozen=True):
    """The result of a commit: a seq for each write, in order, and one time for them all."""

    seqs: list[int]
    at: datetime
    # Its key was already used, so nothing was written; the other fields describe the original commit.
    repeated: bool = False

    @property
    def first_seq(self) -> int | None:
        return self.seqs[0] if self.seqs else None


class Value(Struct, Generic[T], frozen=True):
    """A named piece of state and its current value."""

    name: str
    value: T
    seq: int  # of the write that set it


class Usage(Struct, frozen=True, kw_only=True):
    """The token counts of one model reply or, with negative counts, an adjustment."""

    model: str = ""
    provider: str = ""
    input: int = 0  # excludes cached tokens
    output: int = 0  # includes reasoning
    cache_read: int = 0
    cache_write: int = 0  # includes the one-hour writes
    cache_write_1h: int = 0
    cost_micros: int | None = None  # if given, it overrides the cost from the price list


class Change(Struct, frozen=True):
    """A commit, erasure or retraction made by any process."""

    cursor: int  # pass it as `after` to continue from here
    # In a retraction, entries were replaced by better copies of the same turns.
    kind: Literal["commit", "erasure", "retraction"]
    session_id: str | None  # None for the store-wide state, and for anything of a user who has been erased
    user: str | None
    first_seq: int
    last_seq: int
    at: datetime


class Hit(Struct, frozen=True):
    """An entry that matched a search."""

    session_id: str
    user: str | None
    seq: int
    role: str | None
    at: datetime
    snippet: str
    highlights: list[tuple[int, int]]  # the start and end of each match in `snippet`
    match: str = "all"  # it has the "phrase", "all" of the words or "some", or is only close in "meaning"
    missing: tuple[str, ...] = ()  # the query's words that it lacks
    corrections: dict[str, str] = {}  # for each word that is nowhere in the store, the spelling that was searched for


class Page(list[T]):
    """A list with a `cursor`. Pass that as `after` to get the next page; an empty page means there is no more yet."""

    cursor: int | str | None

    def __init__(self, items: Iterable[T], cursor: int | str | None) -> None:
        super().__init__(items)
        self.cursor = cursor


class SessionPage(Page[T]):
    """A page of sessions."""

    cursor: str | None


class ChangePage(Page[Change]):
    """A page of the change feed."""

    cursor: int


class SeqPage(Page[T]):
    """A page of items that carry no seq themselves. `seqs` gives the seq of each."""

    cursor: int | None

    def __init__(self, items: Iterable[T], seqs: list[int], after: int | None) -> None:
        super().__init__(items, seqs[-1] if seqs else after)
        self.seqs = seqs


class SessionExport(Struct, frozen=True, kw_only=True):
    """All that is stored of one session."""

    id: str
    agent: str
    title: str | None
    folder: str | None
    metadata: dict[str, object]
    parent_id: str | None
    parent_kind: str | None
    created_at: datetime
    updated_at: datetime
    end_reason: str | None
    ended_at: datetime | None
    entries: list[Entry]  # of every branch, in the order in which they were written
    branches: dict[str, str | None]
    labels: dict[str, object]
    values: dict[str, object]
    lists: dict[str, list[object]]
    usage: Totals


class UserExport(Struct, frozen=True, kw_only=True):
    """All that is stored of one user, as it was at one moment."""

    user: str
    sessions: list[SessionExport]  # oldest first
    values: dict[str, object]  # the user's store-wide values, and ADK's state of that user
    lists: dict[str, list[object]]
    usage: Totals  # including that of sessions which were erased
