"""The backend for the store itself. It calls the server's handlers and watcher directly, without HTTP."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, Any, TypeVar

import msgspec

from moorage.core import codec
from moorage.core.errors import MoorageError
from moorage.platform.config import Config
from moorage.server import regex_search, routes
from moorage.server.state import ServerState
from moorage.store import feed
from moorage.store.database import Database
from moorage.tui.backend import Changes, ErrorResponse, Parameters

_T = TypeVar("_T")
_POLL_SECONDS = 0.15
_CHANGES_AT_ONCE = 5_000
_KINDS = {"erasure": "erased", "retraction": "retracted"}


class LocalBackend:
    name = ""

    def __init__(self, database: Database, config: Config, *, follows: bool) -> None:
        self._server = ServerState(database, config, is_loopback=True, follows=follows)
        self._pool = ThreadPoolExecutor(6, "moorage-top")
        self._watcher_thread: threading.Thread | None = None

    async def request(self, method: str, path: str, parameters: Parameters) -> bytes:
        result = await self._in_thread(lambda: self._call_handler(method, path, parameters))
        if not isinstance(result, regex_search.Scan):
            return codec.encode(result)
        try:
            return await regex_search.run(result)
        except TimeoutError:
            raise ErrorResponse(422, "that search takes too long here; use `moorage search`") from None
        except MoorageError as error:
            raise ErrorResponse(*routes.refusal(error)) from None

    async def download(self, path: str, parameters: Parameters) -> IO[bytes]:
        file: IO[bytes] = (await self._in_thread(lambda: self._call_handler("GET", path, parameters))).file
        return file

    async def changes(self) -> AsyncGenerator[Changes, None]:
        cursor, _ = await self._in_thread(lambda: self._changes_after(None))
        yield Changes()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before = cursor
            cursor, changes = await self._in_thread(partial(self._changes_after, cursor))
            if cursor != before:
                yield changes

    def start_syncing(self) -> None:
        if self._watcher_thread is None:
            self._watcher_thread = threading.Thread(target=self._follow)
            self._watcher_thread.start()

    def close(self) -> None:
        """Stop the threads. This waits for an erasure that is in progress."""
        self._server.stopping.set()
        self._pool.shutdown(cancel_futures=True)
        if self._watcher_thread:
            self._watcher_thread.join()

    def _follow(self) -> None:
        from moorage.server.watcher import Watcher

        Watcher(self._server, polls=self._server.config().settings.server.poll).run()

    def _call_handler(self, method: str, path: str, parameters: Parameters) -> Any:
        route = next(route for route in routes.ROUTES if (route.method, route.path) == (method, path))
        path_types = {name: kind for name, kind in routes.PATH_PARAMETERS.items() if f"{{{name}}}" in path}
        try:
            others = {name: value for name, value in parameters.items() if name not in path_types}
            query = msgspec.convert(others, route.query)
            arguments = {name: msgspec.convert(parameters[name], kind) for name, kind in path_types.items()}
        except msgspec.ValidationError as problem:
            raise ErrorResponse(400, str(problem)) from None
        assert route.handler
        return route.handler(self._server, query, **arguments)

    def _changes_after(self, cursor: int | None) -> tuple[int, Changes]:
        """Return the new cursor and the changes after `cursor`. With no cursor, start at the feed's end."""
        database = self._server.database
        changes = Changes()
        database.publish_changes()
        with database.read() as transaction:
            if cursor is None:
                return feed.end(database, transaction), changes
            rows = feed.after(database, transaction, cursor, _CHANGES_AT_ONCE)
        for row in rows:
            changes.add(_KINDS.get(row.kind, "commit"), row.session_id)
        return rows[-1].cursor if rows else cursor, changes

    async def _in_thread(self, work: Callable[[], _T]) -> _T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work)
        except MoorageError as error:
            raise ErrorResponse(*routes.refusal(error)) from None
