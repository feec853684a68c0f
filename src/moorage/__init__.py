"""Moorage: one durable home for AI-agent sessions. `moorage.open` is the way in; docs/library.md is the guide."""

from moorage.core.errors import (
    AlreadyExists,
    Closed,
    Conflict,
    Deadlock,
    InvalidInput,
    LeaseLost,
    MoorageError,
    NotFound,
    OutcomeUnknown,
    Refused,
    SessionBusy,
    SessionEnded,
    StorageError,
    TooFarBehind,
)

TYPE_CHECKING = False  # `typing` takes as long to import as all else that `moorage --help` needs
if TYPE_CHECKING:
    from moorage.library import (
        AsyncCompaction,
        AsyncLeasedSession,
        AsyncMutation,
        AsyncSession,
        AsyncShared,
        AsyncStagedState,
        AsyncStateMutation,
        AsyncStore,
        Change,
        ChangePage,
        Commit,
        Compaction,
        Entry,
        Hit,
        Key,
        LeasedSession,
        Mutation,
        Opening,
        Options,
        Page,
        PoolStats,
        SeqPage,
        Session,
        SessionExport,
        SessionPage,
        Shared,
        StagedShared,
        StateMutation,
        Store,
        Totals,
        Usage,
        UserExport,
        Value,
        new_id,
        open,
        open_async,
    )

__all__ = [
    "AlreadyExists",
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
    "Closed",
    "Commit",
    "Compaction",
    "Conflict",
    "Deadlock",
    "Entry",
    "Hit",
    "InvalidInput",
    "Key",
    "LeaseLost",
    "LeasedSession",
    "MoorageError",
    "Mutation",
    "NotFound",
    "Opening",
    "Options",
    "OutcomeUnknown",
    "Page",
    "PoolStats",
    "Refused",
    "SeqPage",
    "Session",
    "SessionBusy",
    "SessionEnded",
    "SessionExport",
    "SessionPage",
    "Shared",
    "StagedShared",
    "StateMutation",
    "StorageError",
    "Store",
    "TooFarBehind",
    "Totals",
    "Usage",
    "UserExport",
    "Value",
    "new_id",
    "open",
    "open_async",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The library is loaded on first use, so that the command starts without it."""
        if name not in __all__:
            raise AttributeError(f"module 'moorage' has no attribute {name!r}")
        from moorage import library

        return globals().setdefault(name, getattr(library, name))

    def __dir__() -> list[str]:
        return __all__
