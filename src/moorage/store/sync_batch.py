"""The data that a sync hands to the store: chunks of files, each with everything that was parsed from it."""

from collections.abc import Sequence

from msgspec import Struct

from moorage.core.model import Facts, Problem, Reply, SessionName
from moorage.formats.tool_facts import ToolFact
from moorage.store.blocks import Block

# Bits of `entries.flags`.
PROSE = 1  # written by a person or the model, not by a tool: ranks higher in a search
PLAIN_TEXT = 2  # a range of a side file, not a JSON record
HANDED_OVER = 4  # a handoff copied it here from the session that this one continues
VIEW_SHIFT = 8  # the bits from here up number the entries that come from one record


class NewEntry(Struct, gc=False, array_like=True):
    fingerprint: int
    start: int
    length: int
    id: str | None = None
    parent_id: str | None = None
    kind: str = "custom"
    role: str | None = None
    at: int | None = None
    flags: int = 0
    words: bytes = b""  # as in `EntryText`
    replies: tuple[int, ...] = ()  # the keys of those of its chunk's replies whose tokens it reports
    quotes: int | None = None
    echoes: int | None = None
    tools: Sequence[ToolFact] = ()


class Chunk(Struct):
    """The next bytes of one generation, with the entries and the cursor that cover them."""

    session: SessionName
    slot: str
    number: int
    place: str | None
    form: str
    modified_at: int
    size_before: int | None  # None starts the generation
    size: int = 0
    sound: bool = True
    cursor: bytes = b""
    blocks: list[Block] = []
    entries: list[NewEntry] = []
    replies: list[Reply] = []
    facts: Facts | None = None
    is_partial: bool = False
    revives: bool = False  # it brings back what was erased, on purpose

    def replies_by_key(self) -> dict[int, Reply]:
        return {reply.key: reply for reply in self.replies}


class SyncedFile(Struct):
    """A file that has been read to its end."""

    path: str
    signature: str
    generation: tuple[SessionName, str, int] | None = None  # session, slot and number
    place: str | None = None
    revives: bool = False
    fault: str | None = None  # why it could not be stored


class UnsyncedErasure(Struct):
    """The records that were in a session's file when it was erased, but that no sync had read by then."""

    session: SessionName
    erased_at: int
    fingerprints: list[int]
    exclusive: set[int]  # the messages among them that no stored session has, so that no copy may come in either


class Batch(Struct):
    machine: str
    tombstone_serial: int  # the tombstones' serial number when its files were read
    chunks: list[Chunk] = []
    seen: list[SyncedFile] = []
    titles: dict[tuple[str, str], str] = {}  # by session id and agent
    problems: dict[int, Problem] = {}  # by a key that is the same when the same fault is met again
    withheld: list[UnsyncedErasure] = []
    weight: int = 0  # bytes read
    keys: range | None = None  # that its entries should have, if there is room; see ingest/import_order.py


class Written(Struct):
    """What a batch added."""

    sessions: set[int] = set()
    entries: int = 0
    problems: list[Problem] = []
