"""What the library hands back."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

T = TypeVar("T")


def moment(millis: int) -> datetime:
    return datetime.fromtimestamp(millis / 1000, UTC)


class Entry(Struct):
    """A node of a session's tree. One that a mutation has staged gets `seq`, `parent_id` and `at` as it commits."""

    id: str
    kind: str  # "message", "compaction", "branch_summary", or any other name for a custom entry
    payload: Any
    seq: int = 0
    parent_id: str | None = None
    at: datetime | None = None


class Commit(Struct, frozen=True):
    """What a commit wrote: a seq for each write, in order, and one time for them all."""

    seqs: list[int]
    at: datetime
    repeated: bool = False  # its key had been used, so nothing was written; the rest is what was reported then

    @property
    def first_seq(self) -> int | None:
        return self.seqs[0] if self.seqs else None


class Value(Struct, Generic[T], frozen=True):
    name: str
    value: T
    seq: int  # of the write that set it


class Usage(Struct, frozen=True, kw_only=True):
    """The tokens of one model reply, or, with negative counts, an adjustment."""

    model: str = ""
    provider: str = ""
    input: int = 0  # without cached tokens
    output: int = 0  # with reasoning
    cache_read: int = 0
    cache_write: int = 0  # with the one-hour writes
    cache_write_1h: int = 0
    cost_micros: int | None = None  # if given, it stands instead of the price list's


class Change(Struct, frozen=True):
    """A commit, an erasure or a retraction, by any process."""

    cursor: int  # pass it as `after` to go on from here
    kind: Literal["commit", "erasure", "retraction"]  # the last: entries gave way to better ones of the same turns
    session_id: str | None  # None for a commit to the store-wide state
    user: str | None
    first_seq: int
    last_seq: int
    at: datetime


class Hit(Struct, frozen=True):
    session_id: str
    user: str | None
    seq: int
    role: str | None
    at: datetime
    snippet: str
    highlights: list[tuple[int, int]]  # each a start and an end in `snippet`


class Page(list[T]):
    """A list. Pass its `cursor` as `after` to get what follows it; an empty page means that nothing does, yet."""

    def __init__(self, items: Iterable[T], cursor: Any) -> None:
        super().__init__(items)
        self.cursor = cursor


class SeqPage(Page[T]):
    """A page of things that have no seq of their own to show: `seqs` has each one's."""

    def __init__(self, items: Iterable[T], seqs: list[int], after: int | None) -> None:
        super().__init__(items, seqs[-1] if seqs else after)
        self.seqs = seqs
