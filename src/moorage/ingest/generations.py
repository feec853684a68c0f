"""Finding the stored generation that a file continues. Only its bytes decide, never its name or times."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from moorage.store import blocks
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sources import Generation

BlockReader = Callable[[int], Iterator[bytes]]  # yields a file's blocks, starting at the given number


class Match(Struct):
    """A stored generation that has the same bytes as a file, as far as the shorter of the two goes."""

    generation: Generation
    grown: bool  # true if the file is longer than the generation. Otherwise the generation holds the whole file


def find(
    transaction: Transaction, stored: list[Generation], read_blocks: BlockReader, followed: int | None
) -> Match | None:
    """Compare a file with each stored generation, for as long as any matches it, and return the best match."""
    checksums = {generation.key: blocks.checksums(transaction, generation.key) for generation in stored}
    matching, size = stored, 0
    outgrown: list[Generation] = []
    for number, block in enumerate(read_blocks(0) if stored else ()):
        start, size = size, size + len(block)
        still_matching: list[Generation] = []
        for generation in matching:
            length = min(generation.size - start, BLOCK_BYTES)
            if length > len(block):
                matches = blocks.load(transaction, generation.key, number).startswith(block)
            else:
                matches = length == 0 or blocks.checksum(block[:length]) == checksums[generation.key][number]
            if matches:
                (outgrown if generation.size < size else still_matching).append(generation)
        matching = still_matching
        if not matching:
            break
    if matching:
        return Match(max(matching, key=lambda g: (size > 0 and g.size == size, g.key == followed, g.number)), False)
    return Match(max(outgrown, key=lambda g: (g.size, -g.is_partial)), True) if outgrown else None
