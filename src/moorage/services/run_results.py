"""The results that describe runs. Like those in `results.py`, they are the JSON of every interface."""

from msgspec import field

from moorage.services.results import Priced, Result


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
    log: list[LogLine] = field(default_factory=list)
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
    notes: list[str] = field(default_factory=list)
    run: int | None = None  # the number of the run that it was about
    session_id: str | None = None  # of a session that it made
