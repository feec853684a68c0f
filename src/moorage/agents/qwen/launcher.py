"""Running Qwen Code in a pane. Its transcript tells what it is doing."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar
from uuid import uuid4

from moorage.agents.base.launcher import Activity, Launcher, LaunchPlan, LaunchRequest, take_options
from moorage.agents.qwen.parser import QwenParser, logged_event
from moorage.formats.values import Record, file_name

_CHOOSING = ("--resume", "-r", "--session-id"), ("--continue", "-c")


class QwenLauncher(Launcher):
    can_fork = False
    hooks: ClassVar[dict[str, Activity]] = {}
    menu = "Waiting for user confirmation"
    # During a turn, its footer has "Enter to steer · " in front of these.
    prompt = r"^ *([A-Za-z -]+ \((shift \+ )?tab to cycle\)|\? for shortcuts)"
    phrases: ClassVar[dict[str, Activity]] = {
        menu: "waiting",
        "Do you trust": "waiting",
        prompt: "idle",
        "Type your message": "idle",
    }

    def plan(self, start: LaunchRequest) -> LaunchPlan:
        rest, session_id = self.split(start.flags)
        arguments = list(start.flags)
        if start.transcript and start.session_id:
            session_id = start.session_id
            arguments += self.resume_arguments(session_id, start.transcript, start.cwd)
        elif len(rest) == len(arguments):
            session_id = str(uuid4())
            arguments += ["--session-id", session_id]
        if start.prompt:
            arguments.append(f"--prompt-interactive={start.prompt}")
        return LaunchPlan(arguments, session_id)

    def split(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, chosen = take_options(flags, *_CHOOSING)
        return rest, chosen.get("--resume") or chosen.get("-r") or chosen.get("--session-id") or None

    def after_record(self, record: Record) -> Activity | None:
        if logged_event(record).get("event.name") == "qwen-code.api_error":
            return "failed"
        said = QwenParser.content(record)
        if said is None or said.role == "system":
            return None
        is_answer = said.role == "assistant" and not any(part.kind == "call" for part in said.parts)
        return "idle" if is_answer else "working"

    def transcripts(self, session_id: str) -> Iterable[Path]:
        return self.agent.folders()[0].glob(f"*/chats/{file_name(session_id)}.jsonl")
