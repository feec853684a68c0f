"""Requests to a backend, made so that no response from before an erasure reaches a screen after it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import IO, TypeVar

import msgspec
from textual.widget import Widget

from moorage.tui.backend import Backend, ErrorResponse, NoAnswer, Parameters, RequestFailed
from moorage.tui.workers import in_background

_T = TypeVar("_T")
_IDLE_FACTOR = 3  # after slow work, rest this many times as long as the work took


class Connection:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.is_listening = asyncio.Event()  # set while changes arrive; otherwise an erasure could be missed
        self._generation = 0

    def invalidate(self) -> None:
        """Discard the responses to all reads in flight, so that they are requested again."""
        self._generation += 1

    async def get(self, result_type: type[_T], path: str, **parameters: object) -> _T:
        """Send a GET request, repeating it if an erasure happens meanwhile.

        Use the result before awaiting anything else, or an erasure could make it stale.
        """
        while await self.is_listening.wait():
            generation = self._generation
            try:
                body = await self.backend.request("GET", path, _without_none(parameters))
            except RequestFailed:
                if generation == self._generation:
                    raise
            if generation == self._generation:
                break
        return decode_response(result_type, body)

    async def delete(self, result_type: type[_T], path: str, **parameters: object) -> _T:
        try:
            return decode_response(result_type, await self.backend.request("DELETE", path, _without_none(parameters)))
        finally:
            self.invalidate()

    async def post(self, result_type: type[_T], path: str, **parameters: object) -> _T:
        return decode_response(result_type, await self.backend.request("POST", path, _without_none(parameters)))

    async def download(self, path: str, **parameters: object) -> IO[bytes]:
        return await self.backend.download(path, _without_none(parameters))


def decode_response(result_type: type[_T], body: bytes) -> _T:
    try:
        return msgspec.json.decode(body, type=result_type)
    except ValueError as problem:
        raise NoAnswer(f"its answer cannot be read: {problem}") from None


def is_missing_route(failure: RequestFailed) -> bool:
    """Return whether the server lacks the route, as opposed to the session."""
    return isinstance(failure, ErrorResponse) and (
        failure.status in (405, 501) or (failure.status == 404 and "session" not in str(failure))
    )


class Repeater:
    """A background loop that keeps one part of a screen up to date while that screen is visible.

    It calls `work` on request, and also after `every` seconds if that is given. It rests at least `pause` seconds
    between calls.
    """

    def __init__(
        self,
        owner: Widget,
        work: Callable[[], Awaitable[None]],
        on_failure: Callable[[RequestFailed], None],
        *,
        pause: float,
        every: float | None = None,
    ) -> None:
        self._owner, self._work, self._on_failure = owner, work, on_failure
        self._pause, self._every = pause, every
        self._requested = asyncio.Event()

    def soon(self) -> None:
        """Ask for one more call of the work, after the current call and the pause."""
        self._requested.set()

    def now(self, delay: float = 0) -> None:
        """Cancel the call in progress, if any, and start the loop again after `delay` seconds."""
        in_background(self._owner, partial(self._repeat, delay), exclusive_group=str(id(self)))

    async def _repeat(self, delay: float) -> None:
        await asyncio.sleep(delay)
        while True:
            self._requested.clear()
            began = time.monotonic()
            every = self._every
            try:
                if self._owner.screen.is_current:
                    await self._work()
            except RequestFailed as failure:
                self._on_failure(failure)
                every = min(every or 5, 5)
            await asyncio.sleep(min(max(self._pause, (time.monotonic() - began) * _IDLE_FACTOR), 5))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._requested.wait(), every)


def _without_none(parameters: Parameters) -> Parameters:
    return {name: value for name, value in parameters.items() if value is not None}
