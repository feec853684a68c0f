"""The async library behind the blocking one's names, so that one suite can test both.

Each calling thread is played by a task of its own, all on one event loop.
"""

import asyncio
import inspect
import threading
from concurrent.futures import Future

import moorage

_NOT_AWAITED = ("mutation", "compaction", "for_user")
_REFRESHED = ("title", "metadata", "end_reason", "updated_at")


class Loop:
    def __enter__(self):
        self._loop, self._local, self._tasks = asyncio.new_event_loop(), threading.local(), []
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        async def stop():
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def open(self, target, **options):
        return self.call(lambda: moorage.open_async(target, **options))

    def call(self, work, awaited=True):
        if not hasattr(self._local, "jobs"):
            jobs = self._local.jobs = asyncio.Queue()
            self._loop.call_soon_threadsafe(lambda: self._tasks.append(self._loop.create_task(self._serve(jobs))))
        outcome = Future()
        self._loop.call_soon_threadsafe(self._local.jobs.put_nowait, (work, awaited, outcome))
        return self.wrap(outcome.result())

    def wrap(self, value):
        if isinstance(value, moorage.Page):
            value[:] = map(self.wrap, value)
        return _Facade(self, value) if type(value).__module__ == "moorage.library.aio" else value

    async def _serve(self, jobs):
        while True:
            work, awaited, outcome = await jobs.get()
            try:
                outcome.set_result(await work() if awaited else work())
            except Exception as error:
                outcome.set_exception(error)


class _Facade:
    def __init__(self, loop, inner):
        self._loop, self._inner = loop, inner

    def __getattr__(self, name):
        if name in _REFRESHED:
            self._loop.call(self._inner.refresh)
        found = getattr(self._inner, name)
        if not inspect.ismethod(found):
            return self._loop.wrap(found)
        return lambda *args, **kwargs: self._loop.call(lambda: found(*args, **kwargs), name not in _NOT_AWAITED)

    def __enter__(self):
        return self._loop.call(self._inner.__aenter__)

    def __exit__(self, *exception):
        return self._loop.call(lambda: self._inner.__aexit__(*exception))
