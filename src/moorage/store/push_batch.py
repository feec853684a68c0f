"""What a push hands to a team's store: the next part of one session, and how far that takes its copy."""

from typing import NamedTuple

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from moorage.core.model import Reply
from moorage.store.blocks import Block
from moorage.store.payloads import Packed
from moorage.store.sources import Generation

PUSHED = "push"  # `kept_by` of a copy


def salt_of(whose: str) -> int:
    """Lines and replies are copies of each other only within one person's history, so their keys are salted."""
    return xxh3_64_intdigest(whose.encode(errors="surrogatepass")) - 2**63


class Reached(Struct, array_like=True):
    """What a copy holds. The team's store keeps this with the copy, so a push goes on from wherever it was cut."""

    is_redacted: bool
    version: int = 0  # rises with each parcel
    last_seq: int = 0
    shape: list[int] = []  # of the entries up to there; it changes if any are taken back
    sizes: dict[bytes, tuple[int, int]] = {}  # of each generation, by number and slot: as sent, and as it then was
    periods: dict[int, int] = {}  # a hash of the ledger's rows in each
    pinned: int = 0
    reading: list[int] = []  # it changes if the entries up to there have been read anew, and so have to be sent again


class Copy(Struct):
    """A row of `pushed`."""

    session: int  # its key on the team's store
    source: str  # the id of the store that it came from
    origin: int  # its key there
    stamp: int  # of the original, when all of that had been sent
    id: str | None  # None once it has been erased on the team's store


class File(Struct):
    generation: Generation  # with the size that is reached
    blocks: list[Block]


class EntryColumns(NamedTuple):
    seq: int
    id: str | None
    parent_id: str | None
    kind: str
    role: str | None
    at: int | None
    flags: int
    copied: int
    fingerprint: int | None
    start: int | None
    length: int | None
    quotes: int | None


class SentEntry(Struct, gc=False):
    columns: EntryColumns
    generation: int | None  # the original's key for it
    body: Packed | None
    words: str


class PushBatch(Struct):
    origin: int
    name: int  # a hash of it
    session: dict[str, object]  # columns of `sessions`
    copy: Copy | None
    version_before: int
    reached: Reached
    starts_over: bool
    stamp: int = 0  # until the last parcel
    generations: dict[int, tuple[str, int]] = {}  # slot and number, by the original's key
    files: list[File] = []
    entries: list[SentEntry] = []
    staying: dict[int, int] | None = None  # if some earlier entries are gone, `copied` of all the others, by seq
    periods: dict[int, list[Reply]] = {}  # the ledger's rows, for each period in which they differ
    weight: int = 0
