"""Where Claude Code looks for a session's transcript."""

import re

from moorage.agents.base.restorer import Restorer
from moorage.core.model import SessionName
from moorage.formats.values import file_name


class ClaudeRestorer(Restorer):
    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        project = re.sub(r"[^A-Za-z0-9]", "-", cwd or "")[:200] or "-"
        if name.scope:
            return f"projects/{project}/{file_name(name.scope)}/subagents/agent-{file_name(name.id)}.jsonl"
        return f"projects/{project}/{file_name(name.id)}.jsonl"
