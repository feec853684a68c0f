"""Fetching another machine's files for the importer. Only the part that the store lacks crosses the network."""

import errno
import os
import shlex
import tempfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from moorage.agents.base.agent import Agent
from moorage.agents.base.lazy import load
from moorage.agents.base.sources import SourceSession
from moorage.core import limits
from moorage.core.model import Checkout
from moorage.indexes import checkouts
from moorage.ingest.discovery import DiscoveredFile
from moorage.ingest.source_files import OpenFile, Origin, Unreadable
from moorage.ingest.ssh.databases import open_remote
from moorage.ingest.ssh.discovery import Listing
from moorage.ingest.ssh.shell import Shell
from moorage.platform.descriptors import read_at
from moorage.store import blocks, sources
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Database

_PREFETCH_FILES = 16  # this many scripts fit in a pipe, so sending never waits for a response to be read
_SUM_BYTES = 40  # the most bytes that the checksum after a file can take
# The response is a letter, the bytes, and then the whole file's checksum on a line of its own. The letter is g (gone),
# u (unreadable), r (the rest, after the stored prefix) or w (the whole file).
_FETCH = """f={path}
if [ ! -e "$f" ]; then printf g; elif [ ! -r "$f" ]; then printf u; else
  if [ {prefix} -gt 0 ] && [ "$(head -c {prefix} "$f" | cksum | tr -s ' \\t' ' ')" = '{prefix_sum}' ]
  then printf r; tail -c +{rest_from} "$f" | head -c {rest}; else printf w; head -c {size} "$f"; fi
  echo; head -c {size} "$f" | cksum
fi"""
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Remote(Origin):
    """An origin that fetches each file over ssh, sending requests ahead of the importer."""

    job = "pull"
    is_local = False

    def __init__(self, database: Database, shell: Shell, listing: Listing, machine: str) -> None:
        self._database = database
        self._shell = shell
        self._listing = listing
        self.machine = machine
        self._waiting: deque[DiscoveredFile] = deque()
        # For each requested file: its stored generation, and the size of the stored prefix.
        self._requested: deque[tuple[int, int]] = deque()
        self.received = 0

    def expect(self, files: list[DiscoveredFile]) -> None:
        self._shell.skip_answers()
        self._waiting = deque(file for file in files if file.size <= limits.FILE_BYTES and not file.is_journaled)
        self._requested = deque()

    def open(self, discovered: DiscoveredFile) -> OpenFile:
        if discovered.size > limits.FILE_BYTES:
            raise Unreadable(f"larger than the limit of {limits.FILE_BYTES >> 30} GiB")
        while self._waiting and len(self._requested) < _PREFETCH_FILES:
            self._request(self._waiting.popleft())
        status = self._listing.statuses[discovered.path]
        with tempfile.TemporaryFile() as spool:  # it has no name, so a crash leaves nothing behind
            self._receive(spool, discovered.size, *self._requested.popleft())
            file = OpenFile(discovered.path, (os.dup(spool.fileno()), status))
        file.is_settled = status.st_ctime_ns // 10**9 < self._listing.now - 1
        return file

    def journaled_sessions(self, discovered: DiscoveredFile) -> Iterator[SourceSession]:
        """Yield the sessions in a database. The listing has these last, when no file is being fetched any more."""
        with open_remote(self._shell, discovered.path) as query:
            for source, is_own in self._listing.database_sources(discovered.path):
                yield from load(source.read)(Path(discovered.path), query, is_own)

    def agents(self) -> Iterable[Agent]:
        return self._listing.agents

    def display_path(self, path: str) -> str:
        return f"{self.machine}:{path}"

    def checkout_of(self, folder: str) -> Checkout:
        return checkouts.by_name(folder)  # this machine's repositories tell nothing of that one's

    def _request(self, discovered: DiscoveredFile) -> None:
        with self._database.read() as transaction:
            stored = sources.unblanked_generation(transaction, self.machine, discovered.path)
            generation, size = (stored.key, stored.size) if stored else (0, 0)
            prefix_size = min(size, discovered.size)
            prefix_sum = cksum(blocks.stream(transaction, generation, prefix_size))
        sizes = {
            "prefix": prefix_size,
            "rest_from": prefix_size + 1,
            "rest": discovered.size - prefix_size,
            "size": discovered.size,
        }
        self._shell.send(_FETCH.format(path=shlex.quote(discovered.path), prefix_sum=prefix_sum, **sizes))
        self._requested.append((generation, prefix_size))

    def _receive(self, spool: IO[bytes], size: int, generation: int, prefix_size: int) -> None:
        answer, status, failure = self._shell.answer(), b"", None
        for data in answer:  # always read to the end, or the next file would get the rest
            self.received += len(data)
            try:
                if data and not status:
                    status, data = data[:1], data[1:]
                    with self._database.read() as transaction:
                        spool.writelines(blocks.stream(transaction, generation, prefix_size if status == b"r" else 0))
                if not failure and spool.tell() <= size + _SUM_BYTES:
                    spool.write(data)
            except OSError as error:
                failure = error
        if failure or status == b"u":
            raise failure or PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        spool.flush()
        remote_sum = read_at(spool.fileno(), _SUM_BYTES, size).decode(errors="replace").split()
        starts = range(0, size, BLOCK_BYTES)
        if (
            remote_sum
            != cksum(read_at(spool.fileno(), min(BLOCK_BYTES, size - offset), offset) for offset in starts).split()
        ):
            raise FileNotFoundError  # it was deleted or rewritten meanwhile, so it is left to the next sync


def cksum(chunks: Iterable[bytes]) -> str:
    """Return what POSIX `cksum` prints. Its CRC is zlib's with each byte's bits reversed and the length appended."""
    length, crc = 0, 0xFFFFFFFF
    for chunk in chunks:
        length, crc = length + len(chunk), zlib.crc32(chunk.translate(_REVERSED_BITS), crc)
    crc = zlib.crc32(length.to_bytes(8, "little").rstrip(b"\0").translate(_REVERSED_BITS), crc)
    return f"{int(f'{crc:032b}'[::-1], 2)} {length}"
