"""The same library for asyncio. Each method is its blocking namesake, run on a thread; the docstrings are there."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast, overload

from moorage.core.library_types import Change, Commit, Page, moment
from moorage.library import arguments, threads
from moorage.library.arguments import Key
from moorage.library.mutation import Mutation, StateMutation
from moorage.library.operations import StateOperations
from moorage.library.session import Compaction, Described, Direct, Leased, LeasedSession, Session, Shared, metadata_of
from moorage.library.session_lock import SessionLock
from moorage.library.store import Location, Options, Store, erase_in_turn, open
from moorage.library.threads import Opening, Ready
from moorage.store import scrub, tree

P = ParamSpec("P")
T = TypeVar("T")
D = TypeVar("D")
Awaited = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]


def _reads(method: Callable[Concatenate[Any, P], T]) -> Awaited[P, T]:
    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await threads.read(lambda: method(self._blocking, *args, **kwargs), self._pool)

    return call


def _writes(method: Callable[Concatenate[Any, P], T]) -> Awaited[P, T]:
    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        blocking: Direct = self._blocking
        # An iterator could not be gone through again, if the line turns out to be taken.
        given: Any = [list(each) if isinstance(each, Iterator) else each for each in args]
        named: Any = {name: list(each) if isinstance(each, Iterator) else each for name, each in kwargs.items()}
        with blocking._target.core:
            return await threads.with_lock(
                blocking._target, lambda hold: method(blocking._in_turn(hold), *given, **named)
            )

    return call


def _stages(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Ready[T]]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Ready[T]:
        return Ready(method(self._blocking, *args, **kwargs))

    return call


def _opens(method: Callable[Concatenate[Any, P], Session]) -> Awaited[P, "AsyncSession"]:
    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> "AsyncSession":
        run = threads.read if method in (Store.get, Session.latest) else threads.write
        return AsyncSession(await run(lambda: method(self._blocking, *args, **kwargs)))

    return call


class _StateReads:
    _blocking: StateOperations[Any]
    _pool = "read"

    @overload
    async def get(self, name: Key[T]) -> T | None: ...
    @overload
    async def get(self, name: Key[T], default: D) -> T | D: ...
    @overload
    async def get(self, name: str, default: Any = None) -> Any: ...
    async def get(self, name: str | Key[Any], default: Any = None) -> Any:
        return await threads.read(lambda: self._blocking.get(name, default), self._pool)

    value = _reads(StateOperations.value)
    values = _reads(StateOperations.values)
    items = _reads(StateOperations.items)


class _SessionReads(_StateReads):
    context = _reads(Session.context)
    history = _reads(Session.history)
    entries = _reads(Session.entries)
    labels = _reads(Session.labels)
    branches = _reads(Session.branches)


class _StateWrites(_StateReads):
    set = _writes(Shared.set)
    delete = _writes(Shared.delete)
    push = _writes(Shared.push)
    clear = _writes(Shared.clear)


class _StagedState(_StateReads):
    """Staging takes effect at once, so a forgotten `await` loses nothing."""

    _pool = "write"  # to see what is staged, a read may need the database's lock

    def __init__(self, blocking: StateOperations[None]) -> None:
        self._blocking = blocking

    set = _stages(Mutation.set)
    delete = _stages(Mutation.delete)
    push = _stages(Mutation.push)
    clear = _stages(Mutation.clear)


class AsyncStateMutation(_StagedState):
    _blocking: StateMutation
    _on_finish: Callable[[], object] | None = None

    @property
    def result(self) -> Commit | None:
        return self._blocking.result

    async def __aenter__(self) -> Self:
        mutation = self._blocking
        if mutation._hold is None:
            if not mutation._target.is_resolved:
                await threads.write(mutation._target.resolve)
            hold = mutation._admit()
            try:
                await threads.wait_for_turn(hold)
                await threads.wait_for_others(hold)
            except BaseException:
                await threads.surely(mutation._release)
                raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self.finish(commit=error is None)

    def __await__(self) -> Any:
        return self.__aenter__().__await__()

    async def commit(self, *, key: str | None = None) -> Commit:
        mutation = self._blocking
        mutation._spend()
        if (shared := mutation._shared) is None:
            return await threads.write(lambda: mutation._commit(key, None))
        return await threads.with_lock(shared, lambda hold: mutation._commit(key, (shared, hold)), mutation._timeout)

    async def finish(self, *, commit: bool = True) -> None:
        mutation = self._blocking
        try:
            if commit and mutation._hold and not mutation._spent:
                await self.commit()
        finally:
            if self._on_finish:
                self._on_finish()
            await threads.surely(mutation._release)


class AsyncMutation(AsyncStateMutation, _SessionReads):
    _blocking: Mutation

    append = _stages(Mutation.append)
    extend = _stages(Mutation.extend)
    label = _stages(Mutation.label)
    branch = _stages(Mutation.branch)
    rewind = _stages(Mutation.rewind)
    add_usage = _stages(Mutation.add_usage)
    update = _stages(Mutation.update)
    end = _stages(Mutation.end)
    reopen = _stages(Mutation.reopen)

    @property
    def shared(self) -> _StagedState:
        return _StagedState(self._blocking.shared)


class AsyncShared(_StateWrites):
    _blocking: Shared

    def __init__(self, blocking: Shared) -> None:
        self._blocking = blocking

    def mutation(self, *, key: str | None = None, timeout: float | None = None) -> AsyncStateMutation:
        return AsyncStateMutation(self._blocking.mutation(key=key, timeout=timeout))


class AsyncCompaction:
    def __init__(self, session: "AsyncSession", blocking: Compaction) -> None:
        self._session, self._blocking = session, blocking

    @property
    def messages(self) -> list[Any]:
        return self._blocking.messages

    @property
    def kept(self) -> list[Any]:
        return self._blocking.kept

    async def __aenter__(self) -> Self:
        await threads.write(self._blocking.__enter__, undo=Compaction.__exit__)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await threads.surely(self._blocking.__exit__)

    def __await__(self) -> Any:
        return self.__aenter__().__await__()

    async def renew(self, ttl: float | None = None) -> None:
        await threads.write(lambda: self._blocking.renew(ttl))

    async def commit(self, summary: Any, *, rotate: bool = False, usage: Any = None) -> "AsyncSession":
        session = self._session._blocking
        with session._core:
            going_on = await threads.with_lock(
                session._target,
                lambda hold: self._blocking._commit(session._in_turn(hold)._write, summary, rotate, usage),
            )
        if going_on is session:
            return self._session
        return AsyncLeasedSession(going_on) if isinstance(going_on, LeasedSession) else AsyncSession(going_on)


class AsyncSession(_StateWrites, _SessionReads, Described):
    """A property cannot be awaited, so those that can change are as of this handle's last write or `refresh()`."""

    _blocking: Session

    def __init__(self, blocking: Session) -> None:
        self._blocking, self._card = blocking, blocking._card

    append = _writes(Session.append)
    extend = _writes(Session.extend)
    label = _writes(Session.label)
    branch = _writes(Session.branch)
    rewind = _writes(Session.rewind)
    add_usage = _writes(Session.add_usage)
    update = _writes(Session.update)
    end = _writes(Session.end)
    reopen = _writes(Session.reopen)
    take_id = _writes(Session.take_id)
    fork = _opens(Session.fork)
    latest = _opens(Session.latest)
    usage = _reads(Session.usage)
    usage_rows = _reads(Session.usage_rows)

    @property
    def title(self) -> str | None:
        return self._card.title

    @property
    def metadata(self) -> dict[str, Any]:
        return metadata_of(self._card)

    @property
    def end_reason(self) -> str | None:
        return self._card.end_reason

    @property
    def updated_at(self) -> datetime:
        return moment(self._card.updated_at)

    async def refresh(self) -> Self:
        await threads.read(self._blocking._refresh)
        return self

    def mutation(self, *, key: str | None = None, timeout: float | None = None) -> AsyncMutation:
        return AsyncMutation(self._blocking.mutation(key=key, timeout=timeout))

    async def mutate(
        self, work: Callable[[AsyncMutation], Awaitable[T] | T], *, key: str | None = None, timeout: float | None = None
    ) -> T:
        async with self.mutation(key=key, timeout=timeout) as mutation:
            result = work(mutation)
            return cast(T, await result if inspect.isawaitable(result) else result)

    async def begin(self, *, key: str | None = None, timeout: float | None = None) -> AsyncMutation:
        mutation = await self.mutation(key=key, timeout=timeout).__aenter__()

        def drop_if_abandoned(task: asyncio.Task[Any]) -> None:
            if task.cancelled():
                threads.start("clean", mutation._blocking._release)

        if task := asyncio.current_task():
            task.add_done_callback(drop_if_abandoned)
            mutation._on_finish = lambda: task.remove_done_callback(drop_if_abandoned)
        return mutation

    def lease(self, owner: str, ttl: float = 60) -> "Opening[AsyncLeasedSession]":
        async def take() -> AsyncLeasedSession:
            return AsyncLeasedSession(
                await threads.write(lambda: self._blocking.lease(owner, ttl), LeasedSession.release)
            )

        return Opening(take, AsyncLeasedSession.release)

    def compaction(self, keep: int = 20, *, branch: str = tree.MAIN, ttl: float = 300) -> AsyncCompaction:
        return AsyncCompaction(self, self._blocking.compaction(keep, branch=branch, ttl=ttl))


class AsyncLeasedSession(AsyncSession, Leased):
    _blocking: LeasedSession

    def __init__(self, blocking: LeasedSession) -> None:
        super().__init__(blocking)
        self._lease = blocking._lease

    async def renew(self, ttl: float | None = None) -> None:
        await threads.write(lambda: self._blocking.renew(ttl))

    async def release(self) -> None:
        await threads.surely(self._blocking.release)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.release()


class AsyncStore:
    format_version = Store.format_version
    _pool = "write"  # a search first indexes what is new

    def __init__(self, blocking: Store) -> None:
        self._blocking = blocking

    create = _opens(Store.create)
    get_or_create = _opens(Store.get_or_create)
    get = _opens(Store.get)
    search = _reads(Store.search)
    usage = _reads(Store.usage)
    pin = _reads(Store.pin)
    unpin = _reads(Store.unpin)
    apply_retention = _reads(Store.apply_retention)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __await__(self) -> Any:
        """So that `await store.for_user(id)` works too."""
        return Ready(self).__await__()

    async def close(self) -> None:
        if self._blocking._user is not None:
            return
        core = self._blocking._core
        core.refuse_work(SessionLock.is_this_tasks)
        finished: Future[None] = Future()

        def finish() -> None:
            try:
                core.finish()
                finished.set_result(None)
            except BaseException as error:
                finished.set_exception(error)

        # On a thread of its own: the work that it waits for may need every pooled one.
        threading.Thread(target=finish, name="moorage-close", daemon=True).start()
        await asyncio.shield(asyncio.wrap_future(finished))

    def for_user(self, user: str) -> "AsyncStore":
        return AsyncStore(self._blocking.for_user(user))

    @property
    def shared(self) -> AsyncShared:
        return AsyncShared(self._blocking.shared)

    async def list(self, *, limit: int | None = 100, after: str | None = None) -> Page[AsyncSession]:
        page = await threads.read(lambda: self._blocking.list(limit=limit, after=after))
        return Page(map(AsyncSession, page), page.cursor)

    async def changes(self, after: int | None = None, *, limit: int = 1000, wait: float = 0) -> Page[Change]:
        deadline, core = time.monotonic() + arguments.seconds(wait, "wait"), self._blocking._core
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def ring() -> None:
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(changed.set)

        def look() -> Page[Change]:
            return self._blocking._changes(after, limit)

        core.watchers.add(ring)
        try:
            while not (page := await threads.read(look)) and (left := deadline - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(core.database.watch(core.ring), left)):
                        await changed.wait()
                changed.clear()
                after = page.cursor
        finally:
            core.watchers.discard(ring)
        return page

    async def erase(self, id: str) -> None:
        target, namesakes = await threads.read(lambda: self._blocking._to_erase(id))
        with target.core:
            await threads.with_lock(target, lambda hold: erase_in_turn(hold, target, namesakes))
            await threads.write(lambda: scrub.finish(target.core.database))


def open_async(target: Location | Store = None, **options: Unpack[Options]) -> Opening[AsyncStore]:
    """As `moorage.open`, to be awaited or used in `async with`. It also takes a store that is open already."""

    async def opened() -> AsyncStore:
        if isinstance(target, Store):
            return AsyncStore(target)
        return AsyncStore(await threads.write(lambda: open(target, **options), undo=Store.close))

    return Opening(opened, AsyncStore.close)
