"""Looking for a text in all that a store holds, raw or compressed."""

import re
from contextlib import suppress

import apsw
import psycopg

from moorage.core.codec import zstd
from tests.support.systems import bytes_on_disk

MARKER = "zqxjmarker7781"


def holds(data, text):
    if text in data:
        return True
    for frame in re.finditer(re.escape(b"\x28\xb5\x2f\xfd"), data):
        with suppress(zstd().ZstdError):
            if text in zstd().ZstdDecompressor().decompress(data[frame.start() : frame.start() + 2**20]):
                return True
    return False


def traces(home, text=MARKER):
    """The files and tables that hold it. Its first letters are left off, as an index would leave them."""
    wanted, found = text[2:].encode(), []
    for path in home.data.rglob("*"):
        is_ours = path.is_file() and "worktrees" not in path.parts
        # By another process: closing the store's file here would drop this one's locks on it.
        if is_ours and holds(bytes_on_disk(path), wanted):
            found.append(path.name)
    for table, rows in _tables(str(home.store)):
        if any(holds(cell if isinstance(cell, bytes) else str(cell).encode(), wanted) for row in rows for cell in row):
            found.append(table)
    return found


def _tables(target):
    if "://" in target:
        url, _, schema = target.partition("?schema=")
        with psycopg.connect(url) as connection:
            for (name,) in connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema]):
                yield name, connection.execute(f"SELECT * FROM {schema}.{name}").fetchall()
        return
    connection = apsw.Connection(target, apsw.SQLITE_OPEN_READONLY)
    for (name,) in connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
        yield name, connection.execute(f"SELECT * FROM {name}").fetchall()
    connection.close()
