"""The records that every layer shares. Times are milliseconds since the Unix epoch."""

from typing import Any, Literal, Self

from msgspec import Struct

Kind = Literal["message", "compaction", "branch_summary", "custom"]
Role = Literal["user", "assistant", "tool", "system"]
ParentKind = Literal["fork", "continuation", "subagent"]
PartKind = Literal["text", "thinking", "call", "result", "image", "notice"]

PROXY = "proxy"  # the agent of a recorded session that is of no agent we know
SERIALISED = "serialised"  # in a payload that is only for reading: the message as its SDK wrote it
STATED = "stated"  # the variant of a reply whose cost the caller gave


class Part(Struct, gc=False, omit_defaults=True, rename="camel"):
    """One piece of an entry, in a shape that is the same for every agent."""

    kind: PartKind
    text: str = ""
    name: str = ""  # of a tool, or an image's media type
    call_id: str = ""
    arguments: Any = None
    failed: bool = False
    data: str = ""  # an image, in base64
    full_output: str = ""  # the side file that holds all of a result that is only previewed here


class Content(Struct, gc=False):
    """What a person can read in an entry. Bookkeeping has none."""

    kind: Kind
    role: Role
    parts: list[Part]
    text: str
    aside: bool = False  # a subagent's turn, written into its parent's file

    @classmethod
    def of(cls, role: Role, parts: list[Part], kind: Kind = "message") -> "Content":
        text = parts[0].text if len(parts) == 1 else "\n".join([part.text for part in parts if part.text])
        return cls(kind, role, parts, text)


class Reply(Struct, gc=False):
    """The tokens that one model reply was billed."""

    key: int
    at: int | None
    model: str
    input: int = 0  # without cached tokens
    output: int = 0  # with reasoning
    cache_read: int = 0
    cache_write: int = 0  # with the one-hour writes
    cache_write_1h: int = 0
    web_searches: int = 0
    stated_micros: int = 0  # a cost that the caller gave, which then stands instead of the price list's
    provider: str = ""
    variant: str = ""  # what else sets the price, such as "speed=fast"
    universal: bool = False  # the key comes from the provider's id, so it means this reply in any session
    echo: bool = False  # another session's reply, mentioned here
    compacts: bool = False  # it is the summary of a compaction
    seq: int | None = None  # of the library write that added it
    entry: int | None = None  # the seq of the first synced or recorded entry that tells of it


class SessionName(Struct, frozen=True, gc=False):
    """What tells one session from another. An agent's id alone does not: some are short, or chosen by users."""

    agent: str
    id: str
    scope: str = ""


class Facts(Struct, gc=False):
    """What a stretch of a source says about its session. None means that it said nothing."""

    cwd: str | None = None
    project: str | None = None
    started_at: int | None = None
    parent_id: str | None = None
    parent_kind: ParentKind | None = None
    goes_on_from: str | None = None  # as Moorage itself noted, which stands whatever its copied lines say
    base_id: str | None = None  # the session whose file the agent needs to resume this one
    base_bytes: int | None = None
    title: str | None = None
    title_rank: int = 0  # a title replaces any of equal or lower rank
    prompt: str | None = None
    leaf_titles: dict[str, str] = {}  # titles for whichever session holds the entry with that id

    def offer_title(self, title: str | None, rank: int) -> None:
        if title and rank >= self.title_rank:
            self.title, self.title_rank = title, rank


class Problem(Struct, frozen=True):
    """Something that a sync could not use as it stood."""

    path: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.reason}"


class Totals(Struct, rename="camel", kw_only=True):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    total_tokens: int = 0
    cost_micros: int = 0
    unpriced_tokens: int = 0

    def __iadd__(self, other: "Totals") -> Self:
        self.input += other.input
        self.output += other.output
        self.cache_read += other.cache_read
        self.cache_write += other.cache_write
        self.total_tokens += other.total_tokens
        self.cost_micros += other.cost_micros
        self.unpriced_tokens += other.unpriced_tokens
        return self


class Filters(Struct, frozen=True):
    """Which sessions, and which stretch of time, a read covers."""

    agent: str | None = None
    projects: tuple[str, ...] | None = None
    user: str | None = None
    machine: str | None = None
    since: int | None = None
    until: int | None = None  # exclusive
    sessions: tuple[int, ...] | None = None  # internal keys
    compactions: bool = False  # of the ledger, only the replies that are their summaries


def derived_id(fingerprint: int) -> str:
    """The id of an entry that its agent gave none."""
    return f"{fingerprint + 2**63:016x}"
