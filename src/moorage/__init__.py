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
)

TYPE_CHECKING = False  # `typing` takes as long to import as all else that `moorage --help` needs
if TYPE_CHECKING:
    from moorage.library import (
        AsyncCompaction,
        AsyncMutation,
        AsyncSession,
        AsyncStore,
        Change,
        Commit,
        Compaction,
        Entry,
        Hit,
        Key,
        Mutation,
        Page,
        Session,
        Store,
        Totals,
        Usage,
        Value,
        new_id,
        open,
        open_async,
    )

__all__ = [
    "AlreadyExists",
    "AsyncCompaction",
    "AsyncMutation",
    "AsyncSession",
    "AsyncStore",
    "Change",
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
    "MoorageError",
    "Mutation",
    "NotFound",
    "OutcomeUnknown",
    "Page",
    "Refused",
    "Session",
    "SessionBusy",
    "SessionEnded",
    "StorageError",
    "Store",
    "Totals",
    "Usage",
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
