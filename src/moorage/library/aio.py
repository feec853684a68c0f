"""The library for asyncio. Each method calls the blocking method of that name on a thread, and is documented there."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator, Mapping
from concurrent.futures import Future
from datetime import datetime
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast, overload

from moorage.core.library_types import ChangePage, Commit, SessionPage, to_datetime
from moorage.core.model import Totals
from moorage.core.pool_stats import PoolStats
from moorage.library import arguments, threads
from moorage.library.arguments import Key
from moorage.library.erase import erase_under_lock
from moorage.library.mutation import Mutation, StateMutation
from moorage.library.open_store import Location, Options
from moorage.library.operations import StateOperations
from moorage.library.session import (
    Compaction,
    DirectOperations,
    LeasedSession,
    LeaseProperties,
    Session,
    SessionProperties,
    Shared,
    ended_at_of,
    metadata_of,
)
from moorage.library.session_lock import SessionLock
from moorage.library.store import Grouping, ListOrder, Store, open
from moorage.library.threads import Opening, Ready
from moorage.store import scrub, tree

P = ParamSpec("P")
T = TypeVar("T")
D = TypeVar("D")
Awaited = Callable[Concatenate[object, P], Coroutine[object, None, T]]


def _wrap_read(method: Callable[Concatenate[Any, P], T]) -> Awaited[P, T]:
    """Wrap a blocking method that needs no session lock."""

    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await threads.read(lambda: method(self._blocking, *args, **kwargs), self._pool)

    return call


def _wrap_write(method: Callable[Concatenate[Any, P], T]) -> Awaited[P, T]:
    """Wrap a blocking method that commits, so that waiting for the session lock ties up no thread."""

    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        blocking: DirectOperations = self._blocking
        # The call is repeated if the lock turns out to be taken, and an iterator could not be read twice.
        positional: Any = [list(argument) if isinstance(argument, Iterator) else argument for argument in args]
        keywords: Any = {
            name: list(argument) if isinstance(argument, Iterator) else argument for name, argument in kwargs.items()
        }
        with blocking._target.core:
            return await threads.with_lock(
                blocking._target, lambda lock: method(blocking._with_queued_lock(lock), *positional, **keywords)
            )

    return call


def _wrap_staging(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[object, P], Ready[T]]:
    """Wrap a method that only stages a write, and so needs no thread."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Ready[T]:
        return Ready(method(self._blocking, *args, **kwargs))

    return call


def _wrap_open(method: Callable[Concatenate[Any, P], Session]) -> Awaited[P, "AsyncSession"]:
    """Wrap a blocking method that returns a session."""

    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> "AsyncSession":
        execute = threads.read if method in (Store.get, Session.latest) else threads.write
        return AsyncSession(await execute(lambda: method(self._blocking, *args, **kwargs)))

    return call


class _StateReads:
    _blocking: StateOperations[Any]
    _pool = "read"

    @overload
    async def get(self, name: Key[T]) -> T | None: ...
    @overload
    async def get(self, name: Key[T], default: D) -> T | D: ...
    @overload
    async def get(self, name: str, default: object = None) -> object: ...
    async def get(self, name: str | Key[T], default: object = None) -> object:
        return await threads.read(lambda: self._blocking.get(name, default), self._pool)

    value = _wrap_read(StateOperations.value)
    values = _wrap_read(StateOperations.values)
    items = _wrap_read(StateOperations.items)
    lists = _wrap_read(StateOperations.lists)


class _SessionReads(_StateReads):
    context = _wrap_read(Session.context)
    history = _wrap_read(Session.history)
    entries = _wrap_read(Session.entries)
    labels = _wrap_read(Session.labels)
    branches = _wrap_read(Session.branches)


class _StateWrites(_StateReads):
    set = _wrap_write(Shared.set)
    delete = _wrap_write(Shared.delete)
    push = _wrap_write(Shared.push)
    clear = _wrap_write(Shared.clear)


class AsyncStagedState(_StateReads):
    """The staged writes to values and lists. Staging takes effect at once, so a forgotten `await` loses nothing."""

    _pool = "write"  # to see what is staged, a read may need the database's lock

    def __init__(self, blocking: StateOperations[None]) -> None:
        self._blocking = blocking

    set = _wrap_staging(Mutation.set)
    delete = _wrap_staging(Mutation.delete)
    push = _wrap_staging(Mutation.push)
    clear = _wrap_staging(Mutation.clear)


class AsyncStateMutation(AsyncStagedState):
    _blocking: StateMutation
    _on_finish: Callable[[], object] | None = None

    @property
    def result(self) -> Commit | None:
        return self._blocking.result

    async def __aenter__(self) -> Self:
        mutation = self._blocking
        if mutation._lock is None:
            if not mutation._target.is_resolved:
                await threads.write(mutation._target.resolve)
            lock = mutation._admit()
            try:
                await threads.wait_in_queue(lock)
                await threads.wait_for_other_processes(lock)
            except BaseException:
                await threads.clean_up(mutation._release)
                raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self.finish(commit=error is None)

    def __await__(self) -> Generator[object, None, Self]:
        return self.__aenter__().__await__()

    async def commit(self, *, key: str | None = None) -> Commit:
        mutation = self._blocking
        mutation._use_attempt()
        shared = mutation._shared
        if shared is None:
            return await threads.write(lambda: mutation._commit(key, None))
        return await threads.with_lock(shared, lambda lock: mutation._commit(key, (shared, lock)), mutation._timeout)

    async def finish(self, *, commit: bool = True) -> None:
        mutation = self._blocking
        try:
            if commit and mutation._lock and not mutation._attempted:
                await self.commit()
        finally:
            if self._on_finish:
                self._on_finish()
            await threads.clean_up(mutation._release)


class AsyncMutation(AsyncStateMutation, _SessionReads):
    _blocking: Mutation

    append = _wrap_staging(Mutation.append)
    extend = _wrap_staging(Mutation.extend)
    label = _wrap_staging(Mutation.label)
    branch = _wrap_staging(Mutation.branch)
    rewind = _wrap_staging(Mutation.rewind)
    add_usage = _wrap_staging(Mutation.add_usage)
    update = _wrap_staging(Mutation.update)
    end = _wrap_staging(Mutation.end)
    reopen = _wrap_staging(Mutation.reopen)

    @property
    def shared(self) -> AsyncStagedState:
        return AsyncStagedState(self._blocking.shared)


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
    def messages(self) -> list[object]:
        return self._blocking.messages

    @property
    def kept(self) -> list[object]:
        return self._blocking.kept

    async def __aenter__(self) -> Self:
        await threads.write(self._blocking.__enter__, undo=Compaction.__exit__)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await threads.clean_up(self._blocking.__exit__)

    def __await__(self) -> Generator[object, None, Self]:
        return self.__aenter__().__await__()

    async def renew(self, ttl: float | None = None) -> None:
        await threads.write(lambda: self._blocking.renew(ttl))

    async def commit(self, summary: object, *, rotate: bool = False, usage: object = None) -> "AsyncSession":
        session = self._session._blocking
        with session._core:
            current = await threads.with_lock(
                session._target,
                lambda lock: self._blocking._commit(session._with_queued_lock(lock)._write, summary, rotate, usage),
            )
        if current is session:
            return self._session
        return AsyncLeasedSession(current) if isinstance(current, LeasedSession) else AsyncSession(current)


class AsyncSession(_StateWrites, _SessionReads, SessionProperties):
    """A session for asyncio. Its properties are as of this handle's last write or `refresh()`.

    A property cannot be awaited, so it cannot read the store.
    """

    _blocking: Session

    def __init__(self, blocking: Session) -> None:
        self._blocking, self._info = blocking, blocking._info

    append = _wrap_write(Session.append)
    extend = _wrap_write(Session.extend)
    label = _wrap_write(Session.label)
    branch = _wrap_write(Session.branch)
    rewind = _wrap_write(Session.rewind)
    add_usage = _wrap_write(Session.add_usage)
    update = _wrap_write(Session.update)
    end = _wrap_write(Session.end)
    reopen = _wrap_write(Session.reopen)
    take_id = _wrap_write(Session.take_id)
    fork = _wrap_open(Session.fork)
    latest = _wrap_open(Session.latest)
    usage = _wrap_read(Session.usage)
    usage_rows = _wrap_read(Session.usage_rows)

    @property
    def title(self) -> str | None:
        return self._info.title

    @property
    def metadata(self) -> dict[str, object]:
        return metadata_of(self._info)

    @property
    def end_reason(self) -> str | None:
        return self._info.end_reason

    @property
    def ended_at(self) -> datetime | None:
        return ended_at_of(self._info)

    @property
    def end_is_automatic(self) -> bool:
        return bool(self._info.end_automatic)

    @property
    def updated_at(self) -> datetime:
        return to_datetime(self._info.updated_at)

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


class AsyncLeasedSession(AsyncSession, LeaseProperties):
    _blocking: LeasedSession

    def __init__(self, blocking: LeasedSession) -> None:
        super().__init__(blocking)
        self._lease = blocking._lease

    async def renew(self, ttl: float | None = None) -> None:
        await threads.write(lambda: self._blocking.renew(ttl))

    async def release(self) -> None:
        await threads.clean_up(self._blocking.release)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.release()


class AsyncStore:
    format_version = Store.format_version
    _pool = "write"  # a search first indexes what is new

    def __init__(self, blocking: Store) -> None:
        self._blocking = blocking

    create = _wrap_open(Store.create)
    get_or_create = _wrap_open(Store.get_or_create)
    get = _wrap_open(Store.get)
    search = _wrap_read(Store.search)
    export_user = _wrap_read(Store.export_user)
    pin = _wrap_read(Store.pin)
    unpin = _wrap_read(Store.unpin)
    apply_retention = _wrap_read(Store.apply_retention)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __await__(self) -> Generator[object, None, Self]:
        """Let `await store.for_user(id)` work too."""
        return Ready(self).__await__()

    async def close(self) -> None:
        if self._blocking._is_view:
            return
        core = self._blocking._core
        core.begin_close(SessionLock.is_owned_by_task)
        finished: Future[None] = Future()

        def finish() -> None:
            try:
                core.finish()
                finished.set_result(None)
            except BaseException as error:
                finished.set_exception(error)

        # Use a thread of its own, because the work that it waits for may need every pooled one.
        threading.Thread(target=finish, name="moorage-close", daemon=True).start()
        await asyncio.shield(asyncio.wrap_future(finished))

    def for_user(self, user: str) -> "AsyncStore":
        return AsyncStore(self._blocking.for_user(user))

    @property
    def shared(self) -> AsyncShared:
        return AsyncShared(self._blocking.shared)

    def pool_stats(self) -> PoolStats:
        return self._blocking.pool_stats()

    async def list(
        self,
        *,
        limit: int | None = 100,
        after: str | None = None,
        metadata: Mapping[str, object] | None = None,
        order: ListOrder = "created",
        rotated: bool = False,
    ) -> SessionPage[AsyncSession]:
        page = await threads.read(
            lambda: self._blocking.list(limit=limit, after=after, metadata=metadata, order=order, rotated=rotated)
        )
        return SessionPage(map(AsyncSession, page), page.cursor)

    async def count(self, *, metadata: Mapping[str, object] | None = None, rotated: bool = False) -> int:
        return await threads.read(lambda: self._blocking.count(metadata=metadata, rotated=rotated))

    @overload
    async def usage(
        self, *, since: datetime | None = None, until: datetime | None = None, by: None = None
    ) -> Totals: ...
    @overload
    async def usage(
        self, *, since: datetime | None = None, until: datetime | None = None, by: Grouping
    ) -> dict[str, Totals]: ...
    async def usage(
        self, *, since: datetime | None = None, until: datetime | None = None, by: Grouping | None = None
    ) -> Totals | dict[str, Totals]:
        return await threads.read(lambda: self._blocking.usage(since=since, until=until, by=by))

    async def changes(self, after: int | None = None, *, limit: int = 1000, wait: float = 0) -> ChangePage:
        deadline = time.monotonic() + arguments.seconds(wait, "wait")
        store, changed = self._blocking, threads.Signal()

        def poll() -> ChangePage:
            return store._changes(after, limit)

        if not wait:
            return await threads.read(poll)
        with store._core.followers.following(store._user, changed.set):
            while not (page := await threads.read(poll)) and await changed.wait_until(deadline):
                after = page.cursor
        return page

    async def erase_user(self, user: str) -> int:
        return await threads.write(lambda: self._blocking.erase_user(user), pool=threads.ERASURES)

    async def erase(self, id: str) -> None:
        target, sdk_sessions = await threads.read(lambda: self._blocking._to_erase(id))
        with target.core, target.core.observing("erase"):
            await threads.with_lock(target, lambda lock: erase_under_lock(lock, target, sdk_sessions))
            await threads.write(lambda: scrub.finish(target.core.database), pool=threads.ERASURES)


def open_async(target: Location | Store = None, **options: Unpack[Options]) -> Opening[AsyncStore]:
    """Open a store for asyncio, to be awaited or used in `async with`. It also accepts a store that is already open."""

    async def opened() -> AsyncStore:
        if isinstance(target, Store):
            return AsyncStore(target)
        return AsyncStore(await threads.write(lambda: open(target, **options), undo=Store.close))

    return Opening(opened, AsyncStore.close)
