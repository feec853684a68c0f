"""The `Agent` class, which combines a spec with the environment that says where the agent's folders are."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from moorage.agents.base.capabilities import SideFiles
from moorage.agents.base.lazy import load
from moorage.agents.base.parser import TranscriptParser
from moorage.agents.base.sources import JournaledSource, Source, SqliteRows, TitleIndex
from moorage.agents.base.spec import AgentSpec
from moorage.core.errors import NotFound

_Source = TypeVar("_Source", bound=Source)


class Agent:
    """An agent as it is set up on one machine."""

    def __init__(self, spec: AgentSpec, environment: Mapping[str, str] = os.environ) -> None:
        self.spec = spec
        self.environment = environment
        self.name = spec.name
        self.label = spec.label
        self.program = spec.program or spec.name
        self.has_database = bool(self.sources(SqliteRows))
        self.journaled_sources = [source for source in spec.sources if isinstance(source, JournaledSource)]

    def with_environment(self, environment: Mapping[str, str]) -> "Agent":
        """Return a copy of this agent whose folders come from another environment."""
        return Agent(self.spec, environment)

    @cached_property
    def parser(self) -> type[TranscriptParser]:
        return load(self.spec.parser)

    @property
    def side_files(self) -> SideFiles | None:
        return load(self.spec.side_files)

    def variables(self) -> list[str]:
        """Return the names of the environment variables that say where the agent's history is."""
        return [*(self.spec.home.moved_by if self.spec.home else ()), *self.spec.other_variables]

    def home(self) -> Path:
        if self.spec.home is None:
            raise NotFound(f"{self.label} has no folder on this machine", hint="Sync its data export instead.")
        return self.spec.home.path(self.environment)

    def has_in_home(self, path: Path) -> bool:
        """Tell whether a path is within the agent's home, which may be reached through a link."""
        homes = (self.home(), Path(os.path.realpath(self.home()))) if self.spec.home else ()
        return any(map(path.is_relative_to, homes))

    def sources(self, kind: type[_Source]) -> list[_Source]:
        return [source for source in self.spec.sources if isinstance(source, kind)]

    def paths(self, source: Source) -> list[Path]:
        """Return the files or folders of one source. They need not exist."""
        return self._paths(source, self.home()) if source.location else []

    def located_sources(self) -> list[tuple[Source, list[Path]]]:
        """Return every source with its paths. Each command asks every agent for this, so it has to be quick."""
        if self.spec.home is None:
            return [(source, []) for source in self.spec.sources]
        home = self.home()
        return [(source, self._paths(source, home)) for source in self.spec.sources]

    def _paths(self, source: Source, home: Path) -> list[Path]:
        if isinstance(source.location, str):
            return [home / source.location]
        return source.location(home, self.environment) if source.location else []

    def folders(self) -> list[Path]:
        """Return the folders that a sync searches for transcripts."""
        return [path for source in self.spec.sources if source.is_folder for path in self.paths(source)]

    def databases(self) -> list[Path]:
        return [path for source in self.sources(SqliteRows) for path in self.paths(source)]

    def title_indexes(self) -> list[Path]:
        return [path for source in self.sources(TitleIndex) for path in self.paths(source)]
