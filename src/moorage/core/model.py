"""The records that every layer shares. Times are milliseconds since the Unix epoch."""

from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

Kind = Literal["message", "compaction", "branch_summary", "custom"]
Role = Literal["user", "assistant", "tool", "system"]
ParentKind = Literal["fork", "continuation", "subagent"]
PartKind = Literal["text", "thinking", "call", "result", "image", "notice"]

PROXY = "proxy"  # the agent of a recorded session that is of no agent we know
SERIALISED = "serialised"  # in a payload that is only for reading: the message as its SDK wrote it
STATED = "stated"  # the variant of a reply whose cost the caller gave
LOCAL = "local"  # the variant of a reply from a model server on the user's own machine

RESERVED_AGENT_NAMES = ("library", PROXY)  # these stand where a session would have the name of its agent


class Part(Struct, gc=False, omit_defaults=True, rename="camel"):
    """One piece of an entry, in a shape that is the same for every agent."""

    kind: PartKind
    text: str = ""
    name: str = ""  # of a tool, or an image's media type
    call_id: str = ""
    arguments: Any = None
    failed: bool = False
    refused: bool = False  # the user did not let the tool run, which is no failure of the tool
    data: str = ""  # an image, in base64
    full_output: str = ""  # the side file that holds all of a result that is only previewed here


class Content(Struct, gc=False):
    """What a person can read in an entry. Bookkeeping has none."""

    kind: Kind
    role: Role
    parts: list[Part]
    text: str
    aside: bool = False  # a subagent's turn, written into its parent's file
    mid_turn: bool = False  # it reached the agent while that was working, so it starts no new turn
    title: str | None = None  # what to call a session that opens with this, if not its text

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
    variant: str = ""  # what else sets the price, such as "speed=fast" or "speed=fast;geo=us"
    universal: bool = False  # the key comes from the provider's id, so it means this reply in any session
    echo: bool = False  # another session's reply, mentioned here
    compacts: bool = False  # it is the summary of a compaction
    seq: int | None = None  # of the library write that added it
    entry: int | None = None  # the seq of the first synced or recorded entry that tells of it
    likely_output: int = 0  # the output that its length suggests, in case `output` was logged before it was written
    is_final: bool = False  # `output` is known to be the whole count
    uncounted: bool = False  # the provider gave no counts at all
    unnamed: bool = False  # the key is not the provider's id, so the proxy's sighting has to be found another way
    gist: int | None = None  # a hash of its text, for a reply whose counts are only a share of a running total
    share_of: int | None = None  # without a text to go by: the replies with this number are even shares of one sum
    echoes: int | None = None  # the `echo_key` of a subagent whose own file, if it is kept, has these tokens
    former_key: int | None = None  # the key under which an erased session may have been billed for these tokens
    advisors: "tuple[Reply, ...]" = ()  # what other models were billed during this reply

    def with_advisors(self) -> "list[Reply]":
        """Return a ledger row for this reply, and one for each other model that it consulted."""
        shared = {name: getattr(self, name) for name in ("at", "provider", "universal", "echo", "seq", "entry")}
        rows = [self]
        for number, advisor in enumerate(self.advisors):
            model = advisor.model or self.model
            rows.append(replace(advisor, key=advisor_key(self.key, number), model=model, **shared))
        return rows


def advisor_key(reply_key: int, number: int) -> int:
    return xxh3_64_intdigest(f"{reply_key} advisor {number}".encode()) >> 1


class SessionName(Struct, frozen=True, gc=False):
    """What tells one session from another. An agent's id alone does not: some are short, or chosen by users."""

    agent: str
    id: str
    scope: str = ""


class Checkout(Struct, frozen=True, gc=False):
    """The repository that a session's folder is in, or else the folder itself."""

    folder: str  # of the main worktree
    remote: str | None = None  # as host/owner/name. It is "" for a repository that has none, and None if unknown


class Facts(Struct, gc=False):
    """What a stretch of a source says about its session. None means that it said nothing."""

    cwd: str | None = None
    checkout: "Checkout | None" = None
    remote: str | None = None  # the repository's URL, as the agent states it
    likely_remote: str | None = None  # one that a git command printed in the session's folder
    started_at: int | None = None
    place: str | None = None  # where the file belongs in its agent's folder, if the store has that wrong
    has_no_parent: bool = False  # whatever an earlier reading took for one
    echo_key: int | None = None  # of a subagent: the key by which its parent's lines refer to it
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
    # What the counts above are known to lack. The estimates come on top of `output` and `cost_micros`.
    estimated_output: int = 0
    estimated_cost_micros: int = 0
    uncounted_calls: int = 0

    def __iadd__(self, other: "Totals") -> Self:
        self.input += other.input
        self.output += other.output
        self.cache_read += other.cache_read
        self.cache_write += other.cache_write
        self.total_tokens += other.total_tokens
        self.cost_micros += other.cost_micros
        self.unpriced_tokens += other.unpriced_tokens
        self.estimated_output += other.estimated_output
        self.estimated_cost_micros += other.estimated_cost_micros
        self.uncounted_calls += other.uncounted_calls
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
