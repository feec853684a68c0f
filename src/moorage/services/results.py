"""The results of the services, as every interface shares them.

Encoded as JSON, these are what `--json` prints and what the HTTP API returns. The OpenAPI document is made from them,
and the dashboard decodes into them. A field that is UNSET is left out of the JSON. Times are ISO strings in UTC.
"""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from moorage.core import times
from moorage.core.model import Totals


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


class FilterChoices(Result):
    agents: list[str]
    projects: list[str]
    users: list[str]
    machines: list[str]
    project_labels: dict[str, str]
    first_at: str | None = None  # when the oldest session began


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
