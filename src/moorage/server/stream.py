"""The feed as server-sent events.

Nothing is queued for a reader. Each has a position in the store's feed, and asks for the next page when it has taken
the last; readers at one position share a page. So a slow reader loses nothing, and costs no memory.
"""

import asyncio
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from aiohttp import web

from moorage.core.errors import MoorageError
from moorage.server import stream_events
from moorage.server.access import Rejected
from moorage.server.state import ServerState
from moorage.server.stream_events import Page, Position
from moorage.store import feed, scrub

MOST_STREAMS = 512
HEARTBEAT_SECONDS = 10.0
STALL_SECONDS = 10.0

_POLL_SECONDS = 0.05
_PAGES_KEPT = 32
_WRITE_BYTES = 32 * 1024
_FAR_BEHIND = 1_000  # changes; a reader of one session then gets pages of its own, which skip the others
_ID = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")


class Hub:
    def __init__(self, site: ServerState) -> None:
        self._site, self._loop = site, asyncio.get_running_loop()
        self._pool = ThreadPoolExecutor(2, "moorage-stream")
        self._end = self._erasures = 0
        self._grown: asyncio.Future[None] = self._loop.create_future()
        self._pages: dict[tuple[Position, str | None], asyncio.Future[Page]] = {}
        self._readers: set[asyncio.BaseTransport] = set()
        self._wanted = threading.Event()

    def follow(self) -> None:
        """On a thread of its own: look at the feed's end, while anyone is reading."""
        site, seen = self._site, None
        while self._wanted.wait() and not site.stopping.is_set():
            site.changed.clear()
            with suppress(MoorageError):  # the store is away for now
                if (now := self._look()) != seen:
                    self._loop.call_soon_threadsafe(self._advance, *(seen := now))
            site.changed.wait(max(site.database.watch(site.changed.set), _POLL_SECONDS))

    def stop(self) -> None:
        """After `stopping` is set."""
        self._wanted.set()
        self._site.changed.set()
        self._wake()

    def close(self) -> None:
        self._pool.shutdown()

    async def serve(self, request: web.BaseRequest, session: str | None, headers: dict[str, str]) -> web.StreamResponse:
        start, transport = _position(request.headers.get("Last-Event-ID")), request.transport
        if len(self._readers) >= MOST_STREAMS or transport is None:
            raise Rejected(429, f"there are {MOST_STREAMS} open streams already", {"Retry-After": "5"})
        self._readers.add(transport)
        self._wanted.set()
        try:
            self._advance(*await self._loop.run_in_executor(self._pool, self._look))
            response = web.StreamResponse(headers={**headers, "Content-Type": "text/event-stream; charset=utf-8"})
            response.force_close()
            is_lost = start is not None and start.cursor > self._end
            position = Position(self._end) if start is None or is_lost else start
            await response.prepare(request)
            try:
                await _send(response, stream_events.opening(position, is_lost))
                await self._stream(response, position, session)
            except (TimeoutError, ConnectionError, MoorageError):  # it resumes from its last id
                transport.abort()
            return response
        finally:
            self._readers.discard(transport)
            if not (self._readers or self._site.stopping.is_set()):
                self._wanted.clear()
                self._pages.clear()

    async def _stream(self, response: web.StreamResponse, position: Position, session: str | None) -> None:
        sent_at = time.monotonic()
        while not self._site.stopping.is_set():
            if position < Position(self._end):
                page = await self._page(position, session if self._end - position.cursor > _FAR_BEHIND else None)
                data, position = page.of(session), page.end
            else:
                await asyncio.wait([self._grown], timeout=sent_at + HEARTBEAT_SECONDS - time.monotonic())
                data = b""
            if not data and time.monotonic() - sent_at >= HEARTBEAT_SECONDS:
                data = stream_events.heartbeat(position)
            if data:
                await _send(response, data)
                sent_at = time.monotonic()

    async def _page(self, position: Position, session: str | None) -> Page:
        if (page := self._pages.get(key := (position, session))) is None or (page.done() and page.exception()):
            reading = partial(stream_events.read, self._site.database, position, self._end, session)
            page = self._pages[key] = self._loop.run_in_executor(self._pool, reading)
            if len(self._pages) > _PAGES_KEPT:
                del self._pages[next(iter(self._pages))]
        return await asyncio.shield(page)

    def _look(self) -> tuple[int, int]:
        database = self._site.database
        database.publish_changes()
        with database.read() as transaction:
            return feed.end(database, transaction), scrub.serial(transaction)

    def _advance(self, end: int, erasures: int) -> None:
        if erasures > self._erasures:
            self._erasures = erasures
            self._pages.clear()  # they may hold what is erased now
        if end > self._end:
            self._end = end
            self._wake()

    def _wake(self) -> None:
        grown, self._grown = self._grown, self._loop.create_future()
        grown.set_result(None)


async def _send(response: web.StreamResponse, data: bytes) -> None:
    for start in range(0, len(data), _WRITE_BYTES):
        async with asyncio.timeout(STALL_SECONDS):
            await response.write(data[start : start + _WRITE_BYTES])


def _position(last_id: str | None) -> Position | None:
    if not last_id:
        return None
    if not (found := _ID.fullmatch(last_id)):
        raise Rejected(400, "Last-Event-ID is not an id that this stream sends")
    return Position(int(found[1]), int(found[2])) if found[2] else Position(int(found[1]))
