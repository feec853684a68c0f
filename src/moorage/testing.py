"""Stores for tests: one that records commits, and one that holds them back, so that a race can be replayed exactly.

Both are real stores. For asyncio, pass either to `moorage.open_async`.
"""

import queue
import threading
from typing import Unpack

from msgspec import Struct

from moorage.core.errors import StorageError
from moorage.core.library_types import Commit
from moorage.library.open_store import Location, Options, open_core
from moorage.library.store import Store
from moorage.library.store_state import Committing
from moorage.store import library_writes, payloads
from moorage.store.library_commits import Request, Write
from moorage.store.library_sessions import Head

__all__ = ["GatedStore", "HeldCommit", "Recorded", "RecordedWrite", "RecordingStore"]

_VERBS = {"value": ("set", "delete"), "list": ("push", "clear"), "label": ("label", "label")}


class RecordedWrite(Struct, frozen=True):
    verb: str  # the method that made it, such as "append" or "set"
    name: str | None  # of the entry, value, list or branch
    value: object = None


class Recorded(Struct, frozen=True):
    session_id: str | None  # None for the store-wide state
    writes: list[RecordedWrite]
    result: Commit


class RecordingStore(Store):
    """A store that lists in `commits` each commit that landed, in order."""

    def __init__(self, target: Location = ":memory:", **options: Unpack[Options]) -> None:
        super().__init__(open_core(target, options))
        self.commits: list[Recorded] = []
        self._core.intercept = self._intercept

    def _intercept(self, session_id: str | None, request: Request, commit: Committing) -> tuple[Commit, Head]:
        result, head = commit()
        if not result.repeated:
            self.commits.append(Recorded(session_id, list(map(_describe, request.writes)), result))
        return result, head


class HeldCommit:
    """A commit that holds its session's lock, and has not yet touched storage. Its caller is waiting."""

    def __init__(self, session_id: str | None, request: Request) -> None:
        self.session_id = session_id
        self.writes = list(map(_describe, request.writes))
        self._decided, self._done = threading.Event(), threading.Event()
        self._discarded = False

    def release(self) -> None:
        """Let the commit continue, and return when it has landed or failed."""
        self._decided.set()
        self._done.wait()

    def discard(self) -> None:
        """Make the commit fail with a StorageError, as if the disk had failed."""
        self._discarded = not self._decided.is_set()
        self.release()


class GatedStore(RecordingStore):
    """A store that holds commits, after `hold()`, until released or discarded. Commit from another thread or task."""

    def __init__(self, target: Location = ":memory:", **options: Unpack[Options]) -> None:
        super().__init__(target, **options)
        self._holding = False
        self._gate = threading.Lock()
        self._arrivals: queue.SimpleQueue[HeldCommit] = queue.SimpleQueue()
        self._held: list[HeldCommit] = []
        self._core.on_close = self.release_all

    def hold(self) -> None:
        """Hold back every commit from now on."""
        self._holding = True

    def next_held(self, timeout: float = 10) -> HeldCommit:
        """Return the next commit to reach the gate. This blocks; in a task, use `asyncio.to_thread`."""
        try:
            return self._arrivals.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError(f"no commit reached the gate in {timeout} s") from None

    def release_all(self) -> None:
        """Stop holding, and release what is held, in order. Closing the store does this too."""
        with self._gate:
            self._holding = False
            held, self._held = self._held, []
            self._arrivals = queue.SimpleQueue()
        for commit in held:
            commit.release()

    def _intercept(self, session_id: str | None, request: Request, commit: Committing) -> tuple[Commit, Head]:
        held = HeldCommit(session_id, request)
        with self._gate:
            if self._holding:
                self._held.append(held)
                self._arrivals.put(held)
            else:
                held._decided.set()
        try:
            held._decided.wait()
            if held._discarded:
                raise StorageError("the test discarded this commit", hint="Nothing was written.")
            return super()._intercept(session_id, request, commit)
        finally:
            held._done.set()


def _describe(write: Write) -> RecordedWrite:
    match write:
        case library_writes.Append():
            return RecordedWrite("append", write.entry.id, payloads.unpack(write.packed))
        case library_writes.Put():
            value = write.packed and payloads.unpack(write.packed)
            return RecordedWrite(
                _VERBS[write.space][write.packed is None], write.name.decode(errors="surrogatepass"), value
            )
        case library_writes.Branch():
            return RecordedWrite("branch", write.name, write.at)
        case library_writes.Rewind():
            return RecordedWrite("rewind", write.branch, write.to)
        case library_writes.End():
            return RecordedWrite("reopen" if write.reason is None else "end", None, write.reason)
        case library_writes.Compact():
            return RecordedWrite("compaction", write.summary.entry.id, payloads.unpack(write.summary.packed))
    return RecordedWrite("add_usage" if isinstance(write, library_writes.Bill) else "update", None)
