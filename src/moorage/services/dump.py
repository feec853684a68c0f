"""A whole store as one JSON document, with a row on each line so that neither side has to hold it."""

from collections.abc import Iterator
from contextlib import closing
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec import Struct

from moorage import store
from moorage.core import limits
from moorage.core.errors import InvalidInput, StorageError
from moorage.services.backup import Copied, copy, scratch_file
from moorage.store import schema, tables
from moorage.store.database import SQLITE_MAGIC, Database, Row, Transaction
from moorage.store.session_batches import ProgressCallback

_START, _END = b'{"moorageExport":', b'],"sha256":"%s"}\n'
_LONGEST_LINE = 2 * limits.PAYLOAD_BYTES


class _Line(Struct, array_like=True):
    table: str
    row: msgspec.Raw


def dump(database: Database, transaction: Transaction) -> Iterator[bytes]:
    """Bytes are in base64. The hash is of all the lines before its own."""
    columns = {table: list(names) for table, names in tables.layout().items()}
    line = _START + msgspec.json.encode({"format": schema.FORMAT_VERSION, "columns": columns}) + b',"rows":[\n'
    digest, comma = sha256(line), b""
    yield line
    for table in columns:
        for row in tables.read(database, transaction, table):
            digest.update(line := comma + msgspec.json.encode((table, row)) + b"\n")
            comma = b","
            yield line
    yield _END % digest.hexdigest().encode()


def load(path: Path, target: Database, scratch: Path, shown: ProgressCallback) -> Copied:
    """From an export or a backup. Either is made a store of today's format first, in `scratch`, and is not changed."""
    if path.resolve() in target.files():
        raise InvalidInput(f"{path} is the store that is to be loaded", hint="Name another with --store.")
    with path.open("rb") as file, scratch_file(scratch) as staged:
        if (start := file.peek(len(_START))).startswith(SQLITE_MAGIC):
            with closing(tables.existing_file(str(path))) as backup:
                backup.snapshot(str(staged))
        elif start.startswith(_START):
            _read(path, file, staged)
        else:
            hint = (
                "`moorage backup` and `moorage export --all` write what this takes. `moorage sync` takes transcripts."
            )
            raise InvalidInput(f"{path} is neither a backup nor the output of `export --all`", hint=hint)
        with closing(store.connect(str(staged), create=False)) as source:
            return copy(source, target, shown)


def _read(path: Path, file: IO[bytes], staged: Path) -> None:
    try:
        first = file.readline(2**20)
        version = msgspec.convert(msgspec.json.decode(first + b"]}")["moorageExport"]["format"], int)
        if not 0 < version <= schema.FORMAT_VERSION:
            raise StorageError(
                f"{path} has format {version}, which this Moorage does not know", hint="Upgrade Moorage."
            )
        layout, start = tables.layout(version), file.tell()
        for _ in _lines(file, first):  # first all of it, so that no edited row gets as far as the database
            pass
        file.seek(start)
        with closing(tables.new_file(str(staged), version)) as database, database.write() as transaction:
            tables.clear_for_load(database, transaction, layout)
            for table, lines in groupby(_lines(file, first), lambda line: line.table):
                shape: Any = tuple[*(kind | None for kind in layout[table].values())]  # type: ignore[misc]
                rows: Iterator[Row] = (msgspec.json.decode(line.row, type=shape) for line in lines)
                tables.fill(transaction, table, layout[table], rows)
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise InvalidInput(
            f"{path} is damaged or was edited: {error}", hint="Nothing was loaded. Export it again."
        ) from None


def _lines(file: IO[bytes], first: bytes) -> Iterator[_Line]:
    digest = sha256(first)
    while (line := file.readline(_LONGEST_LINE)).endswith(b"]\n"):
        digest.update(line)
        yield msgspec.json.decode(line.removeprefix(b","), type=_Line)
    if line != _END % digest.hexdigest().encode():
        raise ValueError("its checksum is wrong" if line.startswith(b"],") else "it ends early")
