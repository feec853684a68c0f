"""Running Gemini CLI in a pane. It takes no hooks for one launch, so its title and its files tell what it is doing."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote
from uuid import uuid4

from moorage.agents.base.launcher import Activity, Launcher, LaunchPlan, LaunchRequest, ProxyLaunch, take_options
from moorage.agents.gemini.parser import views
from moorage.formats.values import Record, file_name

_CHOOSING = ("--resume", "-r", "--session-id", "--session-file")
_TITLES: dict[str, Activity] = {"✋": "waiting", "✦": "working", "⏲": "working", "◇": "idle"}


class GeminiLauncher(Launcher):
    can_fork = False
    looks_ready_early = True  # a prompt that came before then would go without the earlier turns
    hooks: ClassVar[dict[str, Activity]] = {}
    phrases: ClassVar[dict[str, Activity]] = {
        "Do you trust": "waiting",
        "How would you like to authenticate": "waiting",
    }

    def plan(self, start: LaunchRequest) -> LaunchPlan:
        rest, session_id = self.split(start.flags)
        arguments = list(start.flags)
        if start.transcript and (session_id := start.session_id):
            arguments += self.resume_arguments(session_id, start.transcript, start.cwd)
        elif len(rest) == len(arguments):
            arguments += ["--session-id", session_id := str(uuid4())]
        return LaunchPlan(arguments + [f"--prompt-interactive={start.prompt}"] * bool(start.prompt), session_id)

    def proxy_arguments(self, launch: ProxyLaunch) -> list[str]:
        # The script is in the URL, because a program that Gemini CLI starts may outlive any file of ours.
        script = quote(Path(__file__).with_name("recording.js").read_text(encoding="utf-8"))
        options = launch.environment.get("NODE_OPTIONS", "")
        launch.environment["NODE_OPTIONS"] = f"{options} --import=data:text/javascript,{script}".lstrip()
        return launch.arguments

    def split(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, chosen = take_options(flags, _CHOOSING)
        named = chosen.get("--resume") or chosen.get("-r") or chosen.get("--session-id") or ""
        return rest, named if len(named) >= 32 else None  # otherwise "latest", or a place in its list

    def after_record(self, record: Record) -> Activity | None:
        if record.get("type") == "error":
            return "failed"
        if record.get("type") == "gemini":
            return "working" if record.get("toolCalls") else "idle"
        return "working" if "type" in record and any(view.content.role == "user" for view in views(record)) else None

    def after_title(self, title: str) -> Activity | None:
        return _TITLES.get(title.lstrip()[:1])

    def transcripts(self, session_id: str) -> Iterable[Path]:
        """A resume can leave a second file with that id, in which nothing was said."""
        found = self.agent.folders()[0].glob(f"*/chats/session-*-{file_name(session_id)[:8]}.jsonl")
        return sorted(found, key=lambda path: -path.stat().st_size)
