"""The store itself: the server's own answers and follower, with no HTTP between."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeVar

import msgspec

from moorage.core import codec
from moorage.core.errors import MoorageError
from moorage.platform.config import Config
from moorage.server import regex_search, routes
from moorage.server.state import ServerState
from moorage.store import feed
from moorage.store.database import Database
from moorage.tui.backend import Changes, Declined, Parameters

_T = TypeVar("_T")
_POLL_SECONDS = 0.15
_CHANGES_AT_ONCE = 5_000
_KINDS = {"erasure": "erased", "retraction": "retracted"}


class Local:
    name = ""

    def __init__(self, database: Database, chosen: Config, *, follows: bool) -> None:
        self._site = ServerState(database, chosen, is_loopback=True, follows=follows)
        self._pool = ThreadPoolExecutor(4, "moorage-top")
        self._follower: threading.Thread | None = None

    async def ask(self, method: str, path: str, parameters: Parameters) -> bytes:
        answer = await self._in_thread(lambda: self._answer(method, path, parameters))
        if not isinstance(answer, regex_search.Scan):
            return codec.encode(answer)
        try:
            return await regex_search.run(answer)
        except TimeoutError:
            raise Declined(422, "that search takes too long here; use `moorage search`") from None
        except MoorageError as error:
            raise Declined(*routes.refusal(error)) from None

    async def download(self, path: str, parameters: Parameters) -> IO[bytes]:
        file: IO[bytes] = (await self._in_thread(lambda: self._answer("GET", path, parameters))).file
        return file

    async def changes(self) -> AsyncGenerator[Changes, None]:
        cursor, _ = await self._in_thread(lambda: self._after(None))
        yield Changes()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, (cursor, changes) = cursor, await self._in_thread(lambda: self._after(cursor))  # noqa: B023
            if cursor != before:
                yield changes

    def catch_up(self) -> None:
        if self._follower is None:
            self._follower = threading.Thread(target=self._follow)
            self._follower.start()

    def close(self) -> None:
        """Waits for an erasure that is under way."""
        self._site.stopping.set()
        self._pool.shutdown(cancel_futures=True)
        if self._follower:
            self._follower.join()

    def _follow(self) -> None:
        from moorage.server.watcher import Watcher

        Watcher(self._site, polls=self._site.config().settings.server.poll).run()

    def _answer(self, method: str, path: str, parameters: Parameters) -> Any:
        route = next(route for route in routes.ROUTES if (route.method, route.path) == (method, path))
        in_path = {name: kind for name, kind in routes.PATH_PARAMETERS.items() if f"{{{name}}}" in path}
        try:
            query = msgspec.convert(parameters, route.query)
            arguments = {name: msgspec.convert(parameters[name], kind) for name, kind in in_path.items()}
        except msgspec.ValidationError as problem:
            raise Declined(400, str(problem)) from None
        assert route.handler
        return route.handler(self._site, query, **arguments)

    def _after(self, cursor: int | None) -> tuple[int, Changes]:
        database, changes = self._site.database, Changes()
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
            raise Declined(*routes.refusal(error)) from None
