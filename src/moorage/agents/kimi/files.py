"""Identifying the session of each of Kimi's files.

Kimi Code has `sessions/FOLDER/ID/agents/AGENT/wire.jsonl`, where the session's own agent is `main`. The older program
has `sessions/FOLDER/ID/wire.jsonl`, and `subagents/AGENT/wire.jsonl` beside it. Both have `state.json` in `ID`.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

from moorage.agents.base.parser import FileRole
from moorage.agents.base.sources import DocumentSession, SourceSession
from moorage.core.model import SessionName
from moorage.formats.documents import read_settings
from moorage.formats.values import UUID, Record, as_dict, as_list, as_string, digest

OLDER_PLACES = "kimi-cli"  # stands for the older program's home at the start of a place
WIRE = "wire.jsonl"

_SESSION_ID = re.compile(f"(?:session_|ses_)?{UUID}")
# The rest is left out: clients can put anything in `custom`, and `lastPrompt` would outlive an erasure.
_KEPT_FIELDS = (
    *("version", "cwd", "workDir", "createdAt", "archived", "forkedFrom", "agents"),
    *("title", "titleKind", "isCustomTitle", "custom_title", "title_generated"),
)


def identify(path: PurePath, first_record: Record, *, is_older: bool) -> FileRole:
    in_agents_folder = path.parent.parent.name in ("agents", "subagents")
    folder = path.parents[2] if in_agents_folder else path.parent
    if not in_agents_folder and not _SESSION_ID.fullmatch(folder.name):  # a copy, since a record names no session
        return FileRole(SessionName("kimi", f"{digest(str(first_record)) % 2**64:016x}"))
    place = None
    if folder.parent.parent.name == "sessions" and path.name == WIRE:
        place = (f"{OLDER_PLACES}/" if is_older else "") + path.relative_to(folder.parents[2]).as_posix()
    cwd = _older_cwd(folder) if place and is_older else None
    if not in_agents_folder or path.parent.name == "main":
        return FileRole(SessionName("kimi", folder.name), place, cwd=cwd)
    # Every session numbers its subagents from zero.
    subagent = SessionName("kimi", f"{path.parent.name}-{folder.name}", folder.name)
    return FileRole(subagent, place, parent_id=folder.name, cwd=cwd)


def _older_cwd(folder: PurePath) -> str | None:
    """The older program names a project's folder by a hash of its path, and lists the paths in `kimi.json`."""
    for project in as_list(read_settings(Path(folder.parents[2], "kimi.json")).get("work_dirs")):
        cwd = as_string(as_dict(project).get("path"))
        if hashlib.md5(cwd.encode(errors="replace"), usedforsecurity=False).hexdigest() == folder.parent.name:
            return cwd
    return None


def report_lone_context(path: Path, is_own: bool) -> list[SourceSession]:
    """Raise ValueError for a session of the earliest versions, which wrote only what the model sees."""
    is_session = path.parts[-4:-3] == ("sessions",) and _SESSION_ID.fullmatch(path.parent.name)
    if is_session and not path.with_name(WIRE).exists() and path.stat().st_size:
        raise ValueError(f"a session of an early Kimi CLI, which has no {WIRE}; not kept")
    return []


def read_state(path: Path, document: Record) -> Iterator[SourceSession]:
    folder = path.parent
    if not ((folder / "agents/main" / WIRE).exists() or (folder / WIRE).exists()):
        return
    state = {name: document[name] for name in _KEPT_FIELDS if name in document}
    custom = as_dict(document.get("custom"))
    if origin := as_string(custom.get("kimi_cli_session_id")):
        # An import drops the usage, so only the older program's file has it.
        has_origin = os.path.exists(os.path.join(as_string(custom.get("kimi_cli_source_path")), WIRE))
        state |= {"importedFrom": origin, "lacksUsage": not has_origin}
    yield DocumentSession(FileRole(SessionName("kimi", folder.name)), [{"state": state | {"id": folder.name}}])
