"""The directory of one SDK's sessions in a store, which finds them by the SDK's own names."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from hashlib import sha256
from itertools import chain, count
from typing import TypeVar

from moorage.adapters import _turn_writes
from moorage.core import times
from moorage.core.errors import InvalidInput, NotFound
from moorage.indexes import projects
from moorage.library import AsyncStore, Store
from moorage.library.committer import Target
from moorage.library.editor import SessionEditor
from moorage.library.erase import erase_under_lock
from moorage.library.session_lock import SessionLock
from moorage.library.turn_queue import Claim
from moorage.store import erasure, forks, library_commits, library_sessions, scrub, tags, turns
from moorage.store.database import SHARING, Transaction
from moorage.store.library_commits import Draft
from moorage.store.library_sessions import Head, SessionInfo
from moorage.store.payloads import BlobReferences
from moorage.store.tags import as_id, as_owner

T = TypeVar("T")
Name = tuple[str, ...]  # the last part becomes the session's id, if it is a valid id and is free

_MOST_REMEMBERED = 10_000


class _SessionGone(Exception):
    """The session was erased or rotated after it was found."""


class SessionDirectory:
    follows_tip = True  # the SDK's conversation is the path to the session's tip

    def __init__(self, sdk: str, store: Store | AsyncStore, user: str | None) -> None:
        blocking: object = store._blocking if isinstance(store, AsyncStore) else store
        if not isinstance(blocking, Store):
            raise InvalidInput(f"{store!r:.60} is not a store", hint="Pass what moorage.open() returns.")
        self._store = blocking if user is None else blocking.for_user(user)
        self._sdk = sdk
        self.core = blocking._core
        self.user = self._store._user
        self.owner = self.user  # whose sessions it finds; a LangGraph call can name a user of its own
        # By owner and name. A name keeps its session until that is erased.
        self._remembered: dict[tuple[str | None, Name], SessionInfo] = {}

    def tag(self, kind: str, *parts: str) -> str:
        return tags.name(self._sdk, self.user or "", kind, *parts)

    def label(self, name: Name) -> str:
        """Return the tag by which a session is found."""
        return self.tag(tags.SESSION, *name)

    def queue_name(self, name: Name) -> str:
        """Return the name of the queue in which a session's turns wait."""
        return sha256(ascii((self._sdk, self.owner, name)).encode()).hexdigest()[:32]

    def key_space(self, name: Name) -> str:
        """Return what a turn's key is combined with, to name the record that it has finished."""
        return self.queue_name(name)

    def shared_lineage(self, transaction: Transaction, session: int) -> int | None:
        """Return a conversation's first session, if the conversation can be reached by several names."""
        return None

    def claim(self, name: Name, *, by_context: bool = False) -> Claim | None:
        """Return the turn of that session that a write belongs to, if any.

        A generator that is resumed in another thread or task loses its context, so any write in this worker counts as
        part of the turn under way. With `by_context`, only one whose context proves it does.
        """
        under_way = self.core.turns.under_way
        if not (under_way or _turn_writes.claims.get()):
            return None
        queue = self.queue_name(name)
        claim = _turn_writes.current_claim(queue)
        if claim and claim.store == self.core.database.identity:
            return claim
        return None if by_context else under_way.get(queue)

    def recording(
        self, editor: SessionEditor, name: Name, *, by_context: bool = False
    ) -> AbstractContextManager[_turn_writes.Note | None]:
        """Make the block's writes part of the turn that they belong to, if any."""
        claim = self.claim(name, by_context=by_context)
        return _turn_writes.recording(editor, claim, self.label(name) if claim else "", follows_tip=self.follows_tip)

    def find(self, transaction: Transaction, name: Name) -> int | None:
        tag = tags.get(transaction, self.label(name))
        return tag.session if tag else None

    def find_info(self, transaction: Transaction, name: Name) -> SessionInfo | None:
        key = self.find(transaction, name)
        return None if key is None else library_sessions.load_info(transaction, key)

    def remembered(self, name: Name) -> SessionInfo | None:
        """Return the session that a name had when it was last used. It may have been erased since."""
        return self._remembered.get((self.owner, name))

    def remember(self, name: Name, info: SessionInfo) -> None:
        if len(self._remembered) >= _MOST_REMEMBERED:
            self._remembered.clear()
        self._remembered[self.owner, name] = info

    def under(self, transaction: Transaction, *start: str) -> list[tags.Tag]:
        """Return the label of each session whose name starts with these parts."""
        return tags.under(transaction, self.label(start))

    def change(
        self,
        name: Name,
        work: Callable[[SessionEditor], T],
        *,
        at: int | None = None,
        erases: bool = False,
        is_upkeep: bool = False,
    ) -> T | None:
        """Call `work` under the session's lock, and return its result. Return None if there is no such session.

        Upkeep, such as renaming or clearing, is usually done beside a turn and not by it.
        """
        while True:
            info = self.remembered(name) or self._read_info(name)
            if info is None:
                return None
            self.remember(name, info)
            with suppress(_SessionGone), self.core:
                target = Target(self.core, info)
                result: T = target.with_lock(self._edit, target, name, work, at, erases, is_upkeep or erases)
                return result
            self._remembered.pop((self.owner, name), None)

    def change_or_start(
        self,
        name: Name,
        work: Callable[[SessionEditor], T],
        *,
        user: str | None = None,
        at: int | None = None,
        label: bytes | None = None,
        forks_from: Callable[[Transaction], tuple[int, int] | None] | None = None,
    ) -> T:
        """Call `work` as `change` does, but create the session if needed. If `work` fails, it is not created.

        `forks_from` can give a session and a seq, to start from its entries up to there.
        """
        while True:
            if done := self.change(name, lambda editor: [work(editor)], at=at):
                return done[0]
            with self.core, self.core.observing("commit"), self.core.database.write() as transaction:
                transaction.lock(SHARING, shared=True)
                transaction.lock(self.label(name))
                if self.find(transaction, name) is not None:
                    continue
                now = _plausible(at) or self.core.now()
                if origin := forks_from and forks_from(transaction):
                    key = self._fork(transaction, name, *origin, now)
                else:
                    key = self._start(transaction, name, self.user or user, now)
                tags.put(transaction, key, {self.label(name): label})
                erasure_serial = scrub.ask_for_serial(transaction)
                editor = SessionEditor(Draft.of(transaction, library_sessions.load(transaction, key, lock=True), now))
                editor.is_first_write, editor.erasure_serial = True, erasure_serial()
                with self.recording(editor, name):
                    result = work(editor)
                editor.draft.finish()
                info = library_sessions.load_info(transaction, key)
            editor.outcome.is_committed = True
            self.remember(name, info)
            self.core.after_commit()
            return result

    def erase(self, name: Name, check: Callable[[Transaction], None] = lambda transaction: None) -> bool:
        """Erase a session for good, unless `check` raises. Return whether there was such a session."""
        if (info := self._read_info(name)) is None:
            return False
        target, claim = Target(self.core, info), self.claim(name, by_context=True)

        def prepare(transaction: Transaction) -> None:
            check(transaction)
            # A turn that clears its own session goes on.
            if claim:
                if claim.is_over or not turns.bind(transaction, claim.ticket, None):
                    raise _turn_writes.lost()
                claim.has_erased = True

        with self.core:
            try:
                target.with_lock(erase_under_lock, target, [], prepare)
                was_there = True
            except NotFound:  # another caller has just erased it
                was_there = False
            self.scrub()
        return was_there

    def scrub(self) -> None:
        scrub.finish(self.core.database)

    def _read_info(self, name: Name) -> SessionInfo | None:
        return self.core.read(lambda transaction: self.find_info(transaction, name))

    def _edit(
        self,
        lock: SessionLock,
        target: Target,
        name: Name,
        work: Callable[[SessionEditor], T],
        at: int | None,
        erases: bool,
        is_upkeep: bool,
    ) -> T:
        core = self.core
        lock_token = target.claim(lock)
        with core.observing("commit"), core.database.write() as transaction:
            erasures_before = None
            if erases:
                erasure.lock_for_erasure(transaction)
                erasures_before = scrub.serial(transaction)
            try:
                head = library_commits.locked(transaction, target.key, lock_token)
            except NotFound:
                raise _SessionGone from None
            if self._was_rotated(transaction, head):
                raise _SessionGone
            library_commits.check_lease(head, None, lambda: core.lease_now(transaction))
            editor = SessionEditor(Draft.of(transaction, head, _plausible(at) or core.now()))
            with self.recording(editor, name, by_context=is_upkeep):
                result = work(editor)
            if erases and scrub.serial(transaction) != erasures_before:
                _turn_writes.forget_texts(editor)
            editor.draft.finish()
        editor.outcome.is_committed = True
        core.after_commit()
        return result

    def _was_rotated(self, transaction: Transaction, head: Head) -> bool:
        """Return whether the session was rotated into another, which is then the one to write to."""
        return False

    def _adopt(self, transaction: Transaction, key: int) -> int | None:
        """Return the session to write to, if the SDK can continue in one that the program created beforehand."""
        return key if library_sessions.load(transaction, key, lock=True).last_entry == 0 else None

    def _start(self, transaction: Transaction, name: Name, user: str | None, now: int) -> int:
        owner = user and as_owner(user)
        for number, session_id in enumerate(ids_for(name[-1])):
            infos = [info for info in library_sessions.with_id(transaction, session_id) if info.owner == owner]
            for info in infos if number == 0 and session_id == name[-1] else ():
                is_free = info.agent == library_sessions.LIBRARY and not tags.any_on(transaction, info.key)
                key = self._adopt(transaction, info.key) if is_free else None
                if key:
                    return key
            if not any(info.agent == library_sessions.LIBRARY for info in infos):
                new = self._store._new_session(session_id, None, _working_folder(), None, owner or None)
                new.created_at = now
                project = projects.of_checkout(transaction, new.checkout) if new.checkout else None
                if key := library_sessions.create(transaction, new, project):
                    return key
        raise AssertionError  # the ids never end

    def _fork(self, transaction: Transaction, name: Name, parent: int, top: int, now: int) -> int:
        head = library_sessions.load(transaction, parent, lock=True)
        blob_refs = BlobReferences()
        session_id = next(
            candidate
            for candidate in ids_for(name[-1])
            if not any(info.owner == head.owner for info in library_sessions.with_id(transaction, candidate))
        )
        key = forks.fork(transaction, head, session_id, "fork", (0, top), now, blob_refs)
        blob_refs.apply(transaction)
        return key


def erased_under_way() -> NotFound:
    return NotFound("this session was erased while the agent was running", hint="Nothing was written. Start anew.")


def _plausible(at: int | None) -> int | None:
    """Return a time unless it is in the future, where a copied row's date would keep its session current for ever."""
    return at if at and at <= times.latest_plausible() else None


def ids_for(wanted: str) -> Iterator[str]:
    """Return an endless series of ids to try for an SDK's name, starting with the name itself."""
    first = as_id(wanted)
    return chain([first], (f"{first}~{number if number < 10 else os.urandom(4).hex()}" for number in count(2)))


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None
