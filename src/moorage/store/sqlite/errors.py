"""Turning SQLite's errors into Moorage's, each with the user's next step."""

from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from moorage.core.errors import Damaged, StorageError

NOT_A_STORE_HINT = "That file is not a Moorage store, and was left as it was. Name another."
CANNOT_OPEN_HINT = "Check that you may read and write that file and its folder."

_HINTS: dict[type[BaseException], str] = {
    apsw.FullError: "Free some disk space and try again; all that was kept before is intact.",
    apsw.BusyError: "Another process, such as a suspended sync, is holding it. Try again when that has finished.",
    apsw.ReadOnlyError: "Make the file and its folder writable; to only read, pass --no-sync.",
    apsw.CantOpenError: CANNOT_OPEN_HINT,
    apsw.IOError: "Check the disk and its free space; all that was kept before is intact.",
}


def translate(store_name: str, error: BaseException) -> None:
    """Raise Moorage's error for one of SQLite's that a user can act on. Return if it is any other."""
    if isinstance(error, apsw.CorruptError):
        raise Damaged(f"the store {store_name} is damaged: {error}") from error
    if isinstance(error, apsw.NotADBError):
        advice = f"{NOT_A_STORE_HINT} If it was one, `moorage doctor --repair` saves all that it can."
        raise Damaged(f"cannot use the store {store_name}: {error}", hint=advice) from error
    if hint := _HINTS.get(type(error)):
        raise StorageError(f"cannot use the store {store_name}: {error}", hint=hint) from error


@contextmanager
def translating(store_name: str) -> Iterator[None]:
    try:
        yield
    except apsw.Error as error:
        translate(store_name, error)
        raise
