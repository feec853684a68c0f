"""Where Codex looks for a session's transcript."""

from moorage.agents.base.restorer import Restorer
from moorage.core import times
from moorage.core.model import SessionName
from moorage.formats.values import file_name


class CodexRestorer(Restorer):
    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        start = times.local(created_at)
        return f"sessions/{start:%Y/%m/%d}/rollout-{start:%Y-%m-%dT%H-%M-%S}-{file_name(name.id)}.jsonl"
