"""What Moorage needs to know to run an agent in a pane: the seam that each agent's `driver.py` fills."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct

from moorage.agents.base import Agent, Record

# After a turn that failed or was interrupted, an agent waits for a prompt, as it does when it is idle.
Activity = Literal["working", "waiting", "idle", "failed", "interrupted", "unknown"]


class Start(Struct):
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


class Plan(Struct):
    arguments: list[str]
    session_id: str | None  # None until the agent tells
    files: dict[str, bytes] = {}  # to be in the launch's folder
    variables: dict[str, str] = {}


class Pointing(Struct):
    """A launch that is to go through the proxy."""

    arguments: list[str]
    cwd: Path
    folder: Path  # private, for files that it needs
    # Takes a dialect, and the base URL in the agent's own settings if there is one. Returns the URL to use instead.
    route: Callable[[str, str | None], str]
    environment: dict[str, str]  # of the launch, which a driver may add to


class Status(Struct):
    """What an agent's process says of itself, in a file that it keeps current."""

    pid: int
    started: str | None  # the kernel's start time of that process
    session_id: str | None
    activity: Activity
    at: int
    detail: str


class Driver(ABC):
    folder_variables: ClassVar[tuple[str, ...]]  # they say where its settings and sessions are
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
    def plan(self, start: Start) -> Plan: ...

    @abstractmethod
    def split(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        """The flags without those that choose a session, and the session that they would go on with."""

    @abstractmethod
    def after_record(self, record: Record) -> Activity | None:
        """What the agent is doing if this is the last line of its transcript that tells."""

    @abstractmethod
    def transcripts(self, session_id: str) -> Iterable[Path]:
        """Where that session's transcript is now."""

    def pointed(self, pointing: Pointing) -> list[str]:
        """Its arguments, with whatever it takes beyond the usual variables to send its requests through the proxy."""
        return pointing.arguments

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

    def status(self, pid: int) -> Status | None:
        return None

    def statuses(self) -> Iterator[Status]:
        """Of every process of this agent, be it still alive or not."""
        return iter(())


class DatabaseDriver(Driver):
    """For an agent whose database stands in for a transcript."""

    def after_record(self, record: Record) -> Activity | None:
        return None

    def transcripts(self, session_id: str) -> Iterable[Path]:
        with suppress(ValueError, OSError):
            return list(filter(None, [self.agent.database_with(session_id)]))
        return []


def take(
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


def with_words(flags: Sequence[str], *words: str | None) -> list[str]:
    """Flags, then words that must not be taken for options or for an option's values."""
    given = [word for word in words if word is not None]
    return [*flags, *["--"] * (bool(given) and "--" not in flags), *given]
