"""Reads of stored files with their credentials masked, including any that cross the edge of a block."""

from collections.abc import Iterator

from moorage.core import secret_patterns
from moorage.core.redaction import mask
from moorage.store.blocks import BLOCK_BYTES, RangeReader


def masked_span(spans: RangeReader, generation: int, size: int, start: int, length: int) -> bytes:
    """Return a masked range of a file of `size` bytes. A credential may cross either end of the range."""
    low, high = (
        max(start - secret_patterns.MAX_SECRET_BYTES, 0),
        min(start + length + secret_patterns.MAX_SECRET_BYTES, size),
    )
    return mask(spans.read(generation, low, high - low))[start - low : start - low + length]


def windows(spans: RangeReader, generation: int, size: int, first: int = 0) -> Iterator[tuple[int, bytes, slice]]:
    """Yield each block with a margin on both sides: the window's offset, its bytes, and the block's slice of them."""
    for start in range(first * BLOCK_BYTES, size, BLOCK_BYTES):
        low, high = (
            max(start - secret_patterns.MAX_SECRET_BYTES, 0),
            min(start + BLOCK_BYTES + secret_patterns.MAX_SECRET_BYTES, size),
        )
        yield low, spans.read(generation, low, high - low), slice(start - low, start - low + BLOCK_BYTES)


def masked_blocks(spans: RangeReader, generation: int, size: int, first: int = 0) -> Iterator[bytes]:
    return (mask(data)[own] for _, data, own in windows(spans, generation, size, first))
