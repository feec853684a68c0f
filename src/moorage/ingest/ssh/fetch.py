"""Another machine's files, for the importer. Only what the store lacks of each crosses the network."""

import errno
import os
import shlex
import tempfile
import zlib
from collections import deque
from collections.abc import Iterable
from typing import IO

from moorage.agents.base.agent import Agent
from moorage.core import limits
from moorage.core.model import Checkout
from moorage.indexes import checkouts
from moorage.ingest.discovery import Found
from moorage.ingest.source_files import OpenFile, Origin, Unreadable
from moorage.ingest.ssh.discovery import Listing
from moorage.ingest.ssh.shell import Shell
from moorage.store import blocks, sources
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Database

_AHEAD = 16  # files; their scripts fit in a pipe, so sending never waits for an answer to be read
_SUM_BYTES = 40  # at most, after a file's bytes
# The answer is a letter for what follows, the bytes, and on a line of its own the checksum of the whole.
_FETCH = """f={path}
if [ ! -e "$f" ]; then printf g; elif [ ! -r "$f" ]; then printf u; else
  if [ {kept} -gt 0 ] && [ "$(head -c {kept} "$f" | cksum | tr -s ' \\t' ' ')" = '{kept_sum}' ]
  then printf r; tail -c +{rest_from} "$f" | head -c {rest}; else printf w; head -c {size} "$f"; fi
  echo; head -c {size} "$f" | cksum
fi"""
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Remote(Origin):
    job = "pull"

    def __init__(self, database: Database, shell: Shell, listing: Listing, machine: str) -> None:
        self._database, self._shell, self._listing, self.machine = database, shell, listing, machine
        self._waiting: deque[Found] = deque()
        self._asked: deque[tuple[int, int]] = deque()  # for each file, the generation that it began as, and how far
        self.received = 0

    def expect(self, files: list[Found]) -> None:
        self._shell.skip_answers()
        self._waiting, self._asked = deque(each for each in files if each.size <= limits.FILE_BYTES), deque()

    def open(self, found: Found) -> OpenFile:
        if found.size > limits.FILE_BYTES:
            raise Unreadable(f"larger than the limit of {limits.FILE_BYTES >> 30} GiB")
        while self._waiting and len(self._asked) < _AHEAD:
            self._ask(self._waiting.popleft())
        status = self._listing.statuses[found.path]
        with tempfile.TemporaryFile() as spool:  # which has no name, so that nothing is left of it after a crash
            self._receive(spool, found.size, *self._asked.popleft())
            file = OpenFile(found.path, (os.dup(spool.fileno()), status))
        file.is_settled = status.st_ctime_ns // 10**9 < self._listing.now - 1
        return file

    def agents(self) -> Iterable[Agent]:
        return self._listing.agents

    def shown(self, path: str) -> str:
        return f"{self.machine}:{path}"

    def checkout_of(self, folder: str) -> Checkout:
        return checkouts.by_name(folder)  # this machine's repositories tell nothing of that one's

    def _ask(self, found: Found) -> None:
        with self._database.read() as transaction:
            stored = sources.whole_start(transaction, self.machine, found.path)
            generation, size = (stored.key, stored.size) if stored else (0, 0)
            kept = min(size, found.size)
            kept_sum = cksum(blocks.stream(transaction, generation, kept))
        sizes = {"kept": kept, "rest_from": kept + 1, "rest": found.size - kept, "size": found.size}
        self._shell.send(_FETCH.format(path=shlex.quote(found.path), kept_sum=kept_sum, **sizes))
        self._asked.append((generation, kept))

    def _receive(self, spool: IO[bytes], size: int, generation: int, kept: int) -> None:
        answer, form, failure = self._shell.answer(), b"", None
        for data in answer:  # to its end, whatever happens, or the next file would get the rest
            self.received += len(data)
            try:
                if data and not form:
                    form, data = data[:1], data[1:]
                    with self._database.read() as transaction:
                        spool.writelines(blocks.stream(transaction, generation, kept if form == b"r" else 0))
                if not failure and spool.tell() <= size + _SUM_BYTES:
                    spool.write(data)
            except OSError as error:
                failure = error
        if failure or form == b"u":
            raise failure or PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        spool.flush()
        told = os.pread(spool.fileno(), _SUM_BYTES, size).decode(errors="replace").split()
        starts = range(0, size, BLOCK_BYTES)
        if told != cksum(os.pread(spool.fileno(), min(BLOCK_BYTES, size - at), at) for at in starts).split():
            raise FileNotFoundError  # it has gone, or was rewritten meanwhile; the next sync takes it as it then is


def cksum(chunks: Iterable[bytes]) -> str:
    """As POSIX's cksum prints. Its CRC is zlib's with each byte's bits the other way round, and the length added."""
    length, crc = 0, 0xFFFFFFFF
    for chunk in chunks:
        length, crc = length + len(chunk), zlib.crc32(chunk.translate(_MIRRORED), crc)
    crc = zlib.crc32(length.to_bytes(8, "little").rstrip(b"\0").translate(_MIRRORED), crc)
    return f"{int(f'{crc:032b}'[::-1], 2)} {length}"
