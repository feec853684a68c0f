"""Claude Code: where its files lie, and how it resumes."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from moorage.agents.base import Agent, Claim, FileRole, Form, Quota, Record
from moorage.agents.claude.parser import ClaudeReader
from moorage.agents.claude.speakers import content
from moorage.agents.qwen.parser import is_qwen_record
from moorage.core import codec, times
from moorage.core.model import Content, SessionName
from moorage.formats.values import UUID, amount, file_name, identifier, string, table

if TYPE_CHECKING:
    from moorage.agents.launcher import Driver
    from moorage.agents.writer import Scribe

_SESSION_ID = re.compile(UUID)
_SUBAGENT_FILE = re.compile(r"agent-(.+?)(\.jsonl|\.meta\.json)")
_SIDE_NAMES = ("subagents", "tool-results", "custom-title.json")
_TEXT_SUFFIXES = (".txt", ".json", ".md", ".log")
_WINDOWS = {"five_hour": 300, "seven_day": 10_080}
_CLEAN_UP_DAYS, _FOR_EVER_DAYS = 30, 3_650


class Claude(Agent):
    name = "claude"
    label = "Claude Code"
    program = "claude"
    reader = ClaudeReader
    resumes_subagents = False
    clean_up_setting = "cleanupPeriodDays"
    wire_headers = ("x-claude-code-session-id", "x-claude-code-agent-id")

    def driver(self) -> "Driver":
        from moorage.agents.claude.launcher import ClaudeDriver

        return ClaudeDriver(self)

    def scribe(self) -> "Scribe":
        from moorage.agents.claude.writer import ClaudeScribe

        return ClaudeScribe(self)

    def home(self) -> Path:
        return self.folder_from("CLAUDE_CONFIG_DIR", "~/.claude")

    def folders(self) -> list[Path]:
        # Some 1.0 releases kept their history under the XDG folder.
        former = self.folder_from("XDG_CONFIG_HOME", "~/.config") / "claude/projects"
        has_former = not self.environment.get("CLAUDE_CONFIG_DIR") and os.path.isdir(former)
        return [self.home() / "projects", *([former] if has_former else [])]

    def is_record(self, record: Record) -> bool:
        if not isinstance(record.get("type"), str):
            return False
        return any(key in record for key in ("sessionId", "parentUuid", "leafUuid", "isSnapshotUpdate"))

    def by_content(self, path: PurePath, head: Sequence[Record]) -> FileRole | None:
        records = [record for record in head if self.is_record(record)]
        if not records or any(map(is_qwen_record, records)):  # Qwen Code's lines have the same ids and links
            return None
        named = [found for record in records if (found := identifier(record.get("sessionId")))]
        first = next((record for record in records if "parentUuid" in record), {})
        agent_id = identifier(first.get("agentId")) if first.get("isSidechain") else None
        if subagent := self._subagent(path, agent_id, named[0] if named else None):
            return subagent
        # The file's name is what Claude Code resumes by: a resumed file can open with lines of the earlier id.
        by_name = _SESSION_ID.fullmatch(path.stem) or path.stem in named or not named
        session_id = path.stem if by_name else named[-1]
        in_place = by_name and path.suffix == ".jsonl"
        return FileRole(SessionName(self.name, session_id), _place(path, len(path.parts) - 1) if in_place else None)

    def by_place(self, path: PurePath) -> FileRole | None:
        place = _place(path, len(path.parts) - 1)
        if place and _SESSION_ID.fullmatch(path.stem):
            return FileRole(SessionName(self.name, path.stem), place)
        return None

    def content(self, record: Record) -> Content | None:
        return content(record)

    def on_the_wire(self, headers: Mapping[str, str]) -> Claim | None:
        session_id, agent_id = (identifier(headers.get(name)) for name in self.wire_headers)
        if session_id and agent_id:
            return Claim(SessionName(self.name, agent_id, session_id), session_id)
        return Claim(SessionName(self.name, session_id)) if session_id else None

    def quotas(self, record: Record, at: int) -> list[Quota]:
        windows = {minutes: table(table(record.get("rate_limits")).get(name)) for name, minutes in _WINDOWS.items()}
        return [
            Quota(self.name, minutes, used, times.from_record(window.get("resets_at")), at)
            for minutes, window in windows.items()
            if (used := amount(window.get("used_percentage"))) is not None
        ]

    def clean_up_days(self) -> int | None:
        days = None
        with suppress(OSError, ValueError):
            settings = (self.home() / "settings.json").read_text(encoding="utf-8-sig")
            days = table(codec.decode(settings)).get(self.clean_up_setting)
        if not any(map(os.path.isdir, self.folders())):
            return None
        return (days if days < _FOR_EVER_DAYS else None) if type(days) is int and days > 0 else _CLEAN_UP_DAYS

    def is_side_folder(self, path: str) -> bool:
        parent, name = os.path.split(path)
        if not _SESSION_ID.fullmatch(name):
            return False
        # Many people have a folder called projects; in Claude Code's, each name is a path with dashes for slashes.
        projects, project = os.path.split(parent)
        if project.startswith("-") and os.path.basename(projects) == "projects":
            return True
        return any(map(os.path.lexists, (f"{path}.jsonl", *(f"{path}/{side}" for side in _SIDE_NAMES))))

    def side_folder_of(self, transcript: Path) -> Path | None:
        folder = transcript.parent / transcript.stem
        return folder if _SESSION_ID.fullmatch(folder.name) and os.path.isdir(folder) else None

    def side_file(self, path: PurePath) -> FileRole | None:
        named = (at for at in reversed(range(len(path.parts) - 1)) if _SESSION_ID.fullmatch(path.parts[at]))
        depth = next((at for at in named if self.is_side_folder(os.path.join(*path.parts[: at + 1]))), None)
        if depth is None:
            return None
        session_id, within = path.parts[depth], path.parts[depth + 1 :]
        place = _place(path, depth)
        if within[0] == "subagents" and (match := _SUBAGENT_FILE.fullmatch(path.name)):
            subagent = SessionName(self.name, match[1], session_id)
            if match[2] == ".jsonl":
                return FileRole(subagent, place, parent_id=session_id)
            return FileRole(subagent, place, path.name, "document", session_id)
        form: Form = "opaque"
        if within == ("custom-title.json",):
            form = "document"
        elif path.name == "calls.jsonl.record":
            form = "lines"
        elif within[0] == "tool-results" and path.suffix in _TEXT_SUFFIXES:
            form = "text"
        return FileRole(SessionName(self.name, session_id), place, "/".join(within), form)

    def side_place(self, transcript_place: str, side: str) -> str:
        if _SUBAGENT_FILE.fullmatch(side):
            return super().side_place(transcript_place, side)
        return f"{transcript_place.removesuffix('.jsonl')}/{side}"

    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        project = re.sub(r"[^A-Za-z0-9]", "-", string(cwd))[:200] or "-"
        if name.scope:
            return f"projects/{project}/{file_name(name.scope)}/subagents/agent-{file_name(name.id)}.jsonl"
        return f"projects/{project}/{file_name(name.id)}.jsonl"

    def resume_arguments(self, session_id: str, transcript: Path, folder: Path) -> list[str]:
        return ["--resume", session_id if _SESSION_ID.fullmatch(session_id) else str(transcript)]

    def _subagent(self, path: PurePath, agent_id: str | None, parent_id: str | None) -> FileRole | None:
        """A subagent's transcript that lies beside its parent's, as before 2.1, or has been moved."""
        match = _SUBAGENT_FILE.fullmatch(path.name)
        if match is None and (agent_id is None or _SESSION_ID.fullmatch(path.stem)):
            return None
        name = SessionName(self.name, match[1] if match else string(agent_id), parent_id or "")
        return FileRole(name, _place(path, len(path.parts) - 1) if match else None, parent_id=parent_id)


def _place(path: PurePath, depth: int) -> str | None:
    """The path from `projects` down, if the part at `depth` lies right in a project's folder."""
    if depth >= 2 and path.parts[depth - 2] == "projects":
        return "/".join(path.parts[depth - 2 :])
    return None
