"""The declaration of an agent: where its history is, how to parse it, and what else Moorage can do with it.

A spec is plain data and cheap to import. Wherever it names code, it can give a "module:name" string, which is
imported on first use.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from moorage.agents.base.capabilities import Cleanup, FileChain, QuotaReports, Resume, SideFiles, Wire
from moorage.agents.base.parser import TranscriptParser
from moorage.agents.base.sources import Source
from moorage.platform.app_folders import home_name


class Home(Struct, frozen=True):
    """An agent's own folder, and the environment variables that move it."""

    default: str | Callable[[Mapping[str, str]], Path]  # a function takes the environment; see platform/app_folders.py
    moved_by: Sequence[str] = ()  # the first of these that is set replaces `default`
    subfolder: str = ""  # appended to the folder in either case

    def path(self, environment: Mapping[str, str]) -> Path:
        folder = next(filter(None, map(environment.get, self.moved_by)), self.default)
        if callable(folder):
            path = Path(folder(environment), self.subfolder)
        elif folder.startswith("~/"):
            path = Path(home_name(environment) + folder[1:], self.subfolder)
        else:
            path = Path(os.path.expanduser(folder), self.subfolder)
        return path if path.root else path.absolute()  # Windows would add a drive to another machine's path


class AgentSpec(Struct, frozen=True, kw_only=True):
    name: str  # also the name of its entry point, or of its module with `_` in place of `-`
    label: str  # what people call it
    home: Home | None  # None for a web service, whose history comes only in a data export
    sources: Sequence[Source]
    parser: str | type[TranscriptParser]
    # Raise this when the parser gets more out of the same bytes. Stores then parse this agent's sessions again.
    parser_version: int = 1
    program: str | None = None  # the command that starts it, if that is not its name
    other_variables: Sequence[str] = ()  # environment variables, besides the home's, that move its history
    former_name: str | None = None  # the agent under whose name an older store may hold this one's sessions

    # Each capability is optional. A command that needs a missing one says so.
    restore: str | type | None = None  # a `Restorer`, for `restore` and `resume`
    resume: Resume | None = None
    # The arguments that start the program with {prompt} as its first prompt. An agent with a `writer` needs none.
    first_prompt: Sequence[str] | None = None
    launcher: str | type | None = None  # a `Launcher`, for runs and `record`
    writer: str | type | None = None  # a `TranscriptWriter`, for `handoff` to this agent and for `repair`
    integration: str | type | None = None  # an `Integration`, for `setup` and the prompt hook
    quota: QuotaReports | None = None
    wire: Wire | None = None
    side_files: str | SideFiles | None = None
    file_chain: FileChain | None = None
    cleanup: Cleanup | None = None
