"""LangGraph's threads, where each call can name its user, and two users can each have a thread with one id."""

from copy import copy

from moorage.adapters._directory import Name, SessionDirectory, as_owner
from moorage.core.errors import InvalidInput
from moorage.library.aio import AsyncStore
from moorage.library.store import Store
from moorage.store import tags
from moorage.store.database import Transaction

_SDK = "langgraph"


class ThreadShelf(SessionDirectory):
    """A user's threads are the same, whether the saver or the call names the user."""

    def __init__(self, store: Store | AsyncStore, user: str | None) -> None:
        super().__init__(_SDK, store, user)
        self.owner = self.user  # whose threads it sees; with None, everybody's

    def of(self, user: str | None) -> "ThreadShelf":
        """Return the shelf for a call that names that user. The saver's own user comes first."""
        if self.owner or not user:
            return self
        narrowed = copy(self)
        narrowed.owner, narrowed._last = as_owner(user), None
        return narrowed

    def find(self, transaction: Transaction, name: Name) -> int | None:
        """With no user named, find the thread that is nobody's, or else the only one."""
        found = self.tagged(transaction, tags.SESSION, *name)
        found = [row for row in found if row.user == self.owner][:1] or found
        if len(found) > 1:
            hint = "Put a user_id in the config, or use MoorageSaver(store, user=…)."
            raise InvalidInput(f"{len(found)} users have a thread {name[0]!r:.60}", hint=hint)
        return found[0].session if found else None

    def tagged(self, transaction: Transaction, *start: str) -> list[tags.Tag]:
        """Return the session, body and user of each tag that starts so."""
        spaces = [self.user or ""] + ([""] if self.user else [self.owner] if self.owner else [])
        rows = [row for space in spaces for row in tags.owned_under(transaction, tags.name(_SDK, space, *start))]
        return [row for row in rows if self.owner in (None, row.user)]
