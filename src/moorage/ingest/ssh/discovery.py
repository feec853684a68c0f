"""Listing the files of another machine's agents."""

import os
import posixpath
import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.sources import JsonLines, SqliteRows
from moorage.core.model import Problem
from moorage.ingest import discovery
from moorage.ingest.discovery import DiscoveredFile
from moorage.ingest.path_owners import SUFFIXES, is_side_folder
from moorage.ingest.source_files import regular_status
from moorage.ingest.ssh.shell import Shell, Unreachable
from moorage.platform.files import TEMPORARY_PREFIX
from moorage.platform.paths import with_slashes

# GNU and BusyBox take the first form, and the BSDs and macOS the second. Times are in whole seconds.
_LIST = """if stat -c %i / >/dev/null; then set -- -c '%i %s %Y %Z %n'; else set -- -f '%i %z %m %c %N'; fi
date +%s && stat "$@" / &&
for root in {roots}; do
  if [ -e "$root" ]; then
    find -H "$root" -type f -exec stat -L "$@" {{}} + 2>&1
    find -L "$root" -type f -name '*.jsonl*' -exec stat -L "$@" {{}} +
  else printf 'absent %s\\n' "$root"; fi
done
for log in {logs}; do [ ! -f "$log" ] || stat -L "$@" "$log"; done
for home in {homes}; do
  [ ! -d "$home" ] || find -H "$home" -maxdepth 4 -type f '(' {database_names} ')' -exec stat -L "$@" {{}} +
done"""
_LINE = re.compile(rb"(\d{1,20}) (\d{1,18}) (\d{1,12}) (\d{1,12}) (/.*)")


class Listing:
    """The history files on another machine, with the status of each."""

    def __init__(self, shell: Shell, host: str, paths: Sequence[str]) -> None:
        shell.ask(":")  # discards whatever a login script prints
        environment = _environment(shell)
        self.agents = [agent.with_environment(environment) for agent in AGENTS.values()]
        roots = _roots(self.agents, environment["HOME"], paths)
        self._databases = [
            (source, agent.paths(source), agent.home()) for agent in self.agents for source in agent.sources(SqliteRows)
        ]
        self._folders = [
            (f"{_remote(folder)}/", source)
            for agent in self.agents
            for source in agent.sources(JsonLines)
            for folder in agent.paths(source)
        ]
        now, *lines = shell.ask(self._script(roots, is_named=bool(paths))).split(b"\n")
        if not (now.isdigit() and lines and _LINE.fullmatch(lines[0])):
            raise Unreachable("it lacks a `date` or a `stat` that can be used")
        self.statuses: dict[str, os.stat_result] = {}
        self.problems: dict[int, Problem] = {}
        self.now = int(now)
        for line in filter(None, lines[1:]):
            match = _LINE.fullmatch(line)
            if not match:
                if paths or not line.startswith(b"absent "):
                    self.problems |= discovery.file_problem(host, os.fsdecode(line))
                continue
            path = os.fsdecode(match[5])
            is_database = self.database_sources(path.removesuffix("-wal"))
            if is_database or (_is_history(path) and self._is_wanted(path)) or path in roots:
                inode, size, modified, changed = map(int, match.groups()[:4])
                self.statuses[path] = regular_status(inode, size, modified * 10**9, changed * 10**9)
        shared = tuple(f"{_remote(folder)}/" for folder in _transcript_folders(self.agents, with_other_files=True))
        self.files, databases = [], []
        for path, status in sorted(self.statuses.items(), key=lambda item: posixpath.split(item[0])):
            is_expected = path in roots or not (paths or path.startswith(shared))
            file = DiscoveredFile(path, discovery.signature(status), status.st_size, status.st_mtime, is_expected)
            if self.database_sources(path):
                databases.append(self._as_database(file))
            elif not self.database_sources(path.removesuffix("-wal")):
                self.files.append(file)
        self.files += databases

    def database_sources(self, path: str) -> list[tuple[SqliteRows, bool]]:
        """Return the kinds of database that a file may be, and for each whether it is in its agent's own place."""
        if path.endswith(SUFFIXES):
            return []
        file = Path(path)
        return [
            (source, file in usual or file.is_relative_to(home))
            for source, usual, home in self._databases
            if file in usual or (path.endswith(source.suffix) and source.matches(file))
        ]

    def _is_wanted(self, path: str) -> bool:
        """Tell whether a sync on that machine would open a file. Some agents have logs that look like transcripts."""
        for folder, source in self._folders:
            if path.endswith(tuple(source.skipped_suffixes)):
                return False
            if source.patterns and path.startswith(folder):
                parts = path.removeprefix(folder).split("/")
                patterns = (pattern.split("/") for pattern in source.patterns)
                return any(len(one) <= len(parts) and all(map(fnmatchcase, parts, one)) for one in patterns)
        return True

    def _script(self, roots: list[str], *, is_named: bool) -> str:
        logs = [f"{root}-wal" for root in roots if self.database_sources(root)]
        # A reader finds further databases, such as those of profiles, by looking at folders that are not here.
        homes = [] if is_named else sorted({_remote(home) for _, _, home in self._databases})
        names = sorted({f"*{source.suffix}{log}" for source, _, _ in self._databases for log in ("", "-wal")})
        return _LIST.format(
            roots=shlex.join(roots),
            homes=shlex.join(homes),
            database_names=" -o ".join(f"-name {shlex.quote(name)}" for name in names),
            logs=shlex.join(logs),
        )

    def _as_database(self, file: DiscoveredFile) -> DiscoveredFile:
        file.is_journaled = True
        if log := self.statuses.get(f"{file.path}-wal"):
            file.signature += f" {log.st_ino} {log.st_size} {log.st_mtime_ns}"
            file.modified = max(file.modified, log.st_mtime)
        if file.modified >= self.now - 1:  # another write in the same second would not show
            file.signature += " recent"
        return file


def _environment(shell: Shell) -> dict[str, str]:
    names = ["HOME", *(name for agent in AGENTS.values() for name in agent.variables())]
    values = shell.ask("printf '%s\\0' " + " ".join(f'"${name}"' for name in names)).split(b"\0")
    environment = dict(zip(names, map(os.fsdecode, values), strict=False))
    environment["OSTYPE"] = os.fsdecode(shell.ask("uname")).strip()  # which decides where some agents' folders are
    if not environment.get("HOME", "").startswith("/"):
        raise Unreachable("its shell has no HOME")
    return environment


def _roots(agents: list[Agent], home: str, paths: Sequence[str]) -> list[str]:
    if paths:
        relative = ("" if path == "~" else path.removeprefix("~/") for path in map(with_slashes, paths))
        return [posixpath.normpath(posixpath.join(home, path)) for path in relative]
    files = [path for agent in agents for path in (*agent.title_indexes(), *agent.databases())]
    folders = [
        *_transcript_folders(agents, with_other_files=False),
        *_transcript_folders(agents, with_other_files=True),
    ]
    return list(dict.fromkeys(map(_remote, (*folders, *files))))


def _transcript_folders(agents: list[Agent], *, with_other_files: bool) -> list[Path]:
    sources = ((agent, source) for agent in agents for source in agent.sources(JsonLines))
    return [
        path for agent, source in sources if source.has_other_files == with_other_files for path in agent.paths(source)
    ]


def _is_history(path: str) -> bool:
    pure = PurePath(path)
    if pure.name.startswith(TEMPORARY_PREFIX) or {".git", "node_modules"} & set(pure.parts):
        return False
    return path.endswith(SUFFIXES) or any(is_side_folder(str(folder)) for folder in pure.parents)


def _remote(path: Path) -> str:
    """Return a path as the other machine spells it, even if this one is Windows."""
    return path.as_posix()
