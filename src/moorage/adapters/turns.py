"""Running one turn of a conversation at a time, through any SDK and across workers."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Self, TypedDict, Unpack

from moorage.adapters import _turn_writes
from moorage.adapters._directory import Name, SessionDirectory
from moorage.adapters._turn_writes import claims
from moorage.core.errors import Closed, Deadlock, InvalidInput, MoorageError, SessionBusy
from moorage.library import arguments, threads
from moorage.library.editor import SessionEditor, stored_value
from moorage.library.turn_queue import Claim, Ticket
from moorage.store import library_writes, payloads, turns
from moorage.store.database import Transaction
from moorage.store.tags import as_owner
from moorage.store.turns import NOTE, PARTIAL, RECEIPTS

__all__ = ["Turn", "TurnOptions"]


class TurnOptions(TypedDict, total=False):
    """The options of an adapter's `turn()`, which are `key`, `timeout` and `ttl`."""

    key: str | None  # names the request, so that a retry of it runs no second turn
    timeout: float  # seconds to wait for earlier turns; 300 by default
    ttl: float  # seconds after a worker's death at which the next turn takes over; 15 by default


class Turn:
    """One turn of a conversation, for a `with` or `async with` block. An adapter's `turn()` returns it.

    The block starts once every earlier turn of that session has ended, in any process. If it raises, or its worker
    dies, what it added is taken out of the conversation.
    """

    repeated = False  # a turn with this key has finished before, so the block must not run the agent

    def __init__(
        self,
        directory: SessionDirectory,
        name: Name,
        create: Callable[[], object],
        user: str | None = None,
        **options: Unpack[TurnOptions],
    ) -> None:
        if unknown := options.keys() - TurnOptions.__annotations__.keys():
            raise InvalidInput(f"there is no option {min(unknown)}", hint="There are: key, timeout, ttl.")
        self._directory, self._core, self._name, self._create = directory, directory.core, name, create
        self._queue, self._user = directory.queue_name(name), directory.owner or (as_owner(user) if user else None)
        key = options.get("key")
        self._receipt = None
        if key is not None:
            named = directory.key_space(name).encode() + arguments.name(key, "a key")
            self._receipt = RECEIPTS + sha256(named).hexdigest()[:32]
        self._timeout = arguments.seconds(options.get("timeout", 300), "timeout")
        self._lifetime_ms = max(round(arguments.seconds(options.get("ttl", 15), "ttl") * 1000), 100)
        self._ticket: Ticket | None = None
        self._claim: Claim | None = None
        self._result: object = None

    @property
    def result(self) -> object:
        """What the block sets here is stored with the turn's key, and a repeat finds it here."""
        return self._result

    @result.setter
    def result(self, value: object) -> None:
        payloads.pack(value)  # so that a value which cannot be stored fails in the block
        self._result = value

    def publish(self, part: object) -> None:
        """Add a part of the reply to the session's list "partial", which is emptied when the turn ends."""
        write = library_writes.Put("list", PARTIAL.encode(), payloads.pack(part))
        if self._claim is None or self._claim.is_over:
            raise Closed("this turn is not under way", hint="Publish inside its `with` block.")
        while self._directory.change(self._name, lambda editor: editor.write(write)) is None:
            self._create()

    async def apublish(self, part: object) -> None:
        """Do as `publish` does, in async code."""
        await threads.without_waiting(lambda: self.publish(part))

    def __enter__(self) -> Self:
        is_first, deadline = threading.Event(), time.monotonic() + self._timeout
        caller = self._check_not_nested(threading.current_thread())
        try:
            has_started = self._join(is_first.set)
            while not has_started:
                if not is_first.wait(deadline - time.monotonic()):
                    raise self._timed_out()
                is_first.clear()
                has_started = self._core.write(self._start)
            self._prepare()
            return self._begin(caller)
        except BaseException:
            self._leave()
            raise

    async def __aenter__(self) -> Self:
        is_first, deadline = threads.Signal(), time.monotonic() + self._timeout
        caller = self._check_not_nested(asyncio.current_task())
        try:
            has_started = await threads.without_waiting(lambda: self._join(is_first.set))
            while not has_started:
                if not await is_first.wait_until(deadline):
                    raise self._timed_out()
                has_started = await threads.without_waiting(lambda: self._core.write(self._start))
            await threads.without_waiting(self._prepare)
            return self._begin(caller)
        except BaseException:
            await threads.clean_up(self._leave)
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stop_writing()
        try:
            if error is None:
                self._finish()
            else:
                self._fail()
        finally:
            self._leave()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stop_writing()
        ending = threads.without_waiting(self._finish if error is None else self._fail)
        try:
            await threads.wait_uninterrupted(asyncio.ensure_future(ending))
        finally:
            await threads.clean_up(self._leave)

    def _check_not_nested(self, caller: object) -> object:
        if self._ticket or self._claim:
            raise Closed("this turn has been used", hint="Call turn() again.")
        outer = claims.get().get(self._queue)
        if outer and not outer.is_over and outer.caller is caller:
            raise Deadlock("this turn would wait for the turn that it is inside", hint="Start it after that one.")
        # The steps before the block are no part of an earlier turn that this code has inherited.
        claims.set({queue: claim for queue, claim in claims.get().items() if queue != self._queue})
        return caller

    def _join(self, wake: Callable[[], object]) -> bool:
        """Take a ticket, and return whether the turn could start at once."""

        def join(transaction: Transaction) -> bool:
            key = turns.join(transaction, self._queue, self._user, self._lifetime_ms)
            self._ticket = Ticket(key, self._queue, self._lifetime_ms, wake, time.monotonic())
            return self._start(transaction)

        try:
            has_started = self._core.write(join)
        except BaseException:
            self._ticket = None  # SQLite gives a key that was rolled back to the next ticket
            raise
        assert self._ticket
        self._core.turns.add(self._ticket)
        return has_started

    def _start(self, transaction: Transaction) -> bool:
        assert self._ticket
        if self._queue in self._core.turns.under_way:  # it may have lost its ticket, and has yet to find that out
            return False
        info = self._directory.find_info(transaction, self._name)
        session = info.key if info else None
        lineage = self._directory.shared_lineage(transaction, session) if session else None
        has_started = turns.start(transaction, self._queue, self._ticket.key, session, lineage)
        if has_started is None:
            raise _turn_writes.lost()
        if has_started:
            self._ticket.wake = None
        return has_started

    def _prepare(self) -> None:
        """Take back an earlier turn that did not finish, and find out whether this one is a repeat."""

        def read(transaction: Transaction) -> tuple[object, list[object] | None]:
            if (info := self._directory.find_info(transaction, self._name)) is None:
                return None, None
            receipt = stored_value(transaction, info.key, self._receipt) if self._receipt else None
            return stored_value(transaction, info.key, NOTE), receipt

        note, receipt = self._core.read(read)
        if note:
            self._directory.change(self._name, self._take_back)
        if receipt:
            self.repeated, [self._result] = True, receipt

    def _begin(self, caller: object) -> Self:
        assert self._ticket
        self._claim = Claim(self._core.database.identity, self._ticket.key, caller, is_repeat=self.repeated)
        if self._core.turns.under_way.setdefault(self._queue, self._claim) is not self._claim:
            raise _turn_writes.lost()
        claims.set({**claims.get(), self._queue: self._claim})
        return self

    def _stop_writing(self) -> None:
        assert self._claim
        self._claim.is_over = True
        self._core.turns.under_way.pop(self._queue, None)
        claims.set({queue: claim for queue, claim in claims.get().items() if claim is not self._claim})

    def _finish(self) -> None:
        ticket = self._ticket
        assert ticket
        assert self._claim

        def leave(transaction: Transaction) -> bool:
            if not turns.leave(transaction, ticket.key):
                raise _turn_writes.lost()
            return True

        def finish(editor: SessionEditor) -> bool:
            _turn_writes.forget(editor)
            if self._receipt and not self.repeated:
                editor.set(self._receipt, [self._result])
            return leave(editor.transaction)

        while not self._directory.change(self._name, finish):
            needs_session = self._receipt and not self._claim.has_erased
            if not (needs_session and self._core.write(lambda transaction: turns.bind(transaction, ticket.key, None))):
                self._core.write(leave)
                break
            self._create()
        self._claim.has_finished, self._ticket = True, None
        self._core.turns.remove(ticket)

    def _fail(self) -> None:
        with suppress(MoorageError):  # the block's own error matters more, and the next turn takes this one back
            self._directory.change(self._name, self._take_back)

    def _take_back(self, editor: SessionEditor) -> None:
        assert self._ticket
        if not turns.bind(editor.transaction, self._ticket.key, editor.head.key):
            raise _turn_writes.lost()
        _turn_writes.take_back(editor, self._directory.label(self._name), follows_tip=self._directory.follows_tip)

    def _leave(self) -> None:
        if ticket := self._ticket:
            try:
                self._core.write(lambda transaction: turns.leave(transaction, ticket.key))
            except Closed:
                return  # closing the store gives it up
            except MoorageError:
                pass  # it expires
            self._core.turns.remove(ticket)

    def _timed_out(self) -> SessionBusy:
        hint = "Nothing was written. Try again, or raise the timeout."
        return SessionBusy(f"gave up waiting for an earlier turn of {self._name[-1]!r:.60}", hint=hint)
