"""Making a conversation's folder again. OpenHands takes the model and its key from its own settings."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath, PurePosixPath

from moorage.agents.base.restorer import Restorer
from moorage.agents.openhands import STATE
from moorage.agents.openhands.files import COUNTS
from moorage.core import codec
from moorage.core.model import SessionName
from moorage.formats.journal_rows import latest_session
from moorage.formats.values import Record, as_dict, as_list, as_string, file_name


class OpenHandsRestorer(Restorer):
    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        return f"conversations/{_folder_name(name.id)}/{STATE}"

    def locate(self, place: str) -> tuple[Path, PurePath]:
        return self.agent.folders()[0], PurePath(place.partition("/")[2])

    def rebuild(self, place: str, journal: Sequence[Record], folder: str | None) -> dict[str, bytes]:
        session, root = latest_session(journal), PurePosixPath(place).parent
        if parent_id := as_string(session.get("parent")):
            root = root.parent / _folder_name(parent_id) / "subagents" / root.name
        tools = [{"name": name} for name in as_list(session.get("tools"))]
        state = {
            "id": session.get("id"),
            "agent": {"kind": "Agent", "llm": {"model": session.get("model")}, "tools": tools},
            "workspace": {"kind": "LocalWorkspace", "working_dir": folder or session.get("cwd")},
            "stats": {"usage_to_metrics": _metrics(journal)},
        }
        files = {f"{root}/{STATE}": codec.encode(state)}
        for record in journal:
            if name := as_string(record.get("file")):
                files[f"{root}/events/{file_name(name)}"] = codec.encode(record.get("message"))
        return files


def _folder_name(session_id: str) -> str:
    return file_name(session_id.replace("-", ""))


def _metrics(journal: Sequence[Record]) -> Record:
    usages = {str(usage.get("id")): usage for record in journal if (usage := as_dict(record.get("usage")))}
    by_purpose = defaultdict(list)
    for usage in usages.values():
        counts = {name: usage[name] for name in ("model", "response_id", *COUNTS) if usage.get(name) is not None}
        by_purpose[as_string(usage.get("purpose"))].append(counts)
    return {purpose: {"token_usages": listed} for purpose, listed in by_purpose.items()}
