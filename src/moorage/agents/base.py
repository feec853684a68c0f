"""What Moorage needs to know about an agent: the seam that each agent's module fills."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from msgspec import Struct

from moorage.core.model import Content, Facts, Reply, SessionName

if TYPE_CHECKING:
    from moorage.agents.launcher import Driver
    from moorage.agents.writer import Scribe

Record = dict[str, Any]

ORIGIN = "moorageOrigin"  # in the first line of a session that Moorage wrote: the id of the one that it goes on from

# How a file is read: as JSON lines, as a tool's plain output, as one JSON document, or not at all.
Form = Literal["lines", "text", "document", "opaque"]


class FileRole(Struct, frozen=True):
    """Whose file this is, and what it is to that session."""

    session: SessionName
    place: str | None  # its path within the agent's folder, if it lies where the agent puts such files
    side: str | None = None  # its path among the session's side files; None for the transcript
    form: Form = "lines"
    parent_id: str | None = None  # set if the file's place shows that the session is a subagent
    cwd: str | None = None  # likewise, if its lines do not tell


class Held(Struct):
    """A session in a database, or in a document that is written anew as it changes.

    Each record has an `id`, or starts with its row, as in `{"message": {"id": …}}`; `{"gone": id}` is a deletion.
    """

    role: FileRole
    stamp: str  # changes when the session does; if empty, the file's own times tell
    records: Callable[[Sequence[Record]], Iterable[Record]]  # its rows now, given those that have been kept


class Claim(Struct, frozen=True):
    """The session that a request says it is in."""

    name: SessionName
    parent_id: str | None = None  # of a subagent
    is_errand: bool = False  # it only serves a session that it does not name, as by making its title


class Quota(Struct, frozen=True):
    """How much of one window of a subscription was used, as the provider told the agent."""

    agent: str
    minutes: int
    used_percent: float
    resets_at: int | None
    at: int
    name: str = ""  # of a limit that is not the agent's main one


class Line(Struct, gc=False):
    """What one record holds."""

    content: Content | None = None
    id: str | None = None
    parent_id: str | None = None
    at: int | None = None
    # Equal for two records exactly if one is a copy of the other, in any file. None: compare the whole record.
    # Erased lines are remembered by it, so a better reading of a record must not change it.
    fingerprint: int | None = None
    reply: Reply | None = None
    inherited: bool = False  # the file itself says that this is its parent's
    view: int = 0  # which of the things in the record this is; see `Agent.view`
    more: "Sequence[Line]" = ()  # the others; one with no content is no entry, and only bills its reply
    quotes: int | None = None  # the fingerprint of the earlier record that holds this one's text
    echoes: int | None = None  # the `echo_key` of a subagent whose own file, if it is kept, says this too
    unknown_type: str | None = None  # set if the parser does not know this type of record


class Reader(ABC):
    """Reads one file's records in order. `state` is all it remembers, so that a later sync can go on from there."""

    state: Struct

    def __init__(self, role: FileRole, saved: bytes | None) -> None:
        self.role = role
        self.facts = Facts()

    @abstractmethod
    def read(self, record: Record) -> Line: ...

    def forget_text(self) -> None:  # noqa: B027
        """Drop any of the user's text from `state`, because the records that were just read are erased."""


class Agent(ABC):
    name: ClassVar[str]
    label: ClassVar[str]
    program: ClassVar[str]
    reader: ClassVar[type[Reader]]
    title_index: ClassVar[str | None] = None  # a file in the agent's folder that holds many sessions' titles
    resumes_subagents: ClassVar[bool] = True
    once_taken_for: ClassVar[str | None] = None  # the agent under whose name a store may hold this one's sessions
    shares_its_folders: ClassVar[bool] = False  # with files that are no transcripts
    has_database: ClassVar[bool] = False  # into which a session is put back by `import_command`
    clean_up_setting: ClassVar[str] = ""  # in its settings.json; see `clean_up_days`
    logs_quotas: ClassVar[bool] = False  # in its transcripts
    wire_headers: ClassVar[tuple[str, ...]] = ()  # of its requests, those that `on_the_wire` reads

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self.environment = environment

    def within(self, environment: Mapping[str, str]) -> Self:
        """This agent, with its folders where those variables put them."""
        return type(self)(environment)

    @abstractmethod
    def driver(self) -> "Driver":
        """How to start it in a pane, and tell what it is doing."""

    def scribe(self) -> "Scribe | None":
        """How to write a session of its own, for `handoff` and `repair`."""
        return None

    @abstractmethod
    def home(self) -> Path:
        """The agent's folder, as its environment variables have it now."""

    def folders(self) -> list[Path]:
        """Where a sync looks."""
        return []

    def databases(self) -> list[Path]:
        """The files that it also reads, whether they are there or not."""
        return []

    def is_record(self, record: Record) -> bool:
        """Whether this could be a whole line of the agent's, rather than something nested in one."""
        return False

    def by_content(self, path: PurePath, head: Sequence[Record]) -> FileRole | None:
        """Claim a transcript by its first records."""
        return None

    def by_place(self, path: PurePath) -> FileRole | None:
        """Claim a transcript whose records tell nothing, such as an empty one, by where it lies."""
        return None

    @abstractmethod
    def content(self, record: Record) -> Content | None:
        """What a person can read in a record; None for bookkeeping."""

    def view(self, record: Record, number: int) -> Content | None:
        """For an agent whose records hold several things, such as a call and its result. `content` is the first."""
        return self.content(record)

    def may_hold(self, path: PurePath) -> bool:
        """Whether, by its name alone, a file is worth giving to `held`."""
        return False

    def companions(self, path: Path) -> list[Path]:
        """The other files that such a file's sessions are in."""
        return []

    def held(self, path: Path) -> Iterator[Held]:
        """Nothing, if the file is not this agent's. Raises ValueError, with the reason, if it is damaged."""
        return iter(())

    def rebuilt(self, records: Sequence[Record]) -> bytes:
        """A held session as a file that the agent takes, from every version of its rows that was kept."""
        raise NotImplementedError

    def at_database(self, database: Path) -> Self:
        """Return this agent with its variables set to use that one of its databases."""
        return self

    def database_with(self, session_id: str) -> Path | None:
        """Raises ValueError if that cannot be told."""
        return None

    def import_command(self, program: str, export: Path) -> list[str]:
        raise NotImplementedError

    def standing(self, records: Iterable[Record]) -> list[str] | None:
        """The ids of the messages that its model still sees, in order. None if parents and compactions tell."""
        return None

    def edited(self, conversation: list[tuple[Record, Content | None]]) -> list[Content | None]:
        """Return what the model sees of each record, once the records that undo or replace earlier ones are applied."""
        return [content for _, content in conversation]

    def segment(self, place: str) -> str | None:
        """Return the id of the file at this place, if it is one of several that make up a session."""
        return None

    def base(self, first: Record) -> tuple[str, int | None] | None:
        """Return the id of the file that a transcript goes on from, and how many of its bytes it needs."""
        return None

    def kept_from(self, compaction: Record) -> str | None:
        """The id of the first earlier entry that a compaction left in the context."""
        return None

    def place_to_resume(self, place: str) -> str:
        """Return where a transcript has to lie for the agent to find it when it is started without flags."""
        return place

    def place_from(self, place: str, folder: str) -> str:
        """Where a transcript has to lie to be found by the agent when that is started in `folder`."""
        return place

    @abstractmethod
    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        """Where, within its folder, the agent looks for this session's transcript."""

    @abstractmethod
    def resume_arguments(self, session_id: str, transcript: Path, folder: Path) -> list[str]: ...

    def on_the_wire(self, headers: Mapping[str, str]) -> Claim | None:
        """None unless those are the headers of a request of this agent's."""
        return None

    def quotas(self, record: Record, at: int) -> list[Quota]:
        """Those in a line of its transcript, or in what it gives its status line."""
        return []

    def clean_up_days(self) -> int | None:
        """After how long the agent deletes a transcript that is not used. None if it never does, or has none."""
        return None

    def is_side_folder(self, path: str) -> bool:
        """Whether everything in this folder belongs to one session."""
        return False

    def side_folder_of(self, transcript: Path) -> Path | None:
        return None

    def side_file(self, path: PurePath) -> FileRole | None:
        return None

    def side_place(self, transcript_place: str, side: str) -> str:
        return str(PurePath(transcript_place).with_name(side))

    def indexed_title(self, record: Record) -> tuple[str, str] | None:
        """The session id and title in a record of `title_index`."""
        return None

    def before_resume(self, session_id: str, transcript: Path) -> list[str] | None:
        """Arguments for the agent's program, if it has to be run once before it will resume this transcript."""
        return None

    def locate(self, place: str) -> tuple[Path, PurePath]:
        """The agent's own folder for a place, and the path within that folder."""
        folder, _, within = place.partition("/")
        return self.home() / folder, PurePath(within)

    def folder_from(self, variable: str, default: str = "") -> Path:
        chosen = self.environment.get(variable) or default
        if chosen.startswith("~/") and (home := self.environment.get("HOME")):
            chosen = home + chosen[1:]
        return Path(os.path.expanduser(chosen)).absolute()
