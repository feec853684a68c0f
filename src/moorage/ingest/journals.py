"""A session that its agent keeps as rows, or as a document that is rewritten, becomes a file that only grows.

Each version of each row is one line of it, so all that holds for transcripts holds for these too.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress

from moorage.agents.base import Held, Record
from moorage.core import codec
from moorage.formats.values import table
from moorage.ingest.source_files import OpenFile
from moorage.store import blocks, sources
from moorage.store.database import Transaction
from moorage.store.sources import JOURNAL, Generation


def extended(transaction: Transaction, held: Held, modified_at: float) -> OpenFile:
    """What is kept, and then the rows that have changed. A partial one starts over, as it has blank lines."""
    kept = [each for each in sources.of_slot(transaction, held.role.session, JOURNAL)[-1:] if not each.is_partial]
    lines = [line for each in kept for line in _lines(transaction, each)]
    earlier = _records(lines)
    latest = {_row(record): _canonical(record) for record in earlier}
    with tempfile.TemporaryFile() as spool:
        spool.writelines(line + b"\n" for line in lines)
        for record in held.records(earlier):
            if latest.get(_row(record)) != (canonical := _canonical(record)):
                latest[_row(record)] = canonical
                spool.write(codec.encode(record) + b"\n")
        spool.flush()
        os.utime(spool.fileno(), (modified_at, modified_at))
        return OpenFile("", (os.dup(spool.fileno()), os.fstat(spool.fileno())))


def read(transaction: Transaction, journal: Generation) -> list[Record]:
    return _records(list(_lines(transaction, journal)))


def _lines(transaction: Transaction, journal: Generation) -> Iterator[bytes]:
    return iter(b"".join(blocks.salvaged(transaction, journal.key, journal.size)).split(b"\n")[:-1])


def _records(lines: list[bytes]) -> list[Record]:
    records = []
    for line in lines:
        with suppress(ValueError):
            records.append(table(codec.decode(line)))
    return records


def _row(record: Record) -> str:
    """Which row a record is a version of; see `Held`."""
    kind, row = next(iter(record.items()), ("", None))
    if kind == "gone":
        return str(row)
    is_single = len(record) == 1 and not isinstance(row, dict)
    return str(record.get("id") or table(row).get("id") or (kind if is_single else _canonical(record)))


def _canonical(record: Record) -> int:
    """The same whichever source a row came from, and in whatever order that has its keys."""
    return blocks.checksum(codec.encode(_sorted(codec.as_json(record))))


def _sorted(value: object) -> object:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return list(map(_sorted, value)) if isinstance(value, list) else value
