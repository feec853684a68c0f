"""The directory of LangGraph's threads. Each call can name its user, and two users can use the same thread id."""

from copy import copy

from moorage.adapters._directory import Name, SessionDirectory, as_owner
from moorage.core.errors import InvalidInput
from moorage.library.aio import AsyncStore
from moorage.library.store import Store
from moorage.store import tags
from moorage.store.database import Transaction

_SDK = "langgraph"


class ThreadDirectory(SessionDirectory):
    """Finds threads by id. A user's threads are the same whether the saver or the call names the user."""

    def __init__(self, store: Store | AsyncStore, user: str | None) -> None:
        super().__init__(_SDK, store, user)
        self.owner = self.user  # whose threads it sees; with None, everybody's

    def of(self, user: str | None) -> "ThreadDirectory":
        """Return the directory for a call that names that user. The saver's own user takes precedence."""
        if self.owner or not user:
            return self
        narrowed = copy(self)
        narrowed.owner, narrowed._last = as_owner(user), None
        return narrowed

    def find(self, transaction: Transaction, name: Name) -> int | None:
        """Return a thread's session. With no user named, that is the ownerless thread, or else the only one."""
        matches = self.tagged(transaction, tags.SESSION, *name)
        matches = [row for row in matches if row.user == self.owner][:1] or matches
        if len(matches) > 1:
            hint = "Put a user_id in the config, or use MoorageSaver(store, user=…)."
            raise InvalidInput(f"{len(matches)} users have a thread {name[0]!r:.60}", hint=hint)
        return matches[0].session if matches else None

    def tagged(self, transaction: Transaction, *start: str) -> list[tags.Tag]:
        """Return each tag whose name starts with these parts, with its session's user."""
        # A tag is filed under the saver's user, which is "" if only the call named one.
        spaces = [self.user or ""]
        if self.user:
            spaces.append("")
        elif self.owner:
            spaces.append(self.owner)
        rows = [row for space in spaces for row in tags.owned_under(transaction, tags.name(_SDK, space, *start))]
        return [row for row in rows if self.owner in (None, row.user)]
