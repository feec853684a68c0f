"""Where Gemini CLI looks for a session's chat."""

from pathlib import Path, PurePath

from moorage.agents.base.restorer import Restorer
from moorage.agents.gemini import projects, sandbox_folder
from moorage.agents.gemini.files import SANDBOXED
from moorage.core import times
from moorage.core.model import SessionName
from moorage.formats.values import as_string, file_name


class GeminiRestorer(Restorer):
    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        start = as_string(times.iso(created_at))[:16].replace(":", "-")
        project = projects.folder_name(self.agent.home(), cwd or "")
        return f"tmp/{project}/chats/session-{start}-{file_name(name.id)[:8]}.jsonl"

    def locate(self, place: str) -> tuple[Path, PurePath]:
        folder, _, relative = place.partition("/")
        if folder == SANDBOXED:
            return sandbox_folder(self.agent.home()), PurePath(relative)
        return super().locate(place)

    def place_to_resume(self, place: str) -> str:
        return "tmp/" + place.partition("/")[2]

    def place_for_cwd(self, place: str, folder: str) -> str:
        root, project, *relative = place.split("/")
        if root != SANDBOXED:  # the sandbox has a list of projects of its own
            project = projects.folder_name(self.agent.home(), folder)
        return "/".join([root, project, *relative])
