"""Identifying the session of each of pi's files."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from moorage.agents.base.parser import FileRole
from moorage.agents.pi import subagents
from moorage.core import times
from moorage.core.model import SessionName
from moorage.formats.values import UUID, Record, identifier

SESSION_FILE = re.compile(r"(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d)-(\d{3}Z)_(.+)\.jsonl")


def is_record(record: Record) -> bool:
    return "type" in record and "payload" not in record and ("timestamp" in record or "parentId" in record)


def identify(agent: str, path: PurePath, first_records: Sequence[Record]) -> FileRole | None:
    for record in first_records:
        session_id = identifier(record.get("id"))
        if record.get("type") == "session" and session_id:
            return _role(agent, path, session_id, record.get("timestamp"))
    return None


def identify_by_path(agent: str, path: PurePath) -> FileRole | None:
    match = SESSION_FILE.fullmatch(path.name)
    return _role(agent, path, match[5], "{}:{}:{}.{}".format(*match.groups())) if match else None


def _role(agent: str, path: PurePath, session_id: str, started: object) -> FileRole:
    # People choose pi ids such as "review", and use them again in another project.
    scope = "" if re.fullmatch(UUID, session_id) else times.iso(times.from_record(started)) or ""
    name = SessionName(agent, session_id, scope)
    if parent_id := subagents.parent_id(path.as_posix()):
        depth = next(index for index, part in enumerate(path.parts) if SESSION_FILE.fullmatch(f"{part}.jsonl"))
        place = "/".join(["sessions", *path.parts[depth - 1 :]]).replace("//", "/")
        return FileRole(name, place, parent_id=parent_id)
    is_in_place = path.parts[-3:][0] == "sessions" and path.suffix == ".jsonl"
    return FileRole(name, "/".join(path.parts[-3:]) if is_in_place else None)
