"""Identifying the session of each of Claude Code's files: transcripts, subagents and side files."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from moorage.agents.base.capabilities import SideFiles
from moorage.agents.base.parser import FileRole, Form
from moorage.agents.claude import linked_files
from moorage.core import codec
from moorage.core.model import SessionName
from moorage.formats.values import UUID, Record, as_dict, identifier

_SESSION_ID = re.compile(UUID)
_SUBAGENT_FILE = r"agent-(.+?)(\.jsonl|\.meta\.json)"
_PROJECT_START = re.compile("-|[A-Za-z]--")  # from `/`, or from a drive such as `C:\`
_SIDE_NAMES = ("subagents", "tool-results", "custom-title.json")
_TEXT_SUFFIXES = (".txt", ".json", ".md", ".log")


def is_record(record: Record) -> bool:
    if not isinstance(record.get("type"), str):
        return False
    return any(key in record for key in ("sessionId", "parentUuid", "leafUuid", "isSnapshotUpdate"))


def identify(agent: str, path: PurePath, first_records: Sequence[Record]) -> FileRole | None:
    records = [record for record in first_records if is_record(record)]
    if not records or any(map(_has_gemini_message, records)):
        return None
    session_ids = list(filter(None, (identifier(record.get("sessionId")) for record in records)))
    first = next((record for record in records if "parentUuid" in record), {})
    agent_id = identifier(first.get("agentId")) if first.get("isSidechain") else None
    if subagent := _loose_subagent(agent, path, agent_id, session_ids[0] if session_ids else None):
        return subagent
    # Claude Code resumes by the file's name, and a resumed file can start with records that have the earlier id.
    is_named_by_id = _SESSION_ID.fullmatch(path.stem) or path.stem in session_ids or not session_ids
    if not is_named_by_id:
        return FileRole(SessionName(agent, session_ids[-1]))
    place = _place(path, len(path.parts) - 1) if path.suffix == ".jsonl" else None
    return FileRole(SessionName(agent, path.stem), place)


def identify_by_path(agent: str, path: PurePath) -> FileRole | None:
    place = _place(path, len(path.parts) - 1)
    if place and _SESSION_ID.fullmatch(path.stem):
        return FileRole(SessionName(agent, path.stem), place)
    return None


class ClaudeSideFiles(SideFiles):
    def is_side_folder(self, path: str) -> bool:
        parent, name = os.path.split(path)
        if not _SESSION_ID.fullmatch(name):
            return False
        # Many people have a folder called projects; in Claude Code's, each name is a path with dashes for slashes.
        projects, project = os.path.split(parent)
        if _PROJECT_START.match(project) and os.path.basename(projects) == "projects":
            return True
        return any(map(os.path.lexists, (f"{path}.jsonl", *(f"{path}/{side}" for side in _SIDE_NAMES))))

    def folder_of(self, transcript: Path) -> Path | None:
        folder = transcript.parent / transcript.stem
        return folder if _SESSION_ID.fullmatch(folder.name) and os.path.isdir(folder) else None

    def identify(self, path: PurePath) -> FileRole | None:
        candidates = (
            index for index in reversed(range(len(path.parts) - 1)) if _SESSION_ID.fullmatch(path.parts[index])
        )
        depth = next(
            (index for index in candidates if self.is_side_folder(os.path.join(*path.parts[: index + 1]))), None
        )
        if depth is None:
            return None
        session_id, relative = path.parts[depth], path.parts[depth + 1 :]
        place = _place(path, depth)
        match = re.fullmatch(_SUBAGENT_FILE, path.name)
        if relative[0] == "subagents" and match:
            subagent = SessionName("claude", match[1], session_id)
            if match[2] == ".jsonl":
                return FileRole(subagent, place, parent_id=session_id)
            return FileRole(subagent, place, path.name, "document", session_id)
        form: Form = "opaque"
        if relative == ("custom-title.json",):
            form = "document"
        elif path.name == "calls.jsonl.record":
            form = "lines"
        elif relative[0] == "tool-results" and path.suffix in _TEXT_SUFFIXES:
            form = "text"
        return FileRole(SessionName("claude", session_id), place, "/".join(relative), form)

    def place(self, transcript_place: str, side: str) -> str:
        if linked := linked_files.place_of(side):
            return linked
        if re.fullmatch(_SUBAGENT_FILE, side):
            return PurePath(transcript_place).with_name(side).as_posix()
        return f"{transcript_place.removesuffix('.jsonl')}/{side}"

    def linked(self, transcript: PurePath, role: FileRole, parser_state: bytes) -> Iterable[tuple[Path, str]]:
        if role.session.agent != "claude" or role.place is None:
            return ()
        home = str(transcript.parents[role.place.count("/")])
        plan_names = as_dict(codec.decode(parser_state)).get("plan_names", ())
        return linked_files.find(home, role.session, plan_names)


SIDE_FILES = ClaudeSideFiles()


def _has_gemini_message(record: Record) -> bool:
    """Detect another agent's record, which has Claude Code's ids and links around a message in Gemini's shape."""
    return "parentUuid" in record and ("parts" in as_dict(record.get("message")) or "systemPayload" in record)


def _loose_subagent(agent: str, path: PurePath, agent_id: str | None, parent_id: str | None) -> FileRole | None:
    """Identify a subagent's transcript that lies beside its parent's, as before version 2.1, or has been moved."""
    if match := re.fullmatch(_SUBAGENT_FILE, path.name):
        name = SessionName(agent, match[1], parent_id or "")
        return FileRole(name, _place(path, len(path.parts) - 1), parent_id=parent_id)
    if agent_id is None or _SESSION_ID.fullmatch(path.stem):
        return None
    return FileRole(SessionName(agent, agent_id, parent_id or ""), parent_id=parent_id)


def _place(path: PurePath, depth: int) -> str | None:
    """Return the path from `projects` down, if the part at `depth` lies directly in a project's folder."""
    if depth >= 2 and path.parts[depth - 2] == "projects":
        return "/".join(path.parts[depth - 2 :])
    return None
