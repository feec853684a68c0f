"""Restoring a session to an agent's database, through the agent's own import command."""

import os
import subprocess
import tempfile
from pathlib import Path

from moorage.agents.base.restorer import DatabaseRestorer
from moorage.core.errors import MoorageError, NotFound, Unproven
from moorage.core.text import one_line
from moorage.platform import programs
from moorage.store.sessions import SessionRow

_IMPORT_SECONDS = 120


def database_with(restorer: DatabaseRestorer, session: SessionRow) -> Path | None:
    """Return the agent's database that has this session, if any."""
    agent = restorer.agent
    try:
        return restorer.for_session(session.original_name).database_with(session.id)
    except MoorageError:
        raise
    except (ValueError, OSError) as error:
        hint = "Nothing was written. Restore with --to DIR to get it as a file."
        raise Unproven(f"cannot tell whether {agent.label} has this session: {error}", hint=hint) from None


def import_session(restorer: DatabaseRestorer, session: SessionRow, export: bytes, folder: str | None) -> Path:
    """Import a session that the agent is known to lack, and return the database that has it now."""
    agent = restorer.agent
    if programs.find(agent.program) is None:
        hint = f"Install {agent.label}, or get the session as a file: moorage restore {one_line(session.id)} --to DIR"
        raise NotFound(f"`{agent.name}` is not on the PATH, and only it can take a session back", hint=hint)
    output = run_import(restorer, export, folder)
    database = database_with(restorer, session)
    if database is None:
        hint = "Restore with --to DIR to get it as a file."
        raise MoorageError(f"{agent.label} did not import the session: {output}", hint=hint)
    return database


def run_import(restorer: DatabaseRestorer, export: bytes, folder: str | None) -> str:
    """Give an export to the agent's import command, and return the end of what that printed."""
    agent = restorer.agent
    with tempfile.TemporaryDirectory(prefix="moorage-") as temporary:
        file = Path(temporary, "session.json")
        file.write_bytes(export)
        cwd = folder if folder and os.path.isdir(folder) else temporary  # OpenCode files it under that folder's project
        variables = {**os.environ, **agent.environment, "PWD": cwd}
        command = programs.for_subprocess(restorer.import_command(programs.find(agent.program) or agent.program, file))
        try:
            process = subprocess.run(
                command, cwd=cwd, env=variables, input=b"", capture_output=True, timeout=_IMPORT_SECONDS
            )
        except subprocess.TimeoutExpired:
            return f"it did not finish in {_IMPORT_SECONDS} s"
    return one_line((process.stderr + process.stdout).decode(errors="replace")[-400:]) or "it said nothing"
