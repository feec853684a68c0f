"""The public library. Its names are imported from `moorage`; nothing else in here is public."""

from moorage.core.library_types import Change, Commit, Entry, Hit, Page, Usage, Value
from moorage.core.model import Totals
from moorage.library.aio import AsyncCompaction, AsyncMutation, AsyncSession, AsyncStore, open_async
from moorage.library.arguments import Key
from moorage.library.ids import new_id
from moorage.library.mutation import Mutation
from moorage.library.session import Compaction, Session
from moorage.library.store import Store, open

__all__ = [
    "AsyncCompaction",
    "AsyncMutation",
    "AsyncSession",
    "AsyncStore",
    "Change",
    "Commit",
    "Compaction",
    "Entry",
    "Hit",
    "Key",
    "Mutation",
    "Page",
    "Session",
    "Store",
    "Totals",
    "Usage",
    "Value",
    "new_id",
    "open",
    "open_async",
]
