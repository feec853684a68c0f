"""pi: where its sessions lie, and how it resumes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from moorage.agents.base import Agent, FileRole, Record
from moorage.agents.pi import subagents
from moorage.agents.pi.parser import SESSION_FILE, PiReader, content, with_edits
from moorage.core import codec, times
from moorage.core.model import Content, SessionName
from moorage.formats import values
from moorage.formats.values import file_name, identifier, string, table

if TYPE_CHECKING:
    from moorage.agents.launcher import Driver
    from moorage.agents.writer import Scribe


class Pi(Agent):
    name = "pi"
    label = "pi"
    program = "pi"
    reader = PiReader

    def driver(self) -> "Driver":
        from moorage.agents.pi.launcher import PiDriver

        return PiDriver(self)

    def scribe(self) -> "Scribe":
        from moorage.agents.pi.writer import PiScribe

        return PiScribe(self)

    def home(self) -> Path:
        return self.folder_from("PI_CODING_AGENT_DIR", "~/.pi/agent")

    def folders(self) -> list[Path]:
        chosen = self._session_folder()
        return [self.home() / "sessions", *([chosen] if chosen else [])]

    def is_record(self, record: Record) -> bool:
        return "type" in record and "payload" not in record and ("timestamp" in record or "parentId" in record)

    def by_content(self, path: PurePath, head: Sequence[Record]) -> FileRole | None:
        for record in head:
            if record.get("type") == "session" and (session_id := identifier(record.get("id"))):
                return self._role(path, session_id, record.get("timestamp"))
        return None

    def by_place(self, path: PurePath) -> FileRole | None:
        named = SESSION_FILE.fullmatch(path.name)
        return self._role(path, named[5], "{}:{}:{}.{}".format(*named.groups())) if named else None

    def content(self, record: Record) -> Content | None:
        return content(record)

    def edited(self, conversation: list[tuple[Record, Content | None]]) -> list[Content | None]:
        return with_edits(conversation)

    def kept_from(self, compaction: Record) -> str | None:
        return identifier(compaction.get("firstKeptEntryId"))

    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        project = re.sub(r"[/\\:]", "-", string(cwd).lstrip("/")).encode()[:240].decode(errors="ignore")
        start = re.sub("[:.]", "-", string(times.iso(created_at)))
        return f"sessions/--{project}--/{start}_{file_name(name.id)}.jsonl"

    def locate(self, place: str) -> tuple[Path, PurePath]:
        if chosen := self._session_folder():
            return chosen, PurePath(*PurePath(place).parts[2:])  # a chosen folder has no folder for each project
        return super().locate(place)

    def resume_arguments(self, session_id: str, transcript: Path, folder: Path) -> list[str]:
        return ["--session", str(transcript)]

    def _role(self, path: PurePath, session_id: str, started: object) -> FileRole:
        in_place = path.parts[-3:][0] == "sessions" and path.suffix == ".jsonl"
        # People choose pi ids such as "review", and use them again in another project.
        scope = "" if re.fullmatch(values.UUID, session_id) else times.iso(times.from_record(started)) or ""
        name = SessionName(self.name, session_id, scope)
        if parent_id := subagents.parent_id(path.as_posix()):
            depth = next(at for at, part in enumerate(path.parts) if SESSION_FILE.fullmatch(f"{part}.jsonl"))
            return FileRole(
                name, "/".join(["sessions", *path.parts[depth - 1 :]]).replace("//", "/"), parent_id=parent_id
            )
        return FileRole(name, "/".join(path.parts[-3:]) if in_place else None)

    def _session_folder(self) -> Path | None:
        if self.environment.get("PI_CODING_AGENT_SESSION_DIR"):
            return self.folder_from("PI_CODING_AGENT_SESSION_DIR")
        try:
            setting = table(codec.decode((self.home() / "settings.json").read_bytes())).get("sessionDir")
        except (OSError, ValueError):
            return None
        # A relative setting starts from wherever pi was run, which cannot be known from here.
        path = os.path.expanduser(values.folder(setting) or "")
        return Path(path) if os.path.isabs(path) else None
