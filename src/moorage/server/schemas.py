"""What the routes take and return. The parameters are read by these, and the OpenAPI document is made of both."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct

from moorage.core.model import Part, Totals
from moorage.render.timeline.items import Item
from moorage.render.timeline.outline import Landmark, Point

Text = Annotated[str, Meta(max_length=1024, pattern="^[^\\x00]*$")]
Seq = Annotated[int, Meta(ge=0, le=2**53)]


class Nothing(Struct, rename="camel"):
    pass


class Whose(Nothing):
    """For an id that several sessions have."""

    agent: Text | None = None
    project: Text | None = None
    user: Text | None = None


class Exact(Whose):
    scope: Text | None = None


class Filtered(Whose):
    machine: Text | None = None
    since: Annotated[Text, Meta(description="Such as 2026-03-01, 7d or today, in the server's time")] | None = None
    until: Text | None = None


class ListQuery(Filtered):
    archived: Annotated[bool, Meta(description="Also list the sessions that are not resident")] = False
    subagents: Annotated[bool, Meta(description="false leaves out subagents and empty sessions")] = True
    words: Annotated[Text, Meta(description="Each must be in the title, project or id")] = ""
    limit: Annotated[int, Meta(ge=1, le=2000)] = 200
    cursor: Annotated[str, Meta(pattern="^-?[0-9]{1,18}\\.[0-9]{1,18}$", description="A nextCursor")] | None = None


class PageQuery(Exact):
    limit: Annotated[int, Meta(ge=1, le=2000)] = 500
    before: Annotated[Seq, Meta(description="Only events with a lower seq")] | None = None
    bookkeeping: bool = False


class TimelineQuery(Exact):
    limit: Annotated[int, Meta(ge=1, le=500, description="How many entries")] = 100
    before: Seq | None = None
    after: Seq | None = None
    around: Seq | None = None
    whole: Annotated[Seq, Meta(description="The seq of an entry that is not to be cut")] | None = None
    html: Annotated[bool, Meta(description="Give each item's text as HTML")] = False


class ExportQuery(Exact):
    format: Literal["raw", "json", "markdown", "html"] = "markdown"
    redact: Annotated[bool, Meta(description="Mask likely credentials")] = False


class SearchQuery(Filtered, kw_only=True):
    q: Annotated[str, Meta(max_length=4096)]
    limit: Annotated[int, Meta(ge=1, le=200)] = 20
    regex: bool = False
    session: Text | None = None


class UsageQuery(Filtered):
    by: Literal["day", "week", "month", "session", "project", "model", "agent", "user"] = "day"
    split: Annotated[Literal["project", "model", "agent", "user"], Meta(description="A second grouping")] | None = None


class RunsQuery(Nothing):
    all: Annotated[bool, Meta(description="Also list decommissioned runs")] = False


class StreamQuery(Nothing):
    session: Text | None = None


class Reach(Nothing):
    everyone: Annotated[bool, Meta(description="On a team's store, other people's sessions too")] = False


class PreviewQuery(Exact):
    everyone: bool = False
    session: Annotated[list[Text], Meta(description="With none, all sessions")] = []


class EraseQuery(Exact):
    also: Annotated[list[Text], Meta(description="More sessions to erase with it")] = []
    keep_shared: bool = False
    everyone: bool = False


class Error(TypedDict):
    error: str


class Health(TypedDict):
    status: Literal["ok"]


class Status(TypedDict):
    version: str
    store: str
    startedAt: str
    historyEnabled: bool
    capturing: bool
    caughtUp: bool
    erasing: bool
    lostCalls: int
    staleHosts: list[str]


class Session(TypedDict):
    id: str
    agent: str
    scope: str
    title: str | None
    project: str | None
    projectLabel: str | None
    cwd: str | None
    user: str | None
    machine: str | None
    parentId: str | None
    parentKind: str | None
    createdAt: str
    updatedAt: str
    eventCount: int
    totalTokens: int
    costMicros: int
    unpricedTokens: int
    estimatedOutput: int
    estimatedCostMicros: int
    uncountedCalls: int
    lifetime: NotRequired[Totals]
    active: bool
    resident: bool
    pinned: bool
    stale: bool
    redacted: bool


class Archive(TypedDict):
    bytes: int
    maxBytes: int | None
    retentionDays: float | None
    enabled: bool


class Sessions(TypedDict):
    sessions: list[Session]
    nextCursor: str | None
    archive: NotRequired[Archive]


class Event(TypedDict):
    seq: int
    id: str
    parentId: str | None
    kind: str
    role: str | None
    at: str | None
    text: str
    parts: list[Part]
    copied: bool
    payload: NotRequired[Any]


class Events(TypedDict):
    session: Session
    events: list[Event]
    totalEvents: int
    oldestSeq: int | None
    nextBefore: int | None


class Timeline(TypedDict):
    session: Session
    items: list[Item]
    nextBefore: int | None
    nextAfter: int | None
    settledSeq: int


class Outline(TypedDict):
    landmarks: list[Landmark]
    totalPrompts: int
    context: list[Point]
    children: list[Session]


class Choices(TypedDict):
    agents: list[str]
    projects: list[str]
    projectLabels: dict[str, str]
    users: list[str]
    machines: list[str]


class Call(TypedDict):
    number: int
    at: str
    method: str
    path: str
    dialect: str | None
    model: str | None
    status: int | None
    error: str | None
    stop: str | None
    firstByteMs: int | None
    durationMs: int
    input: int | None
    output: int | None
    cacheRead: int | None
    cacheWrite: int | None
    cachedShare: float | None
    cacheBreak: str | None
    request: NotRequired[Any]
    reply: NotRequired[list[Any]]


class Calls(TypedDict):
    calls: list[Call]


class Hit(TypedDict):
    sessionId: str
    seq: int
    role: str | None
    at: str
    snippet: str
    highlights: list[list[int]]
    agent: str
    scope: str
    title: str | None
    project: str | None
    projectLabel: str | None


class Hits(TypedDict):
    hits: list[Hit]
    note: NotRequired[str]


class UsageRow(Totals, kw_only=True):
    key: str
    part: str | None = None


class Usage(TypedDict):
    rows: list[UsageRow]
    total: Totals
    unpricedModels: list[str]
    projectLabels: NotRequired[dict[str, str]]


class Limit(TypedDict):
    agent: str
    window: str
    windowMinutes: int
    usedPercent: float
    resetsAt: str | None
    readAt: str
    ageSeconds: int
    expired: bool


class Limits(TypedDict):
    limits: list[Limit]


class Run(TypedDict):
    num: int
    name: str
    state: str
    activity: str
    agent: str
    sessionId: str | None
    workspace: str | None
    terminalAt: str | None
    tmux: dict[str, str | None]


class Runs(TypedDict):
    runs: list[Run]


class Erasure(TypedDict):
    sessions: int
    archivedSessions: int
    bytes: int
    sharedWith: list[str]
    copiedFrom: list[str]
    agentFiles: list[str]
    backups: list[str]
    archiveError: NotRequired[str]
    readError: NotRequired[str]
