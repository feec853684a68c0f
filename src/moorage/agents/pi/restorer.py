"""Where pi looks for a session's transcript."""

import re
from pathlib import Path, PurePath

from moorage.agents.base.restorer import Restorer
from moorage.agents.pi import custom_session_folder
from moorage.core import times
from moorage.core.model import SessionName
from moorage.formats.values import as_string, file_name


class PiRestorer(Restorer):
    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        path = re.sub(r"^[/\\]", "", as_string(cwd))
        project = re.sub(r"[/\\:]", "-", path).encode()[:240].decode(errors="ignore")
        start = re.sub("[:.]", "-", as_string(times.iso(created_at)))
        return f"sessions/--{project}--/{start}_{file_name(name.id)}.jsonl"

    def locate(self, place: str) -> tuple[Path, PurePath]:
        if custom := custom_session_folder(self.agent.home(), self.agent.environment):
            return custom[0], PurePath(*PurePath(place).parts[2:])  # a custom folder has no subfolder for each project
        return super().locate(place)
