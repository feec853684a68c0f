"""Identifying the agent and session of a file. Its folder decides first, and then its content."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import cache, cached_property
from pathlib import PurePath

from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.parser import FileRole
from moorage.agents.base.prompt_log import PromptLog
from moorage.agents.base.sources import JsonLines, Source, TitleIndex
from moorage.formats.json_lines import Position, Splitter
from moorage.formats.values import Record
from moorage.ingest.discovery import DiscoveredFile, journaled_sessions
from moorage.ingest.path_owners import is_side_folder, side_file_rules
from moorage.ingest.source_files import OpenFile, Unreadable
from moorage.platform.paths import with_slashes

_MAX_HEAD_RECORDS = 64
# Enough to get past the bookkeeping that a file can start with. The head is parsed twice, so it should be short.
_ENOUGH_RECORDS, _ENOUGH_BYTES = 8, 16_000
_MAX_HEAD_BYTES = 160 * 2**20  # room for a first line of the greatest length


class FileHead:
    """The first records of a file that one of these agents is expected to have written."""

    def __init__(self, file: OpenFile, agents: Sequence[Agent]) -> None:
        self.records: list[Record] = []
        self.damaged = False
        self._agents = agents
        splitter = Splitter(Position(), self._is_record, self._note_damage)
        bytes_read = 0
        for block in file.blocks():
            bytes_read += len(block)
            for _, start, _, record in splitter.feed(block):
                self.records.append(record)
                is_enough = start > _ENOUGH_BYTES and len(self.records) >= _ENOUGH_RECORDS and self._is_record(record)
                if is_enough or len(self.records) >= _MAX_HEAD_RECORDS:
                    return
            if bytes_read > _MAX_HEAD_BYTES or any(map(self._is_record, self.records)):
                return
        self.records += (record for *_, record in splitter.finish())

    def _is_record(self, record: Record) -> bool:
        return any(agent.parser.is_record(record) for agent in self._agents)

    def _note_damage(self, line: int, data: bytes, reason: str) -> None:
        self.damaged = True
        if not self.records:
            self.records.append({})  # a placeholder for the damaged first record, which may have been the header


class FileIdentifier:
    """Identifies the files of one machine, given the agents with their folders on that machine."""

    def __init__(self, agents: Iterable[Agent]) -> None:
        self._folders = [
            (f"{folder.as_posix()}/", agent)
            for agent in agents
            for source in agent.sources(JsonLines)
            for folder in agent.paths(source)
        ]
        self._folders.sort(key=lambda pair: len(pair[0]), reverse=True)  # one agent's folder can be within another's

    @cached_property
    def _real_folders(self) -> list[tuple[str, Agent]]:
        return [(f"{with_slashes(os.path.realpath(folder))}/", agent) for folder, agent in self._folders]

    def _owners(self, path: str) -> list[Agent]:
        """Return the agents in whose folders a file lies, also if the path or a folder goes through a link."""
        slashed = with_slashes(path)
        owners = [agent for folder, agent in self._folders if slashed.startswith(folder)]
        owners = owners or _agents_by_path_part(slashed)
        if owners:
            return owners
        real_path = with_slashes(os.path.realpath(path))
        return [agent for folder, agent in self._real_folders if real_path.startswith(folder)]

    def transcript_role(self, discovered: DiscoveredFile, file: OpenFile) -> tuple[FileRole | None, FileHead]:
        if owners := self._owners(discovered.path):
            head = FileHead(file, owners)
            if role := _role_among(owners, file.path, head):
                return role, head
        agents = [agent for agent in AGENTS.values() if agent.sources(JsonLines)]
        head = FileHead(file, agents)
        return _role_among(agents, file.path, head), head

    def why_unreadable(self, discovered: DiscoveredFile) -> str | None:
        """Look at a file as a sync would, but store nothing."""
        try:
            if discovered.is_journaled:
                next(journaled_sessions(discovered), None)
                return None
            with closing(OpenFile(discovered.path)) as file:
                if side_role(file) or title_index(file) or prompt_log(file):
                    return None
                role, head = self.transcript_role(discovered, file)
                return None if role else fault_of_unknown(discovered, file, head)
        except FileNotFoundError:
            return None
        except OSError as error:
            return f"cannot be read ({error.strerror})"
        except (Unreadable, ValueError, RecursionError) as error:
            return str(error)


def side_role(file: OpenFile) -> FileRole | None:
    """Return the role of a file in a session's side folder, or None for any other file."""
    role = next(filter(None, (side_files.identify(file.path) for side_files in side_file_rules())), None)
    if role is None or not any(is_side_folder(str(folder)) for folder in file.path.parents):
        return None
    for agent in _agents_by_path_part(file.path.as_posix()):  # it writes another agent's format in a folder of its own
        role = replace(role, session=replace(role.session, agent=agent.name))
    return role


def _agents_by_path_part(path: str) -> list[Agent]:
    return [agent for part, agent in _path_parts() if part in path]


@cache
def _path_parts() -> list[tuple[str, Agent]]:
    sources = ((source, agent) for agent in AGENTS.values() for source in agent.sources(JsonLines))
    return [(source.path_part, agent) for source, agent in sources if source.path_part]


def title_index(file: OpenFile) -> tuple[Agent, TitleIndex] | None:
    for agent, source in _sources_by_file_name().get(file.path.name, ()):
        if isinstance(source, TitleIndex):
            return agent, source
    return None


def prompt_log(file: OpenFile) -> tuple[Agent, PromptLog] | None:
    for agent, log in _sources_by_file_name().get(file.path.name, ()):
        # Other agents have a file of the same name. One that is in its agent's home is never a transcript.
        if isinstance(log, PromptLog) and (
            file.path in agent.paths(log) or f'"{log.marker}"'.encode() in next(file.blocks(), b"")
        ):
            return agent, log
    return None


@cache
def _sources_by_file_name() -> dict[object, list[tuple[Agent, Source]]]:
    sources: dict[object, list[tuple[Agent, Source]]] = {}
    for agent in AGENTS.values():
        for source in agent.spec.sources:
            sources.setdefault(source.location, []).append((agent, source))
    return sources


def fault_of_unknown(discovered: DiscoveredFile, file: OpenFile, head: FileHead) -> str | None:
    """Return the problem to report for a file of no known agent, or None if it is merely another program's."""
    is_in_a_chats_folder = "chats" in file.path.parts[-3:-1]
    if file.fault or head.damaged or ((discovered.expected or is_in_a_chats_folder) and any(head.records)):
        return file.fault or "not a transcript of a known agent (see `moorage agents`); not kept"
    return None


def _role_among(agents: Sequence[Agent], path: PurePath, head: FileHead) -> FileRole | None:
    for agent in agents:
        if role := agent.parser.identify(agent.name, path, head.records):
            return role
    for agent in agents:
        if role := agent.parser.identify_by_path(agent.name, path):
            return role
    return None
