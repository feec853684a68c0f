"""Opening a file as the plain UTF-8 bytes that its agent wrote, even if it has since been compressed or re-saved."""

import codecs
import os
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.sources import SourceSession
from moorage.core import codec, limits
from moorage.core.model import Checkout
from moorage.indexes import checkouts
from moorage.ingest.discovery import DiscoveredFile, journaled_sessions
from moorage.platform import descriptors
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Job

_CLOCK_TICK = 20_000_000  # nanoseconds. File timestamps are coarse, so a write within one tick leaves them unchanged
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Unreadable(Exception):
    """The rest of a file cannot be read. The message is the reason."""


class Erased(Exception):
    """The file holds nothing but what was erased."""


class FileChanged(Exception):
    """The file was rewritten while it was being read. The next sync reads its new content."""


class OpenFile:
    """An open source file, which can be read in blocks either as it is on disk or decoded."""

    def __init__(self, path: str, fetched: tuple[int, os.stat_result] | None = None) -> None:
        """Open a file. For another machine's file, `fetched` is a local copy's descriptor and the original's status."""
        self._descriptor = fetched[0] if fetched else descriptors.open_to_read(path)
        try:
            self.status = fetched[1] if fetched else os.fstat(self._descriptor)
            self.is_settled = time.time_ns() - descriptors.changed_at(self.status) > _CLOCK_TICK
            if not stat.S_ISREG(self.status.st_mode):
                raise Unreadable("not a regular file")
            _check_size(self.status.st_size)
            self.packing = _packing(descriptors.read_at(self._descriptor, 4, 0))
        except BaseException:
            self.close()
            raise
        self.fault: str | None = None  # why unpacking stopped early
        real = os.path.realpath(path) if not fetched and os.path.islink(path) else path
        self.path = PurePath(real.removesuffix(".zst") if self.packing == "zstd" else real)

    def close(self) -> None:
        os.close(self._descriptor)

    def raw_blocks(self, first: int = 0) -> Iterator[bytes]:
        """Yield the file's blocks as they are on disk, up to the size that it had when it was opened."""
        for start in range(first * BLOCK_BYTES, self.status.st_size, BLOCK_BYTES):
            length = min(BLOCK_BYTES, self.status.st_size - start)
            block = descriptors.read_at(self._descriptor, length, start)
            yield block
            if len(block) < length:
                return

    def blocks(self, first: int = 0) -> Iterator[bytes]:
        """Yield the file's blocks, decompressed and converted to UTF-8 if necessary."""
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
                    if frame.eof:
                        data, frame = frame.unused_data, None
                    else:
                        data = b""
        except zstd.ZstdError as error:
            self.fault = f"damaged zstd data ({error}); all before it was kept"
        else:
            self.fault = frame and "the zstd data ends early; all before that was kept"

    def _as_utf8(self) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(str(self.packing))(errors="replace")
        return (decoder.decode(block).encode() for block in self.raw_blocks())


class Origin:
    """The machine that a sync's files are on. This base class is the local machine."""

    job: Job = "sync"
    is_local = True

    def __init__(self, machine: str) -> None:
        self.machine = machine

    def expect(self, files: list[DiscoveredFile]) -> None:
        """Announce the files that are about to be opened, in order, so that they can be fetched ahead."""

    def open(self, discovered: DiscoveredFile) -> OpenFile:
        return OpenFile(discovered.path)

    def journaled_sessions(self, discovered: DiscoveredFile) -> Iterator[SourceSession]:
        return journaled_sessions(discovered)

    def agents(self) -> Iterable[Agent]:
        """Return the agents, with their folders where this machine has them."""
        return AGENTS.values()

    def display_path(self, path: str) -> str:
        """Return a path as it should appear in a message."""
        return path

    def checkout_of(self, folder: str) -> Checkout:
        return checkouts.of_folder(folder)


def regular_status(inode: int, size: int, modified_ns: int, changed_ns: int) -> os.stat_result:
    """Make up the status of a regular file, for one that is on another machine or only in a temporary copy."""
    times = {"st_mtime": modified_ns / 10**9, "st_mtime_ns": modified_ns, "st_ctime_ns": changed_ns}
    return os.stat_result((stat.S_IFREG, inode, 0, 1, 0, 0, size, 0, modified_ns // 10**9, changed_ns // 10**9), times)


def _packing(magic: bytes) -> str | None:
    """Return "zstd" or the name of a text encoding, from a file's first bytes, or None for plain UTF-8."""
    if magic == _ZSTD_MAGIC:
        return "zstd"
    import json

    # Zeros at the start are what a crash leaves, and no sign of an encoding.
    encoding = json.detect_encoding(magic.lstrip(b"\0"))
    return None if encoding.startswith("utf-8") else encoding


def _check_size(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise Unreadable(f"larger than the limit of {limits.FILE_BYTES >> 30} GiB; split it between two lines")
