"""Parsing and compressing new transcripts in other processes, while a large sync commits the earlier ones.

Within one process, the parser and the writer would take turns to hold the GIL. A worker only ever saves time: if it
fails, or finds anything unusual in a file, the sync parses that file itself.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from moorage.agents.base.parser import FileRole
from moorage.ingest.discovery import DiscoveredFile
from moorage.platform import resources
from moorage.store.sync_batch import Chunk

if TYPE_CHECKING:
    import subprocess

CHUNK_BYTES = 2 * 2**20
LENGTH_BYTES = 8  # each of a worker's answers comes after its length

_LEAST_BYTES = 12 * 2**20  # for less than this, a worker would take longer to start than it saves
_LARGEST_FILE = 32 * 2**20  # everything that is parsed from one file is in memory at once
_OWN_FIRST_BYTES = 2**20  # the sync has time for these while the workers start
_MOST_WORKERS = 4  # more would only wait for the writer
_QUIET_SECONDS = 2  # a file that was written more recently could change again without a new signature


class ParsedFile(Struct):
    path: str
    role: FileRole
    chunks: list[Chunk]  # each has its size, its blocks and what was parsed from them


class Workers:
    """The workers of one sync. Each answers for its files in order, so `take` has to be called for every file."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._by_path: dict[str, subprocess.Popen[bytes]] = {}

    @contextmanager
    def parsing(self, files: list[DiscoveredFile]) -> Iterator[None]:
        """Start on these files, which have never been synced, if they are large enough to be worth it."""
        try:
            with suppress(OSError):
                for share in _shares(files):
                    self._start(share)
            yield
        finally:
            for process in self._processes:
                with suppress(OSError), process:
                    process.kill()

    def take(self, file: DiscoveredFile) -> ParsedFile | None:
        """Wait for what a worker parsed from a file. Return None if none did."""
        process = self._by_path.pop(file.path, None)
        if process is None or process.stdout is None:
            return None
        length = int.from_bytes(process.stdout.read(LENGTH_BYTES))
        try:
            parsed = msgspec.msgpack.decode(process.stdout.read(length), type=ParsedFile | None)
        except msgspec.ValidationError:  # a plugin's parser gave a value of an unusual type
            return None
        except (msgspec.DecodeError, MemoryError, OverflowError):  # it has died, perhaps in the middle of an answer
            self._by_path = {path: other for path, other in self._by_path.items() if other is not process}
            return None
        return parsed if isinstance(parsed, ParsedFile) and parsed.path == file.path else None

    def _start(self, files: list[DiscoveredFile]) -> None:
        import subprocess

        command = [sys.executable, "-P", "-m", "moorage.ingest.parse_worker"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self._processes.append(process)
        assert process.stdin
        assert process.stdout
        resources.enlarge_pipe(process.stdin.fileno())
        resources.enlarge_pipe(process.stdout.fileno())
        with process.stdin:
            process.stdin.write(msgspec.msgpack.encode(files))
        self._by_path |= {file.path: process for file in files}


def _shares(files: list[DiscoveredFile]) -> list[list[DiscoveredFile]]:
    """Divide the files that workers can take, so that all of them get to each point in the order at about one time."""
    quiet_since = time.time() - _QUIET_SECONDS
    # A name that is not printable may not be UTF-8 either, and so could not be sent.
    plain = (file for file in files if file.path.endswith(".jsonl") and file.path.isprintable())
    wanted = [file for file in plain if not file.is_journaled and file.size <= _LARGEST_FILE]
    wanted = [file for file in wanted if file.modified < quiet_since]
    count = min(resources.usable_cores(), _MOST_WORKERS)
    if count < 2 or sum(file.weight for file in wanted) < _LEAST_BYTES:
        return []
    shares: list[list[DiscoveredFile]] = [[] for _ in range(count)]
    loads = [0] * count
    total = 0
    for file in wanted:
        total += file.weight
        if total > _OWN_FIRST_BYTES:
            lightest = loads.index(min(loads))
            shares[lightest].append(file)
            loads[lightest] += file.weight
    return [share for share in shares if share]
