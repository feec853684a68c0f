"""Which kept generation a file goes on from, if any. Only its bytes decide, never its name or times."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from moorage.store import blocks
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sources import Generation

Blocks = Callable[[int], Iterator[bytes]]  # a file's blocks, from the one with that number


class Match(Struct):
    generation: Generation
    grown: bool  # the file holds all of it and more; otherwise it holds all of the file


def find(transaction: Transaction, kept: list[Generation], read: Blocks, followed: int | None) -> Match | None:
    """Compare a file with each generation, for as long as any agrees with it."""
    checksums = {generation.key: blocks.checksums(transaction, generation.key) for generation in kept}
    agreeing, size = kept, 0
    outgrown: list[Generation] = []
    for number, block in enumerate(read(0) if kept else ()):
        start, size = size, size + len(block)
        still: list[Generation] = []
        for generation in agreeing:
            length = min(generation.size - start, BLOCK_BYTES)
            if length > len(block):
                agrees = blocks.load(transaction, generation.key, number).startswith(block)
            else:
                agrees = length == 0 or blocks.checksum(block[:length]) == checksums[generation.key][number]
            if agrees:
                (outgrown if generation.size < size else still).append(generation)
        if not (agreeing := still):
            break
    if agreeing:
        return Match(max(agreeing, key=lambda g: (size > 0 and g.size == size, g.key == followed, g.number)), False)
    return Match(max(outgrown, key=lambda g: (g.size, -g.is_partial)), True) if outgrown else None
