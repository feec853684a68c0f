"""Finding out what became of a move whose last answer was lost."""

import os

from msgspec.structs import replace

from moorage.core.errors import MoorageError, Refused, Unproven
from moorage.runs import records
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor
from moorage.services.move import messages
from moorage.services.move.connection import connect


def record_decision(supervisor: Supervisor, run: Run, *, is_kept: bool) -> Run:
    assert run.moved
    host = run.moved.host
    if not is_kept:
        text = f"The move to {host} was not completed, and its copy there was dropped."
        return records.log(supervisor.database, run, text, moved=None, why="it was stopped for a move that failed")
    why = f"it was moved to {host}, where it is run {run.moved.num}"
    moved = replace(run.moved, is_confirmed=True)
    return records.log(supervisor.database, run, f"Moved to {host}, as run {moved.num}.", moved=moved, why=why)


def inquire(supervisor: Supervisor, host: str, move_id: str) -> bool:
    """Return whether a host has kept the copy of a move. If it has not, it drops that copy."""
    with connect(supervisor.config, host) as connection:
        return connection.ask(messages.Inquiry(move_id), messages.Decision).is_kept


def settle(supervisor: Supervisor, run: Run) -> Run:
    """Ask the other machine about an unconfirmed move, and record its answer. The caller holds the run's lock."""
    if run.moved is None or run.moved.is_confirmed:
        return run
    try:
        is_kept = inquire(supervisor, run.moved.host, run.moved.id)
    except MoorageError as error:
        hint = (
            f"Once {run.moved.host} can be reached, `moorage resume {run.num}` asks again, and starts it here if it is"
            f" not there. To go on here whatever the answer, use `moorage fork {run.num}`."
        )
        raise Unproven(f"cannot tell whether {run} has moved: {error.message}", hint=hint) from None
    return record_decision(supervisor, run, is_kept=is_kept)


def require_not_moved(supervisor: Supervisor, run: Run) -> Run:
    """Return a locked run, or raise if it is, or may be, on another machine now."""
    run = settle(supervisor, run)
    if run.moved:
        hint = "Move it back from there."
        if os.path.isdir(run.cwd):
            hint += f" To go on here from where it left, use `moorage fork {run.num}`."
        raise Refused(f"{run} was moved to {run.moved.host}, where it is run {run.moved.num}", hint=hint)
    return run
