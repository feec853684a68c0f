"""The program that parses files ahead of a large sync. See `parse_ahead.py`. It never opens the store."""

import gc
import os
import sys
import threading
from contextlib import closing, suppress
from queue import Queue
from typing import IO

import msgspec

from moorage.agents import AGENTS
from moorage.ingest import identify
from moorage.ingest.discovery import DiscoveredFile, signature
from moorage.ingest.parse import Cursor, JsonLinesParser
from moorage.ingest.parse_ahead import CHUNK_BYTES, LENGTH_BYTES, ParsedFile
from moorage.ingest.source_files import OpenFile
from moorage.platform import resources
from moorage.store.blocks import Block, Packer
from moorage.store.sync_batch import Chunk

_PIECE_BYTES, _PIECES_AHEAD = 2**18, 64  # these bound the answers that wait for the sync
_LEAST_PIECE_BYTES = 2**15  # to wake the sync for each small file would take as long as to parse it


def parse(identifier: identify.FileIdentifier, packer: Packer, discovered: DiscoveredFile) -> ParsedFile | None:
    """Parse a plain transcript in which nothing is damaged. For any other file, return None or raise."""
    with closing(OpenFile(discovered.path)) as file:
        if file.packing or signature(file.status) != discovered.signature:
            return None
        if identify.prompt_log(file) or identify.title_index(file) or identify.side_role(file):
            return None
        role, _ = identifier.transcript_role(discovered, file)
        if role is None or role.form != "lines":
            return None
        parser = JsonLinesParser(role, Cursor(), _give_up)
        chunks: list[Chunk] = []
        blocks: list[Block] = []
        size = flushed = 0

        def flush() -> None:
            chunks.append(Chunk(role.session, "", 0, None, role.form, 0, None, size, blocks=blocks))
            parser.flush_into(chunks[-1])

        for number, block in enumerate(file.blocks()):
            if size - flushed >= CHUNK_BYTES:
                flush()
                blocks, flushed = [], size
            blocks.append(packer.pack(number, block, None))
            parser.feed(block)
            size += len(block)
        parser.finish()
        flush()
        return ParsedFile(discovered.path, role, chunks)


def _give_up(line: int, data: bytes, reason: str) -> None:
    raise ValueError(reason)


def _send(pieces: Queue[bytes], output: IO[bytes]) -> None:
    try:
        while piece := pieces.get():
            output.write(piece)
            output.flush()
    except OSError:  # the sync has ended
        os._exit(0)


def main() -> None:
    gc.set_threshold(100_000)  # parsing creates millions of objects, with no cycles among them
    resources.lower_process_priority()  # so that the sync's one writing thread need not wait for a core
    output, sys.stdout = sys.stdout.buffer, sys.stderr  # a plugin may print
    files = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[DiscoveredFile])
    identifier, packer = identify.FileIdentifier(AGENTS.values()), Packer()
    pieces = Queue[bytes](_PIECES_AHEAD)
    sender = threading.Thread(target=_send, args=(pieces, output), daemon=True)
    sender.start()
    unsent = b""
    for file in files:
        answer = msgspec.msgpack.encode(None)
        with suppress(Exception):  # the sync meets the same fault, and reports it
            answer = msgspec.msgpack.encode(parse(identifier, packer, file))
        unsent += len(answer).to_bytes(LENGTH_BYTES) + answer
        if len(unsent) >= _LEAST_PIECE_BYTES or file is files[-1]:
            for start in range(0, len(unsent), _PIECE_BYTES):
                pieces.put(unsent[start : start + _PIECE_BYTES])
            unsent = b""
    pieces.put(b"")
    sender.join()


if __name__ == "__main__":
    main()
