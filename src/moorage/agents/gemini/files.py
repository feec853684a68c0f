"""Identifying the session of each of Gemini CLI's chats."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from moorage.agents.base.parser import FileRole
from moorage.agents.base.sources import DocumentSession, SourceSession
from moorage.agents.gemini import projects
from moorage.core.model import SessionName
from moorage.formats.values import UUID, Record, as_dict, as_list, identifier

SANDBOXED = "sandboxed"  # the first part of the place of a chat that was written in the macOS sandbox


def is_header(record: Record) -> bool:
    return isinstance(record.get("sessionId"), str) and isinstance(record.get("projectHash"), str)


def is_record(record: Record) -> bool:
    is_message = "id" in record and "content" in record and record.get("type") in ("user", "gemini", "info")
    return is_message or is_header(record) or any(key in record for key in ("$set", "$patch", "$rewindTo"))


def identify(agent: str, path: PurePath, first_records: Sequence[Record]) -> FileRole | None:
    header = next(filter(is_header, first_records), None)
    return _role(agent, path, header) if header else None


def identify_by_path(agent: str, path: PurePath) -> FileRole | None:
    is_chat = path.parent.name == "chats" and path.name.startswith("session-") and path.suffix == ".jsonl"
    return _role(agent, path, {"sessionId": path.stem.rpartition("-")[2]}) if is_chat else None


def read_chat(path: Path, chat: Record) -> Iterator[SourceSession]:
    """Read a chat of the older form, which is one document that is rewritten at each change."""
    if is_header(chat):
        header: Record = chat | {"messages": []}
        messages = map(as_dict, as_list(chat.get("messages")))
        yield DocumentSession(_role("gemini", path, chat), messages, lambda batch: [header, *batch])


def _role(agent: str, path: PurePath, header: Record) -> FileRole:
    is_subagent = path.parent.parent.name == "chats" and re.fullmatch(UUID, path.parent.name)
    relative = path.parts[-5:] if is_subagent else path.parts[-4:]
    is_in_place = len(relative) > 3 and (relative[0], relative[2]) == ("tmp", "chats")
    name = SessionName(agent, identifier(header.get("sessionId")) or path.stem)
    parent_id = path.parent.name if is_subagent else None
    if header.get("kind") == "subagent" and parent_id in (None, name.id):
        # Some versions give a subagent's chat the id of its parent, so only the file's name tells them apart.
        name, parent_id = SessionName(agent, path.stem, name.id), name.id
    if not is_in_place:
        return FileRole(name, parent_id=parent_id)
    cwd = projects.find_project(Path(path.parents[2 if is_subagent else 1]), header.get("projectHash"))
    if path.parts[: -len(relative)][-2:] == (".cache", ".gemini"):
        relative = (SANDBOXED, *relative[1:])
    return FileRole(name, "/".join(relative), parent_id=parent_id, cwd=cwd)
