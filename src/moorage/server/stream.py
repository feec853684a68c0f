"""The store's change feed, served as server-sent events.

Nothing is queued for a client. Each client has a position in the feed, and gets the next page once it has taken the
last one. Clients at the same position share a page. So a slow client loses nothing and costs no memory.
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

MAX_STREAMS = 512
HEARTBEAT_SECONDS = 10.0
STALL_SECONDS = 10.0

_POLL_SECONDS = 0.05
_CACHED_PAGES = 32
_WRITE_BYTES = 32 * 1024
_FAR_BEHIND = 1_000  # changes; beyond this, a client of one session gets its own pages, without other sessions
_ID = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")


class StreamHub:
    """The open event streams, and the pages of the feed that they share."""

    def __init__(self, server: ServerState) -> None:
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._pool = ThreadPoolExecutor(2, "moorage-stream")
        self._end = self._erasure_serial = 0
        self._feed_grew: asyncio.Future[None] = self._loop.create_future()
        self._pages: dict[tuple[Position, str | None], asyncio.Future[Page]] = {}
        self._clients: set[asyncio.BaseTransport] = set()
        self._has_clients = threading.Event()

    def follow(self) -> None:
        """Watch the end of the feed while any client is connected. This runs on its own thread."""
        server = self._server
        seen = None
        while self._has_clients.wait() and not server.stopping.is_set():
            server.changed.clear()
            with suppress(MoorageError):  # the store is unavailable for now
                latest = self._read_feed_state()
                if latest != seen:
                    seen = latest
                    self._loop.call_soon_threadsafe(self._advance, *latest)
            server.changed.wait(max(server.database.watch(server.changed.set), _POLL_SECONDS))

    def stop(self) -> None:
        """Wake the follower and every stream so that they end. Call this after `stopping` is set."""
        self._has_clients.set()
        self._server.changed.set()
        self._wake()

    def close(self) -> None:
        self._pool.shutdown()

    async def serve(self, request: web.BaseRequest, session: str | None, headers: dict[str, str]) -> web.StreamResponse:
        start = _parse_last_event_id(request.headers.get("Last-Event-ID"))
        transport = request.transport
        if len(self._clients) >= MAX_STREAMS or transport is None:
            raise Rejected(429, f"there are {MAX_STREAMS} open streams already", {"Retry-After": "5"})
        self._clients.add(transport)
        self._has_clients.set()
        try:
            self._advance(*await self._loop.run_in_executor(self._pool, self._read_feed_state))
            response = web.StreamResponse(headers={**headers, "Content-Type": "text/event-stream; charset=utf-8"})
            response.force_close()
            needs_reset = start is not None and start.cursor > self._end
            position = Position(self._end) if start is None or needs_reset else start
            await response.prepare(request)
            try:
                await _send(response, stream_events.opening(position, needs_reset))
                await self._stream(response, position, session)
            except (TimeoutError, ConnectionError, MoorageError):  # the client resumes from its last id
                transport.abort()
            return response
        finally:
            self._clients.discard(transport)
            if not (self._clients or self._server.stopping.is_set()):
                self._has_clients.clear()
                self._pages.clear()

    async def _stream(self, response: web.StreamResponse, position: Position, session: str | None) -> None:
        sent_at = time.monotonic()
        while not self._server.stopping.is_set():
            if position < Position(self._end):
                page = await self._page(position, session if self._end - position.cursor > _FAR_BEHIND else None)
                data, position = page.data_for(session), page.end
            else:
                await asyncio.wait([self._feed_grew], timeout=sent_at + HEARTBEAT_SECONDS - time.monotonic())
                data = b""
            if not data and time.monotonic() - sent_at >= HEARTBEAT_SECONDS:
                data = stream_events.heartbeat(position)
            if data:
                await _send(response, data)
                sent_at = time.monotonic()

    async def _page(self, position: Position, session: str | None) -> Page:
        key = (position, session)
        page = self._pages.get(key)
        if page is None or (page.done() and page.exception()):
            read_page = partial(stream_events.read, self._server.database, position, self._end, session)
            page = self._pages[key] = self._loop.run_in_executor(self._pool, read_page)
            if len(self._pages) > _CACHED_PAGES:
                del self._pages[next(iter(self._pages))]
        return await asyncio.shield(page)

    def _read_feed_state(self) -> tuple[int, int]:
        """Return the end of the feed and the serial of the latest erasure."""
        database = self._server.database
        database.publish_changes()
        with database.read() as transaction:
            return feed.end(database, transaction), scrub.serial(transaction)

    def _advance(self, end: int, erasure_serial: int) -> None:
        if erasure_serial > self._erasure_serial:
            self._erasure_serial = erasure_serial
            self._pages.clear()  # they may contain text that has just been erased
        if end > self._end:
            self._end = end
            self._wake()

    def _wake(self) -> None:
        feed_grew, self._feed_grew = self._feed_grew, self._loop.create_future()
        feed_grew.set_result(None)


async def _send(response: web.StreamResponse, data: bytes) -> None:
    for start in range(0, len(data), _WRITE_BYTES):
        async with asyncio.timeout(STALL_SECONDS):
            await response.write(data[start : start + _WRITE_BYTES])


def _parse_last_event_id(last_id: str | None) -> Position | None:
    if not last_id:
        return None
    if not (match := _ID.fullmatch(last_id)):
        raise Rejected(400, "Last-Event-ID is not an id that this stream sends")
    return Position(int(match[1]), int(match[2])) if match[2] else Position(int(match[1]))
