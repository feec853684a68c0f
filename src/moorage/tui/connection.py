"""Asking a back end, so that no answer from before an erasure reaches a screen after it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import IO, TypeVar

import msgspec
from textual.widget import Widget

from moorage.tui.backend import Backend, Declined, NoAnswer, Parameters, RequestFailed
from moorage.tui.workers import in_background

_T = TypeVar("_T")
_IDLE_SHARE = 3  # slow work is repeated so many times less often than it could be


class Connection:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.is_up = asyncio.Event()  # changes are being heard of; before that, an erasure could be missed
        self._era = 0

    def outdate(self) -> None:
        """Whatever has been asked for by now is asked for again."""
        self._era += 1

    async def get(self, kind: type[_T], path: str, **parameters: object) -> _T:
        """Use the result before awaiting anything else."""
        while await self.is_up.wait():
            era = self._era
            try:
                answer = await self.backend.ask("GET", path, _given(parameters))
            except RequestFailed:
                if era == self._era:
                    raise
            if era == self._era:
                break
        return decoded(kind, answer)

    async def delete(self, kind: type[_T], path: str, **parameters: object) -> _T:
        try:
            return decoded(kind, await self.backend.ask("DELETE", path, _given(parameters)))
        finally:
            self.outdate()

    async def download(self, path: str, **parameters: object) -> IO[bytes]:
        return await self.backend.download(path, _given(parameters))


def decoded(kind: type[_T], answer: bytes) -> _T:
    try:
        return msgspec.json.decode(answer, type=kind)
    except ValueError as problem:
        raise NoAnswer(f"its answer cannot be read: {problem}") from None


def is_missing_route(trouble: RequestFailed) -> bool:
    """As opposed to a missing session."""
    return isinstance(trouble, Declined) and (
        trouble.status in (405, 501) or (trouble.status == 404 and "session" not in str(trouble))
    )


class Repeater:
    """Keeps one thing on a screen current, while that screen is seen."""

    def __init__(
        self,
        owner: Widget,
        work: Callable[[], Awaitable[None]],
        on_trouble: Callable[[RequestFailed], None],
        *,
        pause: float,
        every: float | None = None,
    ) -> None:
        self._owner, self._work, self._on_trouble = owner, work, on_trouble
        self._pause, self._every = pause, every
        self._wanted = asyncio.Event()

    def soon(self) -> None:
        self._wanted.set()

    def now(self, delay: float = 0) -> None:
        """Drop the answer that is awaited, and ask anew."""
        in_background(self._owner, partial(self._repeat, delay), instead_of=str(id(self)))

    async def _repeat(self, delay: float) -> None:
        await asyncio.sleep(delay)
        while True:
            self._wanted.clear()
            began, every = time.monotonic(), self._every
            try:
                if self._owner.screen.is_current:
                    await self._work()
            except RequestFailed as trouble:
                self._on_trouble(trouble)
                every = min(every or 5, 5)
            await asyncio.sleep(min(max(self._pause, (time.monotonic() - began) * _IDLE_SHARE), 5))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), every)


def _given(parameters: Parameters) -> Parameters:
    return {name: value for name, value in parameters.items() if value is not None}
