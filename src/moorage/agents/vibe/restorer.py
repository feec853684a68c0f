"""Putting a session back in the files of Vibe 2, which Vibe 3 imports when it is asked to resume them."""

import time
from collections.abc import Sequence
from pathlib import Path, PurePath

from moorage.agents.base.restorer import Restorer
from moorage.core import codec, times
from moorage.core.model import SessionName
from moorage.formats import documents, values
from moorage.formats.journal_rows import current_messages, latest_session
from moorage.formats.values import Record, as_string, file_name


class VibeRestorer(Restorer):
    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        started = time.strftime("%Y%m%d_%H%M%S", time.gmtime(created_at // 1000))
        return f"session/session_{started}_{file_name(name.id[:8])}/meta.json"

    def locate(self, place: str) -> tuple[Path, PurePath]:
        return self.agent.folders()[0], PurePath(place.partition("/")[2])

    def rebuild(self, place: str, journal: Sequence[Record], folder: str | None) -> dict[str, bytes]:
        session = latest_session(journal)
        if folder and (own := self._own_place(as_string(session.get("id")))):
            return {own: b""}
        messages = [each for each in current_messages(journal) if each.get("role") in ("user", "assistant", "tool")]
        if session.get("subagent_of"):  # where Vibe does not offer it as a session of its own
            place = f"session/subagents/agents/agent_{file_name(as_string(session.get('id')))}/meta.json"
        started = times.iso(values.time(session.get("start_time")) or 0)
        meta = {"session_id": session.get("id"), "start_time": started, "end_time": started, "username": ""}
        meta |= {name: session.get(name) for name in ("parent_session_id", "git_branch", "title", "stats")}
        meta |= {"title_source": session.get("title_source") or "auto", "git_commit": None}
        meta |= {"environment": {"working_directory": folder or session.get("cwd")}, "total_messages": len(messages)}
        meta |= {"config": {"model_name": session.get("model")}, "subagent_of": session.get("subagent_of")}
        log = b"".join(codec.encode(message) + b"\n" for message in messages)
        return {place: codec.encode(meta), PurePath(place).with_name("messages.jsonl").as_posix(): log}

    def _own_place(self, session_id: str) -> str | None:
        """Return the main file of a session that Vibe still has."""
        root, name = self.agent.folders()[0], file_name(session_id)
        for pattern in (f"unified/{name}/CURRENT", f"*_{name[:8]}/meta.json", f"*/agents/*_{name[:8]}/meta.json"):
            for path in root.glob(pattern):
                is_whole = path.name == "CURRENT" or path.with_name("messages.jsonl").exists()
                if is_whole and documents.read_settings(path).get("session_id") == session_id:
                    return f"session/{path.relative_to(root).as_posix()}"
        return None
