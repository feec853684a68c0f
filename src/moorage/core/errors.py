"""Every error that Moorage raises on purpose. The message names the cause, and `hint` suggests the next step."""


class MoorageError(Exception):
    """Base class of all Moorage errors."""

    exit_status = 1

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class InvalidInput(MoorageError, ValueError):
    """An argument or setting cannot be used as given."""

    exit_status = 2


class NotFound(MoorageError, LookupError):
    """The thing that was named does not exist."""


class Refused(MoorageError):
    """A guard stopped the operation, and nothing was changed."""

    exit_status = 3


class StorageError(MoorageError):
    """The store could not be opened, read or written."""


class Damaged(StorageError):
    """Something in the store is not as it was written."""

    def __init__(self, message: str, *, hint: str | None = "`moorage doctor --repair` saves all that it can.") -> None:
        super().__init__(message, hint=hint)


class OutcomeUnknown(StorageError):
    """A commit was sent, but its answer was lost. Repeating it with `key` writes it only if it did not succeed."""

    exit_status = 4
    key: str | None = None


class Unproven(MoorageError):
    """A check was inconclusive, so the operation that depended on it was not done."""

    exit_status = 4


class AlreadyExists(Refused):
    """A session, entry or branch with that name already exists."""


class SessionEnded(Refused):
    """The session was ended on purpose, and takes no entries until it is reopened."""


class SessionBusy(Refused):
    """Another writer has the session: it holds a lease, or kept a mutation open for longer than the timeout."""


class Deadlock(SessionBusy):
    """Waiting would never end, because the holder is the caller or is itself waiting for the caller."""


class LeaseLost(Refused):
    """The lease or session lock that this write relied on has passed to someone else."""


class Conflict(Refused):
    """A compaction's history is no longer the branch's, or a key has been used for a different write."""


class TooFarBehind(MoorageError):
    """Changes after a follower's cursor have been pruned. Read the current state, and then follow from `cursor`."""

    cursor: int = 0


class Closed(MoorageError):
    """The store, mutation or compaction has been closed, and cannot be used any more."""


class Unscrubbed(StorageError):
    """Sessions were erased, but their bytes may still be in the store's files. The next open tries again."""

    exit_status = 4
