"""Where Qwen Code looks for a session's transcript."""

import re

from moorage.agents.base.restorer import Restorer
from moorage.core import portable_paths
from moorage.core.model import SessionName
from moorage.formats.values import file_name


class QwenRestorer(Restorer):
    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        return f"projects/{_project_folder(cwd or '')}/chats/{file_name(name.id)}.jsonl"

    def place_for_cwd(self, place: str, folder: str) -> str:
        return "/".join(["projects", _project_folder(folder), *place.split("/")[2:]])


def _project_folder(cwd: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", cwd.lower() if portable_paths.is_windows(cwd) else cwd) or "-"
