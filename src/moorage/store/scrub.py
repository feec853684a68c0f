"""The removal of erased text from the store's files.

The work that is owed is recorded in the erasure's transaction, so a crash only delays it.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from moorage.core.errors import StorageError, Unscrubbed
from moorage.store import machines
from moorage.store.database import ERASED_SESSION, Database, JobLocked, Transaction, refuse_to_wait

NOTHING, IN_PLACE, REWRITE = range(3)  # what is owed
READER_SECONDS = 10
ERASED_MARKER_FILE = (
    "erased"  # a file in a run's folder, which says that its pane shows erased text and must not be saved
)

_READER_SECONDS_AT_OPEN = 1
_INTERRUPTED = (
    "interrupted: the sessions are erased, but their text may still be in the store's files."
    " Any command that opens the store, such as `moorage sessions`, finishes taking it out."
)
_LAUNCH_TEXTS = ("prompt", "first-prompt", "last-prompt", "last", "sessions", "screen", "new.*")


def serial(transaction: Transaction) -> int:
    """Return a number that rises with each erasure."""
    return ask_for_serial(transaction)()


def ask_for_serial(transaction: Transaction) -> Callable[[], int]:
    answer = transaction.ask("SELECT serial FROM erasing")
    return lambda: int(answer()[0][0])


def schedule(transaction: Transaction, from_session: int | None = None) -> None:
    """Record that this transaction has erased sessions, or entries from one, so that the files have to be scrubbed."""
    needed = f"CASE WHEN owed = {REWRITE} OR has_old_pages = 1 THEN {REWRITE} ELSE {IN_PLACE} END"
    transaction.execute(f"UPDATE erasing SET serial = serial + 1, owed = {needed}")
    if from_session and transaction.value("SELECT 1 FROM search_leftovers WHERE session = ?", from_session):
        transaction.execute("INSERT INTO search_leftovers VALUES (?) ON CONFLICT DO NOTHING", ERASED_SESSION)


def schedule_rewrite(transaction: Transaction) -> None:
    """Make this transaction's erasure rewrite the store's file, which gives the freed space back to the disk."""
    transaction.execute(f"UPDATE erasing SET owed = {REWRITE}")


def schedule_folders(transaction: Transaction, folders: Iterable[tuple[str, str]]) -> None:
    """Record that some runs' folders have to be scrubbed. Each is given as a machine and a path."""
    rows = [(machine, os.fsencode(folder)) for machine, folder in folders]
    transaction.insert("unscrubbed", ("machine", "folder"), rows, "ON CONFLICT DO NOTHING")


def finish(database: Database, seconds: float | None = None, on_wait: Callable[[], None] = lambda: None) -> None:
    """Remove from the files everything that was erased before this call, or raise Unscrubbed."""
    try:
        with database.job_lock("scrub", on_wait):
            _scrub(database, READER_SECONDS if seconds is None else seconds)
    except (StorageError, OSError) as error:
        cause = error.message if isinstance(error, StorageError) else str(error)
        hint = "It is tried again whenever the store is opened. That can need twice the store's size in free space."
        raise Unscrubbed(f"erased text may still be in the store's files: {cause}", hint=hint) from error
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(_INTERRUPTED)
        raise


def catch_up(database: Database) -> None:
    """Finish an earlier erasure's scrub, unless another process is doing so. With nothing owed, this only reads."""
    with database.read() as transaction:
        sql = "SELECT owed > 0 OR EXISTS (SELECT 1 FROM unscrubbed WHERE machine = ?) FROM erasing"
        if not transaction.value(sql, machines.own_name(transaction)):
            return
    try:
        with suppress(JobLocked), database.waiting_briefly():
            finish(database, _READER_SECONDS_AT_OPEN, refuse_to_wait)
    except Unscrubbed as error:
        database.notes.append(error.message)


def _scrub(database: Database, seconds: float) -> None:
    with database.read() as transaction:
        [(latest, owed)] = transaction.rows("SELECT serial, owed FROM erasing")
        folders = transaction.rows("SELECT folder FROM unscrubbed WHERE machine = ?", machines.own_name(transaction))
    if owed == REWRITE or (owed and not database.can_scrub_in_place()):
        database.rewrite()
        with database.write() as transaction:
            transaction.execute("UPDATE erasing SET has_old_pages = 0")
        _set_owed(database, latest, IN_PLACE)
    elif owed:
        database.purge_index()
    for (folder,) in folders:
        _clear_run_folder(Path(os.fsdecode(folder)))
    if folders:
        with database.write() as transaction:
            for (folder,) in folders:
                transaction.execute(
                    "DELETE FROM unscrubbed WHERE machine = ? AND folder = ?", machines.own_name(transaction), folder
                )
    if owed:
        if not database.empty_log(seconds):
            raise StorageError(f"another program has been reading the store for over {seconds:g} s")
        _set_owed(database, latest, NOTHING)


def _set_owed(database: Database, erasure_serial: int, owed: int) -> None:
    """Lower the work that is owed, unless another erasure has happened since and needs all of it again."""
    with database.write() as transaction:
        transaction.execute("UPDATE erasing SET owed = ? WHERE serial = ?", owed, erasure_serial)


def _clear_run_folder(folder: Path) -> None:
    """Delete the prompts and screen text that are saved in a run's folder."""
    # Others can write a shared store's rows, so never clear a folder that is not a run's.
    if folder.parent.parent.name == "runs" and folder.is_dir():
        for path in (path for pattern in _LAUNCH_TEXTS for path in folder.glob(pattern)):
            path.unlink(missing_ok=True)
        (folder / ERASED_MARKER_FILE).touch(0o600)
