"""Putting a session back into an agent's database, through the agent's own import."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from moorage.agents.base.restorer import DatabaseRestorer
from moorage.core.errors import MoorageError, NotFound, Unproven
from moorage.core.text import one_line
from moorage.store.sessions import SessionRow

_SECONDS = 120


def database_with(restorer: DatabaseRestorer, session: SessionRow) -> Path | None:
    agent = restorer.agent
    try:
        return restorer.database_with(session.id)
    except (ValueError, OSError) as error:
        hint = "Nothing was written. Restore with --to DIR to get it as a file."
        raise Unproven(f"cannot tell whether {agent.label} has this session: {error}", hint=hint) from None


def put_back(restorer: DatabaseRestorer, session: SessionRow, export: bytes, folder: str | None) -> Path:
    """The caller has seen that the agent lacks it. Returns the database that has it now."""
    agent = restorer.agent
    if (program := shutil.which(agent.name)) is None:
        hint = f"Install {agent.label}, or get the session as a file: moorage restore {one_line(session.id)} --to DIR"
        raise NotFound(f"`{agent.name}` is not on the PATH, and only it can take a session back", hint=hint)
    with tempfile.TemporaryDirectory(prefix="moorage-") as private:
        (file := Path(private, "session.json")).write_bytes(export)
        cwd = folder if folder and os.path.isdir(folder) else private  # OpenCode files it under that folder's project
        variables = {**os.environ, **agent.environment, "PWD": cwd}
        command = restorer.import_command(os.path.abspath(program), file)
        try:
            done = subprocess.run(command, cwd=cwd, env=variables, input=b"", capture_output=True, timeout=_SECONDS)
            said = (done.stderr + done.stdout).decode(errors="replace")
        except subprocess.TimeoutExpired:
            said = f"it did not finish in {_SECONDS} s"
    if (database := database_with(restorer, session)) is None:
        hint = "Restore with --to DIR to get it as a file."
        raise MoorageError(
            f"{agent.label} did not import the session: {one_line(said[-400:]) or 'it said nothing'}", hint=hint
        )
    return database
