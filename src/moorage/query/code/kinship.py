"""The evidence for whether a project of the store is a clone of a repository on this machine."""

import os
import posixpath
from collections import defaultdict
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from typing import Protocol

from moorage.core.model import Checkout, Filters
from moorage.formats import line_hashes
from moorage.formats.line_hashes import ADDED
from moorage.formats.tool_facts import base_name
from moorage.indexes import checkouts
from moorage.platform import git_history
from moorage.query.code.paths import full_path
from moorage.store import sessions, tool_queries
from moorage.store.database import Transaction
from moorage.store.projects import Place, places
from moorage.store.sessions import SessionRow

_COMMITS_TRIED = 50  # of each project
_SHARED_COMMITS_TRIED = 1_000
_PATHS_TRIED = 200
_ENOUGH_PATHS = 4  # to say that a project has other files than this repository
_EDITS_TRIED = 100
_LONGEST_FILE = 500_000  # characters
_LINES_THAT_SUFFICE = 10


class Kinship(IntEnum):
    OTHER = 0  # it is proven to be another repository
    UNKNOWN = 1
    CLONE = 2


class LocalRepository(Protocol):
    """What the evidence needs to know of the repository here."""

    transaction: Transaction
    top: str
    checkout: Checkout
    own_machine: str

    @property
    def files(self) -> set[str]: ...

    def relative_path(self, session: SessionRow, path: str) -> str | None: ...


class CloneEvidence:
    def __init__(self, repository: LocalRepository) -> None:
        self._repository = repository
        self._transaction = repository.transaction
        self._hashes: dict[str, set[int]] = {}

    def judge(self, project: str) -> Kinship:
        found = self.places.get(project, [])
        remotes = {remote for place in found if (remote := place.remote or place.likely_remote)}
        own_remote = self._repository.checkout.remote
        if own_remote and remotes and _name(own_remote) not in map(_name, remotes):
            # If they share commits, one was renamed, or began as a copy of the other.
            return Kinship.UNKNOWN if project in self._projects_with_commits_here else Kinship.OTHER
        if project in self._projects_with_commits_here:
            return Kinship.CLONE
        folders = (
            {place.checkout for place in found if place.machine == self._repository.own_machine} if found else {project}
        )
        if present := [folder for folder in folders if os.path.lexists(f"{folder}/.git")]:
            return max(map(self._judge_folder, present))
        if own_remote and remotes:
            return Kinship.UNKNOWN  # the same name under another owner, which may be a fork
        names = {_name(name) for name in (*remotes, *(place.checkout for place in found))}
        used = self._files_used(project)
        tracked = sum(map(self._has_file_ending_with, used))
        if 2 * tracked >= len(used) > 0 and (not names.isdisjoint(self._names) or self._wrote_lines_here(project)):
            return Kinship.CLONE
        return Kinship.OTHER if len(used) >= _ENOUGH_PATHS and 4 * tracked <= len(used) else Kinship.UNKNOWN

    def _judge_folder(self, folder: str) -> Kinship:
        """Judge another repository on this machine."""
        if not checkouts.local_origins(folder).isdisjoint(checkouts.local_origins(self._repository.checkout.folder)):
            return Kinship.CLONE
        theirs = git_history.recent_commit_ids(folder, _SHARED_COMMITS_TRIED)
        return Kinship.UNKNOWN if git_history.existing_commits(self._repository.top, theirs) else Kinship.OTHER

    def _has_file_ending_with(self, ending: str) -> bool:
        return any(f"/{path}".endswith(f"/{ending}") for path in self._files_by_name.get(_name(ending), ()))

    def _files_used(self, project: str) -> set[str]:
        """Return some of the files that a project's sessions used, relative to the sessions' own folders."""
        used = set()
        for file in tool_queries.paths_in_project(self._transaction, project, _PATHS_TRIED):
            folder = full_path(file.cwd, ".") if file.cwd else ""
            full = full_path(folder, file.path)
            if full.startswith(f"{folder}/") and "." in posixpath.basename(full):
                used.add(full[len(folder) + 1 :])
        return used

    def _wrote_lines_here(self, project: str) -> bool:
        """Tell whether this repository has much of what a project's sessions added to existing files.

        Whole files do not count, because agents write the same settings and licences for many projects.
        """
        calls = tool_queries.replacements_in_project(self._transaction, project, _EDITS_TRIED)
        session_rows = sessions.by_keys(self._transaction, list({call.session for call in calls}))
        found = 0
        for call in calls:
            path = self._repository.relative_path(session_rows[call.session], call.path)
            added = {line - ADDED for line in line_hashes.unpack(call.lines) if line & ADDED and line > ADDED}
            if path and path in self._repository.files and 5 * len(added & self._lines_of(path)) >= 4 * len(added):
                found += len(added)
            if found >= _LINES_THAT_SUFFICE:
                return True
        return False

    def _lines_of(self, path: str) -> set[int]:
        full = os.path.join(self._repository.top, path)
        if path not in self._hashes and os.path.isfile(full):
            with suppress(OSError), open(full, encoding="utf-8", errors="replace") as file:
                self._hashes[path] = set(line_hashes.of_text(file.read(_LONGEST_FILE)))
        return self._hashes.get(path, set())

    @cached_property
    def _names(self) -> set[str]:
        """Return what this repository's folder and remote are called, here and in the clones that commits prove."""
        proven = [place for project in self._projects_with_commits_here for place in self.places.get(project, ())]
        names = [self._repository.checkout.remote, *checkouts.local_origins(self._repository.checkout.folder)]
        names += [name for place in proven for name in (place.checkout, place.remote or place.likely_remote)]
        return {_name(name) for name in names if name}

    @cached_property
    def _projects_with_commits_here(self) -> set[str]:
        """Return the projects in which git printed the id of a new commit that this repository has."""
        calls = [call for call in tool_queries.git_calls(self._transaction, Filters()) if call.printed]
        session_rows = sessions.by_keys(self._transaction, list({call.session for call in calls}))
        printed = defaultdict[str, list[str]](list)
        for call in calls:
            if project := session_rows[call.session].project:
                printed[project] += [commit.short_id for commit in call.commits]
        tried = {project: commits[-_COMMITS_TRIED:] for project, commits in printed.items()}
        existing = git_history.existing_commits(
            self._repository.top, list({name for each in tried.values() for name in each})
        )
        # A few among many may have been made outside their sessions' own folders.
        return {
            project
            for project, commits in tried.items()
            if 5 * sum(name in existing for name in commits) >= len(commits) > 0
        }

    @cached_property
    def places(self) -> dict[str, list[Place]]:
        by_project = defaultdict[str, list[Place]](list)
        for count in places(self._transaction):
            if count.project:
                by_project[count.project].append(count.place)
        return dict(by_project)

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        by_name = defaultdict[str, list[str]](list)
        for path in self._repository.files:
            by_name[_name(path)].append(path)
        return by_name


def _name(folder_or_remote: str) -> str:
    return base_name(folder_or_remote).casefold()
