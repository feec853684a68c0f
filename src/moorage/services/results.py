"""The results of the services, as every interface shares them.

Encoded as JSON, these are what `--json` prints and what the HTTP API returns. The OpenAPI document is made from them,
and the dashboard decodes into them. A field that is UNSET is left out of the JSON. Times are ISO strings in UTC.
"""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from moorage.core import times
from moorage.core.model import Part, Totals
from moorage.render.digest.model import Command, File, LeftOut, Turn
from moorage.render.timeline.model import Item, Landmark, Point


class Result(Struct, rename="camel", kw_only=True):
    pass


class Priced(Result, kw_only=True):
    total_tokens: int
    cost_micros: int
    unpriced_tokens: int
    # A server of the first release does not send these.
    estimated_output: int = 0
    estimated_cost_micros: int = 0
    uncounted_calls: int = 0

    @property
    def totals(self) -> Totals:
        return Totals(**{name: getattr(self, name) for name in Priced.__struct_fields__})


class Session(Result, kw_only=True):
    id: str
    agent: str
    scope: str
    title: str | None
    project: str | None
    project_label: str | None = None
    cwd: str | None
    user: str | None
    machine: str | None
    parent_id: str | None
    parent_kind: str | None
    created_at: str
    updated_at: str
    event_count: int
    total_tokens: int
    cost_micros: int
    unpriced_tokens: int
    estimated_output: int = 0
    estimated_cost_micros: int = 0
    uncounted_calls: int = 0
    lifetime: Totals | UnsetType = UNSET  # set if the figures above are those of a period only
    active: bool
    resident: bool
    pinned: bool
    stale: bool
    redacted: bool
    prompts_only: bool = False  # its transcript was deleted before it was synced
    branches: list[str] = []
    pull_requests: list[str] = []  # their addresses

    @property
    def totals(self) -> Totals:
        return Totals(**{name: getattr(self, name) for name in Priced.__struct_fields__})


class Agent(Result):
    name: str
    label: str
    found: bool  # its history is on this machine
    paths: list[str]  # those of `searched` that exist
    searched: list[str]
    sessions: int  # that are stored, including subagents
    features: list[str]


class Agents(Result):
    agents: list[Agent]


class Archive(Result):
    bytes: int
    max_bytes: int | None
    retention_days: float | None
    enabled: bool


class Sessions(Result):
    sessions: list[Session]
    next_cursor: str | None = None
    archive: Archive | UnsetType = UNSET


class Event(Result):
    seq: int
    id: str
    parent_id: str | None
    kind: str
    role: str | None
    at: str | None
    text: str
    parts: list[Part]
    copied: bool
    payload: Any = UNSET


class Events(Result):
    session: Session
    events: list[Event]
    total_events: int
    oldest_seq: int | None
    next_before: int | UnsetType | None = UNSET


class Timeline(Result):
    session: Session
    items: list[Item]
    next_before: int | None
    next_after: int | None
    settled_seq: int


class Outline(Result):
    landmarks: list[Landmark]
    total_prompts: int
    context: list[Point]
    children: list[Session]


class Digest(Result):
    session: Session
    turns: list[Turn]
    files: list[File]
    commands: list[Command]
    left_out: LeftOut


class FilterChoices(Result):
    agents: list[str]
    projects: list[str]
    users: list[str]
    machines: list[str]
    project_labels: dict[str, str]
    first_at: str | None = None  # when the oldest session began


class Call(Result):
    number: int
    at: str
    method: str
    path: str
    dialect: str | None
    model: str | None
    status: int | None
    error: str | None
    stop: str | None
    first_byte_ms: int | None
    duration_ms: int
    input: int | None
    output: int | None
    cache_read: int | None
    cache_write: int | None
    cached_share: float | None
    cache_break: str | None
    request: Any = UNSET
    reply: list[Any] | UnsetType = UNSET


class Calls(Result):
    calls: list[Call]


class Hit(Result, kw_only=True):
    session_id: str
    seq: int
    role: str | None
    at: str
    snippet: str
    highlights: list[tuple[int, int]]
    agent: str
    scope: str
    title: str | None
    project: str | None
    project_label: str | None = None
    match: str = "all"  # "phrase", "all", "some", "meaning" or "similar"
    missing: list[str] = []


class Hits(Result):
    hits: list[Hit]
    note: str | UnsetType = UNSET
    corrections: dict[str, str] | UnsetType = UNSET


class UsageRow(Totals, kw_only=True):
    key: str
    part: str | UnsetType = UNSET
    title: str | UnsetType = UNSET  # a commit's subject


class Usage(Result):
    rows: list[UsageRow]
    total: Totals
    unpriced_models: list[str]
    project_labels: dict[str, str] | UnsetType = UNSET


class Limit(Result):
    agent: str
    window: str
    window_minutes: int
    used_percent: float
    resets_at: str | None
    read_at: str
    age_seconds: int
    expired: bool


class Limits(Result):
    limits: list[Limit]


class Budget(Result):
    period: str  # "daily", "weekly" or "monthly"
    project: str | None  # as the settings name it
    since: str
    until: str
    limit_micros: int
    spent: Totals
    state: Literal["under", "over", "unknown"]  # "unknown" if it is under, but some of the spend is not known
    description: str


class Budgets(Result):
    budgets: list[Budget]


class LogLine(Result):
    at: str
    text: str


class Destination(Result):
    host: str
    num: int


class Run(Priced, kw_only=True):
    """The fields of a run that the API promises. `runs.overview` gives some more, for a person who inspects one."""

    num: int
    name: str
    state: str
    activity: str
    agent: str
    session_id: str | None
    workspace: str | None
    terminal_at: str | None
    tmux: dict[str, str | None]
    created_at: str | None = None
    project: str | None = None
    project_label: str | None = None
    cwd: str | None = None
    branch: str | None = None
    task: str | None = None
    why: str | None = None
    machine: str | None = None
    is_local: bool = True  # it belongs to the machine that listed it
    ownership: str | None = None
    ownership_why: str | None = None
    in_git: bool = False
    base: str | None = None
    dirty: bool | None = None
    merge: str | None = None  # "ahead", "merged", "conflict" or "unknown", if its branch has commits
    ahead: int = 0
    resets_at: str | None = None
    on_limit: str | None = None
    log: list[LogLine] = []
    moved_to: Destination | None = None

    @property
    def label(self) -> str:
        return f"run {self.num} ({self.name})"


class Runs(Result):
    runs: list[Run]


class Choice(Result):
    key: str
    label: str
    selected: bool


class Question(Result):
    id: str
    text: str
    choices: list[Choice]


class Screen(Result):
    text: str
    live: bool  # false if it is the last screen of a run that has ended
    question: Question | None = None


class Done(Result):
    """What an action did."""

    message: str
    notes: list[str] = []
    run: int | None = None  # the number of the run that it was about
    session_id: str | None = None  # of a session that it made


class Access(Result):
    may_act: bool
    why_not: str | None = None


class Erasure(Result):
    sessions: int
    archived_sessions: int
    bytes: int
    shared_with: list[str]
    copied_from: list[str]
    agent_files: list[str]
    backups: list[str]
    read_error: str | UnsetType = UNSET
    archive_error: str | UnsetType = UNSET


class Status(Result):
    version: str
    store: str
    started_at: str
    history_enabled: bool
    capturing: bool
    caught_up: bool
    erasing: bool
    lost_calls: int
    stale_hosts: list[str]
    default_agent: str = "claude"


class Health(Result):
    status: Literal["ok"]


class Error(Result):
    error: str


def time(milliseconds: int) -> str:
    return times.iso(milliseconds) or ""
