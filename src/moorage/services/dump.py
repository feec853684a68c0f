"""Exporting and loading a whole store as one JSON document. Each row has its own line, so that both can stream."""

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
from moorage.services.backup import CopyCounts, copy, scratch_file
from moorage.store import schema, tables
from moorage.store.database import SQLITE_MAGIC, Database, Row, Transaction
from moorage.store.session_batches import ProgressCallback

_START = b'{"moorageExport":'
_END = b'],"sha256":"%s"}\n'
_LONGEST_LINE = 2 * limits.PAYLOAD_BYTES


class _Line(Struct, array_like=True):
    table: str
    row: msgspec.Raw


def dump(database: Database, transaction: Transaction) -> Iterator[bytes]:
    """Yield the document line by line. Bytes are in base64, and the last line has a hash of all the others."""
    columns = {table: list(names) for table, names in tables.layout().items()}
    line = _START + msgspec.json.encode({"format": schema.FORMAT_VERSION, "columns": columns}) + b',"rows":[\n'
    digest = sha256(line)
    comma = b""
    yield line
    for table in columns:
        for row in tables.read(database, transaction, table):
            line = comma + msgspec.json.encode((table, row)) + b"\n"
            digest.update(line)
            comma = b","
            yield line
    yield _END % digest.hexdigest().encode()


def load(path: Path, target: Database, scratch: Path, on_progress: ProgressCallback) -> CopyCounts:
    """Fill an empty store from an export or a backup.

    The file is not changed: it is first copied to a store in `scratch`, which is upgraded to the current format.
    """
    if path.resolve() in target.files():
        raise InvalidInput(f"{path} is the store that is to be loaded", hint="Name another with --store.")
    with path.open("rb") as file, scratch_file(scratch) as staged:
        start = file.peek(len(_START))
        if start.startswith(SQLITE_MAGIC):
            with closing(tables.existing_file(str(path))) as backup:
                backup.snapshot(str(staged))
        elif start.startswith(_START):
            _stage_export(path, file, staged)
        else:
            hint = (
                "`moorage backup` and `moorage export --all` write what this takes. `moorage sync` takes transcripts."
            )
            raise InvalidInput(f"{path} is neither a backup nor the output of `export --all`", hint=hint)
        with closing(store.connect(str(staged), create=False)) as source:
            return copy(source, target, on_progress)


def _stage_export(path: Path, file: IO[bytes], staged: Path) -> None:
    """Write the rows of an export into a new SQLite store of the export's own format version."""
    try:
        header = file.readline(2**20)
        version = msgspec.convert(msgspec.json.decode(header + b"]}")["moorageExport"]["format"], int)
        if not 0 < version <= schema.FORMAT_VERSION:
            raise StorageError(
                f"{path} has format {version}, which this Moorage does not know", hint="Upgrade Moorage."
            )
        layout = tables.layout(version)
        start = file.tell()
        for _ in _read_rows(file, header):  # verify the checksum first, so that no edited row reaches the database
            pass
        file.seek(start)
        with closing(tables.new_file(str(staged), version)) as database, database.write() as transaction:
            tables.clear_for_load(database, transaction, layout)
            for table, lines in groupby(_read_rows(file, header), lambda line: line.table):
                shape: Any = tuple[*(kind | None for kind in layout[table].values())]  # type: ignore[misc]
                rows: Iterator[Row] = (msgspec.json.decode(line.row, type=shape) for line in lines)
                tables.fill(transaction, table, layout[table], rows)
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise InvalidInput(
            f"{path} is damaged or was edited: {error}", hint="Nothing was loaded. Export it again."
        ) from None


def _read_rows(file: IO[bytes], header: bytes) -> Iterator[_Line]:
    """Yield the rows of an export. Raise ValueError at the end if the checksum is wrong or missing."""
    digest = sha256(header)
    while True:
        line = file.readline(_LONGEST_LINE)
        if not line.endswith(b"]\n"):
            break
        digest.update(line)
        yield msgspec.json.decode(line.removeprefix(b","), type=_Line)
    if line != _END % digest.hexdigest().encode():
        raise ValueError("its checksum is wrong" if line.startswith(b"],") else "it ends early")
