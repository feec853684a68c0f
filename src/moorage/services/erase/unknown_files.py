"""Finding the files of stored sessions that no sync has seen: those that were moved or copied, and new subagents'."""

import os
from contextlib import closing, suppress

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.core.errors import InvalidInput
from moorage.core.model import SessionName
from moorage.ingest import erased_lines, identify
from moorage.ingest.discovery import DiscoveredFile, Discovery, journaled_sessions
from moorage.ingest.other_homes import agents_in
from moorage.ingest.project_files import project_files
from moorage.ingest.source_files import OpenFile
from moorage.platform import config
from moorage.store import machines, sources
from moorage.store.database import Database


class _SessionInFile(Struct, gc=False):
    path: str
    session: SessionName
    parent_id: str | None  # set only for a subagent


def find(database: Database, sessions: list[SessionName]) -> list[str]:
    """Return the new and changed files in the agents' folders that belong to those sessions or their subagents."""
    candidates = _unsynced(database, list(AGENTS.values()), project_files(database))
    with suppress(InvalidInput):  # a mistake in the settings must not stop an erasure
        settings = config.load()
        for home in settings.settings.sync.homes:
            candidates += _unsynced(database, agents_in(settings.path(home)), [])
    paths = set()
    seen, wanted = set(sessions), set(sessions)
    while wanted:
        parents = {(name.agent, name.id) for name in wanted}
        found = [
            each for each in candidates if each.session in wanted or (each.session.agent, each.parent_id) in parents
        ]
        paths |= {each.path for each in found}
        wanted = {each.session for each in found} - seen
        seen |= wanted
    return sorted(paths)


def _unsynced(database: Database, agents: list[Agent], more_files: list[str]) -> list[_SessionInFile]:
    """Return the sessions in the new and changed files of one home."""
    discovery = Discovery(database.files(), agents)
    discovery.add_agent_folders()
    for path in more_files:
        discovery.add_file(path)
    with database.read() as transaction:
        known = sources.signatures(transaction, machines.own_name(transaction), [file.path for file in discovery.files])
    identifier = identify.FileIdentifier(agents)
    found: list[_SessionInFile] = []
    for file in discovery.files:
        if known.get(os.fsencode(file.path)) != file.signature:
            # A sync cannot store a file that fails here either, and one odd file must not stop an erasure.
            with suppress(Exception):
                found += _sessions_in(file, identifier, agents)
    return found


def _sessions_in(
    discovered: DiscoveredFile, identifier: identify.FileIdentifier, agents: list[Agent]
) -> list[_SessionInFile]:
    if discovered.is_journaled:
        roles = [session.role for session in journaled_sessions(discovered, agents)]
        return [_SessionInFile(discovered.path, role.session, role.parent_id) for role in roles]
    with closing(OpenFile(discovered.path)) as file:
        role = identify.side_role(file) or identifier.transcript_role(discovered, file)[0]
        if role is None:
            return []
        return [_SessionInFile(discovered.path, role.session, erased_lines.parent_of(role, file.blocks))]
