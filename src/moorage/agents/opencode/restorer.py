"""Importing a session into OpenCode's database."""

from contextlib import suppress
from pathlib import Path

from moorage.agents.base.restorer import DatabaseRestorer
from moorage.agents.opencode import database
from moorage.core import codec
from moorage.formats.values import as_dict


class OpenCodeRestorer(DatabaseRestorer):
    def database_with(self, session_id: str) -> Path | None:
        for path in self.agent.databases():
            with suppress(FileNotFoundError):
                if database.has_session(path, session_id):
                    return path
        return None

    def import_command(self, program: str, export: Path) -> list[str]:
        is_version2 = "location" in as_dict(as_dict(codec.decode(export.read_bytes())).get("info"))
        if is_version2:
            # Without that flag, OpenCode 2 would leave a background service running.
            return [program, "session", "import", "--standalone", str(export)]
        return [program, "import", str(export)]
