"""One SDK's sessions in a store, found by the SDK's own names for them."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count
from typing import TypeVar

from xxhash import xxh3_64_hexdigest

from moorage.core import limits, times
from moorage.core.errors import InvalidInput, NotFound
from moorage.indexes import projects
from moorage.library import AsyncStore, Store
from moorage.library.committer import Target
from moorage.library.editor import SessionEditor
from moorage.library.session_lock import SessionLock
from moorage.library.store import erase_in_turn
from moorage.store import erasure, forks, library_commits, library_sessions, scrub, tags
from moorage.store.database import Transaction
from moorage.store.library_commits import Draft
from moorage.store.library_sessions import Head, SessionInfo
from moorage.store.payloads import BlobReferences
from moorage.store.tags import as_id

T = TypeVar("T")
Name = tuple[str, ...]  # the last part is the session's id, where that can be one and is free


class _Gone(Exception):
    """The session was erased or rotated after it was found."""


class SessionDirectory:
    def __init__(self, sdk: str, store: Store | AsyncStore, user: str | None) -> None:
        whole: object = store._blocking if isinstance(store, AsyncStore) else store
        if not isinstance(whole, Store):
            raise InvalidInput(f"{store!r:.60} is not a store", hint="Pass what moorage.open() returns.")
        self._store = whole if user is None else whole.for_user(user)
        self._sdk, self.core, self.user = sdk, whole._core, self._store._user
        self._last: tuple[Name, SessionInfo] | None = None  # a name stays its session's until that is erased

    def tag(self, kind: str, *parts: str) -> str:
        return tags.name(self._sdk, self.user or "", kind, *parts)

    def label(self, name: Name) -> str:
        """The tag by which a session is found."""
        return self.tag(tags.SESSION, *name)

    def find(self, transaction: Transaction, name: Name) -> int | None:
        found = tags.get(transaction, self.label(name))
        return found.session if found else None

    def card(self, transaction: Transaction, name: Name) -> SessionInfo | None:
        key = self.find(transaction, name)
        return None if key is None else library_sessions.card(transaction, key)

    def under(self, transaction: Transaction, *start: str) -> list[tags.Tag]:
        """The key of each session whose name starts so, and the body of its label."""
        return tags.under(transaction, self.label(start))

    def change(
        self, name: Name, work: Callable[[SessionEditor], T], *, at: int | None = None, erases: bool = False
    ) -> T | None:
        """Call `work` on the session's write line. None if there is no such session."""
        while card := last[1] if (last := self._last) and last[0] == name else self._card(name):
            self._last = name, card
            with suppress(_Gone), self.core:
                target = Target(self.core, card)
                result: T = target.with_lock(self._edit, target, work, at, erases)
                return result
            self._last = None
        return None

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
        """As `change`, in a session that is made with the work if there is none, or not at all if that fails.

        `forks_from` can give a session and a seq, to start from its entries up to there.
        """
        while True:
            if done := self.change(name, lambda edit: [work(edit)], at=at):
                return done[0]
            with self.core, self.core.database.write() as transaction:
                transaction.lock(forks.SHARING, shared=True)
                transaction.lock(self.label(name))
                if self.find(transaction, name) is not None:
                    continue
                now = _plausible(at) or self.core.now()
                if origin := forks_from and forks_from(transaction):
                    key = self._fork(transaction, name, *origin, now)
                else:
                    key = self._start(transaction, name, self.user or user, now)
                tags.put(transaction, key, {self.label(name): label})
                edit = SessionEditor(Draft.of(transaction, library_sessions.load(transaction, key, lock=True), now))
                result = work(edit)
                edit.draft.finish()
            self.core.ring()
            return result

    def erase(self, name: Name, check: Callable[[Transaction], None] = lambda transaction: None) -> bool:
        """For good, unless `check` raises. Returns whether there was such a session."""
        if (card := self._card(name)) is None:
            return False
        target = Target(self.core, card)
        with self.core:
            try:
                target.with_lock(erase_in_turn, target, [], check)
            except NotFound:  # another has just erased it
                return False
            finally:
                self.scrub()
        return True

    def scrub(self) -> None:
        scrub.finish(self.core.database)

    def _card(self, name: Name) -> SessionInfo | None:
        return self.core.read(lambda transaction: self.card(transaction, name))

    def _edit(
        self, hold: SessionLock, target: Target, work: Callable[[SessionEditor], T], at: int | None, erases: bool
    ) -> T:
        core, line = self.core, target.claim(hold)
        with core.database.write() as transaction:
            if erases:
                erasure.take_turn(transaction)
            try:
                head = library_commits.locked(transaction, target.key, line)
            except NotFound:
                raise _Gone from None
            if self._has_moved_on(transaction, head):
                raise _Gone
            library_commits.check_lease(head, None, lambda: core.lease_now(transaction))
            edit = SessionEditor(Draft.of(transaction, head, _plausible(at) or core.now()))
            result = work(edit)
            edit.draft.finish()
        core.ring()
        return result

    def _has_moved_on(self, transaction: Transaction, head: Head) -> bool:
        return False

    def _taken_up(self, transaction: Transaction, key: int) -> int | None:
        """Return the session to write to, if the SDK can go on in one that the program made beforehand."""
        return key if library_sessions.load(transaction, key, lock=True).last_entry == 0 else None

    def _start(self, transaction: Transaction, name: Name, user: str | None, now: int) -> int:
        owner = user and as_owner(user)
        for number, session_id in enumerate(ids_for(name[-1])):
            cards = [card for card in library_sessions.with_id(transaction, session_id) if card.owner == owner]
            for card in cards if number == 0 and session_id == name[-1] else ():
                is_free = card.agent == library_sessions.LIBRARY and not tags.any_on(transaction, card.key)
                if is_free and (key := self._taken_up(transaction, card.key)):
                    return key
            if not any(card.agent == library_sessions.LIBRARY for card in cards):
                new = self._store._new(session_id, None, _working_folder(), None, owner or None)
                new.created_at = now
                project = projects.of_checkout(transaction, new.checkout) if new.checkout else None
                if key := library_sessions.create(transaction, new, project):
                    return key
        raise AssertionError  # the ids never end

    def _fork(self, transaction: Transaction, name: Name, parent: int, top: int, now: int) -> int:
        head, blob_refs = library_sessions.load(transaction, parent, lock=True), BlobReferences()
        session_id = next(
            each
            for each in ids_for(name[-1])
            if not any(card.owner == head.owner for card in library_sessions.with_id(transaction, each))
        )
        key = forks.fork(transaction, head, session_id, "fork", (0, top), now, blob_refs)
        blob_refs.apply(transaction)
        return key


def _plausible(at: int | None) -> int | None:
    """A copied row's date can lie in the future, which would keep its session current for ever."""
    return at if at and at <= times.latest_plausible() else None


def as_owner(user: str) -> str:
    """Return a name that the store can hold, and that no other user's would turn into."""
    if as_id(user) == user:
        return user
    return f"{as_id(user)[: limits.ID_CHARS // 2]}~{xxh3_64_hexdigest(user.encode(errors='surrogatepass'))}"


def ids_for(wanted: str) -> Iterator[str]:
    first = as_id(wanted)
    return chain([first], (f"{first}~{number if number < 10 else os.urandom(4).hex()}" for number in count(2)))


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None
