"""Running the library's blocking work for an event loop, so that cancelling a task leaves nothing held."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, TypeVar

from moorage.library.committer import Target
from moorage.library.session_lock import SessionLock
from moorage.store.library_commits import SessionLocked

T = TypeVar("T")
_THREADS = 16

# Writers can all be waiting for the database's lock, so readers have threads of their own. None waits for a line.
_pools: dict[str, ThreadPoolExecutor] = {}
os.register_at_fork(after_in_child=_pools.clear)


def start(pool: str, work: Callable[[], T]) -> Future[T]:
    executor = _pools.get(pool) or _pools.setdefault(pool, ThreadPoolExecutor(_THREADS, f"moorage-{pool}"))
    return executor.submit(work)


async def read(work: Callable[[], T], pool: str = "read") -> T:
    return await asyncio.wrap_future(start(pool, work))


async def write(work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """If the task is cancelled once the work has started, it runs to its end, and then `undo` is called."""
    future = start("write", work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if undo is not None and not future.cancel():
            await surely(lambda: future.exception() or undo(future.result()))
        raise


async def surely(work: Callable[[], object]) -> None:
    """Clean up, even if the task is cancelled."""
    await to_its_end(asyncio.wrap_future(start("clean", work)))


async def to_its_end(done: asyncio.Future[Any]) -> None:
    """If the task is cancelled meanwhile, it hears of that once this is done."""
    cancelled = None
    while not done.done():
        try:
            await asyncio.wait([done])
        except asyncio.CancelledError as error:
            cancelled = error
    done.result()
    if cancelled:
        raise cancelled


async def wait_for_turn(hold: SessionLock) -> None:
    loop = asyncio.get_running_loop()
    turn = asyncio.Event()
    if not hold.join(lambda: lambda: loop.call_soon_threadsafe(turn.set), blocks_thread=False):
        try:
            async with asyncio.timeout(hold.deadline - time.monotonic()):
                await turn.wait()
        except TimeoutError:
            raise hold.timed_out() from None


async def wait_for_others(hold: SessionLock) -> None:
    def try_acquire() -> bool:
        with hold:
            return hold.try_acquire()

    for pause in hold.pauses():
        if await write(try_acquire):
            return
        await asyncio.sleep(pause)


async def with_lock(target: Target, work: Callable[[SessionLock], T], timeout: float | None = None) -> T:
    """Do `work` in its turn on a line. The caller has been admitted."""
    if not target.is_resolved:
        await write(target.resolve)
    hold = target.hold(timeout)
    hold.note_task()

    def attempt() -> T:
        with hold:
            result = work(hold)
        hold.release()  # here, to spare the usual case a second trip to a thread
        return result

    try:
        await wait_for_turn(hold)
        with suppress(SessionLocked):
            return await write(attempt)
        await wait_for_others(hold)
        return await write(attempt)
    except BaseException:
        await surely(hold.release)
        raise


class Ready(Generic[T]):
    """The result of something that is done already, such as staging a write, for those who await it."""

    def __init__(self, value: T) -> None:
        self._value = value

    def __await__(self) -> Generator[Any, None, T]:
        yield from ()
        return self._value


class Opening(Generic[T]):
    """Can be awaited, or used in `async with`, which closes it again."""

    def __init__(self, open: Callable[[], Awaitable[T]], close: Callable[[T], Awaitable[object]]) -> None:
        self._open, self._close = open, close

    def __await__(self) -> Generator[Any, None, T]:
        return self._open().__await__()

    async def __aenter__(self) -> T:
        self._opened = await self._open()
        return self._opened

    async def __aexit__(self, *exception: object) -> None:
        await self._close(self._opened)
