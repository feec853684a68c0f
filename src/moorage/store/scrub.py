"""Taking erased text out of the files. What is owed is recorded with the erasure, so a crash only puts it off."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from moorage.core.errors import StorageError, Unscrubbed
from moorage.store import machines
from moorage.store.database import Database, JobTaken, Transaction, refuse_to_wait

NOTHING, LOG, REWRITE = range(3)  # what is owed; each includes those before it
READER_SECONDS = 10
ERASED_MARK = "erased"  # a file in a run's folder: its pane still shows erased text, so its screen is not to be kept

_READER_SECONDS_AT_OPEN = 1
_INTERRUPTED = (
    "interrupted: the sessions are erased, but their text may still be in the store's files."
    " Any command that opens the store, such as `moorage sessions`, finishes taking it out."
)
_LAUNCH_TEXTS = ("prompt", "first-prompt", "last-prompt", "last", "sessions", "screen", "new.*")


def serial(transaction: Transaction) -> int:
    """It rises with each erasure."""
    return int(transaction.value("SELECT serial FROM erasing"))


def owe(transaction: Transaction) -> None:
    """Something has been erased in this transaction."""
    transaction.execute(f"UPDATE erasing SET serial = serial + 1, owed = {REWRITE}")


def owe_folders(transaction: Transaction, folders: Iterable[tuple[str, str]]) -> None:
    """Each is a machine, and the folder of a run there."""
    rows = [(machine, os.fsencode(folder)) for machine, folder in folders]
    transaction.insert("unscrubbed", ("machine", "folder"), rows, "ON CONFLICT DO NOTHING")


def finish(database: Database, seconds: float | None = None, on_wait: Callable[[], None] = lambda: None) -> None:
    """Returns once nothing that was erased before this call is in a file. Raises Unscrubbed otherwise."""
    try:
        with database.turn("scrub", on_wait):
            _scrub(database, READER_SECONDS if seconds is None else seconds)
    except (StorageError, OSError) as error:
        cause = error.message if isinstance(error, StorageError) else str(error)
        hint = "It is tried again whenever the store is opened. A rewrite needs twice the store's size in free space."
        raise Unscrubbed(f"erased text may still be in the store's files: {cause}", hint=hint) from error
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(_INTERRUPTED)
        raise


def catch_up(database: Database) -> None:
    """Finish what an earlier erasure left undone, unless another process is at it. With nothing owed, it only reads."""
    with database.read() as transaction:
        sql = "SELECT owed > 0 OR EXISTS (SELECT 1 FROM unscrubbed WHERE machine = ?) FROM erasing"
        if not transaction.value(sql, machines.own(transaction)):
            return
    try:
        with suppress(JobTaken), database.waiting_briefly():
            finish(database, _READER_SECONDS_AT_OPEN, refuse_to_wait)
    except Unscrubbed as error:
        database.notes.append(error.message)


def _scrub(database: Database, seconds: float) -> None:
    with database.read() as transaction:
        [(latest, owed)] = transaction.rows("SELECT serial, owed FROM erasing")
        folders = transaction.rows("SELECT folder FROM unscrubbed WHERE machine = ?", machines.own(transaction))
    if owed == REWRITE:
        database.rewrite()
        _owe(database, latest, LOG)
    for (folder,) in folders:
        _clear(Path(os.fsdecode(folder)))
    if folders:
        with database.write() as transaction:
            for (folder,) in folders:
                transaction.execute(
                    "DELETE FROM unscrubbed WHERE machine = ? AND folder = ?", machines.own(transaction), folder
                )
    if owed:
        if not database.empty_log(seconds):
            raise StorageError(f"another program has been reading the store for over {seconds:g} s")
        _owe(database, latest, NOTHING)


def _owe(database: Database, latest: int, what: int) -> None:
    """Unless there has been another erasure since, which needs all of it again."""
    with database.write() as transaction:
        transaction.execute("UPDATE erasing SET owed = ? WHERE serial = ?", what, latest)


def _clear(folder: Path) -> None:
    # A shared store's rows are not ours to trust with any other folder.
    if folder.parent.parent.name == "runs" and folder.is_dir():
        for path in (path for pattern in _LAUNCH_TEXTS for path in folder.glob(pattern)):
            path.unlink(missing_ok=True)
        (folder / ERASED_MARK).touch(0o600)
