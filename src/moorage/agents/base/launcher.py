"""The interface for starting an agent in a tmux pane, and for telling what it is doing there."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct

from moorage.agents.base.agent import Agent
from moorage.agents.base.lazy import load
from moorage.agents.base.restorer import DatabaseRestorer, restorer_of
from moorage.core.errors import InvalidInput
from moorage.formats.values import Record

Activity = Literal["working", "waiting", "idle", "failed", "limited", "interrupted", "unknown"]
# After a turn that ended in one of these ways, an agent waits for a prompt, as it does when it is idle.
Unfinished = Literal["failed", "limited", "interrupted"]


class LaunchRequest(Struct):
    """The settings for one launch of an agent."""

    flags: list[str]  # as the user gave them
    prompt: str | None
    cwd: Path
    folder: Path  # a private folder for files that the launch needs
    hook: str  # a shell command that takes an event's name as `{event}`, and its JSON on stdin
    session_id: str | None = None
    transcript: Path | None = None  # set to continue or fork that session
    forking: bool = False
    unfinished: Unfinished | None = None  # how that session's last turn ended, if badly
    handles_limits: bool = False  # Moorage will act on a usage limit, so the agent must not


class LaunchPlan(Struct):
    """The command line, files and environment variables that carry out a `LaunchRequest`."""

    arguments: list[str]
    session_id: str | None  # None if it is not known until the agent reports it
    files: dict[str, bytes] = {}  # to be written into the launch's folder
    variables: dict[str, str] = {}


class ProxyLaunch(Struct):
    """A launch whose requests are to go through the proxy."""

    arguments: list[str]
    cwd: Path
    folder: Path  # a private folder for files that the launch needs
    # Takes a dialect, and the base URL in the agent's own settings if there is one. Returns the URL to use instead.
    route: Callable[[str, str | None], str]
    environment: dict[str, str]  # a launcher may add variables to this


class ProcessStatus(Struct):
    """The status that an agent's process reports in a file that it keeps up to date."""

    pid: int
    started: str | None  # the kernel's start time of that process
    session_id: str | None
    activity: Activity
    at: int
    detail: str


class Launcher(ABC):
    """Builds one agent's command line, and interprets its hooks, screen and transcript."""

    can_fork: ClassVar[bool] = True
    takes_url_as_argument: ClassVar[bool] = False  # other users can see arguments, so the URL must hold no secret
    hooks: ClassVar[dict[str, Activity]]  # the hook events to subscribe to, and the activity that each indicates
    # Screen patterns that apply until the agent gives any other signal. The first match wins.
    screen_patterns: ClassVar[dict[str, Activity]]
    # Two of those patterns apply later too: a question that no hook reports, and a prompt shown only between turns.
    menu: ClassVar[str | None] = None
    prompt: ClassVar[str | None] = None
    # If false, the only sign of a failure is a prompt that returns without an answer.
    reports_failures: ClassVar[bool] = True
    reports_limits: ClassVar[bool] = False  # if true, it tells a usage limit from other failures
    limit_menu: ClassVar[str | None] = None  # a screen pattern for the menu that it opens at one, which Escape closes
    # The key that takes unsent text out of its input box without losing it. Only agents that draw that box between
    # two rules have one, because only there can Moorage see such text.
    put_aside_key: ClassVar[str | None] = None
    # If true, it understands a bracketed paste even while it has that terminal mode switched off.
    always_reads_pastes: ClassVar[bool] = False
    looks_ready_early: ClassVar[bool] = False  # if true, it is ready only once it has written to its transcript

    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    @abstractmethod
    def plan(self, request: LaunchRequest) -> LaunchPlan:
        """Return the arguments, files and variables for a launch."""

    @abstractmethod
    def split_session_flags(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        """Return the flags without those that select a session, and the id of the session that they would continue."""

    @abstractmethod
    def activity_from_record(self, record: Record) -> Activity | None:
        """Return the activity that a transcript record indicates, or None if it indicates nothing."""

    @abstractmethod
    def transcripts(self, session_id: str) -> Iterable[Path]:
        """Return the current paths of the session's transcript."""

    def resume_arguments(self, session_id: str, transcript: Path, folder: Path) -> list[str]:
        resume = self.agent.spec.resume
        if resume is None:
            raise InvalidInput(f"{self.agent.label} cannot resume a session", hint="Start a new one with --fresh.")
        return resume.arguments_for(session_id, transcript, folder)

    def proxy_arguments(self, launch: ProxyLaunch) -> list[str]:
        """Return the launch's arguments, plus any that are needed to send its requests through the proxy.

        An agent that obeys the usual environment variables needs none.
        """
        return launch.arguments

    def variables_from_flags(self, flags: Sequence[str]) -> dict[str, str]:
        """Return the folder variables that are equivalent to these flags."""
        return {}

    def activity_from_hook(self, event: str, payload: Record) -> Activity | None:
        """Return the activity that a hook event indicates, if any."""
        return self.hooks.get(event)

    def limit_reset(self, records: Iterator[Record]) -> int | None:
        """Return when a usage limit resets, if the agent said. `records` go back in time from the one that met it."""
        return None

    def activity_from_title(self, title: str) -> Activity | None:
        """Return the activity that the pane's title indicates, if any."""
        return None

    def find_session(self, cwd: str, since: int, known: str | None) -> str | None:
        """Find the session of a launch in the agent's files, if they leave no doubt.

        This is for an agent that neither accepts a session id nor reports one.
        """
        return known

    def activity_from_database(self, session_id: str) -> tuple[Activity, int | None] | None:
        """Return the activity that the agent's database shows, and when it began, if the agent has a database."""
        return None

    def status(self, pid: int) -> ProcessStatus | None:
        """Return what the process with this id reports about itself, if the agent writes status files."""
        return None

    def statuses(self) -> Iterator[ProcessStatus]:
        """Yield the status of every process of this agent, including those that have exited."""
        return iter(())


class DatabaseLauncher(Launcher):
    """The launcher of an agent that has a database instead of transcript files."""

    def activity_from_record(self, record: Record) -> Activity | None:
        return None

    def transcripts(self, session_id: str) -> Iterable[Path]:
        restorer = restorer_of(self.agent)
        with suppress(ValueError, OSError):
            database = restorer.database_with(session_id) if isinstance(restorer, DatabaseRestorer) else None
            if database:
                return [database]
        return []


def launcher_of(agent: Agent) -> Launcher:
    if agent.spec.launcher is None:
        hint = f"Start it as a plain command: moorage new -- {agent.name}"
        raise InvalidInput(f"Moorage can read {agent.label}'s sessions, but cannot supervise it", hint=hint)
    launcher: Launcher = load(agent.spec.launcher)(agent)
    return launcher


def take_options(
    flags: Sequence[str], valued: Collection[str] = (), bare: Collection[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """Remove the named options from a command line. `valued` options take a value, and `bare` ones do not.

    Return the remaining arguments, and the value of each option that was present. A bare option's value is empty.
    """
    rest, options = [], {}
    remaining = list(flags)
    while remaining and remaining[0] != "--":
        word = remaining.pop(0)
        name, equals, value = word.partition("=")
        if word in bare:
            options[word] = ""
        elif name in valued:
            options[name] = value if equals or not remaining or remaining[0].startswith("-") else remaining.pop(0)
        else:
            rest.append(word)
    return rest + remaining, options


def with_positionals(flags: Sequence[str], *words: str | None) -> list[str]:
    """Append positional arguments to the flags, after `--` so that they cannot be mistaken for options or values."""
    positionals = [word for word in words if word is not None]
    if positionals and "--" not in flags:
        return [*flags, "--", *positionals]
    return [*flags, *positionals]
