"""Listing the files of another machine's agents."""

import os
import re
import shlex
import stat
from collections.abc import Sequence
from pathlib import PurePath

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.core.model import Problem
from moorage.ingest import discovery
from moorage.ingest.discovery import DiscoveredFile
from moorage.ingest.ssh.shell import Shell, Unreachable
from moorage.platform.files import TEMPORARY_PREFIX

# GNU and BusyBox take the first form, and the BSDs and macOS the second. Times are in whole seconds.
_LIST = """if stat -c %i / >/dev/null; then set -- -c '%i %s %Y %Z %n'; else set -- -f '%i %z %m %c %N'; fi
date +%s && stat "$@" / &&
for root in {roots}; do
  if [ -e "$root" ]; then
    find -H "$root" -type f -exec stat -L "$@" {{}} + 2>&1
    find -L "$root" -type f -name '*.jsonl*' -exec stat -L "$@" {{}} +
  else printf 'absent %s\\n' "$root"; fi
done"""
_LINE = re.compile(rb"(\d{1,20}) (\d{1,18}) (\d{1,12}) (\d{1,12}) (/.*)")


class Listing:
    """The history files on another machine, with the status of each."""

    def __init__(self, shell: Shell, host: str, paths: Sequence[str]) -> None:
        shell.ask(":")  # discards whatever a login script prints
        environment = _environment(shell)
        self.agents = [agent.with_environment(environment) for agent in AGENTS.values() if not agent.has_database]
        roots = _roots(self.agents, environment["HOME"], paths)
        now, *lines = shell.ask(_LIST.format(roots=" ".join(map(shlex.quote, roots)))).split(b"\n")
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
            if _is_history(path) or path in roots:
                self.statuses[path] = _status(*map(int, match.groups()[:4]))
        self.files = [
            DiscoveredFile(
                path, discovery.signature(status), status.st_size, status.st_mtime, not paths or path in roots
            )
            for path, status in sorted(self.statuses.items(), key=lambda item: os.path.split(item[0]))
        ]


def _environment(shell: Shell) -> dict[str, str]:
    names = ["HOME", *(name for agent in AGENTS.values() for name in agent.variables())]
    values = shell.ask("printf '%s\\0' " + " ".join(f'"${name}"' for name in names)).split(b"\0")
    environment = dict(zip(names, map(os.fsdecode, values), strict=False))
    if not environment.get("HOME", "").startswith("/"):
        raise Unreachable("its shell has no HOME")
    return environment


def _roots(agents: list[Agent], home: str, paths: Sequence[str]) -> list[str]:
    if paths:
        return [os.path.normpath(os.path.join(home, "" if path == "~" else path.removeprefix("~/"))) for path in paths]
    return [str(path) for agent in agents for path in (*agent.folders(), *agent.title_indexes())]


def _is_history(path: str) -> bool:
    pure = PurePath(path)
    if pure.name.startswith(TEMPORARY_PREFIX) or {".git", "node_modules"} & set(pure.parts):
        return False
    return path.endswith(discovery.SUFFIXES) or any(discovery.is_side_folder(str(folder)) for folder in pure.parents)


def _status(inode: int, size: int, modified: int, changed: int) -> os.stat_result:
    times = {"st_mtime": float(modified), "st_mtime_ns": modified * 10**9, "st_ctime_ns": changed * 10**9}
    return os.stat_result((stat.S_IFREG, inode, 0, 1, 0, 0, size, 0, modified, changed), times)
