"""Searches that go through everything. Each has a process of its own, since no thread can be made to drop a pattern."""

import asyncio
import signal
import sys
from contextlib import closing, suppress

import msgspec
from msgspec import Struct

from moorage import store
from moorage.core import codec
from moorage.core.errors import MoorageError, StorageError
from moorage.core.model import Filters
from moorage.query.search import search
from moorage.services.search import as_result

SECONDS = 20


class Scan(Struct):
    store: str
    query: str
    filters: Filters
    limit: int
    regex: bool


async def run(scan: Scan) -> bytes:
    """The answer, as JSON. Raises TimeoutError."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(SECONDS):
            answer, complaint = await child.communicate(msgspec.json.encode(scan))
    finally:
        with suppress(ProcessLookupError):
            if child.returncode is None:
                child.kill()
        await child.wait()
    if child.returncode:
        raise StorageError(f"the search failed: {complaint.decode(errors='replace').strip()[-300:]}")
    return answer


if __name__ == "__main__":
    signal.alarm(2 * SECONDS)  # should the server be killed first
    wanted = msgspec.json.decode(sys.stdin.buffer.read(), type=Scan)
    try:
        with closing(store.connect(wanted.store, create=False)) as database, database.read() as transaction:
            results = search(transaction, wanted.query, wanted.filters, wanted.limit, regex=wanted.regex)
    except MoorageError as error:
        sys.exit(error.message)
    sys.stdout.buffer.write(codec.encode(as_result(results)))
