"""OpenCode: its database, its older tree of JSON files and its exports, and how a session is put back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from moorage.agents.base import Agent, Claim, Held, Record
from moorage.agents.opencode import storage
from moorage.agents.opencode.parser import OpenCodeReader, export_of, views
from moorage.core import codec
from moorage.core.model import Content, SessionName
from moorage.formats.values import file_name, identifier, string, table

if TYPE_CHECKING:
    from moorage.agents.launcher import Driver


class OpenCode(Agent):
    name = "opencode"
    label = "OpenCode"
    program = "opencode"
    reader = OpenCodeReader
    has_database = True
    shares_its_folders = True
    wire_headers = ("x-opencode-session-id", "x-opencode-parent-session-id")

    def driver(self) -> "Driver":
        from moorage.agents.opencode.launcher import OpenCodeDriver

        return OpenCodeDriver(self)

    def home(self) -> Path:
        return self.folder_from("XDG_DATA_HOME", "~/.local/share") / "opencode"

    def folders(self) -> list[Path]:
        return [self.home() / "storage/session"]

    def databases(self) -> list[Path]:
        """A release from another channel has one of its own."""
        chosen = self.home() / (self.environment.get("OPENCODE_DB") or "opencode.db")
        return [chosen, *(each for each in sorted(self.home().glob("opencode-*.db")) if each != chosen)]

    def content(self, record: Record) -> Content | None:
        return self.view(record, 0)

    def view(self, record: Record, number: int) -> Content | None:
        return next(iter(views(record)[number : number + 1]), None)

    def may_hold(self, path: PurePath) -> bool:
        if path.suffix == ".db":
            return path.name.startswith("opencode")
        is_export = path.name.startswith("ses_") or "opencode" in path.parts[-3:]
        return path.suffix == ".json" and is_export and path.parent.name not in ("session_diff", "todo")

    def companions(self, path: Path) -> list[Path]:
        return storage.companions(path)

    def held(self, path: Path) -> Iterator[Held]:
        return storage.held(
            path, is_database=path.suffix == ".db" and (self.may_hold(path) or path in self.databases())
        )

    def rebuilt(self, records: Sequence[Record]) -> bytes:
        return codec.encode(export_of(records)) + b"\n"

    def standing(self, records: Iterable[Record]) -> list[str]:
        export = export_of(list(records))
        messages = [each.get("info", each) for each in export["messages"]]
        undone = string(table(export["info"].get("revert")).get("messageID"))
        start = max(
            (at for at, each in enumerate(messages) if each.get("summary") and each.get("role") != "user"), default=0
        )
        ids = [string(each.get("id")) for each in messages[start:]]
        return ids[: ids.index(undone)] if undone in ids else ids

    def database_with(self, session_id: str) -> Path | None:
        for path in self.databases():
            with suppress(FileNotFoundError):
                if storage.has(path, session_id):
                    return path
        return None

    def import_command(self, program: str, export: Path) -> list[str]:
        if "location" in table(table(codec.decode(export.read_bytes())).get("info")):
            # Without that flag, OpenCode 2 would leave a background service running.
            return [program, "session", "import", "--standalone", str(export)]
        return [program, "import", str(export)]

    def on_the_wire(self, headers: Mapping[str, str]) -> Claim | None:
        session_id, parent_id = (identifier(headers.get(name)) for name in self.wire_headers)
        return Claim(SessionName(self.name, session_id), parent_id) if session_id else None

    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        return f"export/{file_name(name.id)}.json"

    def resume_arguments(self, session_id: str, transcript: Path, folder: Path) -> list[str]:
        return ["--session", session_id]
