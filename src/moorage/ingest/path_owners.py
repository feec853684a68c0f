"""Where the agents keep their files, and so whose a file or folder may be, going by its path."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePath

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.capabilities import SideFiles
from moorage.agents.base.sources import JournaledSource, JsonLines, Source
from moorage.platform.folders import Entry
from moorage.platform.paths import with_slashes

SUFFIXES = (".jsonl", ".jsonl.zst")


def default_locations() -> list[Path]:
    """Return each agent's usual place, and those of its other folders that exist."""
    locations = []
    for agent in AGENTS.values():
        paths = agent.databases()[:1] or agent.folders()
        locations += [*paths[:1], *filter(os.path.isdir, paths[1:])]
    return locations


def agent_folders() -> list[Path]:
    return [folder for agent in AGENTS.values() for folder in agent.folders()]


class Owner(Struct, gc=False):
    """A kind of database or document that a file may be."""

    source: JournaledSource
    is_own: bool  # the file is where its agent keeps that kind


def locate_sources(agents: Iterable[Agent] | None = None) -> list[tuple[Source, list[Path]]]:
    return [located for agent in agents or AGENTS.values() for located in agent.located_sources()]


class JournaledSources:
    """The agents' databases and documents, with the paths that they have now."""

    def __init__(self, located: list[tuple[Source, list[Path]]] | None = None) -> None:
        located = located or locate_sources()
        self._located = [(source, paths) for source, paths in located if isinstance(source, JournaledSource)]
        self._transcript_folders = [
            path for source, paths in located if isinstance(source, JsonLines) for path in paths
        ]
        self.databases = {str(path) for source, paths in self._located if not source.is_folder for path in paths}
        self._suffixes = tuple({source.suffix for source, _ in self._located})
        self._path_parts = {source.path_part for source, _ in self._located if source.path_part}

    def owners(self, path: str, *, is_named: bool = False) -> list[Owner]:
        """Return the sources that a file may belong to, going by its path alone.

        A file that the user names needs only the right suffix, unless it lies among an agent's transcripts and is named
        like one. An agent's own database can have any suffix.
        """
        searched = with_slashes(path)
        if not (searched.endswith(self._suffixes) or path in self.databases):
            return []
        if is_named and path.endswith(SUFFIXES):
            is_named = not self._is_among_transcripts(path)
        if path.endswith(SUFFIXES) and not (is_named or any(map(searched.__contains__, self._path_parts))):
            return []
        file, owners = PurePath(path), []
        for source, locations in self._located:
            if source.path_part:
                if searched.endswith(source.suffix) and (is_named or source.path_part in searched):
                    owners.append(Owner(source, is_own=source.path_part in searched))
            elif not source.is_folder and file in locations:
                owners.append(Owner(source, is_own=True))
            elif searched.endswith(source.suffix):
                is_own = any(map(file.is_relative_to, locations))
                if is_own or is_named or source.matches(file):
                    owners.append(Owner(source, is_own))
        return owners

    def _is_among_transcripts(self, path: str) -> bool:
        # The user may name it through a link, or by the real path of a folder that is one.
        if any(map(PurePath(path).is_relative_to, self._transcript_folders)):
            return True
        real_path = PurePath(os.path.realpath(path))
        return any(real_path.is_relative_to(os.path.realpath(folder)) for folder in self._transcript_folders)

    def may_own_json_lines(self, folder: str, entries: list[Entry]) -> bool:
        """Tell whether any file in a folder may have an owner although it is named like a transcript."""
        paths = with_slashes(folder + folder.join([entry.name for entry in entries]))
        return any(part in paths for part in self._path_parts)

    def companions(self, path: str) -> list[Path]:
        """Return the other files whose changes change the sessions in this one."""
        return [companion for owner in self.owners(path) for companion in owner.source.companions(Path(path))]


def is_in_transcript_folder(folder: str) -> bool:
    """Tell whether a folder is within one where an agent keeps its JSON-lines transcripts.

    Other kinds of folder do not count, because an agent that rewrites documents has others that are named alike.
    """
    folders = (path for agent in AGENTS.values() for source in agent.sources(JsonLines) for path in agent.paths(source))
    return any(map(PurePath(folder).is_relative_to, folders))


def is_side_folder(folder: str) -> bool:
    if not any(side_files.is_side_folder(folder) for side_files in side_file_rules()):
        return False
    if any(part in with_slashes(folder) for part in _journaled_path_parts()):
        return False
    return not any(os.path.lexists(f"{folder}/{name}") for name in _session_files())


@cache
def _journaled_path_parts() -> set[str]:
    return {source.path_part for agent in AGENTS.values() for source in agent.journaled_sources if source.path_part}


@cache
def _session_files() -> set[str]:
    return {source.session_file for agent in AGENTS.values() for source in agent.spec.sources if source.session_file}


@cache
def side_file_rules() -> list[SideFiles]:
    return [agent.side_files for agent in AGENTS.values() if agent.side_files]
