"""The exact bytes of stored files, in compressed blocks of a fixed size."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from moorage.core import codec
from moorage.core.errors import Damaged
from moorage.store.database import Transaction, first_row

# Larger blocks compress a little better, but every snippet has to unpack one.
BLOCK_BYTES = 256 * 1024
_BLANK = b"\n" + b" " * (BLOCK_BYTES - 2) + b"\n"
_LEVEL = 2  # 3 saves under 1% more on transcripts, and takes a fifth longer


class Block(Struct, gc=False):
    number: int
    checksum: int
    blanked: int | None
    data: bytes


def checksum(data: bytes) -> int:
    return xxh3_64_intdigest(data) - 2**63


class Packer:
    """Compresses blocks. Each thread needs its own, because it reuses its zstd context."""

    def __init__(self) -> None:
        self._compressor = codec.zstd().ZstdCompressor(_LEVEL)

    def pack(self, number: int, data: bytes, blanked: bytes | None) -> Block:
        """Compress a block.

        `blanked` is the same block with its erased lines blanked out. If it is given, it is stored in place of `data`,
        and the checksum of `data` still lets a sync recognise the file.
        """
        packed = self._compressor.compress(blanked or data, self._compressor.FLUSH_FRAME)
        return Block(number, checksum(data), checksum(blanked) if blanked else None, packed)


def checksum_of(transaction: Transaction, generation: int, number: int) -> int | None:
    sql = "SELECT checksum FROM blocks WHERE generation = ? AND number = ?"
    stored_checksum: int | None = transaction.value(sql, generation, number)
    return stored_checksum


def checksums(transaction: Transaction, generation: int) -> list[int]:
    rows = transaction.rows("SELECT checksum FROM blocks WHERE generation = ? ORDER BY number", generation)
    size = transaction.value("SELECT size FROM generations WHERE key = ?", generation)
    if len(rows) < -(-(size or 0) // BLOCK_BYTES):
        raise Damaged(f"generation {generation} in the store lacks a block")
    return [row[0] for row in rows]


def load(transaction: Transaction, generation: int, number: int) -> bytes:
    """Return a block's bytes. Raise Damaged if it is missing or fails its checksum."""
    sql = "SELECT coalesce(blanked, checksum), data FROM blocks WHERE generation = ? AND number = ?"
    rows = transaction.rows(sql, generation, number)
    zstd = codec.zstd()
    try:
        if rows:
            expected_checksum, compressed = rows[0]
            data = bytes(zstd.decompress(compressed))
            if checksum(data) == expected_checksum:
                return data
    except zstd.ZstdError:
        pass
    hint = "`moorage doctor --repair` reads it again from the agent's file, if that is still there."
    raise Damaged(f"block {number} of generation {generation} in the store is damaged", hint=hint)


def load_or_blank(transaction: Transaction, generation: int, number: int) -> bytes:
    try:
        return load(transaction, generation, number)
    except Damaged:
        return _BLANK


def stream(
    transaction: Transaction, generation: int, size: int, on_damage: Callable[[int], None] | None = None
) -> Iterator[bytes]:
    """Yield a generation's bytes. With `on_damage`, report each damaged block to it and yield blank lines instead."""
    for number in range(-(-size // BLOCK_BYTES)):
        block = (load_or_blank if on_damage else load)(transaction, generation, number)
        if on_damage and block is _BLANK:
            on_damage(number)
        yield block[: size - number * BLOCK_BYTES]


def salvaged(transaction: Transaction, generation: int, size: int) -> Iterator[bytes]:
    """Yield a generation's bytes, with blank lines in place of damaged blocks."""
    return stream(transaction, generation, size, lambda number: None)


class BlockState(Struct, gc=False):
    """What is still known about a damaged block."""

    checksum: int = 0
    was_blanked: bool = False  # it had erased lines
    is_lost: bool = False


def state(transaction: Transaction, generation: int, number: int) -> BlockState:
    sql = "SELECT checksum, blanked IS NOT NULL, length(data) = 0 FROM blocks WHERE generation = ? AND number = ?"
    return first_row(BlockState, transaction, sql, generation, number) or BlockState()


def put(transaction: Transaction, generation: int, block: Block) -> None:
    """Insert or replace a block. A block with no data marks the original as lost for good."""
    transaction.execute("DELETE FROM blocks WHERE generation = ? AND number = ?", generation, block.number)
    sql = "INSERT INTO blocks (generation, number, checksum, blanked, data) VALUES (?, ?, ?, ?, ?)"
    transaction.execute(sql, generation, block.number, block.checksum, block.blanked, block.data)


class RangeReader:
    """Reads byte ranges of stored files, and caches the last few blocks that it decompressed."""

    def __init__(self, transaction: Transaction, *, blanks_damage: bool = False) -> None:
        self._load = lru_cache(maxsize=8)(partial(load_or_blank if blanks_damage else load, transaction))
        self.has_met_damage = False

    def read(self, generation: int, start: int, length: int) -> bytes:
        first, last = start // BLOCK_BYTES, (start + length - 1) // BLOCK_BYTES
        offset = start - first * BLOCK_BYTES
        if first == last and (block := self._load(generation, first)) is not _BLANK:
            return block[offset : offset + length]
        pieces = [self._load(generation, number) for number in range(first, last + 1)]
        self.has_met_damage |= _BLANK in pieces
        return b"".join(pieces)[offset : offset + length]
