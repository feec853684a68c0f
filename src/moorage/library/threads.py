"""The threads that do the library's blocking work for an event loop, such that a cancelled task leaves no lock held."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Generic, TypeVar

from moorage.library.committer import LockNeeded, Target, lent_locks
from moorage.library.session_lock import SessionLock
from moorage.platform import forks
from moorage.store.library_commits import SessionLocked

T = TypeVar("T")
_THREADS = 16
ERASURES = "erase"  # the name of a pool

# Writers can all be waiting for the database's lock, so readers have a pool of their own. So do erasures, which wait
# for one another's scrubs. No thread waits for a session lock.
_pools: dict[str, ThreadPoolExecutor] = {}
forks.register(after_in_child=_pools.clear)


def start(pool: str, work: Callable[[], T]) -> Future[T]:
    executor = _pools.get(pool) or _pools.setdefault(pool, ThreadPoolExecutor(_THREADS, f"moorage-{pool}"))
    return executor.submit(copy_context().run, work)  # so that a span has the caller's as its parent


def start_awaitable(pool: str, work: Callable[[], T]) -> tuple[Future[T], asyncio.Future[T]]:
    """Start `work`, and return its future and one that this event loop can await.

    `asyncio.wrap_future` would do, but it adds a tenth to the time of an append.
    """
    loop = asyncio.get_running_loop()
    awaitable: asyncio.Future[T] = loop.create_future()

    def settle(setter: Callable[[Any], None], outcome: object) -> None:
        if not awaitable.cancelled():
            setter(outcome)

    def report(setter: Callable[[Any], None], outcome: object) -> None:
        with suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(settle, setter, outcome)

    def work_and_report() -> T:
        try:
            result = work()
        except BaseException as error:
            # A future refuses StopIteration, and would then never be done.
            report(awaitable.set_exception, RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)
            raise
        report(awaitable.set_result, result)
        return result

    return start(pool, work_and_report), awaitable


async def read(work: Callable[[], T], pool: str = "read") -> T:
    return await write(work, pool=pool)


async def write(work: Callable[[], T], undo: Callable[[T], object] | None = None, pool: str = "write") -> T:
    """Call `work` on a thread. If the task is cancelled once it has started, let it finish, and then call `undo`."""
    future, awaitable = start_awaitable(pool, work)
    try:
        return await awaitable
    except asyncio.CancelledError:
        if not future.cancel() and undo is not None:
            await clean_up(lambda: future.exception() or undo(future.result()))
        raise


async def clean_up(work: Callable[[], object]) -> None:
    """Call `work` on a thread, and wait for it even if the task is cancelled."""
    await wait_uninterrupted(asyncio.wrap_future(start("clean", work)))


async def wait_uninterrupted(future: asyncio.Future[Any]) -> None:
    """Wait for a future. If the task is cancelled meanwhile, raise that only once the future is done."""
    cancelled = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
    future.result()
    if cancelled:
        raise cancelled


async def wait_in_queue(lock: SessionLock) -> None:
    if lock.join_if_free():
        return
    loop = asyncio.get_running_loop()
    is_first = asyncio.Event()
    if not lock.join(lambda: lambda: loop.call_soon_threadsafe(is_first.set), blocks_thread=False):
        try:
            async with asyncio.timeout(lock.deadline - time.monotonic()):
                await is_first.wait()
        except TimeoutError:
            raise lock.timed_out() from None


async def wait_for_other_processes(lock: SessionLock) -> None:
    def try_acquire() -> bool:
        with lock:
            return lock.try_acquire()

    for pause in lock.pauses():
        if await write(try_acquire):
            return
        await asyncio.sleep(pause)


async def with_lock(target: Target, work: Callable[[SessionLock], T], timeout: float | None = None) -> T:
    """Call `work` on a thread with the session lock. The caller has entered the store's state."""
    if not target.is_resolved:
        await write(target.resolve)
    lock = target.new_lock(timeout)
    lock.note_task()

    def attempt() -> T:
        with lock:
            result = work(lock)
        lock.release()  # here, to spare the usual case a second trip to a thread
        return result

    try:
        await wait_in_queue(lock)
        with suppress(SessionLocked):
            return await write(attempt)
        await wait_for_other_processes(lock)
        return await write(attempt)
    except BaseException:
        await clean_up(lock.release)
        raise


async def without_waiting(work: Callable[[], T], pool: str = "write") -> T:
    """Call blocking code on a thread. If it needs a session lock that is taken, wait here, and call it again.

    If the task is cancelled, a call that has started finishes first.
    """

    def attempt(locks: list[SessionLock]) -> Awaitable[T]:
        context = copy_context()
        context.run(lent_locks.set, locks)
        return write(lambda: context.run(work), undo=lambda result: None, pool=pool)

    try:
        return await attempt([])
    except LockNeeded as needed:
        target = needed.target
    deadline = time.monotonic() + target.core.timeout
    while True:
        lock = target.new_lock(max(deadline - time.monotonic(), 0))
        lock.note_task()
        with target.core:
            try:
                await wait_in_queue(lock)
                await wait_for_other_processes(lock)
                return await attempt([lock])
            except LockNeeded as needed:  # that of another session, such as the one that this was rotated into
                target = needed.target
            finally:
                await clean_up(lock.release)


class Signal:
    """An event that any thread can set, and that one task waits for."""

    def __init__(self) -> None:
        self._loop, self._event = asyncio.get_running_loop(), asyncio.Event()

    def set(self) -> None:
        with suppress(RuntimeError):  # the loop has been closed
            self._loop.call_soon_threadsafe(self._event.set)

    async def wait_until(self, deadline: float) -> bool:
        """Return whether it was set before a time of the monotonic clock, and clear it."""
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return False
        try:
            async with asyncio.timeout(remaining):
                await self._event.wait()
        except TimeoutError:
            return False
        self._event.clear()
        return True


class Ready(Generic[T]):
    """An awaitable result of something that is already done, such as staging a write."""

    def __init__(self, value: T) -> None:
        self._value = value

    def __await__(self) -> Generator[object, None, T]:
        yield from ()
        return self._value


class Opening(Generic[T]):
    """A resource that can be awaited, or used in `async with`, which closes it again."""

    def __init__(self, open: Callable[[], Awaitable[T]], close: Callable[[T], Awaitable[object]]) -> None:
        self._open, self._close = open, close

    def __await__(self) -> Generator[object, None, T]:
        return self._open().__await__()

    async def __aenter__(self) -> T:
        self._opened = await self._open()
        return self._opened

    async def __aexit__(self, *exception: object) -> None:
        await self._close(self._opened)
