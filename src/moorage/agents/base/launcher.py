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

# After a turn that failed or was interrupted, an agent waits for a prompt, as it does when it is idle.
Activity = Literal["working", "waiting", "idle", "failed", "interrupted", "unknown"]


class LaunchRequest(Struct):
    """What one launch is to do."""

    flags: list[str]  # the user's
    prompt: str | None
    cwd: Path
    folder: Path  # private, for files that the launch needs
    hook: str  # a shell command that takes an event's name as `{event}`, and its JSON on stdin
    session_id: str | None = None
    transcript: Path | None = None  # set to go on with that session, or to fork it
    forking: bool = False
    unfinished: Literal["failed", "interrupted"] | None = None  # how that session's last turn ended, if badly


class LaunchPlan(Struct):
    arguments: list[str]
    session_id: str | None  # None until the agent tells
    files: dict[str, bytes] = {}  # to be in the launch's folder
    variables: dict[str, str] = {}


class ProxyLaunch(Struct):
    """A launch that is to go through the proxy."""

    arguments: list[str]
    cwd: Path
    folder: Path  # private, for files that it needs
    # Takes a dialect, and the base URL in the agent's own settings if there is one. Returns the URL to use instead.
    route: Callable[[str, str | None], str]
    environment: dict[str, str]  # of the launch, which a launcher may add to


class ProcessStatus(Struct):
    """What an agent's process says of itself, in a file that it keeps current."""

    pid: int
    started: str | None  # the kernel's start time of that process
    session_id: str | None
    activity: Activity
    at: int
    detail: str


class Launcher(ABC):
    can_fork: ClassVar[bool] = True
    takes_url_as_argument: ClassVar[bool] = False  # where anyone can read it, so it must hold no secret
    hooks: ClassVar[dict[str, Activity]]  # the events that we ask for, and what each shows
    phrases: ClassVar[dict[str, Activity]]  # patterns on its screen before it gives any other sign; the first counts
    # Of those, a question that no hook reports, and a prompt that is there only between turns. They count later too.
    menu: ClassVar[str | None] = None
    prompt: ClassVar[str | None] = None
    reports_failures: ClassVar[bool] = True  # or else a prompt that is back without an answer is the only sign of one
    looks_ready_early: ClassVar[bool] = False  # and is so only once it has written to its transcript

    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    @abstractmethod
    def plan(self, start: LaunchRequest) -> LaunchPlan: ...

    @abstractmethod
    def split(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        """The flags without those that choose a session, and the session that they would go on with."""

    @abstractmethod
    def after_record(self, record: Record) -> Activity | None:
        """What the agent is doing if this is the last line of its transcript that tells."""

    @abstractmethod
    def transcripts(self, session_id: str) -> Iterable[Path]:
        """Where that session's transcript is now."""

    def resume_arguments(self, session_id: str, transcript: Path, folder: Path) -> list[str]:
        resume = self.agent.spec.resume
        if resume is None:
            raise InvalidInput(f"{self.agent.label} cannot resume a session", hint="Start a new one with --fresh.")
        return resume.arguments_for(session_id, transcript, folder)

    def proxy_arguments(self, launch: ProxyLaunch) -> list[str]:
        """Its arguments, with whatever it takes beyond the usual variables to send its requests through the proxy."""
        return launch.arguments

    def variables_in(self, flags: Sequence[str]) -> dict[str, str]:
        """The folder variables that those flags stand for."""
        return {}

    def after_hook(self, event: str, payload: Record) -> Activity | None:
        return self.hooks.get(event)

    def after_title(self, title: str) -> Activity | None:
        return None

    def session_in(self, cwd: str, since: int, known: str | None) -> str | None:
        """For an agent that neither takes an id nor tells it: the session of a launch, if its files leave no doubt."""
        return known

    def last_sign(self, session_id: str) -> tuple[Activity, int | None] | None:
        """For an agent with a database: what that shows it to be doing, and since when."""
        return None

    def status(self, pid: int) -> ProcessStatus | None:
        return None

    def statuses(self) -> Iterator[ProcessStatus]:
        """Of every process of this agent, be it still alive or not."""
        return iter(())


class DatabaseLauncher(Launcher):
    """For an agent whose database stands in for a transcript."""

    def after_record(self, record: Record) -> Activity | None:
        return None

    def transcripts(self, session_id: str) -> Iterable[Path]:
        restorer = restorer_of(self.agent)
        with suppress(ValueError, OSError):
            if isinstance(restorer, DatabaseRestorer) and (database := restorer.database_with(session_id)):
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
    """Split some options off a command line. Returns the rest, and each that was found with its value or ""."""
    rest, found, waiting = [], {}, list(flags)
    while waiting and waiting[0] != "--":
        word = waiting.pop(0)
        name, equals, value = word.partition("=")
        if word in bare:
            found[word] = ""
        elif name in valued:
            found[name] = value if equals or not waiting or waiting[0].startswith("-") else waiting.pop(0)
        else:
            rest.append(word)
    return rest + waiting, found


def with_positionals(flags: Sequence[str], *words: str | None) -> list[str]:
    """Flags, then words that must not be taken for options or for an option's values."""
    given = [word for word in words if word is not None]
    return [*flags, *["--"] * (bool(given) and "--" not in flags), *given]
