"""Hermes: its database, and how a session is put back."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Self

from moorage.agents.base import Agent, FileRole, Held, Record
from moorage.agents.hermes.parser import HermesReader, active_messages, content, export_of
from moorage.core import codec
from moorage.core.errors import MoorageError
from moorage.core.model import Content, SessionName
from moorage.formats.values import file_name, identifier, log_of, table

if TYPE_CHECKING:
    from moorage.agents.launcher import Driver
    from moorage.formats.sqlite_rows import Query

_DATABASE = "state.db"
# Its command line has no import, but its own code has.
_IMPORT = (
    "import json, sys, hermes_state; kind = hermes_state.SessionDB;"
    # Its limits are for uploads to its dashboard. A session that it wrote itself has to fit.
    " [setattr(kind, name, sys.maxsize) for name in dir(kind) if name.startswith('_IMPORT_MAX_')]; store = kind();"
    " done = store.import_sessions([json.load(open(sys.argv[1], encoding='utf-8'))]); store.close();"
    " sys.exit(None if done['ok'] else str(done['errors']))"
)


class Hermes(Agent):
    name = "hermes"
    label = "Hermes"
    program = "hermes"
    reader = HermesReader
    has_database = True

    def driver(self) -> "Driver":
        from moorage.agents.hermes.launcher import HermesDriver

        return HermesDriver(self)

    def home(self) -> Path:
        return self.folder_from("HERMES_HOME", "~/.hermes")

    def databases(self) -> list[Path]:
        return [self.home() / _DATABASE, *sorted(self.home().glob(f"profiles/*/{_DATABASE}"))]

    def at_database(self, database: Path) -> Self:
        is_a_profiles = database.parent.parent.name == "profiles"
        if not is_a_profiles:
            return self
        return self.within({**self.environment, "HERMES_HOME": str(self._root() / "profiles" / database.parent.name)})

    def _root(self) -> Path:
        return self.home().parents[1] if self._profile() else self.home()

    def _profile(self) -> str | None:
        return self.home().name if self.home().parent.name == "profiles" else None

    def content(self, record: Record) -> Content | None:
        return content(record)

    def may_hold(self, path: PurePath) -> bool:
        return path.name == _DATABASE

    def companions(self, path: Path) -> list[Path]:
        return [log_of(path)]

    def held(self, path: Path) -> Iterator[Held]:
        from moorage.formats.sqlite_rows import reading, tables

        if path.suffix != ".db":
            return
        with reading(path) as query:
            if not {"sessions", "messages", "schema_version"} <= (known := tables(query)):
                if known and path in self.databases():
                    raise ValueError("a database of Hermes whose tables Moorage does not know; not kept")
                return
            flags = (
                "total(active)" if query("SELECT 1 FROM pragma_table_info('messages') WHERE name = 'active'") else "0"
            )
            marks = {
                row["id"]: row
                for row in query(f"SELECT session_id AS id, count(*), max(id), {flags} FROM messages GROUP BY 1")
            }
            usage = query("SELECT * FROM session_model_usage") if "session_model_usage" in known else []
            by_session: dict[str, list[Record]] = {}
            for row in usage:
                by_session.setdefault(row["session_id"], []).append(row)
            for brief in query("SELECT id FROM sessions ORDER BY started_at, id"):
                if identifier(session_id := brief["id"]):
                    [row], used = (
                        query("SELECT * FROM sessions WHERE id = ?", session_id),
                        by_session.get(session_id, []),
                    )
                    role = FileRole(SessionName(self.name, session_id), None)
                    yield Held(role, ascii((row, used, marks.get(session_id))), partial(_records, query, row, used))

    def rebuilt(self, records: Sequence[Record]) -> bytes:
        return codec.encode(export_of(records)) + b"\n"

    def standing(self, records: Iterable[Record]) -> list[str]:
        return [str(message.get("timestamp")) for message in active_messages(records)]

    def database_with(self, session_id: str) -> Path | None:
        from moorage.formats.sqlite_rows import reading

        for path in self.databases():
            with suppress(FileNotFoundError), reading(path) as query:
                if query("SELECT 1 FROM sessions WHERE id = ?", session_id):
                    return path
        return None

    def import_command(self, program: str, export: Path) -> list[str]:
        with open(program, "rb") as script:
            first = os.fsdecode(script.readline(1000))
        beside = Path(os.path.realpath(program)).with_name("python")
        python = shlex.split(first[2:]) if first.startswith("#!") and "python" in first else [str(beside)]
        if not os.path.exists(python[0]):
            hint = "Restore with --to DIR, and import that file in Hermes's dashboard."
            raise MoorageError(f"cannot tell which Python runs {program}", hint=hint)
        return [*python, "-P", "-c", _IMPORT, str(export)]

    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        return f"export/{file_name(name.id)}.json"

    def resume_arguments(self, session_id: str, transcript: Path, folder: Path) -> list[str]:
        """Name the profile whose database has the session, since Hermes otherwise takes the one that is active."""
        folder = transcript.parent
        if folder.parent.name == "profiles":
            return ["--profile", folder.name, "--resume", session_id]
        has_active_profile = (folder / "active_profile").exists()
        return [*(["--profile", "default"] if has_active_profile else []), "--resume", session_id]


def _records(query: "Query", session: Record, usage: list[Record], kept: Sequence[Record]) -> Iterator[Record]:
    """The system prompt and the counts stand apart, since one is long and the others change with every reply."""
    parent = query("SELECT * FROM sessions WHERE id = ?", session.get("parent_session_id"))
    messages = query("SELECT * FROM messages WHERE session_id = ? ORDER BY id", session["id"])
    yield {"systemPrompt": session.get("system_prompt")}
    yield from ({"message": {name: value for name, value in row.items() if value is not None}} for row in messages)
    were = {each for record in kept if isinstance(each := table(record.get("message")).get("id"), int)}
    yield from ({"gone": each} for each in sorted(were - {row["id"] for row in messages}))
    yield {
        "session": {name: value for name, value in session.items() if name != "system_prompt" and value is not None},
        "parentEnd": parent[0].get("end_reason") if parent else None,
        **({"parentEndedAt": parent[0].get("ended_at")} if parent else {}),
        "usage": usage,
    }
