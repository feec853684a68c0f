"""Running Qwen Code in a pane. Its transcript shows its activity."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar

from moorage.agents.base.launcher import Activity, take_options
from moorage.agents.gemini.command_line import GeminiStyleLauncher
from moorage.agents.qwen.parser import QwenParser, logged_event
from moorage.formats.values import Record, file_name

_SESSION_OPTIONS = ("--resume", "-r", "--session-id"), ("--continue", "-c")


class QwenLauncher(GeminiStyleLauncher):
    hooks: ClassVar[dict[str, Activity]] = {}
    menu = "Waiting for user confirmation"
    # During a turn, its footer has "Enter to steer · " in front of these.
    prompt = r"^ *([A-Za-z -]+ \((shift \+ )?tab to cycle\)|\? for shortcuts)"
    screen_patterns: ClassVar[dict[str, Activity]] = {
        menu: "waiting",
        "Do you trust": "waiting",
        prompt: "idle",
        "Type your message": "idle",
    }

    def split_session_flags(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, options = take_options(flags, *_SESSION_OPTIONS)
        return rest, options.get("--resume") or options.get("-r") or options.get("--session-id") or None

    def activity_from_record(self, record: Record) -> Activity | None:
        if logged_event(record).get("event.name") == "qwen-code.api_error":
            return "failed"
        content = QwenParser.content(record)
        if content is None or content.role == "system":
            return None
        is_answer = content.role == "assistant" and not any(part.kind == "call" for part in content.parts)
        return "idle" if is_answer else "working"

    def transcripts(self, session_id: str) -> Iterable[Path]:
        return self.agent.folders()[0].glob(f"*/chats/{file_name(session_id)}.jsonl")
