"""Searches that scan every entry. Each runs in its own process, because a thread cannot be stopped mid-match."""

import asyncio
import sys
from contextlib import closing, suppress

import msgspec
from msgspec import Struct

from moorage import store
from moorage.core import codec
from moorage.core.errors import MoorageError, StorageError
from moorage.core.model import Filters
from moorage.platform import signals
from moorage.query.search import Options, search
from moorage.services.search import as_result

SECONDS = 20


class Scan(Struct):
    """A search that the index cannot answer."""

    store: str
    query: str
    filters: Filters
    limit: int
    regex: bool


async def run(scan: Scan) -> bytes:
    """Run the scan in a child process and return its result as JSON. Raise TimeoutError if it takes too long."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(SECONDS):
            output, error_output = await child.communicate(msgspec.json.encode(scan))
    finally:
        with suppress(ProcessLookupError):
            if child.returncode is None:
                child.kill()
        await child.wait()
    if child.returncode:
        raise StorageError(f"the search failed: {error_output.decode(errors='replace').strip()[-300:]}")
    return output


if __name__ == "__main__":
    signals.end_after(2 * SECONDS)  # even if the server is killed first
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Scan)
    try:
        with closing(store.connect(request.store, create=False)) as database, database.read() as transaction:
            results = search(transaction, request.query, request.filters, request.limit, Options(regex=request.regex))
    except MoorageError as error:
        sys.exit(error.message)
    sys.stdout.buffer.write(codec.encode(as_result(results)))
