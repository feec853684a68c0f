"""The directory of LangGraph's threads. Each call can name its user, and two users can use the same thread id."""

import json
from collections.abc import Callable
from copy import copy

from moorage.adapters._directory import Name, SessionDirectory
from moorage.core.errors import InvalidInput
from moorage.library.aio import AsyncStore
from moorage.library.editor import SessionEditor
from moorage.library.store import Store
from moorage.store import tags
from moorage.store.database import Transaction
from moorage.store.tags import as_owner

_SDK = "langgraph"


class ThreadDirectory(SessionDirectory):
    """Finds threads by id. A user's threads are the same whether the saver or the call names the user."""

    follows_tip = False  # checkpoints point at the messages

    def __init__(self, store: Store | AsyncStore, user: str | None) -> None:
        super().__init__(_SDK, store, user)

    def of(self, user: str | None) -> "ThreadDirectory":
        """Return the directory for a call that names that user. The saver's own user takes precedence."""
        if self.owner or not user:
            return self
        narrowed = copy(self)
        narrowed.owner = as_owner(user)
        return narrowed

    def find(self, transaction: Transaction, name: Name) -> int | None:
        """Return the session of this user's thread. With no user named, that is the thread which belongs to nobody."""
        return self.ask_for_session(transaction, name)()

    def ask_for_session(self, transaction: Transaction, name: Name) -> Callable[[], int | None]:
        """Start to `find` a session, so that other queries can share the round trip."""
        matches = self._ask_for_tagged(transaction, tags.SESSION, *name)
        return lambda: next((row.session for row in matches() if row.user == self.owner), None)

    def write(self, name: Name, work: Callable[[SessionEditor], None], at: int | None = None) -> None:
        """Call `work` on a thread's session, which is created if there is none."""
        self.change_or_start(name, work, user=self.owner, at=at, label=json.dumps(name[0]).encode())

    def refuse_if_only_users_have(self, thread_id: str) -> None:
        """Refuse a change that names no user but can only mean a user's thread, rather than silently do nothing."""
        matches = self.core.read(lambda transaction: self.tagged(transaction, tags.SESSION, thread_id))
        if matches and all(row.user != self.owner for row in matches):
            hint = "Nothing was changed. Name the user with MoorageSaver(store, user=…)."
            raise InvalidInput(f"the thread {thread_id!r:.60} belongs to a user", hint=hint)

    def tagged(self, transaction: Transaction, *start: str) -> list[tags.Tag]:
        """Return each tag whose name starts with these parts, with its session's user."""
        return self._ask_for_tagged(transaction, *start)()

    def _ask_for_tagged(self, transaction: Transaction, *start: str) -> Callable[[], list[tags.Tag]]:
        # A tag is filed under the saver's user, which is "" if only the call named one.
        spaces = [self.user or ""]
        if self.user:
            spaces.append("")
        elif self.owner:
            spaces.append(self.owner)
        answers = [tags.ask_for_owned(transaction, tags.name(_SDK, space, *start)) for space in spaces]
        return lambda: [row for answer in answers for row in answer() if self.owner in (None, row.user)]
