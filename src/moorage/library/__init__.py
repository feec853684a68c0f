"""The public library. Its names are imported from `moorage`; nothing else in here is public."""

from moorage.core.library_types import (
    Change,
    ChangePage,
    Commit,
    Entry,
    Hit,
    Page,
    SeqPage,
    SessionExport,
    SessionPage,
    Usage,
    UserExport,
    Value,
)
from moorage.core.model import Totals
from moorage.core.pool_stats import PoolStats
from moorage.library.aio import (
    AsyncCompaction,
    AsyncLeasedSession,
    AsyncMutation,
    AsyncSession,
    AsyncShared,
    AsyncStagedState,
    AsyncStateMutation,
    AsyncStore,
    open_async,
)
from moorage.library.arguments import Key
from moorage.library.ids import new_id
from moorage.library.mutation import Mutation, StagedShared, StateMutation
from moorage.library.open_store import Options
from moorage.library.session import Compaction, LeasedSession, Session, Shared
from moorage.library.store import Store, open
from moorage.library.threads import Opening

__all__ = [
    "AsyncCompaction",
    "AsyncLeasedSession",
    "AsyncMutation",
    "AsyncSession",
    "AsyncShared",
    "AsyncStagedState",
    "AsyncStateMutation",
    "AsyncStore",
    "Change",
    "ChangePage",
    "Commit",
    "Compaction",
    "Entry",
    "Hit",
    "Key",
    "LeasedSession",
    "Mutation",
    "Opening",
    "Options",
    "Page",
    "PoolStats",
    "SeqPage",
    "Session",
    "SessionExport",
    "SessionPage",
    "Shared",
    "StagedShared",
    "StateMutation",
    "Store",
    "Totals",
    "Usage",
    "UserExport",
    "Value",
    "new_id",
    "open",
    "open_async",
]
