"""Every error that Moorage raises on purpose. Each names its cause, and `hint` the next step."""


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
    """An argument or setting that cannot be used as given."""

    exit_status = 2


class NotFound(MoorageError, LookupError):
    """The thing that was named does not exist."""


class Refused(MoorageError):
    """A guard stopped the operation, and nothing was changed."""

    exit_status = 3


class StorageError(MoorageError):
    """The store could not be opened, read or written."""
