"""The encoding of payloads as bytes that decode to an equal value, with large parts stored once as blobs.

A body is a marker byte, a checksum and MessagePack. Extension types encode what MessagePack cannot, and refer to blobs
by their SHA-256. A body that is only such a reference needs no checksum, and one that format 1 wrote has none.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from operator import itemgetter
from typing import Any
from uuid import UUID

from msgspec import Struct, msgpack
from xxhash import xxh3_64_digest

from moorage.core import codec, limits
from moorage.core.errors import Damaged, InvalidInput
from moorage.store.database import Transaction

_BLOB_THRESHOLD = 16 * 1024
_HASH_BYTES = 32
_CHECKSUM_MARKER = b"\xc1"  # the one byte that starts no MessagePack value
_HEADER_BYTES = 9
_checksum_in, _after_header = itemgetter(slice(1, _HEADER_BYTES)), itemgetter(slice(_HEADER_BYTES, None))
_MAX_DEPTH = 200
_SIZED_DEPTH = 4  # deep enough for a message, its content, a block and the block's source

_BLOB, _TUPLE, _SET, _FROZENSET, _INTEGER, _TEXT = range(6)
_ZONED = 10
_COLLECTIONS: dict[int, Any] = {_TUPLE: tuple, _SET: set, _FROZENSET: frozenset}
# Each of these is written as its str, and read by the function beside it.
_STRING_TYPES: dict[int, tuple[type, Callable[[str], Any]]] = {
    6: (datetime, datetime.fromisoformat),
    7: (date, date.fromisoformat),
    8: (Decimal, Decimal),
    9: (UUID, UUID),
}


class Packed(Struct, gc=False):
    body: bytes
    blobs: dict[bytes, bytes] | None = None  # by hash


class _Extension:
    """A wrapper for msgpack.Ext that can be a dictionary's key."""

    def __init__(self, code: int, data: bytes) -> None:
        self.ext = msgpack.Ext(code, data)


def _no_extensions(code: int, data: memoryview) -> None:
    raise TypeError


_encode_plain = msgpack.Encoder().encode
_decode_plain = msgpack.Decoder(ext_hook=_no_extensions).decode
_encode = msgpack.Encoder(enc_hook=lambda extension: extension.ext).encode


def pack(value: Any) -> Packed:
    """Encode a value. Raise InvalidInput if it would not decode to an equal one."""
    _check_size(_least_size(value, _SIZED_DEPTH))  # before any copy of it is made
    try:
        body = _encode_plain(value)
        if len(body) < _BLOB_THRESHOLD and _decode_plain(body) == value:
            return Packed(with_checksum(body))
    except (TypeError, ValueError, OverflowError, RecursionError):
        pass
    blobs: dict[bytes, bytes] = {}
    body = _encode(_prepared(value, blobs, 0))
    _check_size(len(body) + sum(map(len, blobs.values())))
    return Packed(_encode(_blob(body, blobs)) if len(body) >= _BLOB_THRESHOLD else with_checksum(body), blobs or None)


def pack_record(record: object) -> Packed:
    """Encode Moorage's own structs, which decode as plain lists. This skips the checks that a user's value needs."""
    body = _encode_plain(record)
    return Packed(with_checksum(body)) if len(body) < _BLOB_THRESHOLD else pack(_decode_plain(body))


def with_checksum(body: bytes) -> bytes:
    return _CHECKSUM_MARKER + xxh3_64_digest(body) + body


def has_checksum(body: bytes) -> bool:
    return body[:1] == _CHECKSUM_MARKER


def _least_size(value: Any, depth: int) -> int:
    """Return a cheap lower bound for a value's encoded size."""
    inner = value.values() if type(value) is dict else value if type(value) is list else None
    if inner is None:
        return len(value) if isinstance(value, (str, bytes)) else 0
    largest = 0
    if depth and len(inner) < 100:
        for item in inner:  # most are strings, which are not worth a call each
            size = len(item) if type(item) is str else _least_size(item, depth - 1)
            if size > largest:
                largest = size
    return largest


def _check_size(size: int) -> None:
    if size > limits.PAYLOAD_BYTES:
        hint = f"The limit is {limits.PAYLOAD_BYTES >> 20} MiB. Split it, or keep it in a file and store the path."
        raise InvalidInput(f"the payload takes {size >> 20} MiB", hint=hint)


def as_blob(value: Any, blobs: dict[bytes, bytes]) -> object:
    """Store a value as a blob, whatever its size. Return a reference to use in a value for `pack_with`."""
    return _blob(_encode(_prepared(value, blobs, 0)), blobs)


def reference(packed: Packed) -> object:
    """Return a reference, as `as_blob` does, to a value that has already been packed as one blob."""
    return _Extension(_BLOB, packed.body[-_HASH_BYTES:])


def pack_with(plain: object, blobs: dict[bytes, bytes]) -> Packed:
    return Packed(_encode(plain), blobs)


def _prepared(value: Any, blobs: dict[bytes, bytes], depth: int) -> Any:
    """Convert a value to what MessagePack can encode, and move its large strings into `blobs`."""
    if depth > _MAX_DEPTH:
        raise InvalidInput(f"the payload holds itself, or is nested over {_MAX_DEPTH} deep", hint="Flatten it.")
    if isinstance(value, str | bytes | bytearray):
        plain: Any = str.__str__(value) if isinstance(value, str) else bytes(value)
        if isinstance(plain, str) and codec.replace_surrogates(plain) != plain:
            plain = _Extension(_TEXT, plain.encode(errors="surrogatepass"))
        return _blob(_encode(plain), blobs) if len(value) >= _BLOB_THRESHOLD else plain
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**64 else _Extension(_INTEGER, hex(value).encode())
    if isinstance(value, float):
        return float(value)
    if isinstance(value, dict):
        return {_prepared(key, blobs, depth + 1): _prepared(item, blobs, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_prepared(item, blobs, depth + 1) for item in value]
    for code, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return _Extension(code, _encode(_prepared(list(value), blobs, depth)))
    zone = getattr(value.tzinfo, "key", None) if isinstance(value, datetime) else None
    if isinstance(zone, str):
        return _Extension(_ZONED, _encode([str(value.replace(tzinfo=None)), zone, value.fold]))
    for code, (kind, _) in _STRING_TYPES.items():
        if isinstance(value, kind):
            return _Extension(code, str(value).encode())
    raise InvalidInput(
        f"a {type(value).__name__} cannot be stored so that it comes back equal",
        hint="Pass plain data, such as the result of .model_dump() or dataclasses.asdict().",
    )


def _blob(data: bytes, blobs: dict[bytes, bytes]) -> _Extension:
    from hashlib import sha256

    digest = sha256(data).digest()
    blobs[digest] = data
    return _Extension(_BLOB, digest)


def decoder(transaction: Transaction) -> Callable[[bytes], Any]:
    """Return a function that decodes a body, and loads its blobs through this transaction."""

    def load(digest: bytes) -> bytes:
        if (data := _unpacked(digest, transaction.value(_select_blob(transaction, "{}"), digest))) is None:
            raise Damaged(f"the large payload {digest.hex()[:12]} in the store is damaged")
        return data

    return _decoder(load)


def decode_all(transaction: Transaction, bodies: list[bytes]) -> list[Any]:
    """Decode many bodies. If all are intact and plain, as most are, no Python code runs for each."""
    contents = list(map(_after_header, bodies))
    if list(map(_checksum_in, bodies)) == list(map(xxh3_64_digest, contents)):
        with suppress(TypeError):  # one has an extension type, such as a blob
            return list(map(_decode_plain, contents))
    return list(map(decoder(transaction), bodies))


def is_decodable(body: bytes) -> bool:
    """Return whether a body can be decoded. Its blobs are not checked."""
    try:
        _decoder(lambda digest: _encode_plain(""))(body)
    except (Damaged, TypeError):
        return False
    return True


def is_blob_intact(digest: bytes, compressed: bytes) -> bool:
    return _unpacked(digest, compressed) is not None


def _unpacked(digest: bytes, compressed: bytes | None) -> bytes | None:
    from hashlib import sha256

    try:
        data = bytes(codec.zstd().decompress(compressed or b""))
    except codec.zstd().ZstdError:
        return None
    return data if sha256(data).digest() == digest else None


def unpack(packed: Packed) -> Any:
    return _decoder((packed.blobs or {}).__getitem__)(packed.body)


def _decoder(load: Callable[[bytes], bytes]) -> Callable[[bytes], Any]:
    def checked(body: bytes) -> Any:
        try:
            packed = _after_header(body)
            if body.startswith(_CHECKSUM_MARKER + xxh3_64_digest(packed)):
                return _decode(load, packed)
            if body.startswith(_CHECKSUM_MARKER):
                raise ValueError("its checksum is wrong")
            return _decode(load, body)  # format 1 stored no checksum
        except (ValueError, LookupError, ArithmeticError) as error:
            raise Damaged(f"a payload in the store is damaged ({error})") from None

    return checked


def _decode(load: Callable[[bytes], bytes], packed: bytes) -> Any:
    """Decode MessagePack. A decoder that referred to itself would keep its transaction alive until a collection."""
    try:
        return _decode_plain(packed)
    except TypeError:  # it has an extension type, which few payloads do
        return msgpack.decode(packed, ext_hook=partial(_decode_extension, load))


def _decode_extension(load: Callable[[bytes], bytes], code: int, view: memoryview) -> Any:
    data = bytes(view)
    if code == _BLOB:
        return _decode(load, load(data))
    if code in _COLLECTIONS:
        return _COLLECTIONS[code](_decode(load, data))
    if code == _ZONED:  # the zone is stored, since in the repeated hour a time equals no other zone's
        from zoneinfo import ZoneInfo

        wall, zone, fold = _decode(load, data)
        return datetime.fromisoformat(wall).replace(tzinfo=ZoneInfo(zone), fold=fold)
    if code == _INTEGER:
        return int(data, 16)
    text = data.decode(errors="surrogatepass")
    return text if code == _TEXT else _STRING_TYPES[code][1](text)


def stored_bytes(transaction: Transaction, blob_hashes: bytes) -> int:
    """Return the compressed size of the blobs that a row's `blobs` column lists."""
    return sum(
        transaction.value(_select_blob(transaction, "length({})"), digest) or 0 for digest in hashes(blob_hashes)
    )


def _select_blob(transaction: Transaction, expression: str) -> str:
    """Return a query for an expression of a blob's data. A team's member may not read that table, which all share."""
    if transaction.member:
        return f"SELECT {expression.format('blob_data(?)')}"
    return f"SELECT {expression.format('data')} FROM blobs WHERE hash = ?"


def hashes(blob_hashes: bytes) -> list[bytes]:
    return [blob_hashes[start : start + _HASH_BYTES] for start in range(0, len(blob_hashes), _HASH_BYTES)]


class BlobReferences:
    """A transaction's changes to blobs' reference counts. They are applied in a fixed order, to avoid deadlocks."""

    def __init__(self) -> None:
        self._changes: Counter[bytes] = Counter()
        self._new: dict[bytes, bytes] = {}

    def add(self, packed: Packed) -> bytes:
        """Count a reference to each of a payload's blobs, and return the value for its row's `blobs` column."""
        self._new |= packed.blobs or {}
        blob_hashes = b"".join(packed.blobs or ())
        self.change([blob_hashes], +1)
        return blob_hashes

    def change(self, columns: Iterable[bytes | None], delta: int) -> None:
        for blob_hashes in filter(None, columns):
            for digest in hashes(blob_hashes):
                self._changes[digest] += delta

    def freed_bytes(self, transaction: Transaction) -> int:
        """Return the size of the blobs that these changes would leave with no reference."""
        sql = "SELECT length(data) FROM holders JOIN blobs USING (hash) WHERE hash = ? AND number + ? <= 0"
        return sum(transaction.value(sql, digest, delta) or 0 for digest, delta in self._changes.items())

    def apply(self, transaction: Transaction) -> None:
        for digest, delta in sorted(self._changes.items()):
            if transaction.member:  # whose references the server has counted
                data = self._new.get(digest)
                transaction.send("SELECT settle_blob(?, ?)", digest, data and codec.zstd().compress(data, 2))
                continue
            references = transaction.value(
                "INSERT INTO holders VALUES (?, ?) ON CONFLICT (hash) DO UPDATE"
                " SET number = holders.number + excluded.number RETURNING number",
                *(digest, delta),
            )
            if references == 0:
                transaction.execute("DELETE FROM holders WHERE hash = ?", digest)
                transaction.execute("DELETE FROM blobs WHERE hash = ?", digest)
            elif references == delta:
                transaction.execute(
                    "INSERT INTO blobs VALUES (?, ?)", digest, codec.zstd().compress(self._new[digest], 2)
                )
