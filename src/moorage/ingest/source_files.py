"""Opening a file as the plain UTF-8 bytes that its agent wrote, even if it has since been compressed or re-saved."""

import codecs
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.core import codec, limits
from moorage.core.model import Checkout
from moorage.indexes import checkouts
from moorage.ingest.discovery import Found
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Job

_CLOCK_TICK = 20_000_000  # ns. A file's times move in steps, so a write within one step would leave them the same.
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Unreadable(Exception):
    """The rest of a file cannot be read. The message is the reason."""


class OpenFile:
    def __init__(self, path: str, fetched: tuple[int, os.stat_result] | None = None) -> None:
        """`fetched` is the descriptor of a copy of another machine's file, and the status of the original."""
        # Without O_NONBLOCK, a file swapped for a named pipe since it was found would hang the sync.
        self._descriptor = fetched[0] if fetched else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            self.status = fetched[1] if fetched else os.fstat(self._descriptor)
            self.is_settled = time.time_ns() - self.status.st_ctime_ns > _CLOCK_TICK
            if not stat.S_ISREG(self.status.st_mode):
                raise Unreadable("not a regular file")
            _check_size(self.status.st_size)
            self.packing = _packing(os.pread(self._descriptor, 4, 0))
        except BaseException:
            self.close()
            raise
        self.fault: str | None = None  # why unpacking stopped early
        real = os.path.realpath(path) if not fetched and os.path.islink(path) else path
        self.path = PurePath(real.removesuffix(".zst") if self.packing == "zstd" else real)

    def close(self) -> None:
        os.close(self._descriptor)

    def raw_blocks(self, first: int = 0) -> Iterator[bytes]:
        """The file as it lies on disk, up to the size that it had when it was opened."""
        for start in range(first * BLOCK_BYTES, self.status.st_size, BLOCK_BYTES):
            wanted = min(BLOCK_BYTES, self.status.st_size - start)
            block = os.pread(self._descriptor, wanted, start)
            yield block
            if len(block) < wanted:
                return

    def blocks(self, first: int = 0) -> Iterator[bytes]:
        if self.packing is None:
            yield from self.raw_blocks(first)
            return
        pending, number = b"", 0
        for piece in self._unzstd() if self.packing == "zstd" else self._as_utf8():
            pending += piece
            while len(pending) >= BLOCK_BYTES:
                if number >= first:
                    yield pending[:BLOCK_BYTES]
                pending, number = pending[BLOCK_BYTES:], number + 1
                _check_size(number * BLOCK_BYTES)
        if pending and number >= first:
            yield pending

    def _unzstd(self) -> Iterator[bytes]:
        zstd = codec.zstd()
        frame = None
        try:
            for data in self.raw_blocks():
                while data or (frame and not frame.needs_input):
                    frame = frame or zstd.ZstdDecompressor()
                    yield frame.decompress(data, BLOCK_BYTES)
                    data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
        except zstd.ZstdError as error:
            self.fault = f"damaged zstd data ({error}); all before it was kept"
        else:
            self.fault = frame and "the zstd data ends early; all before that was kept"

    def _as_utf8(self) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(str(self.packing))(errors="replace")
        return (decoder.decode(block).encode() for block in self.raw_blocks())


class Origin:
    """Where a sync's files lie. This is the machine that it runs on."""

    job: Job = "sync"

    def __init__(self, machine: str) -> None:
        self.machine = machine

    def expect(self, files: list[Found]) -> None:
        """Each of these is about to be opened, in this order."""

    def open(self, found: Found) -> OpenFile:
        return OpenFile(found.path)

    def agents(self) -> Iterable[Agent]:
        """Return the agents, with their folders where this machine has them."""
        return AGENTS.values()

    def shown(self, path: str) -> str:
        return path

    def checkout_of(self, folder: str) -> Checkout:
        return checkouts.of_folder(folder)


def _packing(magic: bytes) -> str | None:
    if magic == _ZSTD_MAGIC:
        return "zstd"
    # Zeros at the start are what a crash leaves, and no sign of an encoding.
    encoding = json.detect_encoding(magic.lstrip(b"\0"))
    return None if encoding.startswith("utf-8") else encoding


def _check_size(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise Unreadable(f"larger than the limit of {limits.FILE_BYTES >> 30} GiB; split it between two lines")
