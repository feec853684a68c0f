"""Group commit: the small writes that an event loop's tasks make at about the same time share one transaction.

A write that cannot go at once, because its session is locked, leased or gone, or because any write in its group fails,
is made alone. So no session waits for another's lock, or gets another's error.
"""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context, copy_context
from functools import partial

from msgspec import Struct, field

from moorage.adapters._directory import Name
from moorage.adapters._graph_directory import ThreadDirectory
from moorage.adapters._groups import Groups
from moorage.core.errors import OutcomeUnknown
from moorage.core.library_types import to_datetime
from moorage.library import threads
from moorage.library.committer import Target
from moorage.library.editor import SessionEditor
from moorage.library.store_state import StoreState
from moorage.store import library_sessions, scrub, state
from moorage.store.database import Transaction
from moorage.store.library_commits import Draft, Pending, SessionLocked
from moorage.store.library_sessions import SessionInfo


class _Write(Struct):
    directory: ThreadDirectory
    name: Name
    info: SessionInfo
    work: Callable[[SessionEditor], None]
    value: str
    context: Context = field(default_factory=copy_context)

    def apply(self, editor: SessionEditor) -> None:
        with self.directory.recording(editor, self.name):
            self.work(editor)


class GroupCommitter:
    def __init__(self, core: StoreState) -> None:
        self._core = core
        self._groups = Groups("write", self._try_to_commit)
        self._first_uses: dict[object, asyncio.Event] = {}

    async def write(
        self, directory: ThreadDirectory, name: Name, work: Callable[[SessionEditor], None], value: str
    ) -> None:
        """Call `work`, which sets the named value, in a group. If that cannot be done, call it alone on a thread."""
        first_use = asyncio.get_running_loop(), directory.owner, name
        while under_way := self._first_uses.get(first_use):
            await under_way.wait()
        if info := directory.remembered(name):
            if not await self._groups.result_of(_Write(directory, name, info, work, value)):
                await threads.without_waiting(partial(directory.write, name, work))
            return
        # The writes that come meanwhile would only race this one to create the session.
        self._first_uses[first_use] = asyncio.Event()
        try:
            await threads.without_waiting(partial(directory.write, name, work))
        finally:
            self._first_uses.pop(first_use).set()

    def _try_to_commit(self, group: list[_Write]) -> list[bool]:
        """Return whether each write was committed."""
        try:
            sessions = self._commit(group)
        except OutcomeUnknown:
            raise
        except Exception:  # the write that caused this raises it again when it is made alone
            sessions = set()
        return [write.info.key in sessions for write in group]

    def _commit(self, group: list[_Write]) -> set[int]:
        """Commit the writes to the sessions that are free, and return those sessions."""
        with self._core, self._core.observing("commit"), ExitStack() as locks:
            sessions = {write.info.key: write.info for write in group}
            free = {key for key, info in sessions.items() if self._try_to_lock(info, locks)}
            with self._core.database.write() as transaction:
                editors = self._apply(transaction, [write for write in group if write.info.key in free])
            for editor in editors.values():
                editor.outcome.is_committed = True
        self._core.after_commit(len(editors))
        return set(editors)

    def _try_to_lock(self, info: SessionInfo, locks: ExitStack) -> bool:
        target = Target(self._core, info)
        lock = target.new_lock()
        if not lock.join_if_free():
            return False
        locks.callback(lock.release)
        try:
            target.claim(lock)
        except SessionLocked:
            return False
        return True

    def _apply(self, transaction: Transaction, writes: list[_Write]) -> dict[int, SessionEditor]:
        # All the reads share one round trip, and the writes then share another.
        heads = library_sessions.lock_those_free(transaction, sorted({write.info.key for write in writes}))
        serial = scrub.ask_for_serial(transaction)
        values = [state.ask_for_value(transaction, write.info.key, write.value.encode()) for write in writes]
        now = self._core.now()
        pending = Pending(to_datetime(now))
        editors = {
            head.key: SessionEditor(Draft.of(transaction, head, now, pending))
            for head in heads()
            if head.lock_token is None
        }
        for write, value in zip(writes, values, strict=True):
            if editor := editors.get(write.info.key):
                rows = value()
                editor.bodies[write.value], editor.erasure_serial = rows[0][0] if rows else None, serial()
        for write in writes:
            if editor := editors.get(write.info.key):
                write.context.run(write.apply, editor)
        pending.apply(transaction)
        for editor in editors.values():
            editor.draft.save()
        return editors
