"""The API's answers, as far as the screens use them. A field that an older server lacks has a default."""

from datetime import datetime
from urllib.parse import quote

from msgspec import Struct, field

from moorage.core.model import Totals
from moorage.render.timeline.items import Item


class Record(Struct, rename="camel", kw_only=True):
    pass


class Named(Struct, frozen=True):
    """A session, and what tells it from others with its id."""

    id: str
    agent: str
    scope: str | None = None

    @property
    def path(self) -> str:
        return f"/v1/sessions/{quote(self.id, safe='')}"

    @property
    def whose(self) -> dict[str, object]:
        return {"agent": self.agent, "scope": self.scope}


class Priced(Record, kw_only=True):
    total_tokens: int = 0
    cost_micros: int = 0
    unpriced_tokens: int = 0
    estimated_output: int = 0
    estimated_cost_micros: int = 0
    uncounted_calls: int = 0

    @property
    def totals(self) -> Totals:
        return Totals(**{name: getattr(self, name) for name in Priced.__struct_fields__})


class Session(Priced, kw_only=True):
    id: str
    agent: str
    updated_at: datetime
    scope: str | None = None
    title: str | None = None
    project: str | None = None
    project_label: str | None = None
    lifetime: Totals | None = None
    cwd: str | None = None
    parent_id: str | None = None
    parent_kind: str | None = None
    event_count: int = 0
    active: bool = False
    resident: bool = True
    pinned: bool = False
    user: str | None = None
    stale: bool = False

    @property
    def named(self) -> Named:
        return Named(self.id, self.agent, self.scope)


class Run(Priced, kw_only=True):
    num: int
    name: str
    state: str
    activity: str
    agent: str
    session_id: str | None = None
    created_at: datetime | None = None
    project: str | None = None
    project_label: str | None = None
    cwd: str | None = None
    branch: str | None = None
    task: str | None = None
    why: str | None = None

    @property
    def named(self) -> Named | None:
        return Named(self.session_id, self.agent) if self.session_id else None

    @property
    def label(self) -> str:
        return f"run {self.num} ({self.name})"


class Archive(Record):
    bytes: int
    max_bytes: int | None = None
    retention_days: float | None = None


class Sessions(Record):
    sessions: list[Session]
    next_cursor: str | None = None
    archive: Archive | None = None


class Runs(Record):
    runs: list[Run]


class Status(Record):
    history_enabled: bool = True
    stale_hosts: list[str] = []
    capturing: bool = False
    caught_up: bool = True
    erasing: bool = True


class Timeline(Record):
    session: Session
    items: list[Item]
    next_before: int | None
    next_after: int | None
    settled_seq: int


class Hit(Record):
    session_id: str
    seq: int
    agent: str
    at: datetime
    snippet: str
    scope: str | None = None
    role: str | None = None
    title: str | None = None
    project: str | None = None
    project_label: str | None = None
    highlights: list[tuple[int, int]] = []

    @property
    def named(self) -> Named:
        return Named(self.session_id, self.agent, self.scope)


class Hits(Record):
    hits: list[Hit]


class UsageRow(Totals, kw_only=True):
    key: str
    part: str = ""


class Usage(Record):
    rows: list[UsageRow]
    total: Totals = field(default_factory=Totals)
    project_labels: dict[str, str] = {}


class Limit(Record):
    agent: str
    window: str
    used_percent: float
    resets_at: datetime | None
    read_at: datetime
    expired: bool


class Limits(Record):
    limits: list[Limit]


class Erasure(Record):
    sessions: int
    archived_sessions: int
    bytes: int
    shared_with: list[str] = []
    agent_files: list[str] = []
    archive_error: str | None = None
    read_error: str | None = None


def millis(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
