"""Syncing the agents of another home folder that this machine can read, such as the one on the other side of WSL."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.sources import SourceSession
from moorage.core import portable_paths
from moorage.core.errors import NotFound
from moorage.core.model import Checkout
from moorage.formats.database_copies import keeping_copies
from moorage.indexes import checkouts
from moorage.ingest import discovery
from moorage.ingest.discovery import DiscoveredFile, Discovery
from moorage.ingest.progress import Progress, Report
from moorage.ingest.source_files import Origin
from moorage.ingest.sync import sync_discovered
from moorage.platform import paths
from moorage.store import machines
from moorage.store.database import Database


def sync_home(database: Database, home: Path, *, reimport: bool = False, progress: Progress | None = None) -> Report:
    """Store what is new in every agent's usual folders within `home`."""
    if not os.path.isdir(home):
        hint = r"Name a home folder, such as \\wsl.localhost\Ubuntu\home\NAME or /mnt/c/Users/NAME."
        raise NotFound(f"there is no folder {home}", hint=hint)
    origin = _OtherHome(machines.register(database), Path(os.path.abspath(home)))
    found = Discovery(database.files(), origin.agents())
    found.add_agent_folders()
    with keeping_copies():
        return sync_discovered(database, found, progress, reimport=reimport, origin=origin)


def agents_in(home: Path) -> list[Agent]:
    environment = {"HOME": str(home), "USERPROFILE": str(home), "OSTYPE": _system_of(home)}
    return [agent.with_environment(environment) for agent in AGENTS.values()]


class _OtherHome(Origin):
    """Its files count as this machine's, since they are read, and read again before an erasure, by a local path."""

    def __init__(self, machine: str, home: Path) -> None:
        super().__init__(machine)
        self._home = home
        self._agents = agents_in(home)

    def agents(self) -> Iterable[Agent]:
        return self._agents

    def journaled_sessions(self, discovered: DiscoveredFile) -> Iterator[SourceSession]:
        return discovery.journaled_sessions(discovered, self._agents)

    def checkout_of(self, folder: str) -> Checkout:
        """Look for the repository under the name that its folder has on this side of WSL."""
        spellings = [portable_paths.as_seen_from_wsl(folder), portable_paths.as_seen_from_windows(folder)]
        if self._home.drive.lower().startswith(r"\\wsl"):
            spellings.append(self._home.drive + folder)
        present = (spelling for spelling in spellings if paths.is_local(spelling) and os.path.isdir(spelling))
        return checkouts.of_folder(next(present, folder))


def _system_of(home: Path) -> str:
    if os.path.isdir(home / "AppData"):
        return "windows"
    return "darwin" if os.path.isdir(home / "Library/Application Support") else "linux"
