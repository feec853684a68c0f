"""The session lock. This process's threads and tasks queue here, and the first of them then asks other processes."""

import random
import sys
import threading
import time
from collections.abc import Callable, Iterator

from moorage.core.errors import Closed, Deadlock, SessionBusy
from moorage.platform import forks
from moorage.store.database import Database

_lock = threading.Lock()
_queues: dict[tuple[object, int], list["SessionLock"]] = {}  # the first in each queue holds the lock
_waiting: set["SessionLock"] = set()


class SessionLock:
    """One caller's claim on a session's lock, from joining the queue to releasing it."""

    token: int | None = None  # set once other processes are kept out too
    _asked_database = _released = False
    _blocks_thread = True
    _task: object = None
    _wake: Callable[[], object] | None = None

    def __init__(self, database: Database, session: int, name: str, timeout: float) -> None:
        self._database, self.session, self._name = database, session, name
        self._queue_key = (database.identity, session)
        self.deadline = time.monotonic() + timeout
        self._thread = threading.get_ident()
        self._work_lock = threading.RLock()

    def note_task(self) -> None:
        """Record the current asyncio task, for a lock that stays held while its thread runs other tasks."""
        self._task = _current_task()

    def join(self, waker: Callable[[], Callable[[], object]], *, blocks_thread: bool) -> bool:
        """Join the queue, and return whether this caller is first. If not, `waker()` makes its wake-up callback."""
        with _lock:
            if (queue := _queues.get(self._queue_key)) is None:
                _queues[self._queue_key] = [self]
                return True
            self._blocks_thread = blocks_thread
            if self._would_deadlock(queue[0], set()):
                raise Deadlock(
                    f"{self._name} is in a mutation that cannot end while this call waits for it",
                    hint="Write through that mutation, or after it. Lock several sessions in one fixed order.",
                )
            self._wake = waker()
            queue.append(self)
            _waiting.add(self)
            return False

    def join_if_free(self) -> bool:
        """Join the queue only if it is empty, and return whether it was."""
        with _lock:
            return _queues.setdefault(self._queue_key, [self])[0] is self

    def wait_in_queue(self) -> None:
        """Block until this caller is first in this process's queue."""
        is_first = self.join(self._make_event, blocks_thread=True)
        if not is_first and not self._is_first.wait(self.deadline - time.monotonic()):
            raise self.timed_out()

    def _make_event(self) -> Callable[[], None]:
        self._is_first = threading.Event()
        return self._is_first.set

    def try_acquire(self, *, fair: bool = True) -> bool:
        """Try to lock out other processes, without waiting. This caller must be first in the queue."""
        if self.token is None:
            self._asked_database = True
            self.token = self._database.session_locks.try_acquire(self.session, fair=fair)
        return self.token is not None

    def wait_for_other_processes(self) -> None:
        """Block until other processes are locked out too."""
        for pause in self.pauses():
            if self.try_acquire():
                return
            time.sleep(pause)

    def pauses(self) -> Iterator[float]:
        """Yield how long to wait after each try, and raise SessionBusy when the time is up."""
        pause, longest = (0.002, 0.03) if self._database.session_locks.in_row else (0.0002, 0.005)
        while True:
            remaining = self.deadline - time.monotonic()
            yield max(min(pause * random.uniform(0.5, 1.5), remaining), 0)
            if remaining <= 0:
                raise self.timed_out()
            pause = min(pause * 1.5, longest)

    def timed_out(self) -> SessionBusy:
        hint = "Nothing was written. Try again, keep mutations shorter, or raise the timeout."
        return SessionBusy(f"gave up waiting for another writer's mutation of {self._name}", hint=hint)

    def release(self) -> None:
        """Release the lock or leave the queue, once work under it has ended. Any thread can call this, repeatedly."""
        with self._work_lock:
            if self._released:
                return
            self._released = True
            try:
                if self._asked_database:
                    self._database.session_locks.release(self.session, self.token)
            finally:
                self._leave()

    def __enter__(self) -> None:
        """Begin work under this lock. A cancelled task's work may be starting on another thread as it is released."""
        self._work_lock.acquire()
        if self._released:
            self._work_lock.release()
            raise Closed(f"the lock on {self._name} has been released")

    def __exit__(self, *exception: object) -> None:
        self._work_lock.release()

    def is_owned_by_thread(self) -> bool:
        """Return whether the calling thread owns this lock, and so would deadlock by waiting for it."""
        return self._thread == threading.get_ident()

    def is_owned_by_task(self) -> bool:
        return self.is_owned_by_thread() and self._task in (None, _current_task())

    def _leave(self) -> None:
        with _lock:
            queue = _queues.get(self._queue_key)
            if queue == [self]:
                del _queues[self._queue_key]
                return
            _waiting.discard(self)
            if queue is None or self not in queue:
                return
            was_first = queue[0] is self
            queue.remove(self)
            while was_first and queue:
                _waiting.discard(queue[0])
                try:
                    if queue[0]._wake:
                        queue[0]._wake()
                    break
                except RuntimeError:  # its event loop has been closed
                    del queue[0]
            if not queue:
                del _queues[self._queue_key]

    def _blocks(self, holder: "SessionLock") -> bool:
        """Return whether `holder` cannot continue while this caller waits."""
        return self._thread == holder._thread and (self._blocks_thread or holder._task in (None, self._task))

    def _would_deadlock(self, holder: "SessionLock", seen: set["SessionLock"]) -> bool:
        """Return whether waiting for `holder` would deadlock, directly or through other waiters."""
        if self._blocks(holder):
            return True
        for other in _waiting - seen:
            if other._blocks(holder):
                seen.add(other)
                if self._would_deadlock(_queues[other._queue_key][0], seen):
                    return True
        return False


def _current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    return asyncio.current_task(loop) if asyncio and loop else None


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _queues.clear()
    _waiting.clear()


forks.register(after_in_child=_after_fork)
