"""The records that every layer shares. Times are milliseconds since the Unix epoch."""

from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

Kind = Literal["message", "compaction", "branch_summary", "custom"]
Role = Literal["user", "assistant", "tool", "system"]
ParentKind = Literal["fork", "continuation", "subagent"]
PartKind = Literal["text", "thinking", "call", "result", "image", "notice"]

PROXY = "proxy"  # the agent name of a recorded session that belongs to no known agent
SERIALISED = "serialised"  # the field of a display-only payload that has the message as its SDK serialised it
STATED = "stated"  # the variant of a reply whose cost the caller gave
LOCAL = "local"  # the variant of a reply from a model server on the user's own machine
CACHE_UNKNOWN = "cache=unknown"  # the variant of a reply that does not say how much of its input was cached

RESERVED_AGENT_NAMES = ("library", PROXY)  # sessions that come from no agent use these as their agent name


class Part(Struct, gc=False, omit_defaults=True, rename="camel"):
    """One piece of an entry, in a shape that is the same for every agent."""

    kind: PartKind
    text: str = ""
    name: str = ""  # a tool's name, or an image's media type
    call_id: str = ""
    arguments: Any = None
    failed: bool = False
    refused: bool = False  # the user did not let the tool run, which is not a failure of the tool
    data: str = ""  # an image, in base64
    full_output: str = ""  # the side file with the whole result, if this is only a preview


class Content(Struct, gc=False):
    """The readable content of an entry. Bookkeeping entries have none."""

    kind: Kind
    role: Role
    parts: list[Part]
    text: str
    aside: bool = False  # a subagent's turn, written into its parent's file
    mid_turn: bool = False  # it reached the agent while the agent was working, so it starts no new turn
    title: str | None = None  # the title for a session that opens with this entry, if not its text

    @classmethod
    def of(cls, role: Role, parts: list[Part], kind: Kind = "message") -> "Content":
        text = parts[0].text if len(parts) == 1 else "\n".join([part.text for part in parts if part.text])
        return cls(kind, role, parts, text)


class Reply(Struct, gc=False):
    """The token counts that one model reply was billed for."""

    key: int
    at: int | None
    model: str
    input: int = 0  # excludes cached tokens
    output: int = 0  # includes reasoning
    cache_read: int = 0
    cache_write: int = 0  # includes the one-hour writes
    cache_write_1h: int = 0
    web_searches: int = 0
    stated_micros: int = 0  # a cost that the caller gave, which overrides the price list
    provider: str = ""
    variant: str = ""  # anything else that affects the price, such as "speed=fast" or "speed=fast;geo=us"
    universal: bool = False  # the key comes from the provider's id, so it identifies this reply in any session
    echo: bool = False  # it is another session's reply, and is only mentioned here
    compacts: bool = False  # it is the summary of a compaction
    seq: int | None = None  # the seq of the library write that added it
    entry: int | None = None  # the seq of the first synced or recorded entry that reports it
    # An estimate from the reply's length, in case `output` was logged before the reply was complete.
    likely_output: int = 0
    is_final: bool = False  # `output` is known to be the whole count
    uncounted: bool = False  # the provider gave no counts at all
    # The key is not the provider's id, so the proxy's record of this reply must be matched another way.
    unnamed: bool = False
    gist: int | None = None  # a hash of its text, for a reply whose counts are only a share of a running total
    share_of: int | None = None  # for a reply without text: replies with the same number are equal shares of one sum
    echoes: int | None = None  # the `echo_key` of a subagent whose own file, if it is stored, has these tokens
    former_key: int | None = None  # the key under which an erased session may have been billed for these tokens
    advisors: "tuple[Reply, ...]" = ()  # the usage of other models that were consulted during this reply

    def has_negative_count(self) -> bool:
        return min(self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h) < 0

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
    """The unique name of a session. An agent's id alone is not unique, because some are short or chosen by users."""

    agent: str
    id: str
    scope: str = ""


class Checkout(Struct, frozen=True, gc=False):
    """The repository that a session's folder is in, or else the folder itself."""

    folder: str  # the folder of the main worktree
    remote: str | None = None  # host/owner/name; "" if the repository has no remote, and None if that is unknown


class BranchChange(Struct, frozen=True, gc=False):
    """The git branch that a session was on from a time on."""

    at: int  # 0 if the agent states one branch for the whole session
    name: str  # "HEAD" for no branch


class Facts(Struct, gc=False):
    """What a chunk of a source says about its session. A field is None if the chunk does not mention it."""

    cwd: str | None = None
    checkout: "Checkout | None" = None
    remote: str | None = None  # the repository's URL, as the agent states it
    likely_remote: str | None = None  # a URL that a git command printed in the session's folder
    branches: tuple[BranchChange, ...] = ()
    pull_requests: tuple[str, ...] = ()  # the addresses of those that the agent links to the session
    started_at: int | None = None
    place: str | None = None  # the file's correct path within its agent's folder, if the stored one is wrong
    is_prompts_only: bool = False  # its transcript is lost, and only what the user typed is known
    has_no_parent: bool = False  # clears a parent that an earlier parse wrongly found
    echo_key: int | None = None  # for a subagent, the key by which its parent's records refer to it
    parent_id: str | None = None
    parent_kind: ParentKind | None = None
    # The session that Moorage itself noted this one continues; it overrides the copied records.
    goes_on_from: str | None = None
    base_id: str | None = None  # the session whose file the agent needs to resume this one
    base_bytes: int | None = None
    title: str | None = None
    title_rank: int = 0  # a title replaces any of equal or lower rank
    prompt: str | None = None
    leaf_titles: dict[str, str] = {}  # titles for whichever session contains the entry with that id

    def offer_title(self, title: str | None, rank: int) -> None:
        if title and rank >= self.title_rank:
            self.title, self.title_rank = title, rank


class Problem(Struct, frozen=True):
    """A part of a source that a sync could not use, and the reason."""

    path: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.reason}"


class Totals(Struct, rename="camel", kw_only=True):
    """Token counts and cost, summed over a set of replies."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    total_tokens: int = 0
    cost_micros: int = 0
    unpriced_tokens: int = 0
    # These describe what the counts above are known to miss. The estimates are in addition to `output` and
    # `cost_micros`.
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
    """The sessions and the time range that a query covers."""

    agent: str | None = None
    projects: tuple[str, ...] | None = None
    user: str | None = None
    machine: str | None = None
    since: int | None = None
    until: int | None = None  # exclusive
    sessions: tuple[int, ...] | None = None  # internal keys
    compactions: bool = False  # limits the ledger to the replies that are compaction summaries
    skips_copies: bool = False  # set if `sessions` came from a filter, and so may be a single session only by chance

    @property
    def includes_copies(self) -> bool:
        """Tell whether history that was copied from another session counts. It does within a single session."""
        return self.sessions is not None and len(self.sessions) == 1 and not self.skips_copies


def derived_id(fingerprint: int) -> str:
    """Return the id for an entry that its agent gave no id."""
    return f"{fingerprint + 2**63:016x}"
