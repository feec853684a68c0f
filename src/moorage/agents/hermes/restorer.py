"""Importing a session into Hermes's database, in the profile that it came from."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Self

from moorage.agents.base.restorer import DatabaseRestorer
from moorage.core.errors import MoorageError
from moorage.formats.sqlite_rows import open_read_only

# Hermes has no import command, so this script calls its Python code.
_IMPORT = (
    "import json, sys, hermes_state; kind = hermes_state.SessionDB;"
    # These limits are meant for uploads to its dashboard. A session that Hermes wrote itself has to fit.
    " [setattr(kind, name, sys.maxsize) for name in dir(kind) if name.startswith('_IMPORT_MAX_')]; store = kind();"
    " done = store.import_sessions([json.load(open(sys.argv[1], encoding='utf-8'))]); store.close();"
    " sys.exit(None if done['ok'] else str(done['errors']))"
)


class HermesRestorer(DatabaseRestorer):
    def database_with(self, session_id: str) -> Path | None:
        for path in self.agent.databases():
            with suppress(FileNotFoundError), open_read_only(path) as query:
                if query("SELECT 1 FROM sessions WHERE id = ?", session_id):
                    return path
        return None

    def import_command(self, program: str, export: Path) -> list[str]:
        with open(program, "rb") as script:
            first_line = os.fsdecode(script.readline(1000))
        if first_line.startswith("#!") and "python" in first_line:
            python = shlex.split(first_line[2:])
        else:
            python = [str(_python_near(Path(os.path.realpath(program))))]
        if not os.path.exists(python[0]):
            hint = "Restore with --to DIR, and import that file in Hermes's dashboard."
            raise MoorageError(f"cannot tell which Python runs {program}", hint=hint)
        return [*python, "-P", "-c", _IMPORT, str(export)]

    def for_database(self, database: Path) -> Self:
        if database.parent.parent.name != "profiles":
            return self
        home = self.agent.home()
        root = home.parents[1] if home.parent.name == "profiles" else home
        profile = root / "profiles" / database.parent.name
        return type(self)(self.agent.with_environment({**self.agent.environment, "HERMES_HOME": str(profile)}))


def _python_near(program: Path) -> Path:
    if program.suffix.lower() not in (".exe", ".cmd"):
        return program.with_name("python")
    # Hermes's installer for Windows puts a launcher in `bin`, apart from the virtual environment.
    installed = program.parent.parent / "hermes-agent/venv/Scripts/python.exe"
    return installed if installed.exists() else program.with_name("python.exe")
