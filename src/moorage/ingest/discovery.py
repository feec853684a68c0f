"""Finding the files to read, without opening any."""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter
from pathlib import Path, PurePath

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.sources import JsonLines, Source, SourceSession, TitleIndex
from moorage.core.errors import NotFound
from moorage.core.model import Problem
from moorage.formats.values import digest
from moorage.ingest.path_owners import (
    SUFFIXES,
    JournaledSources,
    is_in_transcript_folder,
    is_side_folder,
    locate_sources,
    side_file_rules,
)
from moorage.platform import descriptors
from moorage.platform.files import TEMPORARY_PREFIX
from moorage.platform.folders import Entry, list_folder

FILE_WEIGHT = 4096  # to open and identify a file takes as long as to parse this many bytes
# Matches a file that is named like an agent's session, but has a suffix that no parser accepts.
_LOOKS_LIKE_HISTORY = (
    r"(?:(?:rollout|session)-[\w-]+|(?:[\w-]+_)?[0-9a-f]{8}-[0-9a-f-]{27})\.(?:json|ndjson|db|sqlite3?|pb|cbor|msgpack)"
    r"|.+\.jsonl?\.(?:gz|br|xz|bz2|lz4|zstd|enc)"
)
# In a transcript folder, any of these is history.
_DATA_FILE = r".+\.(?:ndjson|db|sqlite3?|pb|cbor|msgpack)"
_NEVER_HISTORY = (".git", "node_modules")


class DiscoveredFile(Struct, gc=False):
    """A file that discovery found."""

    path: str
    signature: str
    size: int
    modified: float  # in seconds
    # True if the user named it or it is in a transcript folder, so that not being a transcript is a problem.
    expected: bool
    is_journaled: bool = False  # it may be a database or a document. Its signature then covers its companions
    is_named: bool = False

    @property
    def weight(self) -> int:
        """How much work the file is to import, in bytes."""
        return self.size + FILE_WEIGHT


def signature(status: os.stat_result) -> str:
    """Return a string that changes whenever the file does."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {descriptors.changed_at(status)}"


def file_problem(path: str, reason: str) -> dict[int, Problem]:
    return {digest(f"{path} {reason}"): Problem(path, None, reason)}


class Discovery:
    """Collects files in a fixed order on any file system: by name, with a folder's files before its subfolders."""

    def __init__(self, forbidden: Iterable[Path], agents: Iterable[Agent] | None = None) -> None:
        """`agents` have their folders in another home than this user's, if they are given."""
        self.files: list[DiscoveredFile] = []
        self.problems: dict[int, Problem] = {}
        self.has_links = False  # a folder has a symbolic link, or a transcript has a second name
        # Each file or folder is visited once, however many links lead to it.
        self._visited: set[tuple[int, int | str]] = set()
        self._located = locate_sources(agents)
        self._journaled = JournaledSources(self._located)
        json_lines = [source for source, _ in self._located if isinstance(source, JsonLines)]
        self._skipped_suffixes = tuple(suffix for source in json_lines for suffix in source.skipped_suffixes)
        self._named: set[str] = set()
        self._has_named_file = False
        self._forbidden: set[tuple[int, int]] = set()
        for path in forbidden:
            with suppress(OSError):
                status = path.stat()
                self._forbidden.add((status.st_dev, status.st_ino))
        self._visited |= self._forbidden

    def add_agent_folders(self, synced: Collection[str] = ()) -> None:
        """Add everything in the agents' own places, but for the transcripts in the `synced` folders."""
        for name, reason in AGENTS.failures().items():
            self.problems |= file_problem(f"the plugin for {name}", f"cannot be loaded ({reason}); not kept")
        for source, locations in self._located:
            for location in locations:
                if (isinstance(source, JsonLines) and str(location) in synced) or not os.path.lexists(location):
                    continue
                for path in source.starting_points(location):
                    self._add(str(path), expected=not _has_other_files(source))

    def add_paths(self, paths: Sequence[Path]) -> None:
        if missing := [path for path in paths if not os.path.lexists(path)]:
            raise NotFound(
                f"there is no file or folder {missing[0]}",
                hint="Check the path, or give none to sync the agents' own folders.",
            )
        for path in (Path(os.path.abspath(path)) for path in paths):
            is_folder = os.path.isdir(path)
            self._named.add(str(path))
            self._has_named_file |= not is_folder
            self._add(str(path), expected=not is_folder)
            if is_folder:
                continue
            for side_files in side_file_rules():
                if side_folder := side_files.folder_of(Path(os.path.realpath(path))):
                    self._add(str(side_folder), expected=True)

    def add_file(self, path: str) -> None:
        """Add one file, without its side files."""
        self._visit(path, True, any(map(is_side_folder, map(str, PurePath(path).parents))), [])

    def add_title_indexes(self, paths: Sequence[Path]) -> None:
        """Add the title indexes of the agents whose homes contain these paths."""
        for agent in AGENTS.values():
            if agent.sources(TitleIndex) and any(agent.has_in_home(path.absolute()) for path in paths):
                for index in agent.title_indexes():
                    self._add(str(index), expected=True)

    def add_changed(self, paths: Iterable[str]) -> None:
        """Add changed files and folders within the agents' folders. Some of them may no longer exist."""
        shared = tuple(str(path) for source, paths in self._located if _has_other_files(source) for path in paths)
        # A database in a watched folder changes through its write-ahead log.
        for path in sorted({path.removesuffix("-wal") for path in paths}):
            folders = map(str, PurePath(path).parents)
            if os.path.basename(path).startswith(TEMPORARY_PREFIX):
                continue
            if side := next((folder for folder in folders if is_side_folder(folder)), None):
                self._add(side, expected=True)
            elif path.endswith(SUFFIXES) or os.path.isdir(path) or self._journaled.owners(path):
                self.has_links |= os.path.islink(path)
                self._add(path, expected=not path.startswith(shared))

    def _add(self, path: str, *, expected: bool) -> None:
        folders: list[tuple[str, bool]] = []
        self._visit(path, expected, False, folders)
        while folders:
            folder, is_side = folders.pop()
            is_side = is_side or is_side_folder(folder)
            inner: list[tuple[str, bool]] = []
            prefix = os.path.join(folder, "")
            with self._listing(folder) as entries:
                if not (is_side or self._has_named_file or self._journaled.may_own_json_lines(prefix, entries)):
                    entries = self._add_plain_transcripts(prefix, entries, expected)
                for entry in entries:
                    name = entry.name
                    if name.startswith(TEMPORARY_PREFIX):
                        continue
                    if name.endswith(SUFFIXES) or (not is_side and self._is_journaled(prefix + name, expected)):
                        self._visit(prefix + name, expected, is_side, inner, entry)
                    elif is_side and entry.is_symlink():
                        # Everything in a side folder is stored, so a link there could pull in any of the user's files.
                        self.problems |= file_problem(
                            prefix + name, "a link among a session's side files; not followed"
                        )
                    elif is_side or (name not in _NEVER_HISTORY and _may_be_folder(entry, prefix + name, expected)):
                        self._visit(prefix + name, expected, is_side, inner, entry)
                    elif _looks_like_history(name, expected) and is_in_transcript_folder(folder):
                        self.problems |= file_problem(prefix + name, "history in a form that Moorage cannot read")
            folders += reversed(inner)

    def _add_plain_transcripts(self, folder: str, entries: list[Entry], expected: bool) -> list[Entry]:
        """Add the ordinary transcripts, as `_visit` would, and return the other entries.

        Nearly all files are of this kind, and every command looks at them all, so this loop does as little as it can.
        """
        others, files, visited, skipped_suffixes = [], self.files, self._visited, self._skipped_suffixes
        for entry in entries:
            name = entry.name
            if name.endswith(".jsonl") and name[0] != "." and not name.endswith(skipped_suffixes):
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    others.append(entry)
                    continue
                identity = status.st_dev, status.st_ino or folder + name
                if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and identity not in visited:
                    visited.add(identity)
                    files.append(
                        DiscoveredFile(folder + name, signature(status), status.st_size, status.st_mtime, expected)
                    )
                    continue
            others.append(entry)
        return others

    def _is_journaled(self, path: str, expected: bool) -> bool:
        """Tell whether a file may be a database or a document. One among an agent's transcripts is no other's."""
        owners = self._journaled.owners(path)
        if not owners or any(owner.is_own for owner in owners):
            return bool(owners)
        return not (expected and re.fullmatch(_DATA_FILE, path) and is_in_transcript_folder(os.path.dirname(path)))

    def _visit(
        self,
        path: str,
        expected: bool,
        is_side: bool,
        folders: list[tuple[str, bool]],
        entry: Entry | None = None,
    ) -> None:
        if not is_side and path.endswith(self._skipped_suffixes):
            return
        try:
            status = entry.stat() if entry else os.stat(path)
        except OSError as error:
            if os.path.islink(path):
                self.has_links = True
                self.problems |= file_problem(path, f"a link that leads nowhere ({error.strerror})")
            elif not isinstance(error, FileNotFoundError):
                self.problems |= file_problem(path, f"cannot be read ({error.strerror})")
            return
        self.has_links |= entry is not None and entry.is_symlink()
        identity = status.st_dev, status.st_ino or path  # some drives on Windows give no file a number
        is_file = stat.S_ISREG(status.st_mode)
        self.has_links |= is_file and status.st_nlink > 1 and path.endswith(SUFFIXES)
        # Two sessions' side files can be hard links to one file, and each session needs its own.
        if identity in self._visited and (
            identity in self._forbidden or not (is_side and is_file) or path.endswith(SUFFIXES)
        ):
            return
        self._visited.add(identity)
        if is_file:
            file = DiscoveredFile(path, signature(status), status.st_size, status.st_mtime, expected)
            file.is_named = path in self._named
            if not is_side and self._journaled.owners(path, is_named=file.is_named or not path.endswith(SUFFIXES)):
                file.is_journaled = True
                for companion in self._journaled.companions(path):
                    with suppress(OSError):
                        status = os.stat(companion)
                        # Without its ctime, which merely reading a database can change.
                        file.signature += f" {status.st_ino} {status.st_size} {status.st_mtime_ns}"
                        file.modified = max(file.modified, status.st_mtime)
            self.files.append(file)
        elif stat.S_ISDIR(status.st_mode):
            folders.append((path, is_side))
        else:
            self.problems |= file_problem(path, "not a regular file")

    @contextmanager
    def _listing(self, folder: str) -> Iterator[list[Entry]]:
        with ExitStack() as stack:
            entries = []
            try:
                entries = sorted(list_folder(stack, folder), key=attrgetter("name"))
            except FileNotFoundError:
                pass
            except OSError as error:
                self.problems |= file_problem(folder, f"cannot be listed ({error.strerror})")
            yield entries


def journaled_sessions(file: DiscoveredFile, agents: Iterable[Agent] | None = None) -> Iterator[SourceSession]:
    """Yield the sessions in a database or a document. Raise ValueError if it is damaged."""
    for owner in JournaledSources(locate_sources(agents)).owners(file.path, is_named=file.is_named):
        yield from owner.source.sessions(Path(file.path), is_own=owner.is_own)


def _has_other_files(source: Source) -> bool:
    return source.has_other_files if isinstance(source, JsonLines) else source.is_folder


def _looks_like_history(name: str, is_among_transcripts: bool) -> bool:
    return bool(re.fullmatch(_LOOKS_LIKE_HISTORY, name) or (is_among_transcripts and re.fullmatch(_DATA_FILE, name)))


def _may_be_folder(entry: Entry, path: str, expected: bool) -> bool:
    """Tell whether this is a folder, or a broken link that may have pointed to one."""
    if entry.is_symlink():
        return os.path.isdir(path) or (expected and not os.path.exists(path))
    return entry.is_dir()
