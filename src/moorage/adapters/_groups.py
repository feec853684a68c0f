"""Collecting the small jobs that an event loop's tasks ask for at about the same time, to do them in one go."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from moorage.library import threads

Job = TypeVar("Job")
Result = TypeVar("Result")

_LARGEST_GROUP = 48


class _Uncancellable(asyncio.Future[Result]):
    """A task that is cancelled while it awaits this gets its CancelledError once this is done."""

    def cancel(self, msg: object = None) -> bool:
        return False


class Groups(Generic[Job, Result]):
    """Does one group at a time for each loop, on a thread. A job never waits for others to join it."""

    def __init__(self, pool: str, do: Callable[[list[Job]], Sequence[Result]]) -> None:
        self._pool, self._do = pool, do
        # A loop has a list here for as long as one of its groups is under way.
        self._waiting: WeakKeyDictionary[asyncio.AbstractEventLoop, list[tuple[Job, asyncio.Future[Result]]]]
        self._waiting = WeakKeyDictionary()

    def result_of(self, job: Job) -> Awaitable[Result]:
        """Do a job. If the task that awaits it is cancelled, the job is finished first."""
        loop = asyncio.get_running_loop()
        done: asyncio.Future[Result] = _Uncancellable(loop=loop)
        if loop not in self._waiting:
            self._waiting[loop] = []
            loop.call_soon(self._start_next, loop)
        self._waiting[loop].append((job, done))
        return done

    def _start_next(self, loop: asyncio.AbstractEventLoop) -> None:
        waiting = self._waiting[loop]
        group, waiting[:_LARGEST_GROUP] = waiting[:_LARGEST_GROUP], []
        if not group:
            del self._waiting[loop]
            return

        def answer(finished: "asyncio.Future[Sequence[Result]]") -> None:
            for place, (_, done) in enumerate(group):
                if error := finished.exception():
                    done.set_exception(error)
                else:
                    done.set_result(finished.result()[place])
            self._start_next(loop)

        _, finished = threads.start_awaitable(self._pool, lambda: self._do([job for job, _ in group]))
        finished.add_done_callback(answer)
