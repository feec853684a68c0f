"""A session's one write line. Threads and tasks of this process queue here; the first then asks the other processes."""

import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator

from moorage.core.errors import Closed, Deadlock, SessionBusy
from moorage.store.database import Database

_lock = threading.Lock()
_queues: dict[tuple[object, int], list["SessionLock"]] = {}  # the first in each has the line
_waiting: set["SessionLock"] = set()


class SessionLock:
    """One caller's claim on a line, from joining the queue to letting go."""

    token: int | None = None  # set once other processes are kept out too
    _asked = _released = False
    _blocks_thread = True
    _task: object = None
    _wake: Callable[[], object] | None = None

    def __init__(self, database: Database, session: int, name: str, timeout: float) -> None:
        self._database, self.session, self._name = database, session, name
        self._line = (database.identity, session)
        self.deadline = time.monotonic() + timeout
        self._thread = threading.get_ident()
        self._working = threading.RLock()

    def note_task(self) -> None:
        """For a hold that lasts while its thread runs other tasks."""
        self._task = _current_task()

    def join(self, waker: Callable[[], Callable[[], object]], *, blocks_thread: bool) -> bool:
        """Queue up. Returns whether it is this caller's turn; if not, what `waker` makes is called when it is."""
        with _lock:
            if (queue := _queues.get(self._line)) is None:
                _queues[self._line] = [self]
                return True
            self._blocks_thread = blocks_thread
            if self._waits_for_itself(queue[0], set()):
                raise Deadlock(
                    f"{self._name} is in a mutation that cannot end while this call waits for it",
                    hint="Write through that mutation, or after it. Take several sessions' lines in one fixed order.",
                )
            self._wake = waker()
            queue.append(self)
            _waiting.add(self)
            return False

    def wait_for_turn(self) -> None:
        if not self.join(self._make_event, blocks_thread=True) and not self._turn.wait(
            self.deadline - time.monotonic()
        ):
            raise self.timed_out()

    def _make_event(self) -> Callable[[], None]:
        self._turn = threading.Event()
        return self._turn.set

    def try_acquire(self, *, fair: bool = True) -> bool:
        """Ask the other processes, without waiting. It must be this caller's turn."""
        if self.token is None:
            self._asked = True
            self.token = self._database.session_locks.try_acquire(self.session, fair=fair)
        return self.token is not None

    def wait_for_others(self) -> None:
        for pause in self.pauses():
            if self.try_acquire():
                return
            time.sleep(pause)

    def pauses(self) -> Iterator[float]:
        """How long to wait after each try, until the time is up."""
        pause, longest = (0.002, 0.03) if self._database.session_locks.in_row else (0.0002, 0.005)
        while True:
            left = self.deadline - time.monotonic()
            yield max(min(pause * random.uniform(0.5, 1.5), left), 0)
            if left <= 0:
                raise self.timed_out()
            pause = min(pause * 1.5, longest)

    def timed_out(self) -> SessionBusy:
        hint = "Nothing was written. Try again, keep mutations shorter, or raise the timeout."
        return SessionBusy(f"gave up waiting for another writer's mutation of {self._name}", hint=hint)

    def release(self) -> None:
        """Let go, or leave the queue. From any thread, and any number of times; it waits for work under this hold."""
        with self._working:
            if self._released:
                return
            self._released = True
            try:
                if self._asked:
                    self._database.session_locks.release(self.session, self.token)
            finally:
                self._leave()

    def __enter__(self) -> None:
        """Work under this hold. A cancelled task's work may be about to start on another thread as the hold goes."""
        self._working.acquire()
        if self._released:
            self._working.release()
            raise Closed(f"the write line of {self._name} has been given up")

    def __exit__(self, *exception: object) -> None:
        self._working.release()

    def is_callers(self) -> bool:
        """Whether it could not be let go of while the calling thread waits."""
        return self._thread == threading.get_ident()

    def is_this_tasks(self) -> bool:
        return self.is_callers() and self._task in (None, _current_task())

    def _leave(self) -> None:
        with _lock:
            queue = _queues.get(self._line)
            if queue == [self]:
                del _queues[self._line]
                return
            _waiting.discard(self)
            if queue is None or self not in queue:
                return
            had_turn = queue[0] is self
            queue.remove(self)
            while had_turn and queue:
                _waiting.discard(queue[0])
                try:
                    if queue[0]._wake:
                        queue[0]._wake()
                    break
                except RuntimeError:  # its event loop has been closed
                    del queue[0]
            if not queue:
                del _queues[self._line]

    def _stops(self, holder: "SessionLock") -> bool:
        """Whether `holder` cannot go on while this one waits."""
        return self._thread == holder._thread and (self._blocks_thread or holder._task in (None, self._task))

    def _waits_for_itself(self, holder: "SessionLock", seen: set["SessionLock"]) -> bool:
        if self._stops(holder):
            return True
        for other in _waiting - seen:
            if other._stops(holder):
                seen.add(other)
                if self._waits_for_itself(_queues[other._line][0], seen):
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


os.register_at_fork(after_in_child=_after_fork)
