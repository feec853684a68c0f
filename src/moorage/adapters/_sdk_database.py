"""Read-only access to an SDK's own SQLite store."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from moorage.adapters._directory import SessionDirectory
from moorage.core.errors import InvalidInput, NotFound


@contextmanager
def snapshot(path: str | os.PathLike[str], directory: SessionDirectory, what: str) -> Iterator[sqlite3.Connection]:
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise NotFound(f"there is no file {file}", hint=f"Name the file of {what}.")
    if any(own.exists() and own.samefile(file) for own in directory.core.database.files()):
        raise InvalidInput(f"{file} is Moorage's own store", hint=f"Name the file of {what}.")
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, isolation_level=None)) as connection:
            connection.execute("BEGIN")
            yield connection
    except sqlite3.Error as error:
        hint = "What was copied so far stays, and copying again adds nothing twice."
        raise InvalidInput(f"cannot read {file} as the file of {what}: {error}", hint=hint) from None
