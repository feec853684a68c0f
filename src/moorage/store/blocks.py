"""A file's bytes, kept exactly, in compressed blocks of one size."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from moorage import codec
from moorage.errors import StorageError
from moorage.store.database import Transaction

# Larger blocks compress a little better, but every snippet has to unpack one.
BLOCK_BYTES = 256 * 1024
_LEVEL = 2  # 3 saves under 1% more on transcripts, and takes a fifth longer


class Block(Struct, gc=False):
    number: int
    checksum: int
    blanked: int | None
    data: bytes


def checksum(data: bytes) -> int:
    return xxh3_64_intdigest(data) - 2**63


class Packer:
    """Compresses blocks. One per thread, because it reuses its zstd context."""

    def __init__(self) -> None:
        self._compressor = codec.zstd().ZstdCompressor(_LEVEL)

    def pack(self, number: int, data: bytes, blanked: bytes | None) -> Block:
        """With `blanked`, only that is kept; the file is still known again by the checksum of `data`."""
        packed = self._compressor.compress(blanked or data, self._compressor.FLUSH_FRAME)
        return Block(number, checksum(data), checksum(blanked) if blanked else None, packed)


def checksum_of(transaction: Transaction, generation: int, number: int) -> int | None:
    sql = "SELECT checksum FROM blocks WHERE generation = ? AND number = ?"
    found: int | None = transaction.value(sql, generation, number)
    return found


def checksums(transaction: Transaction, generation: int) -> list[int]:
    rows = transaction.rows("SELECT checksum FROM blocks WHERE generation = ? ORDER BY number", generation)
    return [row[0] for row in rows]


def load(transaction: Transaction, generation: int, number: int) -> bytes:
    sql = "SELECT coalesce(blanked, checksum), data FROM blocks WHERE generation = ? AND number = ?"
    rows = transaction.rows(sql, generation, number)
    zstd = codec.zstd()
    try:
        if rows and checksum(data := bytes(zstd.decompress(rows[0][1]))) == rows[0][0]:
            return data
    except zstd.ZstdError:
        pass
    raise StorageError(
        f"block {number} of generation {generation} in the store is damaged",
        hint="Other sessions are not affected. If the agent still has the file, sync it into a new store.",
    )


def stream(transaction: Transaction, generation: int, size: int) -> Iterator[bytes]:
    for number in range(-(-size // BLOCK_BYTES)):
        yield load(transaction, generation, number)[: size - number * BLOCK_BYTES]


class Spans:
    """Reads stretches of kept files, remembering the last few blocks that it unpacked."""

    def __init__(self, transaction: Transaction) -> None:
        self._load = lru_cache(maxsize=8)(lambda generation, number: load(transaction, generation, number))

    def read(self, generation: int, start: int, length: int) -> bytes:
        first, last = start // BLOCK_BYTES, (start + length - 1) // BLOCK_BYTES
        data = b"".join(self._load(generation, number) for number in range(first, last + 1))
        offset = start - first * BLOCK_BYTES
        return data[offset : offset + length]
