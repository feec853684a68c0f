"""Qwen Code: where its chats lie, and how it resumes."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from moorage.agents.base import Agent, FileRole, Record
from moorage.agents.qwen.parser import QwenReader, content, is_qwen_record
from moorage.core.model import Content, SessionName
from moorage.formats.values import file_name, identifier, string

if TYPE_CHECKING:
    from moorage.agents.launcher import Driver


class Qwen(Agent):
    name = "qwen"
    label = "Qwen Code"
    program = "qwen"
    reader = QwenReader
    resumes_subagents = False
    shares_its_folders = True
    once_taken_for = "claude"

    def driver(self) -> "Driver":
        from moorage.agents.qwen.launcher import QwenDriver

        return QwenDriver(self)

    def home(self) -> Path:
        variable = "QWEN_RUNTIME_DIR" if self.environment.get("QWEN_RUNTIME_DIR") else "QWEN_HOME"
        return self.folder_from(variable, "~/.qwen")

    def folders(self) -> list[Path]:
        return [self.home() / "projects"]

    def is_record(self, record: Record) -> bool:
        return is_qwen_record(record)

    def by_content(self, path: PurePath, head: Sequence[Record]) -> FileRole | None:
        first = next(filter(is_qwen_record, head), None)
        if first is None:
            return None
        session_id, agent_id = identifier(first.get("sessionId")) or path.stem, identifier(first.get("agentId"))
        depth = next((at for at in reversed(range(len(path.parts) - 3)) if path.parts[at] == "projects"), None)
        place = None if depth is None else "/".join(path.parts[depth:])
        if agent_id:
            return FileRole(SessionName(self.name, agent_id, session_id), place, parent_id=session_id)
        return FileRole(SessionName(self.name, session_id), place)

    def content(self, record: Record) -> Content | None:
        return content(record)

    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        return f"projects/{_project(string(cwd))}/chats/{file_name(name.id)}.jsonl"

    def place_from(self, place: str, folder: str) -> str:
        return "/".join(["projects", _project(folder), *place.split("/")[2:]])

    def resume_arguments(self, session_id: str, transcript: Path, folder: Path) -> list[str]:
        return ["--resume", session_id]


def _project(folder: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", folder) or "-"
